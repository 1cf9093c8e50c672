// Package inbox_test runs consumers with durable stores, on a real broker and
// real databases.
package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/topology"
)

func TestMain(m *testing.M) { rig.Main(m) }

var errFailed = errors.New("the handler failed")

// billing has no retries, so a message that is charged an attempt is parked.
var billing = topology.Queue{Name: "billing", Retry: []time.Duration{}}

// scene is a vhost with the billing queue.
type scene struct {
	t     *testing.T
	vhost *rig.Vhost
	pub   *publisher.Publisher
}

func newScene(t *testing.T) *scene {
	t.Helper()
	s := &scene{t: t, vhost: rig.NewVhost(t)}
	client := testapp.Dial(s.t, s.vhost.URL)
	testapp.Declare(t, client, topology.Spec{Queues: []topology.Queue{billing}})
	s.pub = testapp.Publisher(t, client, publisher.Config{})
	return s
}

func (s *scene) send(ids ...string) {
	s.t.Helper()
	msgs := make([]surehop.Message, len(ids))
	for i, id := range ids {
		msgs[i] = surehop.Message{RoutingKey: billing.Name, ID: id, Body: []byte("body")}
	}
	rig.Must(s.t, errors.Join(s.pub.PublishBatch(rig.Context(s.t), msgs)...))
}

func numbered(count int) (ids []string) {
	for i := range count {
		ids = append(ids, strconv.Itoa(i))
	}
	return ids
}

// instance is a running consumer with a client of its own, as in another process.
type instance struct {
	*consumer.Consumer

	client *surehop.Client
	stop   func()
}

func (s *scene) start(url string, build func(*surehop.Client) (*consumer.Consumer, error)) *instance {
	s.t.Helper()
	client := testapp.Dial(s.t, url)
	c, err := build(client)
	rig.Must(s.t, err)
	stop := testapp.Run(s.t, c.Run)
	rig.Await(s.t, "the subscription", c.Subscribed())
	return &instance{c, client, stop}
}

// awaitPause waits until the instance's health blames its store.
func (i *instance) awaitPause(t *testing.T) {
	t.Helper()
	rig.Eventually(t, "the consumer to pause", func() bool {
		consumers := i.client.Health().Consumers
		return len(consumers) == 1 && consumers[0].Subscribed && consumers[0].Err != nil
	})
}

// outcomes is what became of deliveries.
type outcomes struct{ handled, duplicates, parked uint64 }

func outcomesOf(instances ...*instance) (sum outcomes) {
	for _, i := range instances {
		stats := i.Stats()
		sum = outcomes{sum.handled + stats.Handled, sum.duplicates + stats.Duplicates, sum.parked + stats.Parked}
	}
	return sum
}

func (o outcomes) total() uint64 { return o.handled + o.duplicates + o.parked }

func (s *scene) awaitOutcomes(want outcomes, instances ...*instance) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprintf("%+v", want), func() bool { return outcomesOf(instances...).total() >= want.total() })
	if got := outcomesOf(instances...); got != want {
		s.t.Fatalf("got %+v, want %+v", got, want)
	}
}

// finish waits for the outcomes, stops the instances, and checks that all was acked.
func (s *scene) finish(want outcomes, instances ...*instance) {
	s.t.Helper()
	s.awaitOutcomes(want, instances...)
	s.stopLeaving(0, instances...)
}

func (s *scene) stopLeaving(unacked int, instances ...*instance) {
	s.t.Helper()
	for _, i := range instances {
		i.stop()
	}
	rig.Eventually(s.t, fmt.Sprint(unacked, " messages to be left"), func() bool {
		q, _ := s.vhost.Queue(s.t, billing.Name)
		return q.Consumers == 0 && q.Messages == unacked
	})
}

// wantIDs compares in any order.
func wantIDs(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	rig.WantList(t, what, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))...)
}

func without(ids []string, unwanted ...string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(unwanted, id) })
}

// ledger is a scene with a database, whose effects table has no key to hide a repeat.
type ledger struct {
	*scene

	db      *sql.DB
	dialect sqlstore.Dialect
	store   *sqlstore.Store
}

func newLedger(t *testing.T, db *sql.DB, dialect sqlstore.Dialect) *ledger {
	t.Helper()
	l := &ledger{scene: newScene(t), db: db, dialect: dialect, store: testdb.Migrated(t, db, sqlstore.Config{Dialect: dialect})}
	l.exec("CREATE TABLE effects (id varchar(40))")
	return l
}

func postgresLedger(t *testing.T) *ledger {
	t.Helper()
	t.Parallel()
	return newLedger(t, testdb.Open(t, sqlstore.Postgres), sqlstore.Postgres)
}

func inEach(t *testing.T, test func(*testing.T, *ledger), dialects ...sqlstore.Dialect) {
	t.Helper()
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		test(t, newLedger(t, testdb.Open(t, dialect), dialect))
	}, dialects...)
}

func (l *ledger) exec(query string) {
	l.t.Helper()
	_, err := l.db.ExecContext(rig.Context(l.t), query)
	rig.Must(l.t, err)
}

func (l *ledger) column(query string) (values []string) {
	l.t.Helper()
	rows, err := l.db.QueryContext(rig.Context(l.t), query)
	rig.Must(l.t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		rig.Must(l.t, rows.Scan(&value))
		values = append(values, value)
	}
	rig.Must(l.t, rows.Err())
	return values
}

func (l *ledger) effects() []string {
	l.t.Helper()
	return l.column("SELECT id FROM effects")
}

func insertEffect(id string) string {
	return "INSERT INTO effects VALUES ('" + id + "')"
}

type txHandler = func(context.Context, *sql.Tx, *surehop.Delivery) error

// takeEffect is the handler of most tests.
func takeEffect(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
	_, err := tx.ExecContext(ctx, insertEffect(d.ID))
	return err
}

func (l *ledger) consume(store *sqlstore.Store, cfg consumer.Config, handler txHandler) *instance {
	l.t.Helper()
	return l.start(l.vhost.URL, func(client *surehop.Client) (*consumer.Consumer, error) {
		return consumer.NewTx(client, billing, store, handler, cfg)
	})
}
