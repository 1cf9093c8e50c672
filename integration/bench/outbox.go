package bench

import (
	"context"
	"errors"
	"strconv"
	"uuid"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/outbox"
)

const (
	relayName    = "Relay"
	insertOutbox = "INSERT INTO hand_outbox (message_id, routing_key, body) VALUES (?, ?, ?)"
)

func outboxRatios() []comparison {
	direct := publishAsync
	direct.adjust = func(l *load) { l.keys = 0 }
	backlog := func(name string, keys int) comparison {
		return comparison{
			table: ratioTable, name: "Outbox backlog, " + name, load: load{messages: 50_000, keys: keys},
			ways:    []way{relay(postgres), forwardWatermill.withMessages(2000), direct},
			targets: []target{{relayName, forwardWatermill.name, 20, 0}, {relayName, direct.name, 0.7, 0}},
		}
	}
	return []comparison{backlog("no keys", 0), backlog("1,000 keys", 1000)}
}

func wideOutbox() []comparison {
	return []comparison{
		relayCase(postgres, "", load{messages: 40_000}),
		relayCase(postgres, ", 64 KiB", load{messages: 800, bodySize: 64 << 10}),
		relayCase(nativePostgres, "", load{messages: 40_000}),
		relayCase(mysql, "", load{messages: 40_000}),
		// SQLite has one writer, so no row commits late and a cursor is safe.
		versus("Outbox backlog, SQLite", load{messages: 40_000}, relayByCursor(sqlite), relay(sqlite)),
		addCase(postgres, 8, 9000),
		addCase(nativePostgres, 8, 9000),
		addCase(mysql, 8, 4500),
		addCase(sqlite, 1, 3000),
	}
}

func relayCase[Tx any](e engine[Tx], detail string, l load) comparison {
	c, cursor := versus("Outbox backlog, "+e.name+detail, l, relayByLocks(e), relay(e)), relayByCursor(e)
	c.ways, c.targets = append(c.ways, cursor), append(c.targets, target{way: relayName, against: cursor.name})
	return c
}

func addCase[Tx any](e engine[Tx], writers, messages int) comparison {
	return versus("Outbox Add, "+e.name, load{messages: messages}, addByHand(e, writers), add(e, writers))
}

// withOutbox is one of Surehop's ways, with an empty outbox.
func withOutbox[Tx any](name string, e engine[Tx], run func(context.Context, *trial, *database[Tx], *outbox.Outbox[Tx]) error) way {
	return way{name: name, surehop: true, run: func(ctx context.Context, t *trial) error {
		db, err := e.open(ctx, t)
		if err != nil {
			return err
		}
		box, err := outbox.New(db.store, outbox.Config{})
		if err != nil {
			return err
		}
		return run(ctx, t, db, box)
	}}
}

func relay[Tx any](e engine[Tx]) way { return withOutbox(relayName, e, relayBacklog[Tx]) }

// relayBacklog times a relay from its start until the table is empty.
func relayBacklog[Tx any](ctx context.Context, t *trial, db *database[Tx], box *outbox.Outbox[Tx]) error {
	err := t.inBatches(t.window(), func(batch []surehop.Message) error {
		return db.transact(ctx, func(tx Tx) error { return box.Add(ctx, tx, batch...) })
	})
	if err != nil {
		return err
	}
	pub, err := t.publisher(ctx)
	if err != nil {
		return err
	}
	last, err := db.number(ctx, "SELECT max(id) FROM surehop_outbox")
	if err != nil {
		return err
	}
	before := pub.Stats().Confirmed
	// Looking at the whole table would time a walk over its deleted rows.
	countTail := "SELECT count(*) FROM surehop_outbox WHERE id > " + strconv.Itoa(last-t.window())
	err = t.timeLoop(ctx, func(ctx context.Context) error { return box.Relay(ctx, pub) }, func(ctx context.Context) error {
		return until(ctx, func() (bool, error) {
			if int(pub.Stats().Confirmed-before) < t.messages {
				return false, nil
			}
			left, err := db.number(ctx, countTail)
			return left == 0, err
		})
	})
	return errors.Join(err, db.checkEmpty(ctx, "surehop_outbox"), t.checkQueue(ctx))
}

func (db *database[Tx]) checkEmpty(ctx context.Context, table string) error {
	left, err := db.number(ctx, "SELECT count(*) FROM "+table)
	if err != nil || left == 0 {
		return err
	}
	return errors.New(strconv.Itoa(left) + " rows are left in " + table)
}

// add stores each message in a transaction of its own.
func add[Tx any](e engine[Tx], writers int) way {
	return withOutbox("Add", e, func(ctx context.Context, t *trial, db *database[Tx], box *outbox.Outbox[Tx]) error {
		return timeAdding(ctx, t, db, writers, "surehop_outbox", func(tx Tx, n int, body []byte) error {
			return box.Add(ctx, tx, t.message(n, body))
		})
	})
}

func addByHand[Tx any](e engine[Tx], writers int) way {
	return way{name: "an INSERT", run: func(ctx context.Context, t *trial) error {
		db, err := e.open(ctx, t)
		if err != nil {
			return err
		}
		insert := db.bind(insertOutbox)
		return timeAdding(ctx, t, db, writers, "hand_outbox", func(tx Tx, n int, body []byte) error {
			_, err := db.exec(ctx, tx, insert, uuid.NewV4().String(), queueName, numbered(body, n))
			return err
		})
	}}
}

func timeAdding[Tx any](ctx context.Context, t *trial, db *database[Tx], writers int, table string, add func(tx Tx, n int, body []byte) error) error {
	err := t.time(func() error {
		return t.share(writers, func(n int, body []byte) error {
			return db.transact(ctx, func(tx Tx) error { return add(tx, n, body) })
		})
	})
	return errors.Join(err, checkRows(ctx, t, db, "SELECT body FROM "+table, (*tally).add))
}

// checkRows checks that query returns one value for each message of the load.
func checkRows[Tx, V any](ctx context.Context, t *trial, db *database[Tx], query string, count func(*tally, V)) error {
	found, err := db.query(ctx, query)
	if err != nil {
		return err
	}
	arrivals := newTally(&t.load)
	for found.Next() {
		var value V
		if err := found.Scan(&value); err != nil {
			return err
		}
		count(arrivals, value)
	}
	return errors.Join(found.Err(), arrivals.verdict())
}
