package publisher

import (
	"bytes"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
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
	return parseGoroutineID(digits)
}

// parentGoroutine returns the goroutine that started the calling one, or unknownGoroutine.
func parentGoroutine() goroutineID {
	_, origin, _ := bytes.Cut(debug.Stack(), []byte("\ncreated by "))
	origin, _, _ = bytes.Cut(origin, []byte("\n"))
	_, digits, _ := bytes.Cut(origin, []byte(" in goroutine "))
	return parseGoroutineID(digits)
}

func parseGoroutineID(digits []byte) goroutineID {
	id, _ := strconv.ParseUint(string(digits), 10, 64)
	return goroutineID(id)
}

// idBatch is how many consecutive IDs a processor takes from the runtime's counter at once.
const idBatch = 16

// goroutineBound returns an ID above that of every goroutine that began before the
// call, or unknownGoroutine if it finds none. Later goroutines have higher IDs, except
// those that use up the batches which the processors hold now.
//
// One new goroutine is no bound, because its ID can come from an old batch. But idBatch
// consecutive IDs include the first of a batch, which is used as soon as it is taken.
func goroutineBound() goroutineID {
	ids := make([]goroutineID, 2*idBatch)
	var running sync.WaitGroup
	for i := range ids {
		running.Go(func() { ids[i] = currentGoroutine() })
	}
	running.Wait()
	slices.Sort(ids)
	for i, id := range ids[idBatch-1:] {
		if id-ids[i] == idBatch-1 {
			return id
		}
	}
	return unknownGoroutine
}
