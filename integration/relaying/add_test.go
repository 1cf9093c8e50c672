package relaying_test

import (
	"context"
	"database/sql"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	amqp "github.com/rabbitmq/amqp091-go"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/store/sqlstore"
)

var errRollBack = errors.New("roll back")

// fullMessage uses every property, and every type of header.
func fullMessage() surehop.Message {
	return surehop.Message{
		RoutingKey: queue, ID: "full\x00 ", OrderKey: "order-42", Body: []byte("\x00\xff'body"),
		ContentType: "application/json", ContentEncoding: "identity", CorrelationID: "c-1", ReplyTo: "replies", Type: "order.placed",
		AppID: "orders", UserID: "guest", Timestamp: time.Unix(1_700_000_000, 0), TTL: 24 * time.Hour, Priority: 2,
		Headers: map[string]any{
			"nil": nil, "bool": true, "int8": int8(-8), "uint8": uint8(8), "int16": int16(-16), "int32": int32(-32), "int64": int64(1) << 60,
			"int": 7, "float32": float32(1.5), "float64": 2.5, "string": "\x00é", "bytes": []byte{0, 255}, "time": time.Unix(1_600_000_000, 0),
			"decimal": surehop.Decimal{Scale: 2, Value: 1234}, "list": []any{int32(1), "two"}, "table": map[string]any{"inner": []byte("x")},
		},
	}
}

func wantIdentical(t *testing.T, relayed, direct amqp.Delivery) {
	t.Helper()
	for _, d := range []*amqp.Delivery{&relayed, &direct} {
		d.Acknowledger, d.ConsumerTag, d.DeliveryTag, d.MessageCount = nil, "", 0, 0
	}
	if !reflect.DeepEqual(relayed, direct) {
		t.Errorf("relayed: %+v\ndirect:  %+v", relayed, direct)
	}
}

func relayedEqualsDirect[Tx any](t *testing.T, s *service[Tx]) {
	for _, msg := range []surehop.Message{fullMessage(), {RoutingKey: queue, ID: "bare"}} {
		s.add(msg)
		stop := s.relay()
		s.awaitPending(0)
		stop()
		rig.Must(t, s.publisher().Publish(rig.Context(t), msg))
		both := s.vhost.Drain(t, queue)
		if len(both) != 2 {
			t.Fatalf("%d messages arrived, want 2", len(both))
		}
		wantIdentical(t, both[0], both[1])
	}
}

func TestRelayedMessageEqualsADirectOne(t *testing.T) {
	inEach(t, outbox.Config{}, relayedEqualsDirect)
}

func TestRelayedMessageEqualsADirectOneWithPgx(t *testing.T) {
	t.Parallel()
	relayedEqualsDirect(t, pgxService(t, nil))
}

func TestOnlyCommittedMessagesArePublishedOnAPoolOfOne(t *testing.T) {
	inEach(t, outbox.Config{}, func(t *testing.T, s *sqlService) {
		s.db.SetMaxOpenConns(1)
		s.relay()
		for id, end := range map[string]func(*sql.Tx) error{"rolled back": (*sql.Tx).Rollback, "committed": (*sql.Tx).Commit} {
			tx, err := s.db.Begin()
			rig.Must(t, err)
			rig.Must(t, s.Add(rig.Context(t), tx, message(id, "")))
			rig.Must(t, end(tx))
		}
		s.awaitPending(0)
		s.wantArrived(queue, "committed")
	})
}

func TestInvalidMessageIsRefusedAtAdd(t *testing.T) {
	t.Parallel()
	s := postgresService(t, outbox.Config{})
	rig.Must(t, s.store.Transact(rig.Context(t), func(ctx context.Context, tx *sql.Tx) error {
		for cause, bad := range map[string]surehop.Message{
			"RoutingKey":  {RoutingKey: strings.Repeat("k", 256)},
			"unsendable":  {Headers: map[string]any{"unsendable": make(chan int)}},
			"MaxBodySize": {Body: make([]byte, 16<<20+1)},
		} {
			if err := s.Add(ctx, tx, message("good", ""), bad); !errors.Is(err, publisher.ErrInvalid) || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want ErrInvalid that names %s", err, cause)
			}
		}
		return nil
	}))
	if backlog := s.backlog(); backlog != (outbox.Backlog{}) {
		t.Errorf("refused calls left %+v", backlog)
	}
}

func TestIDAndTraceAreFixedAtAdd(t *testing.T) {
	t.Parallel()
	var id, result any = nil, "no result"
	s := postgresService(t, outbox.Config{Hooks: surehop.Hooks{Enqueue: func(_ context.Context, msg *surehop.Message) func(error) {
		id, msg.Headers["traceparent"] = msg.ID, "request"
		return func(err error) { result = err }
	}}})
	headers := map[string]any{"tenant": "a"}
	s.add(surehop.Message{RoutingKey: queue, Headers: headers})

	client := surehop.Config{URLs: []string{s.vhost.URL}}
	client.Hooks.Publish = func(_ context.Context, msg *surehop.Message) func(error) {
		msg.Headers["traceparent"] = "polling loop"
		return nil
	}
	testapp.Relay(t, s.Outbox, testapp.Publisher(t, testapp.DialConfig(t, client), publisher.Config{}))
	s.awaitPending(0)
	got := s.vhost.Drain(t, queue)[0]
	if id == "" || got.MessageId != id || !reflect.DeepEqual(got.Headers, amqp.Table{"tenant": "a", "traceparent": "request"}) {
		t.Errorf("added as %q, and arrived as %q with %v", id, got.MessageId, got.Headers)
	}
	if len(headers) != 1 || result != nil {
		t.Errorf("the caller's headers are now %v, and the hook got %v", headers, result)
	}
}

