package outbox

import (
	"context"
	"errors"
	"time"
)

// Store is a database that holds an outbox and has transactions of type Tx.
// Packages sqlstore and pgxstore implement it, and storetest checks one.
// Applications use an Outbox and need nothing else in this file.
type Store[Tx any] interface {
	// Append adds records in tx, with rising row numbers. If due is not zero they
	// wait outside the outbox until Promote moves them.
	Append(ctx context.Context, tx Tx, due time.Time, records []Record) error
	// OutboxTable returns the operations that run outside callers' transactions.
	OutboxTable() Table
}

// Table is what relays and operators ask of a Store. Each method is short,
// leaves no transaction open, uses the database's clock, and is safe for
// concurrent use and to repeat after an error.
type Table interface {
	// Check reports whether the schema is one that this release can use.
	Check(ctx context.Context) error
	// Woken returns a channel that the next Wake closes.
	Woken() <-chan struct{}
	// Wake tells relays on this table that rows may be waiting.
	Wake()

	// Lease keeps a relay alive, and gives it free shares up to its quota.
	Lease(ctx context.Context, request LeaseRequest) (Lease, error)
	// Resign frees all shares of a relay.
	Resign(ctx context.Context, relay int64) error

	// Promote moves a batch of due records into the outbox, earliest first, and
	// reports whether any were due.
	Promote(ctx context.Context) (due bool, err error)
	// List returns, from one snapshot and in rising order, the first limit rows
	// of shares. It leaves out the lanes in skip and lanes with a held row.
	List(ctx context.Context, shares Shares, skip []int64, limit int) ([]Entry, error)
	// Load returns those of rows that still exist, in any order. It waits until
	// the database has confirmed their commits.
	Load(ctx context.Context, rows []int64) ([]Stored, error)
	// Delete removes rows, except any added after addedBy: a database that lost
	// commits in a failover gives their numbers to new messages.
	Delete(ctx context.Context, rows []int64, addedBy time.Time) error
	// Hold records failures, which hold their rows and so their lanes. It leaves
	// a parked row as it is.
	Hold(ctx context.Context, failures []Failure) error

	// Backlog, Retry and Discard are the Outbox methods of those names.
	Backlog(ctx context.Context) (Backlog, error)
	Retry(ctx context.Context, rows []int64) (int, error)
	Discard(ctx context.Context, rows []int64) (int, error)
	// Parked returns the first limit parked rows above after, without bodies.
	Parked(ctx context.Context, after int64, limit int) ([]Stored, error)
}

// ErrSchema reports that a store's tables are missing, or are of a version
// that this release cannot use.
var ErrSchema = errors.New("the Surehop schema is not ready")

// ErrOtherVHost reports a relay whose publisher is for another vhost than the one
// that the outbox belongs to.
var ErrOtherVHost = errors.New("the outbox is another vhost's")

// Record is a message in its stored form.
type Record struct {
	// Lane is a non-negative number. Rows with the same one are sent in order.
	Lane     int64
	Envelope []byte
	Body     []byte
}

// Entry is what a relay needs to plan the sending of a row.
type Entry struct {
	Row  int64
	Lane int64
	// Size is the length of the envelope and the body.
	Size int64
}

// Stored is the content and history of a row.
type Stored struct {
	Row      int64
	Envelope []byte
	Body     []byte
	AddedAt  time.Time
	Attempts int
	// Error is the text of the last failure. Only Parked fills it in.
	Error string
}

// Failure is a failed attempt to publish a row.
type Failure struct {
	Row int64
	// Attempts counts this failure and the earlier ones.
	Attempts int
	Error    string
	// Park holds the row until an operator acts. Otherwise it is held for Delay.
	Park  bool
	Delay time.Duration
}

// ShareCount is the number of parts into which relays divide an outbox. A row
// belongs to share Lane % ShareCount.
const ShareCount = 32

// Shares is a set of shares, one bit for each.
type Shares uint32

// AllShares is the whole outbox.
const AllShares Shares = 1<<ShareCount - 1

// LeaseRequest starts or renews a relay's lease.
type LeaseRequest struct {
	// Relay is a random positive number.
	Relay int64
	// VHost is where the relay publishes. The outbox belongs to the first vhost that a
	// request names, and a request that names another fails with ErrOtherVHost.
	VHost string
	// For is how long the relay's shares stay its own without another request.
	For time.Duration
	// Release is the shares that the relay has finished with.
	Release Shares
	// Stalled says that the broker does not answer this relay. It then has no
	// quota, unless all relays are stalled.
	Stalled bool
}

// Lease is the answer to a LeaseRequest.
type Lease struct {
	Held Shares
	// Quota is the relay's fair number of shares. It releases any beyond that.
	Quota int
}
