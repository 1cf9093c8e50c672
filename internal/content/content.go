// Package content reads message bodies as other producers send them.
package content

import (
	"bytes"
	"compress/bzip2"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxSize bounds what the decompression of one body may produce, in all its steps.
const maxSize = 64 << 20

var errTooLarge = errors.New("it expands to more than the limit of 64 MiB")

// JSON returns the JSON text in body as UTF-8 with no byte order mark.
func JSON(body []byte, encoding string) ([]byte, error) {
	// A middleware may have decompressed the body and left the encoding as it was.
	if encoding != "" && !json.Valid(body) {
		var err error
		if body, err = decompress(body, encoding); err != nil {
			return nil, fmt.Errorf("its content encoding is %q: %w", encoding, err)
		}
	}
	if body = withoutByteOrderMark(body); utf8.Valid(body) {
		return body, nil
	}
	if encoding != "" {
		return nil, fmt.Errorf("it is not UTF-8, and its content encoding is %q; gzip, deflate and bzip2 are understood", encoding)
	}
	return nil, errors.New("it is not UTF-8")
}

// decompress undoes the listed encodings, the last one first. It passes over other
// words, because many producers put a character set there, as in "gzip:UTF-8".
func decompress(body []byte, encoding string) ([]byte, error) {
	names := strings.FieldsFunc(strings.ToLower(encoding), func(r rune) bool { return strings.ContainsRune(",:; ", r) })
	budget := maxSize
	for _, name := range slices.Backward(names) {
		var reader io.Reader
		var err error
		switch name {
		case "gzip", "x-gzip":
			reader, err = gzip.NewReader(bytes.NewReader(body))
		case "deflate", "zlib": // producers send "deflate" with and without zlib's header
			if reader, err = zlib.NewReader(bytes.NewReader(body)); err != nil {
				reader, err = flate.NewReader(bytes.NewReader(body)), nil
			}
		case "bzip2":
			reader = bzip2.NewReader(bytes.NewReader(body))
		default:
			continue
		}
		if err == nil {
			body, err = io.ReadAll(io.LimitReader(reader, int64(budget)+1))
		}
		if err != nil {
			return nil, err
		}
		if budget -= len(body); budget < 0 {
			return nil, errTooLarge
		}
	}
	return body, nil
}

func withoutByteOrderMark(text []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(text, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(text, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return bytes.TrimPrefix(text, []byte("\uFEFF"))
	}
	units := make([]uint16, len(text)/2-1)
	_, _ = binary.Decode(text[2:], order, units) // there are enough bytes
	return []byte(string(utf16.Decode(units)))
}
