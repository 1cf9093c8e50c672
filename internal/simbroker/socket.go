package simbroker

import (
	"bytes"
	"net"
	"os"
	"sync"
	"time"
)

// socket is the client's end of a connection, and the network behind it. Writes never
// wait. Reads wait on a sync.Cond, which lets the clock of a synctest bubble move.
type socket struct {
	conn *connection

	readable sync.Cond
	unread   [][]byte // may share message bodies, so is never written to
	err      error    // ends reads after unread, and writes at once
	deadline time.Time
	timer    *time.Timer // for deadline
	up, down delayLine
	// blackHole says that nothing passes in either direction, not even a close.
	blackHole bool
}

func newSocket(c *connection) *socket {
	s := &socket{conn: c, up: delayLine{broker: c.broker}, down: delayLine{broker: c.broker}}
	s.readable.L = &c.broker.mu
	return s
}

func (s *socket) Read(p []byte) (n int, err error) {
	defer s.conn.broker.lock()()
	for len(s.unread) == 0 {
		switch {
		case s.err != nil:
			return 0, s.err
		case !s.deadline.IsZero() && !time.Now().Before(s.deadline):
			return 0, os.ErrDeadlineExceeded
		}
		s.readable.Wait()
	}
	for n < len(p) && len(s.unread) > 0 {
		copied := copy(p[n:], s.unread[0])
		n += copied
		if s.unread[0] = s.unread[0][copied:]; len(s.unread[0]) == 0 {
			s.unread = s.unread[1:]
		}
	}
	return n, nil
}

func (s *socket) Write(p []byte) (int, error) {
	defer s.conn.broker.lock()()
	if s.err != nil {
		return 0, s.err
	}
	data := p
	if s.conn.client.latency > 0 || len(s.up.waiting) > 0 {
		data = bytes.Clone(p)
	}
	s.carry(&s.up, func() { s.conn.receive(data) })
	return len(p), nil
}

func (s *socket) Close() error {
	defer s.conn.broker.lock()()
	s.reset(net.ErrClosed)
	s.carry(&s.up, func() { s.conn.end("the client hung up") })
	return nil
}

// send passes the broker's bytes to the client.
func (s *socket) send(parts ...[]byte) {
	s.carry(&s.down, func() {
		if s.err == nil {
			s.unread = append(s.unread, parts...)
			s.readable.Broadcast()
		}
	})
}

func (s *socket) carry(direction *delayLine, arrive func()) {
	direction.add(s.conn.client.latency, func() {
		if !s.blackHole {
			arrive()
		}
	})
}

// fail lets the client read what has arrived, and then err.
func (s *socket) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.readable.Broadcast()
}

// reset is fail that also drops what has arrived.
func (s *socket) reset(err error) {
	s.unread = nil
	s.fail(err)
}

func (s *socket) SetReadDeadline(deadline time.Time) error {
	defer s.conn.broker.lock()()
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.deadline = deadline; !deadline.IsZero() {
		s.timer = s.conn.broker.after(time.Until(deadline), s.readable.Broadcast)
	}
	return nil
}

func (s *socket) SetDeadline(deadline time.Time) error { return s.SetReadDeadline(deadline) }
func (s *socket) SetWriteDeadline(time.Time) error     { return nil }
func (s *socket) LocalAddr() net.Addr                  { return address(s.conn.client.name) }
func (s *socket) RemoteAddr() net.Addr                 { return address("simbroker") }

type address string

func (a address) Network() string { return "memory" }
func (a address) String() string  { return string(a) }
