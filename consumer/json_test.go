package consumer_test

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/surehoptest"
	"github.com/surehop/surehop/topology"
)

func compress(format, text string) string {
	var out bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "gzip":
		w, _ = gzip.NewWriterLevel(&out, gzip.BestSpeed)
	case "zlib":
		w = zlib.NewWriter(&out)
	case "flate":
		w, _ = flate.NewWriter(&out, flate.BestSpeed)
	}
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func TestJSONAsOtherProducersSendIt(t *testing.T) {
	const text = `"é"`
	huge := strings.Repeat(" ", 64<<20) + text
	for i, c := range []struct{ encoding, body, refusal string }{
		{"", "\uFEFF" + text, ""},
		{"UTF-16", "\xff\xfe\"\x00\xe9\x00\"\x00", ""},
		{"utf-8", text, ""},
		{"gzip", compress("gzip", "\uFEFF"+text), ""},
		{"GZIP:UTF-8", compress("gzip", text), ""},
		{"deflate", compress("zlib", text), ""},
		{"deflate", compress("flate", text), ""},
		{"bzip2", "\x42\x5a\x68\x39\x31\x41\x59\x26\x53\x59\x9d\xc3\x3a\xdb\x00\x00\x00\x90\x14\x10\x00\x00\x20\x08\x00\x20\x00\x30\xcc\x0c\xf5\x06\x71\x77\x24\x53\x85\x09\x09\xdc\x33\xad\xb0", ""},
		{"deflate, gzip", compress("gzip", compress("zlib", text)), ""},
		{"gzip", text, ""}, // as after a middleware that decompresses
		{"gzip", compress("gzip", text)[:15], "gzip"},
		{"br", "\x0b\x01\x80", `content encoding is "br"`},
		{"", "\"\xe9\"", "not UTF-8"},
		{"gzip", compress("gzip", huge), "64 MiB"},
	} {
		var got string
		under, err := consumer.New(surehoptest.NoBroker(), topology.Queue{Name: "q"}, consumer.JSON(func(_ context.Context, _ *surehop.Delivery, value string) error {
			got = value
			return nil
		}), consumer.Config{})
		outcome := driveAll(t, under, err, surehop.Message{ContentEncoding: c.encoding, Body: []byte(c.body)})[0]
		refused := outcome.Fate == surehoptest.Parked && outcome.Attempt == 1 && strings.Contains(fmt.Sprint(outcome.Err), c.refusal)
		if c.refusal == "" && got != "é" || c.refusal != "" && !refused {
			t.Errorf("body %d (%s): got %q and %+v", i, c.encoding, got, outcome)
		}
	}
}
