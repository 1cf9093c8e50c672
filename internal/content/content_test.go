package content

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"
)

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestEncodingsThatAreRead(t *testing.T) {
	const text, little, big = `"é"`, "\"\x00\xe9\x00\"\x00", "\x00\"\x00\xe9\x00\""
	for _, c := range []struct{ encoding, body string }{
		{"application/gzip", gzipped(text)},
		{"application/x-gzip", gzipped(text)},
		{"utf-16le", little},
		{"UTF-16BE", big},
		{"utf-16", little},
		{"", big},
		{"utf-16le", "\xff\xfe" + little},
		{"utf-16be", "\xfe\xff" + big},
		{"gzip:UTF-16LE", gzipped(little)},
		{"utf-16le", text}, // as after a middleware that converts
		{"zstd", text},
	} {
		if got, err := JSON([]byte(c.body), c.encoding); err != nil || string(got) != text {
			t.Errorf("%q as %q gave %q, %v", c.body, c.encoding, got, err)
		}
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for _, c := range []struct{ encoding, body, cause string }{
		{"zstd", "\x28\xb5\x2f\xfd\x20\x01\x09\x00\x001", `"zstd"; gzip, deflate and bzip2 are understood`},
		{"utf-16le", "1\x002", "odd number of bytes"},
		{"", "\xff\xfe1\x002", "odd number of bytes"},
	} {
		if got, err := JSON([]byte(c.body), c.encoding); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%q as %q gave %q, %v", c.body, c.encoding, got, err)
		}
	}
}
