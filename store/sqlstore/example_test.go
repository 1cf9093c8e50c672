package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"strings"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/topology"
)

// What an application has set up before these examples.
var (
	ctx     = context.Background()
	db      = new(sql.DB)
	client  *surehop.Client
	billing topology.Queue
	box     *outbox.Outbox[*sql.Tx]
)

func Example_inbox() {
	store, err := sqlstore.New(db, sqlstore.Config{Dialect: sqlstore.Postgres})
	if err != nil {
		log.Fatal(err)
	}
	c, err := consumer.NewTx(client, billing, store, func(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO invoices (details) VALUES ($1)", d.Body); err != nil {
			return err
		}
		return box.Add(ctx, tx, surehop.Message{Exchange: "shop", RoutingKey: "invoice.created", CorrelationID: d.ID})
	}, consumer.Config{Concurrency: 4, GroupCommit: 64})
	if err != nil {
		log.Fatal(err)
	}
	if err := c.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func Example_moveVHost() {
	store, err := sqlstore.New(db, sqlstore.Config{Dialect: sqlstore.Postgres})
	if err != nil {
		log.Fatal(err)
	}
	if err := store.MoveVHost(ctx, "/", "shop"); err != nil {
		log.Fatal(err)
	}
}

func Example_schemaSQL() {
	store, err := sqlstore.New(db, sqlstore.Config{Dialect: sqlstore.MySQL, Schema: "shop", TablePrefix: "mq_"})
	if err != nil {
		log.Fatal(err)
	}
	firstLine, _, _ := strings.Cut(store.SchemaSQL(), "\n")
	fmt.Println(firstLine)
	// Output: CREATE TABLE IF NOT EXISTS `shop`.mq_version (
}
