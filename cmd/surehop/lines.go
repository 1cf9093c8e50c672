package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/surehop/surehop/internal/textfile"
)

// maxBody is the largest message that RabbitMQ 3.13 takes by default; 4 takes 16 MiB.
const maxBody = 128 << 20

var errTooLong = fmt.Errorf("the body is larger than %d MiB", maxBody>>20)

// line is one value of JSON Lines, or the fault that ends them.
type line struct {
	number int
	id     string
	body   []byte
	err    error
}

// readLines skips blank lines. It reads in the background, because a read
// of standard input cannot be interrupted.
func readLines(ctx context.Context, source io.Reader, idField string) <-chan line {
	lines := make(chan line)
	emit := func(next line) bool {
		select {
		case lines <- next:
			return next.err == nil
		case <-ctx.Done():
			return false
		}
	}
	go func() {
		defer close(lines)
		scanner := bufio.NewScanner(textfile.NewReader(source))
		scanner.Buffer(make([]byte, 64<<10), maxBody)
		number := 1
		for ; scanner.Scan(); number++ {
			// Files that were joined keep their byte order marks.
			text := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte("\uFEFF")))
			if len(text) == 0 {
				continue
			}
			id, err := parseLine(text, idField)
			if !emit(line{number, id, bytes.Clone(text), err}) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			emit(line{number: number, err: errTooLong})
		} else if err != nil {
			emit(line{number: number, err: err})
		}
	}()
	return lines
}

// parseLine checks text, and returns the value of idField if there is such a name.
func parseLine(text []byte, idField string) (id string, err error) {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return "", errors.New("it is not UTF-8 text; save the file as UTF-8")
	}
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		if bytes.IndexByte(text, '\r') >= 0 {
			return "", errors.New("it holds lines that end in CR alone; save the file with LF or CRLF")
		}
		return "", fmt.Errorf("it is not one JSON value: %w (--body-file sends any file as one message)", err)
	}
	if idField == "" {
		return "", nil
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(text, &fields) == nil && json.Unmarshal(fields[idField], &id) != nil {
		var number json.Number
		_ = json.Unmarshal(fields[idField], &number) // anything else leaves it empty
		id = number.String()
	}
	if id == "" {
		return "", fmt.Errorf("it has no field %q with text or a number in it", idField)
	}
	return id, nil
}
