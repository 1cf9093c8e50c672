package simbroker

import (
	"fmt"
	"time"
)

// step is one line of the trace. It is formatted only when someone reads it.
type step struct {
	at      time.Duration
	conn    *connection // nil for the broker itself, and for the test
	channel uint16
	format  string
	args    []any
}

func (b *Broker) record(conn *connection, channel uint16, format string, args []any) {
	b.trace = append(b.trace, step{time.Since(b.start), conn, channel, format, args})
}

// Note adds a line of the test's own to the trace. args must not change afterwards.
func (b *Broker) Note(format string, args ...any) {
	defer b.lock()()
	b.record(nil, 0, format, args)
}

// Trace returns a line for each step so far: the time, the client and its channel, and what happened.
func (b *Broker) Trace() []string {
	defer b.lock()()
	lines := make([]string, len(b.trace))
	for i, s := range b.trace {
		var who string
		if s.conn != nil {
			who = fmt.Sprintf("%s/%d: ", s.conn.client.name, s.channel)
		}
		lines[i] = fmt.Sprintf("%10.4fs %s%s", s.at.Seconds(), who, fmt.Sprintf(s.format, s.args...))
	}
	return lines
}
