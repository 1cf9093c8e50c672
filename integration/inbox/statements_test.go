package inbox_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/pgxstore"
	"github.com/surehop/surehop/store/sqlstore"
)

// lastMarking is a pgx tracer. It keeps the first words of the statements of the last
// transaction that inserted a mark.
type lastMarking struct {
	mu    sync.Mutex
	conn  *pgx.Conn
	words []string
}

func (m *lastMarking) TraceQueryStart(ctx context.Context, conn *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	if strings.HasPrefix(query.SQL, "INSERT INTO surehop_inbox") {
		m.conn, m.words = conn, nil
	}
	if conn == m.conn {
		m.words = append(m.words, strings.Fields(query.SQL)[0])
		if query.SQL == "commit" {
			m.conn = nil
		}
	}
	return ctx
}

func (*lastMarking) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestWatchingALoneMessageTakesNoStatement(t *testing.T) {
	t.Parallel()
	db, traced := rig.NewPostgres(t), new(lastMarking)
	l, store := newLedger(t, db.Open(t), sqlstore.Postgres), testdb.MigratedPgx(t, testdb.Pool(t, db.DSN, traced), pgxstore.Config{})
	l.send("1")
	l.finish(outcomes{handled: 1}, consumeAny[pgx.Tx](l, store, pgxTx, consumer.Config{}, func(anyTx, string) error { return nil }))
	traced.mu.Lock()
	defer traced.mu.Unlock()
	rig.WantList(t, "statements from the mark on", traced.words, "INSERT", "commit")
}