func TestAddInGORMAndSqlxTransactions(t *testing.T) {
	t.Parallel()
	ctx, s := rig.Context(t), postgresService(t, outbox.Config{})
	box := s.Outbox
	s.exec("CREATE TABLE orders (id text)")
	orm, err := gorm.Open(postgres.New(postgres.Config{Conn: s.db}))
	rig.Must(t, err)

	for id, result := range map[string]error{"rolled back": errRollBack, "gorm": nil} {
		msg := message(id, "orders")
		err := orm.Transaction(func(tx *gorm.DB) error {
			rig.Must(t, tx.Table("orders").Create(map[string]any{"id": id}).Error)
			err := box.Add(ctx, tx.Statement.ConnPool.(*sql.Tx), msg)
			return errors.Join(err, result)
		})
		if !errors.Is(err, result) {
			t.Fatal(err)
		}
	}
	rig.Must(t, orm.Session(&gorm.Session{PrepareStmt: true}).Transaction(func(tx *gorm.DB) error {
		return box.Add(ctx, tx.Statement.ConnPool.(*gorm.PreparedStmtTX).Tx.(*sql.Tx), message("prepared", "orders"))
	}))
	for id, end := range map[string]func(*sqlx.Tx) error{"rolled back": (*sqlx.Tx).Rollback, "sqlx": (*sqlx.Tx).Commit} {
		tx := sqlx.NewDb(s.db, "pgx").MustBegin()
		tx.MustExec("INSERT INTO orders VALUES ($1)", id)
		rig.Must(t, box.Add(ctx, tx.Tx, message(id, "orders")))
		rig.Must(t, end(tx))
	}

	s.relay()
	s.awaitPending(0)
	s.wantArrived(queue, "gorm", "prepared", "sqlx")
	var orders string
	rig.Must(t, s.db.QueryRow("SELECT string_agg(id, ' ' ORDER BY id) FROM orders").Scan(&orders))
	if orders != "gorm sqlx" {
		t.Errorf("the orders are %q", orders)
	}
}

func TestLateCommitIsPublished(t *testing.T) {
	inEach(t, outbox.Config{}, func(t *testing.T, s *sqlService) {
		s.relay()
		late, err := s.db.Begin()
		rig.Must(t, err)
		defer func() { _ = late.Rollback() }() // only if the test fails
		rig.Must(t, s.Add(rig.Context(t), late, message("late/0", "late")))
		s.add(message("early", ""))
		rig.Must(t, s.Add(rig.Context(t), late, message("late/1", "late")))
		s.awaitPending(0) // the open transaction blocks neither the send nor the delete
		rig.Must(t, late.Commit())
		s.awaitPending(0)
		s.wantArrived(queue, "early", "late/0", "late/1")
	}, sqlstore.Postgres, sqlstore.MySQL)
}

func TestScheduledMessageWaitsAndThenJoinsItsKey(t *testing.T) {
	inEach(t, outbox.Config{}, func(t *testing.T, s *sqlService) {
		due := time.Now().Add(time.Second)
		rig.Must(t, s.store.Transact(rig.Context(t), func(ctx context.Context, tx *sql.Tx) error {
			return errors.Join(
				s.AddAt(ctx, tx, due.Add(time.Hour), message("much later", "key")),
				s.AddAt(ctx, tx, due, message("later", "key")),
				s.Add(ctx, tx, message("now", "key")))
		}))
		s.relay()
		rig.Eventually(t, "two messages", func() bool { return s.vhost.Depth(t, queue) == 2 })
		if early := time.Until(due); early > 0 {
			t.Errorf("the message arrived %v early", early)
		}
		s.wantArrived(queue, "now", "later")
		if scheduled := s.backlog().Scheduled; scheduled != 1 {
			t.Errorf("%d messages are scheduled, want 1", scheduled)
		}
	})
}

// statementLog is a pgx tracer that keeps the first word of each statement. It leaves out
// the check of the standby, which a store makes after any commit that happens to be slow.
type statementLog []string

func (l *statementLog) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	if !strings.HasPrefix(data.SQL, "SELECT 1 WHERE CASE WHEN current_setting('synchronous_standby_names')") {
		*l = append(*l, strings.Fields(data.SQL)[0])
	}
	return ctx
}

func (*statementLog) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// A NOTIFY, direct or from a trigger, would make all commits of the server take turns.
func TestAddIsOneInsertAndNotifiesNobody(t *testing.T) {
	t.Parallel()
	var statements statementLog
	s := pgxService(t, &statements)
	statements = nil
	s.add(series(5, 0, 5)...)
	if want := (statementLog{"begin", "INSERT", "commit"}); !slices.Equal(statements, want) {
		t.Errorf("the statements were %q, want %q", statements, want)
	}
	rig.Must(t, s.store.Transact(rig.Context(t), func(ctx context.Context, tx pgx.Tx) error {
		var triggers int
		err := tx.QueryRow(ctx, "SELECT COUNT(*) FROM pg_trigger").Scan(&triggers)
		if triggers > 0 {
			t.Errorf("the schema has %d triggers", triggers)
		}
		return err
	}))
}
