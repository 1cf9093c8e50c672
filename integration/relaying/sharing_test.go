package relaying_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/surehoptest"
)

func TestBacklogLargerThanTheBufferArrivesOnceAndInOrder(t *testing.T) {
	inEach(t, outbox.Config{MaxBufferedBytes: 16 << 10, Lease: time.Hour}, func(t *testing.T, s *sqlService) {
		s.add(series(3, 0, 600)...)
		s.relay()
		s.awaitPending(0)
		if repeats := wantSeries(t, s.vhost.DrainIDs(s.t, queue), 3, 600); repeats > 0 {
			t.Errorf("%d messages were repeated", repeats)
		}
	})
}

func TestRelaysShareTheWorkAndHandItOver(t *testing.T) {
	inEach(t, outbox.Config{Lease: 3 * time.Second}, func(t *testing.T, s *sqlService) {
		var (
			pubs  []*publisher.Publisher
			stops []func()
		)
		for range 3 {
			pub := s.publisher()
			pubs, stops = append(pubs, pub), append(stops, testapp.Relay(t, s.Outbox, pub))
		}
		s.awaitOwners(3)
		s.add(series(100, 0, 5)...)
		s.awaitPending(0)
		for i, pub := range pubs {
			if pub.Stats().Confirmed == 0 {
				t.Errorf("relay %d sent nothing", i)
			}
		}

		s.add(series(100, 5, 10)...)
		stops[0]()
		stops[1]()
		s.awaitPending(0)
		wantSeries(t, s.vhost.DrainIDs(s.t, queue), 100, 10)
	})
}

func TestStoppedRelayLeavesNothingToWaitFor(t *testing.T) {
	t.Parallel()
	s := postgresService(t, outbox.Config{Lease: time.Hour})
	s.add(series(20, 0, 100)...)
	stop := s.relay()
	rig.Eventually(t, "the first arrival", func() bool { return s.vhost.Depth(t, queue) > 0 })
	stop()
	s.relay()
	s.awaitPending(0)
	wantSeries(t, s.vhost.DrainIDs(s.t, queue), 20, 100)
}

// remoteRelay is a relay with links of its own, as in another process.
type remoteRelay struct {
	database, broker *surehoptest.Proxy
	pub              *publisher.Publisher
}

func startRemoteRelay(s *sqlService, db *rig.DB, cfg outbox.Config) remoteRelay {
	s.t.Helper()
	database, proxied := db.Proxy(s.t)
	broker, url := s.vhost.Proxy(s.t)
	cfg.Logger = testapp.Logger(s.t)
	box, err := outbox.New(testdb.Migrated(s.t, proxied.Open(s.t), sqlstore.Config{Dialect: sqlstore.Postgres}), cfg)
	rig.Must(s.t, err)
	pub := testapp.DialPublisher(s.t, url, publisher.Config{Timeout: time.Hour})
	testapp.Relay(s.t, box, pub)
	return remoteRelay{database, broker, pub}
}

func TestAnotherRelayTakesOver(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(remoteRelay){
		"from a frozen one": func(r remoteRelay) { r.database.BlackHole() },
		"from a killed one": func(r remoteRelay) {
			for _, link := range []*surehoptest.Proxy{r.database, r.broker} {
				link.Refuse()
				link.Cut()
			}
		},
		"from one without a broker": func(remoteRelay) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cfg := rig.NewPostgres(t), outbox.Config{Lease: time.Second}
			s := serviceOn(t, db.Open(t), sqlstore.Postgres, cfg)
			first := startRemoteRelay(s, db, cfg)
			s.awaitOwners(1)
			first.broker.BlackHole()
			s.add(series(40, 0, 10)...)
			rig.Eventually(t, "a row of each key to be in flight", func() bool { return first.pub.Unconfirmed().Count == 40 })
			fault(first)

			s.relay()
			s.awaitPending(0)
			first.database.Restore()
			first.broker.Restore()
			s.awaitOwners(2)
			s.add(series(40, 10, 20)...)
			s.awaitPending(0)
			wantSeries(t, s.vhost.DrainIDs(s.t, queue), 40, 20)
		})
	}
}

// The test's own locks stop the first relay in a delete and in a move of scheduled
// messages. It freezes there, and then gets those locks.
func TestAnotherRelayTakesOverFromOneFrozenInATransaction(t *testing.T) {
	t.Parallel()
	db, cfg := rig.NewPostgres(t), outbox.Config{Lease: time.Second}
	s := serviceOn(t, db.Open(t), sqlstore.Postgres, cfg)
	s.add(series(1, 0, 1)...)
	s.addAt(time.Now(), series(1, 1, 2)...)
	release := s.lock("surehop_outbox", "surehop_scheduled")
	first := startRemoteRelay(s, db, cfg)
	rig.Eventually(t, "both transactions to wait", func() bool { return s.sessions("wait_event_type = 'Lock'") == 2 })
	first.database.BlackHole()
	defer first.database.Restore()
	release()

	s.relay()
	rig.Eventually(t, "an empty outbox", func() bool { return s.backlog() == outbox.Backlog{} })
	wantSeries(t, s.vhost.DrainIDs(s.t, queue), 1, 2)
}

