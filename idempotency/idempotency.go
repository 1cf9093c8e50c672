// Package idempotency remembers which messages were handled. It holds the two
// contracts that stores implement, and the in-memory store that consumers use
// by default.
package idempotency

import (
	"context"
	"errors"
	"hash/crc32"
	"time"
)

// Key names one message. All parts are bytes: case, trailing spaces and NUL
// are significant, and ID may have any length.
type Key struct {
	// VHost separates queues of the same name on one broker.
	VHost string
	// Scope separates consumers that see the same IDs. It is the queue's name.
	Scope string
	ID    string
}

// Digest tells two different messages with one Key apart. A store keeps all 64 bits.
// Consumers set bit 63, which marks format 2. They also accept a stored digest of
// format 1; see [DigestOf].
type Digest uint64

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// DigestOf returns the digest of format 1, which covers only the body: its length
// in the high half, and its CRC-32C in the low half.
func DigestOf(body []byte) Digest {
	return Digest(uint64(len(body))<<32 | uint64(crc32.Checksum(body, castagnoli)))
}

// Mark is the record of one handled message.
type Mark struct {
	Key

	Digest Digest
}

// State is a store's answer to a claim.
type State uint8

const (
	// Acquired means the caller now owns the key and runs the handler.
	Acquired State = iota + 1
	// Busy means another owner is running the handler. The caller waits, unacked.
	Busy
	// Done means the message was handled before.
	Done
)

// Claim is the outcome of asking for a key.
type Claim struct {
	State State
	// Digest is that of the handled message, when State is Done.
	Digest Digest
}

// Owner is a random token that identifies one holder of a lease.
type Owner [16]byte

// ErrLeaseLost reports that a lease ran out and is no longer the caller's.
var ErrLeaseLost = errors.New("idempotency: lease lost")

// Store deduplicates effects outside a database, through leases: claim, run
// the handler while renewing, then complete or release. Each method is one
// atomic step by the store's clock, and is safe for concurrent use and to
// repeat after an error.
type Store interface {
	// Claim takes a key that is unknown, whose lease ran out, or that owner
	// already holds.
	Claim(ctx context.Context, key Key, owner Owner, lease time.Duration) (Claim, error)
	// Renew extends owner's lease, or returns ErrLeaseLost.
	Renew(ctx context.Context, key Key, owner Owner, lease time.Duration) error
	// Complete records success. It does so even if the lease has passed to
	// someone else, because the effect did happen, and then returns
	// ErrLeaseLost. It leaves an earlier record of success as it is.
	Complete(ctx context.Context, mark Mark, owner Owner) error
	// Release gives up owner's lease. It never touches another owner's lease or
	// a record of success.
	Release(ctx context.Context, key Key, owner Owner) error
	Purger
}

// TxStore is an inbox: marks commit in one transaction of type Tx with the
// handler's own writes.
type TxStore[Tx any] interface {
	// Transact runs fn in a transaction, once. It commits if fn returns nil, and
	// otherwise rolls back and returns fn's error; it also rolls back on a panic.
	// It returns nil only if the database confirmed the commit, and with it each
	// mark that MarkAll found.
	Transact(ctx context.Context, fn func(ctx context.Context, tx Tx) error) error
	// MarkAll records marks, whose keys are distinct, in tx. It returns Acquired
	// or Done for each, in the order given. It waits for a concurrent transaction
	// that holds one of the keys; a wait that runs out is a Conflict.
	MarkAll(ctx context.Context, tx Tx, marks []Mark) ([]Claim, error)
	// Classify says whose fault an error from Transact is, by the driver's codes.
	// For joined errors it returns the highest Fault of any.
	Classify(err error) Fault
	Purger
}

// Purger forgets marks that are past the store's retention time.
type Purger interface {
	// Purge removes one small batch and reports whether more may be waiting.
	// Running consumers call it; any number may do so at once.
	Purge(ctx context.Context) (more bool, err error)
}

// Fault says what to do about a failed transaction.
type Fault uint8

const (
	// Failed means the work itself was wrong: it costs the message an attempt.
	Failed Fault = iota
	// Conflict is a deadlock, serialization failure or lock time-out: try again.
	Conflict
	// Unavailable means the store is down, or a commit's outcome is unknown:
	// ack nothing, pause and try again.
	Unavailable
)
