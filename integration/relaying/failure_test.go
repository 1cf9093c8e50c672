package relaying_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/store/sqlstore"
)

var impatient = outbox.Config{MaxAttempts: 3, RetryDelay: 10 * time.Millisecond, PollInterval: 20 * time.Millisecond}

func to(queue string, msg surehop.Message) surehop.Message {
	msg.RoutingKey = queue
	return msg
}

func TestFailingRowHoldsOnlyItsKeyAndIsParked(t *testing.T) {
	inEach(t, impatient, func(t *testing.T, s *sqlService) {
		s.add(to("unbound", message("a1", "a")), message("a2", "a"), to("never", message("b1", "b")), message("b2", "b"), message("free", "c"))
		s.relay()
		parked := s.awaitParked(2)
		s.awaitPending(4)
		s.wantArrived(queue, "free")
		if row := parked[0]; row.Message.ID != "a1" || row.Attempts != 3 || !strings.Contains(row.Error, "unroutable") {
			t.Errorf("parked as %+v", row)
		}
		if age := s.backlog().OldestAge; age <= 0 {
			t.Errorf("the oldest age is %v", age)
		}

		s.vhost.DeclareQueue(s.t, "unbound", nil)
		_, err := s.Retry(rig.Context(t), parked[0].Row)
		rig.Must(t, err)
		s.awaitPending(2)
		s.wantArrived("unbound", "a1")
		s.wantArrived(queue, "a2")

		_, err = s.Discard(rig.Context(t), parked[1].Row)
		rig.Must(t, err)
		s.awaitPending(0)
		s.wantArrived(queue, "b2")
	})
}

