// Package outbox publishes a message if, and only if, a database transaction
// commits. Add stores the message in the caller's transaction, and Relay sends
// what was committed, at least once and in order for each OrderKey.
package outbox

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/identity"
	"github.com/surehop/surehop/internal/wire"
	"github.com/surehop/surehop/publisher"
)

// Outbox is the outgoing messages of one database, whose transactions have
// type Tx. It is safe for concurrent use.
type Outbox[Tx any] struct {
	store Store[Tx]
	table Table
	cfg   Config

	ownership ownership
}

// New returns the outbox that store holds. It does no I/O.
func New[Tx any](store Store[Tx], cfg Config) (*Outbox[Tx], error) {
	if store == nil {
		return nil, errors.New("outbox: the store is nil")
	}
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return &Outbox[Tx]{store: store, table: store.OutboxTable(), cfg: cfg}, nil
}

// Add stores msgs in tx. They are published if tx commits, each under the ID
// that it has or is given here. If one is invalid, Add stores none and returns
// an error that is publisher.ErrInvalid. After any other error, roll tx back.
// Once the relay of o was refused with ErrOtherVHost, Add returns that error too.
//
// Messages with equal OrderKeys are published in the order of their Add calls,
// provided that their transactions do not overlap from Add to commit. Locking
// or updating the entity's row before Add ensures that.
func (o *Outbox[Tx]) Add(ctx context.Context, tx Tx, msgs ...surehop.Message) error {
	return o.AddAt(ctx, tx, time.Time{}, msgs...)
}

// AddAt is Add for messages that are published no earlier than due, by the
// database's clock. They take their place in OrderKey order, and their TTL
// starts, only then. A zero due is Add.
func (o *Outbox[Tx]) AddAt(ctx context.Context, tx Tx, due time.Time, msgs ...surehop.Message) (err error) {
	if len(msgs) == 0 {
		return nil
	}
	if err := o.ownership.refusal(); err != nil {
		return describe("add", err)
	}
	var finishers []func(error)
	defer func() {
		for _, finish := range finishers {
			finish(err)
		}
	}()

	records := make([]Record, len(msgs))
	for i, msg := range msgs {
		identity.AssignAt(ctx, (*wire.Message)(&msg), due)
		if hook := o.cfg.Hooks.Enqueue; hook != nil {
			headers := make(map[string]any, len(msg.Headers)+2)
			maps.Copy(headers, msg.Headers)
			msg.Headers = headers
			if finish := hook(ctx, &msg); finish != nil {
				finishers = append(finishers, finish)
			}
		}
		if records[i], err = o.encode(&msg); err != nil {
			return fmt.Errorf("outbox: message %d of %d: %w: %w", i+1, len(msgs), publisher.ErrInvalid, err)
		}
	}
	if err := o.store.Append(ctx, tx, due, records); err != nil {
		return fmt.Errorf("outbox: add: %w", err)
	}
	return nil
}

// Wake makes the relays that run on the same store value look for rows now.
// Call it after committing a transaction of your own; the store's Transact
// does so itself. Without it, rows wait for Config.PollInterval.
func (o *Outbox[Tx]) Wake() {
	o.table.Wake()
}

func (o *Outbox[Tx]) encode(msg *surehop.Message) (Record, error) {
	if len(msg.Body) > o.cfg.MaxBodySize {
		return Record{}, fmt.Errorf("the body is %d bytes long, and Config.MaxBodySize is %d", len(msg.Body), o.cfg.MaxBodySize)
	}
	envelope, err := wire.AppendEnvelope(make([]byte, 0, 128), (*wire.Message)(msg))
	return Record{Lane: laneOf(msg.OrderKey), Envelope: envelope, Body: msg.Body}, err
}

// laneOf gives a message without a key a lane of its own. Lanes are stored, so
// that of a key never changes.
func laneOf(orderKey string) int64 {
	if orderKey == "" {
		return rand.Int64()
	}
	sum := sha256.Sum256([]byte(orderKey))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}
