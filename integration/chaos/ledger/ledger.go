// Package ledger is the record of a fault run: what each process did and was told, and
// what was done to it. It is stored as JSON Lines.
package ledger

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"time"
)

// Kind says what a Record reports, and so which of its fields are set.
type Kind string

// Written by workers.
const (
	// Call precedes an attempt to send Messages, which must end by Deadline.
	Call Kind = "call"
	// Return gives the Outcomes of the process's Call with the same number, by position.
	// The call began at Since.
	Return Kind = "return"
	// Moved says only that Stream is moving.
	Moved Kind = "moved"
	// Handled says that a handler without an inbox has finished message ID.
	Handled Kind = "handled"
	// Failed says that a handler has failed because the harness asked for it, and Stopped
	// that consumers have stopped for a restart. The harness waits for their Stream.
	Failed  Kind = "failed"
	Stopped Kind = "stopped"
	// Events counts what the library has done on its own since the last such record.
	Events Kind = "events"
	// Leaked says that the goroutines in Text outlived Close.
	Leaked Kind = "leaked"
)

// Written by the harness.
const (
	// Fault says that a fault of the kind in Text has begun.
	Fault Kind = "fault"
	// Serving says that the servers answer and that no fault holds back any process.
	// Each of the Streams must now move.
	Serving Kind = "serving"
	// Parked says that message ID was found in a dead queue, for the reason in Text.
	Parked Kind = "parked"
	// Backlog says that the messages in Text were still waiting when all had stopped moving.
	Backlog Kind = "backlog"
	// Crashed says that Process ended by itself, or would not end.
	Crashed Kind = "crashed"
)

// Written by both.
const (
	// Usage gives Process's use of resources, just after a recovery.
	Usage Kind = "usage"
	// Stall says that the process could not run from Since until At.
	Stall Kind = "stall"
	// Alive says that the process has reported all its stalls up to now.
	Alive Kind = "alive"
)

// Harness is the Process of the harness's own records.
const Harness = "harness"

// Outcome is what a sender was told about one message.
type Outcome string

// The outcomes.
const (
	Accepted Outcome = "ok"      // confirmed or committed
	Refused  Outcome = "refused" // certainly not sent, or rolled back
	Unknown  Outcome = "unknown"
)

// Resource is something that a process must not use ever more of.
type Resource string

// The resources.
const (
	Goroutines  Resource = "goroutines"
	HeapBytes   Resource = "heap bytes"
	Connections Resource = "connections"
	Channels    Resource = "channels"
)

// Message describes a message. Messages with one Key must take effect in the order of
// their first Call.
type Message struct {
	ID  string `json:"id"`
	Key string `json:"key,omitempty"`
	// Poison messages fail in every handler, and are the only ones that may be parked.
	Poison bool `json:"poison,omitempty"`
}

// Record is one line of the ledger.
type Record struct {
	Kind Kind      `json:"kind"`
	At   time.Time `json:"at"`
	// Process names one life of a worker, such as "producer-1.3".
	Process string `json:"process,omitempty"`
	// Stream is the flow of work that the record shows to be moving, if any.
	Stream string `json:"stream,omitempty"`

	Call     int              `json:"call,omitempty"`
	Deadline time.Time        `json:"deadline,omitzero"`
	Outbox   bool             `json:"outbox,omitempty"` // the Call is a database transaction
	Messages []Message        `json:"messages,omitempty"`
	Outcomes []Outcome        `json:"outcomes,omitempty"`
	ID       string           `json:"id,omitempty"`
	Since    time.Time        `json:"since,omitzero"`
	Streams  []string         `json:"streams,omitempty"`
	Usage    map[Resource]int `json:"usage,omitempty"`
	Events   map[string]int   `json:"events,omitempty"`
	Text     string           `json:"text,omitempty"`
}

// Schema holds the tables in which workers leave their effects. They have no unique
// constraint on id, so that nothing but the library keeps an effect from repeating.
const Schema = `
CREATE TABLE intents (id text NOT NULL);
CREATE TABLE effects (serial bigserial PRIMARY KEY, id text NOT NULL, queue text NOT NULL, at timestamptz NOT NULL)`

// Writer appends records, each in one unbuffered write so that SIGKILL loses none that
// was added. It is safe for concurrent use.
type Writer struct {
	process string

	mu  sync.Mutex
	out *json.Encoder
	err error
}

// NewWriter returns the Writer of a process.
func NewWriter(w io.Writer, process string) *Writer {
	return &Writer{process: process, out: json.NewEncoder(w)}
}

// Add writes r. Its time and process default to the present ones.
func (w *Writer) Add(r Record) {
	r.Process = cmp.Or(r.Process, w.process)
	if r.At.IsZero() {
		r.At = time.Now()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = w.out.Encode(r)
	}
}

// Err returns the first failure to write.
func (w *Writer) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Read passes each record to visit. It ignores a last line that a kill cut short.
func Read(r io.Reader, visit func(Record)) error {
	in := json.NewDecoder(bufio.NewReaderSize(r, 64<<10))
	for {
		var record Record
		switch err := in.Decode(&record); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil
		case err != nil:
			return err
		}
		visit(record)
	}
}
