package bench

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"uuid"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/surehop/surehop"
)

const selectOutbox = "SELECT id, message_id, routing_key, body FROM hand_outbox"

// relayByHand is a way whose loops, which run together, empty a table. They have no keys
// or failing rows. Two pages fill the window.
func relayByHand[Tx any](name string, e engine[Tx], loops func(db *database[Tx], ch confirming, limit string) []loop) way {
	return way{name: name, run: func(ctx context.Context, t *trial) error {
		db, err := e.open(ctx, t)
		if err != nil {
			return err
		}
		err = t.inBatches(t.window()/4, func(batch []surehop.Message) error {
			var args []any
			for _, msg := range batch {
				args = append(args, uuid.NewV4().String(), queueName, msg.Body)
			}
			_, err := db.execNow(ctx, db.bind(insertOutbox+strings.Repeat(", (?, ?, ?)", len(batch)-1)), args...)
			return err
		})
		if err != nil {
			return err
		}
		ch, err := t.confirming(ctx)
		if err != nil {
			return err
		}
		err = t.time(func() error {
			group, ctx := errgroup.WithContext(ctx)
			for _, run := range loops(db, ch, " ORDER BY id LIMIT "+strconv.Itoa(t.window()/2)) {
				group.Go(func() error { return run(ctx) })
			}
			return group.Wait()
		})
		return errors.Join(err, db.checkEmpty(ctx, "hand_outbox"), t.checkQueue(ctx))
	}}
}

// relayByLocks has two loops that each lock, publish and delete a page. Like Surehop, it
// finds a row that commits late, and can run in several processes.
func relayByLocks[Tx any](e engine[Tx]) way {
	return relayByHand("SKIP LOCKED", e, func(db *database[Tx], ch confirming, limit string) []loop {
		run := func(ctx context.Context) (err error) {
			for more := true; more && err == nil; {
				err = db.readCommitted(ctx, func(tx Tx) error {
					p, err := ch.sendPage(db.queryIn(ctx, tx, selectOutbox+limit+" FOR UPDATE SKIP LOCKED"))
					if more = len(p.ids) > 0; err != nil || !more {
						return err
					}
					return p.finish(ctx, db.dialect, func(query string) (int64, error) { return db.exec(ctx, tx, query) })
				})
			}
			return err
		}
		return []loop{run, run}
	})
}

// relayByCursor publishes a page while it confirms and deletes those before. It passes
// over a row that commits late, and only one can run.
func relayByCursor[Tx any](e engine[Tx]) way {
	return relayByHand("a cursor", e, func(db *database[Tx], ch confirming, limit string) []loop {
		pages, query := make(chan page, 1), db.bind(selectOutbox+" WHERE id > ?"+limit)
		publish := func(ctx context.Context) (err error) {
			defer close(pages)
			for p := (page{}); ; {
				if p, err = ch.sendPage(db.query(ctx, query, p.last)); err != nil || len(p.ids) == 0 {
					return err
				}
				select {
				case pages <- p:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		}
		finish := func(ctx context.Context) error {
			for p := range pages {
				if err := p.finish(ctx, db.dialect, func(query string) (int64, error) { return db.execNow(ctx, query) }); err != nil {
					return err
				}
			}
			return nil
		}
		return []loop{publish, finish}
	})
}

// page is rows that have been published.
type page struct {
	ids      []string
	last     int64
	confirms []*amqp.DeferredConfirmation
}

// sendPage publishes the result of a query.
func (c confirming) sendPage(found rows, queryErr error) (p page, err error) {
	if queryErr != nil {
		return p, queryErr
	}
	for found.Next() {
		msg, key := amqp.Publishing{DeliveryMode: amqp.Persistent}, ""
		if err := found.Scan(&p.last, &msg.MessageId, &key, &msg.Body); err != nil {
			return p, err
		}
		confirm, err := c.send(key, msg)
		if err != nil {
			return p, err
		}
		p.ids, p.confirms = append(p.ids, strconv.FormatInt(p.last, 10)), append(p.confirms, confirm)
	}
	return p, found.Err()
}

// finish deletes the rows once they are confirmed.
func (p page) finish(ctx context.Context, d dialect, exec func(query string) (int64, error)) error {
	for _, confirm := range p.confirms {
		if err := confirmed(ctx, confirm); err != nil {
			return err
		}
	}
	_, err := exec(d.deleteByKey + " id IN (" + strings.Join(p.ids, ",") + ")")
	return err
}