func TestEachKindOfRowErrorIsParkedAlone(t *testing.T) {
	t.Parallel()
	s := postgresService(t, impatient)
	s.vhost.DeclareQueue(s.t, "full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	s.add(message("corrupt", ""), surehop.Message{Exchange: "missing"}, to("full", message("nacked", "")))
	s.exec("UPDATE surehop_outbox SET envelope = substring(envelope for 9) WHERE id = 1")
	s.add(series(10, 0, 10)...)
	testapp.Relay(t, s.Outbox, testapp.DialPublisher(t, s.vhost.URL, publisher.Config{MaxNacks: 1}))

	parked := s.awaitParked(3)
	for i, cause := range []string{"corrupt", "missing", "rejected"} {
		if !strings.Contains(parked[i].Error, cause) {
			t.Errorf("row %d is parked with %q, want %q in it", parked[i].Row, parked[i].Error, cause)
		}
	}
	s.awaitPending(3)
	wantSeries(t, s.vhost.DrainIDs(s.t, queue), 10, 10)
}

func TestParkedRowsAreListedAcrossPages(t *testing.T) {
	t.Parallel()
	s := postgresService(t, outbox.Config{MaxAttempts: 1})
	const count = 1100
	s.add(make([]surehop.Message, count)...) // none has a queue
	s.relay()
	s.awaitParked(count)
	discarded := 0
	for row, err := range s.Parked(rig.Context(t)) {
		rig.Must(t, err)
		if row.Row%2 == 0 {
			n, err := s.Discard(rig.Context(t), row.Row)
			rig.Must(t, err)
			discarded += n
		}
	}
	if left := s.awaitParked(count / 2); len(left) != count/2 || discarded != count/2 {
		t.Errorf("%d rows were discarded and %d are listed, want %d of each", discarded, len(left), count/2)
	}
}

func TestFailedRowWaitsBeforeItsNextAttempt(t *testing.T) {
	t.Parallel()
	s := postgresService(t, outbox.Config{RetryDelay: time.Hour})
	s.add(to("unbound", message("failing", "")))
	pub := s.publisher()
	testapp.Relay(t, s.Outbox, pub)
	for i := range 5 { // each takes a listing, which would bring the row back
		s.add(message(fmt.Sprint(i), ""))
		s.awaitPending(1)
	}
	if returned := pub.Stats().Returned; returned != 1 {
		t.Errorf("the row was tried %d times, want 1", returned)
	}
}

// The key has more rows than one listing takes, and its first gets no verdict.
func TestStuckKeyWithALongBacklogStarvesNoOther(t *testing.T) {
	t.Parallel()
	s := postgresService(t, outbox.Config{MaxBufferedBytes: 64 << 10})
	s.vhost.DeclareQueue(s.t, "full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	stuck := to("full", message("stuck", "hot"))
	stuck.Body = make([]byte, 2<<10)
	s.add(stuck)
	const backlog = 70_000
	s.exec(fmt.Sprintf(`INSERT INTO surehop_outbox (lane, added_at, size, envelope)
		SELECT lane, added_at, size, envelope FROM surehop_outbox, generate_series(2, %d)`, backlog))
	s.add(series(5, 0, 20)...)

	testapp.Relay(t, s.Outbox, testapp.DialPublisher(t, s.vhost.URL, publisher.Config{MaxNacks: 1 << 20, Timeout: time.Hour}))
	rig.Eventually(t, "the other keys", func() bool { return s.vhost.Depth(t, queue) == 100 })
	s.awaitPending(backlog)
	wantSeries(t, s.vhost.DrainIDs(s.t, queue), 5, 20)
}

// Waiting out nacks for each of them would keep the publisher's window full.
func TestRowsForAFullQueueMakeWayForOthers(t *testing.T) {
	t.Parallel()
	const window, refused = 8, 400
	s := postgresService(t, outbox.Config{RetryDelay: time.Hour})
	s.vhost.DeclareQueue(s.t, "full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	s.add(append(slices.Repeat([]surehop.Message{{RoutingKey: "full"}}, refused), message("free", ""))...)
	pub := testapp.DialPublisher(t, s.vhost.URL, publisher.Config{MaxUnconfirmed: window, MaxNacks: 2})
	testapp.Relay(t, s.Outbox, pub)
	s.awaitPending(refused)
	if resent := pub.Stats().Resent; resent == 0 || resent > refused/4 {
		t.Errorf("%d rows were sent twice, want only the first few", resent)
	}
}

func TestNothingIsLostWhenBothServersCrash(t *testing.T) {
	t.Parallel()
	const keys, length = 10, 100
	db := rig.PrivateDatabase(t, rig.StartPostgres)
	s := serviceOn(t, db.Open(t), sqlstore.Postgres, outbox.Config{Lease: time.Second})
	broker := rig.PrivateBroker(t, rig.BrokerConfig{})
	s.vhost = broker.NewVhost(t)
	s.vhost.DeclareQueue(s.t, queue, amqp.Table{"x-queue-type": "quorum"})
	declared := time.Now()
	s.add(series(keys, 0, length)...)
	rig.Eventually(t, "the queue to be old enough for a crash", func() bool { return time.Since(declared) > 2*time.Second })

	proxy, url := s.vhost.Proxy(t)
	proxy.Delay(time.Millisecond)
	pub := testapp.DialPublisher(t, url, publisher.Config{})
	testapp.Relay(t, s.Outbox, pub)
	rig.Eventually(t, "the first confirms", func() bool { return pub.Stats().Confirmed > 5*keys })
	rig.Must(t, errors.Join(broker.Kill(t.Context()), db.Server.Kill(t.Context())))
	rig.Must(t, errors.Join(db.Server.Start(t.Context()), broker.Start(t.Context())))
	rig.Eventually(t, "an empty outbox", func() bool {
		backlog, err := s.Backlog(t.Context())
		return err == nil && backlog.Pending == 0
	})
	wantSeries(t, s.vhost.DrainIDs(s.t, queue), keys, length)
}

func TestBrokerOutageCostsNoAttemptsAndHoldsNoTransaction(t *testing.T) {
	t.Parallel()
	s := postgresService(t, outbox.Config{MaxAttempts: 1, PollInterval: 20 * time.Millisecond})
	proxy, url := s.vhost.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{Timeout: 200 * time.Millisecond})
	s.add(series(4, 0, 1)...)
	testapp.Relay(t, s.Outbox, pub)
	s.awaitPending(0)

	failuresPass := func(count uint64) {
		t.Helper()
		count += pub.Stats().Failed
		rig.Eventually(t, "sends to fail", func() bool { return pub.Stats().Failed >= count })
		if backlog := s.backlog(); backlog.Pending != 16 || backlog.Parked != 0 {
			t.Fatalf("without confirms the backlog is %+v", backlog)
		}
	}
	proxy.HoldReplies()
	s.add(series(4, 1, 5)...)
	rig.Eventually(t, "a send with no transaction open", func() bool {
		return s.sessions("xact_start IS NOT NULL") == 0 && pub.Unconfirmed().Count > 0
	})
	failuresPass(8) // unconfirmed
	proxy.Refuse()
	proxy.Cut()
	failuresPass(8) // not sent
	proxy.Restore()
	s.awaitPending(0)
	wantSeries(t, s.vhost.DrainIDs(s.t, queue), 4, 5)
}

func TestDatabaseOutageIsWaitedOut(t *testing.T) {
	t.Parallel()
	for dialect, newDB := range map[sqlstore.Dialect]func(testing.TB) *rig.DB{sqlstore.Postgres: rig.NewPostgres, sqlstore.MySQL: rig.NewMySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			db := newDB(t)
			s := serviceOn(t, db.Open(t), dialect, outbox.Config{})
			proxy, proxied := db.Proxy(t)
			box, err := outbox.New(testdb.Migrated(t, proxied.Open(t), sqlstore.Config{Dialect: dialect}), outbox.Config{MaxAttempts: 1, Lease: time.Second, Logger: testapp.Logger(t)})
			rig.Must(t, err)
			outage := func() {
				proxy.Refuse()
				proxy.Cut()
				tries := proxy.Accepted() + 3
				rig.Eventually(t, "the relay to knock", func() bool { return proxy.Accepted() >= tries })
				proxy.Restore()
			}

			proxy.Refuse() // from the start
			proxy.Cut()
			testapp.Relay(t, box, s.publisher())
			for round := range 3 {
				s.add(series(10, 30*round, 30*round+30)...)
				outage()
				rig.Eventually(t, "the round to begin", func() bool { return s.vhost.Depth(t, queue) > 300*round })
			}
			s.awaitPending(0)
			wantSeries(t, s.vhost.DrainIDs(s.t, queue), 10, 90)
		})
	}
}

