package publisher

import (
	"bytes"
	"runtime"
	"strconv"
)

// goroutineID tells the callers of Flush apart. Their contexts cannot, because
// goroutines share them. The runtime never uses an ID twice.
type goroutineID uint64

const unknownGoroutine goroutineID = 0

// currentGoroutine reads the ID from the first line of a stack trace, which takes
// some microseconds. It returns unknownGoroutine if that line has another form.
func currentGoroutine() goroutineID {
	trace := make([]byte, 32)
	trace = bytes.TrimPrefix(trace[:runtime.Stack(trace, false)], []byte("goroutine "))
	digits, _, _ := bytes.Cut(trace, []byte(" "))
	id, _ := strconv.ParseUint(string(digits), 10, 64)
	return goroutineID(id)
}
