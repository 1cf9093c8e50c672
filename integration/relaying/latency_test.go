package relaying_test

import (
	"context"
	"database/sql"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/internal/testdb"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/sqlstore"
)

// BenchmarkCommitToConsumer measures, with default settings and an idle relay,
// from the call of commit to the message's arrival through a quorum queue.
func BenchmarkCommitToConsumer(b *testing.B) {
	for _, dialect := range []sqlstore.Dialect{sqlstore.Postgres, sqlstore.MySQL, sqlstore.SQLite} {
		b.Run(string(dialect)+"/same-store", func(b *testing.B) {
			s := serviceOn(b, testdb.Open(b, dialect), dialect, outbox.Config{})
			measureLatency(b, s, s.store.Transact, 100*time.Millisecond)
		})
		b.Run(string(dialect)+"/other-writer", func(b *testing.B) {
			s := serviceOn(b, testdb.Open(b, dialect), dialect, outbox.Config{})
			measureLatency(b, s, testdb.Migrated(b, s.db, sqlstore.Config{Dialect: dialect}).Transact, 500*time.Millisecond) // until polling is at its slowest
		})
	}
}

func measureLatency(b *testing.B, s *sqlService, transact func(context.Context, func(context.Context, *sql.Tx) error) error, idle time.Duration) {
	s.vhost.DeclareQueue(s.t, "quorum", amqp.Table{"x-queue-type": "quorum"})
	deliveries, err := s.vhost.Channel(b).Consume("quorum", "", true, false, false, false, nil)
	rig.Must(b, err)
	s.relay()
	s.awaitOwners(1)

	var took []time.Duration
	for b.Loop() {
		time.Sleep(idle + time.Duration(len(took))*idle/7%(idle/2))
		var committing time.Time
		rig.Must(b, transact(b.Context(), func(ctx context.Context, tx *sql.Tx) error {
			defer func() { committing = time.Now() }()
			return s.Add(ctx, tx, to("quorum", message("", "")))
		}))
		<-deliveries
		took = append(took, time.Since(committing))
	}
	slices.Sort(took)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(took[len(took)-1].Seconds()*1000, "max-ms")
}
