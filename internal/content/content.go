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
	if order := utf16Order(body); order != nil {
		if len(body)%2 != 0 {
			return nil, errors.New("it starts as UTF-16, but has an odd number of bytes")
		}
		units := make([]uint16, len(body)/2)
		_, _ = binary.Decode(body, order, units) // there are enough bytes
		body = []byte(string(utf16.Decode(units)))
	}
	if body = bytes.TrimPrefix(body, []byte("\uFEFF")); utf8.Valid(body) {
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
		switch strings.TrimPrefix(strings.TrimPrefix(name, "application/"), "x-") {
		case "gzip":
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

// utf16Order returns the byte order of JSON text in UTF-16, or nil for other text.
// Such text starts with a byte order mark or an ASCII character, and JSON in UTF-8
// has no zero byte. So the first two bytes decide, whatever the encoding says.
func utf16Order(text []byte) binary.ByteOrder {
	if len(text) < 2 {
		return nil
	}
	for _, order := range [...]binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if first := order.Uint16(text); first == '\uFEFF' || '\t' <= first && first < utf8.RuneSelf {
			return order
		}
	}
	return nil
}
