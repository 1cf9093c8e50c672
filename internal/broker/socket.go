package broker

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// fullBytes in the buffer make writers wait, and are written out even during a batch.
	fullBytes = 256 << 10
	// lingerLimit bounds the last write of a connection that is shutting down.
	lingerLimit = 50 * time.Millisecond
)

// socket coalesces writes: they go to a bounded buffer, which one goroutine
// writes out whenever it is not empty.
//
// Only Read reports failure. amqp091-go then always shuts down on its reading
// goroutine, where that cannot race with the delivery of a notification.
type socket struct {
	stream io.ReadWriter // raw, or TLS over it
	raw    net.Conn
	// beforeRead runs on the reading goroutine before it asks for more bytes.
	beforeRead func()
	reads      atomic.Uint64 // counts reads that returned, as a sign of life

	mu      sync.Mutex // guards the fields below
	due     sync.Cond  // tells the writing goroutine to look at them
	room    sync.Cond  // tells writers that buffer was emptied
	buffer  []byte
	spare   []byte // the next buffer, unless writing
	writing bool   // some goroutine is in flush
	batches int    // calls of batch in progress
	release bool   // a batch ended since the last write
	closing bool   // write what is left, then close
	err     error  // why the socket was aborted
}

func newSocket(stream io.ReadWriter, raw net.Conn, beforeRead func()) *socket {
	s := &socket{stream: stream, raw: raw, beforeRead: beforeRead}
	s.due.L, s.room.L = &s.mu, &s.mu
	return s
}

func (s *socket) Read(p []byte) (int, error) {
	s.beforeRead()
	n, err := s.stream.Read(p)
	s.reads.Add(1)
	if err != nil {
		s.abort(err)
		return n, s.failure()
	}
	return n, nil
}

// Write waits while the buffer is full. After a failure it discards p.
func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.buffer) >= fullBytes && s.err == nil {
		s.room.Wait()
	}
	if s.err == nil {
		s.buffer = append(s.buffer, p...)
		if s.writeIsDue() {
			s.due.Signal()
		}
	}
	return len(p), nil
}

// Close lets the buffer go out first, and does not wait for that.
func (s *socket) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closing = true
	s.due.Signal()
	_ = s.raw.SetWriteDeadline(time.Now().Add(lingerLimit)) // fails only if closed already
	return nil
}

// batch holds back what write writes, so that it leaves in one piece. If direct
// is set and the stream is free, the caller writes it out itself.
func (s *socket) batch(write func(), direct bool) {
	s.mu.Lock()
	s.batches++
	s.mu.Unlock()
	write()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.batches--
	if direct && !s.writing && len(s.buffer) > 0 {
		s.flush()
	}
	s.release = len(s.buffer) > 0
	if s.release || s.closing {
		s.due.Signal()
	}
}

func (s *socket) writeIsDue() bool {
	return len(s.buffer) >= fullBytes || len(s.buffer) > 0 && (s.batches == 0 || s.release || s.closing)
}

// writeOut is the writing goroutine. It ends with the socket.
func (s *socket) writeOut() {
	defer s.abort(net.ErrClosed)
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil {
		switch {
		case s.writing:
			s.due.Wait()
		case s.writeIsDue():
			s.flush()
		case s.closing:
			return
		default:
			s.due.Wait()
		}
	}
}

// flush writes the buffer to the stream. s.mu is held, but not meanwhile.
func (s *socket) flush() {
	block := s.buffer
	s.buffer, s.release, s.writing = s.spare[:0], false, true
	s.room.Broadcast()
	s.mu.Unlock()
	if _, err := s.stream.Write(block); err != nil {
		s.abort(err)
	}
	s.mu.Lock()
	s.spare, s.writing = block, false
}

// abort closes the socket at once, which frees every stuck read and write.
func (s *socket) abort(reason error) {
	s.mu.Lock()
	if s.err == nil {
		s.err, s.buffer = reason, nil
	}
	s.due.Signal()
	s.room.Broadcast()
	s.mu.Unlock()
	_ = s.raw.Close() // fails only if closed already
}

func (s *socket) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}
