package relaying_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/sqlstore"
)

func TestRelayForAnotherVHostIsRefusedUntilAMove(t *testing.T) {
	testdb.InEach(t, func(t *testing.T, dialect sqlstore.Dialect) {
		ctx, db := rig.Context(t), testdb.Open(t, dialect)
		a, b := serviceOn(t, db, dialect, outbox.Config{}), serviceOn(t, db, dialect, outbox.Config{})
		refused := func(what string, err error) {
			t.Helper()
			if !errors.Is(err, outbox.ErrOtherVHost) || !strings.Contains(err.Error(), "TablePrefix") || !strings.Contains(err.Error(), "MoveVHost") {
				t.Fatalf("%s returned %v, want ErrOtherVHost with the remedies", what, err)
			}
		}
		a.add(message("first", ""))
		stop := a.relay()
		a.awaitPending(0)
		stop()

		a.add(message("waiting", ""))
		refused("Relay", b.Relay(ctx, b.publisher()))
		refused("Add", b.store.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error { return b.Add(ctx, tx, message("b's", "")) }))
		refused("Relay with the other publisher", a.Relay(ctx, b.publisher()))
		a.add(message("still a's", ""))
		b.wantArrived(queue)

		rig.Must(t, testdb.Store(t, db, sqlstore.Config{Dialect: dialect}).MoveVHost(ctx, a.vhost.Name, b.vhost.Name))
		b.relay()
		b.awaitPending(0)
		b.add(message("moved", ""))
		b.awaitPending(0)
		a.wantArrived(queue, "first")
		b.wantArrived(queue, "waiting", "still a's", "moved")
	})
}