func TestRelayRefusesWhatWouldLoseOrNeverSend(t *testing.T) {
	t.Parallel()
	ctx, s := rig.Context(t), postgresService(t, outbox.Config{})
	s.add(message("kept", ""))
	for _, weak := range []publisher.Config{{Transient: true}, {AllowUnroutable: true}, {AtMostOnce: true}} {
		if err := s.Relay(ctx, testapp.DialPublisher(t, s.vhost.URL, weak)); err == nil || !strings.Contains(err.Error(), "weaker mode") {
			t.Errorf("with %+v Relay returned %v", weak, err)
		}
	}
	closed := s.publisher()
	rig.Must(t, closed.Close(ctx))
	if err := s.Relay(ctx, closed); !errors.Is(err, publisher.ErrClosed) {
		t.Errorf("with a closed publisher Relay returned %v", err)
	}
	if backlog := s.backlog(); backlog.Pending != 1 {
		t.Errorf("the backlog is %+v", backlog)
	}
	s.exec("DROP TABLE surehop_version")
	if err := s.Relay(ctx, s.publisher()); !errors.Is(err, outbox.ErrSchema) {
		t.Errorf("without a schema Relay returned %v", err)
	}
}

func TestRelayEndsWhileNothingAnswers(t *testing.T) {
	t.Parallel()
	db := rig.NewMySQL(t)
	dbProxy, proxied := db.Proxy(t)
	s := serviceOn(t, proxied.Open(t), sqlstore.MySQL, outbox.Config{})
	brokerProxy, url := s.vhost.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{Timeout: time.Hour})
	brokerProxy.BlackHole()
	s.add(message("kept", ""))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- s.Relay(ctx, pub) }()
	rig.Eventually(t, "the send", func() bool { return pub.Unconfirmed().Count == 1 })
	dbProxy.BlackHole()
	cancel()
	rig.Eventually(t, "Relay to return", func() bool { return len(ended) == 1 })
	rig.Must(t, <-ended)
	dbProxy.Restore()
	s.awaitPending(1)
}