func TestLockedScheduledMessageHoldsBackNoOther(t *testing.T) {
	inEach(t, outbox.Config{}, func(t *testing.T, s *sqlService) {
		s.addAt(time.Now().Add(-time.Second), message("scheduled", ""))
		release := s.lock("surehop_scheduled")
		s.relay()
		for _, id := range []string{"first", "second"} {
			s.add(message(id, ""))
			s.awaitPending(0)
		}
		release()
		rig.Eventually(t, "an empty outbox", func() bool { return s.backlog() == outbox.Backlog{} })
		s.wantArrived(queue, "first", "second", "scheduled")
	}, sqlstore.Postgres, sqlstore.MySQL)
}

func TestOrderHoldsWithSeveralRelaysThroughFaults(t *testing.T) {
	t.Parallel()
	const keys, length = 8, 100
	db := rig.NewPostgres(t)
	cfg := outbox.Config{Lease: 300 * time.Millisecond, PollInterval: 20 * time.Millisecond, RetryDelay: 5 * time.Millisecond, MaxAttempts: 1000}
	s := serviceOn(t, db.Open(t), sqlstore.Postgres, cfg)
	s.exec(fmt.Sprintf("CREATE TABLE entities AS SELECT id, 0 AS version FROM generate_series(0, %d) id", keys-1))
	// Messages are unroutable whenever the binding is away.
	channel := s.vhost.Channel(t)
	bind := func() { rig.Must(t, channel.QueueBind(queue, queue, "amq.direct", false, nil)) }
	relays := []remoteRelay{startRemoteRelay(s, db, cfg), startRemoteRelay(s, db, cfg), startRemoteRelay(s, db, cfg)}

	write := func(key int) error {
		return s.store.Transact(rig.Context(t), func(ctx context.Context, tx *sql.Tx) error {
			var version int
			if err := tx.QueryRowContext(ctx, "UPDATE entities SET version = version + 2 WHERE id = $1 RETURNING version", key).Scan(&version); err != nil {
				return err
			}
			for n := version - 2; n < version; n++ {
				msg := surehop.Message{Exchange: "amq.direct", RoutingKey: queue, ID: fmt.Sprint(key, "/", n), OrderKey: fmt.Sprint(key)}
				if err := s.Add(ctx, tx, msg); err != nil {
					return err
				}
			}
			return nil
		})
	}
	faults := []func(remoteRelay){
		func(r remoteRelay) { r.broker.HoldReplies() },
		func(r remoteRelay) { r.broker.Cut() },
		func(r remoteRelay) { r.database.BlackHole() },
		func(r remoteRelay) { r.database.Cut() },
		func(remoteRelay) { rig.Must(t, channel.QueueUnbind(queue, queue, "amq.direct", nil)) },
	}
	for round := range length / 4 {
		bind()
		victim, before := relays[round%len(relays)], s.vhost.Depth(t, queue)
		var writers sync.WaitGroup
		for i := range 2 * keys {
			writers.Go(func() {
				if err := write(i % keys); err != nil {
					t.Error(err)
				}
			})
		}
		rig.Eventually(t, "progress", func() bool { return s.vhost.Depth(t, queue) > before })
		faults[round%len(faults)](victim)
		writers.Wait()
		if round%len(faults) != len(faults)-1 {
			rig.Eventually(t, "the others to carry on", func() bool { return s.backlog().Pending <= keys })
		}
		victim.broker.Restore()
		victim.database.Restore()
	}
	bind()
	s.awaitPending(0)
	wantSeries(t, s.vhost.DrainIDs(s.t, queue), keys, length)
}

func TestRelayingGoesOnAfterARestoreIntoAFreshDatabase(t *testing.T) {
	t.Parallel()
	old, fresh := postgresService(t, outbox.Config{}), postgresService(t, outbox.Config{})
	for n := range 5 {
		old.add(series(2, n, n+1)...)
	}
	var dump string
	rig.Must(t, old.db.QueryRow("SELECT json_agg(o) FROM surehop_outbox o").Scan(&dump))
	_, err := fresh.db.Exec("INSERT INTO surehop_outbox SELECT * FROM json_populate_recordset(NULL::surehop_outbox, $1)", dump)
	rig.Must(t, err)
	fresh.exec("SELECT setval('surehop_outbox_id_seq', MAX(id)) FROM surehop_outbox")

	fresh.add(series(2, 5, 10)...)
	fresh.relay()
	fresh.awaitPending(0)
	wantSeries(t, fresh.vhost.DrainIDs(fresh.t, queue), 2, 10)
}
