// Orders takes orders over HTTP, announces each through its outbox, and records
// the payments that billing reports. See ../README.md.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/examples/internal/service"
	"github.com/surehop/surehop/examples/internal/shop"
)

const schema = `CREATE TABLE IF NOT EXISTS orders (
	id         TEXT PRIMARY KEY,
	cents      BIGINT NOT NULL,
	paid_cents BIGINT NOT NULL DEFAULT 0
)`

const maxIDSize = 200

func main() {
	service.Main(service.Config{
		Name: "orders", HTTPAddr: "localhost:8080", Schema: schema, Topology: shop.Topology,
		Setup: func(s *service.Service) (*consumer.Consumer, error) {
			s.Mux.HandleFunc("POST /orders", orders{s}.post)
			return consumer.NewTx(s.Client, shop.Orders, s.Store, recordPayment, consumer.Config{GroupCommit: 64})
		},
	})
}

type orders struct{ *service.Service }

// post places a JSON array of orders, all or none. It is safe to repeat.
func (o orders) post(w http.ResponseWriter, r *http.Request) {
	var batch []shop.Order
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = json.Unmarshal(body, &batch)
	}
	if err != nil {
		http.Error(w, "the body must be a JSON array of orders: "+err.Error(), http.StatusBadRequest)
		return
	}
	o.Transact(w, r, func(ctx context.Context, tx *sql.Tx) error {
		for _, order := range batch {
			if err := o.place(ctx, tx, order); err != nil {
				return err
			}
		}
		return nil
	})
}

// place stores an order and its message in one transaction, so there is never
// one without the other.
func (o orders) place(ctx context.Context, tx *sql.Tx, order shop.Order) error {
	if order.ID == "" || len(order.ID) > maxIDSize || order.Cents <= 0 {
		return &service.RequestError{Status: http.StatusBadRequest, Reason: fmt.Sprintf("an order needs an id of 1 to %d bytes, and cents above zero", maxIDSize)}
	}
	result, err := tx.ExecContext(ctx, `INSERT INTO orders (id, cents) VALUES ($1, $2) ON CONFLICT DO NOTHING`, order.ID, order.Cents)
	if err != nil {
		return err
	}
	if added, err := result.RowsAffected(); err != nil {
		return err
	} else if added == 0 {
		return checkRepeat(ctx, tx, order)
	}
	msg, err := surehop.JSON(shop.Exchange, shop.OrderPlaced, order)
	if err != nil {
		return err
	}
	return o.Outbox.Add(ctx, tx, msg)
}

// checkRepeat refuses an order whose ID belongs to a different one.
func checkRepeat(ctx context.Context, tx *sql.Tx, order shop.Order) error {
	var cents int64
	err := tx.QueryRowContext(ctx, `SELECT cents FROM orders WHERE id = $1`, order.ID).Scan(&cents)
	if err == nil && cents != order.Cents {
		return &service.RequestError{Status: http.StatusConflict, Reason: fmt.Sprintf("order %q was placed for %d cents", order.ID, cents)}
	}
	return err
}

// recordPayment would count a payment twice if it ran twice. The inbox makes
// sure that it commits once.
func recordPayment(ctx context.Context, tx *sql.Tx, d *surehop.Delivery) error {
	var payment shop.Payment
	if err := json.Unmarshal(d.Body, &payment); err != nil {
		return consumer.Permanent(err)
	}
	_, err := tx.ExecContext(ctx, `UPDATE orders SET paid_cents = paid_cents + $1 WHERE id = $2`, payment.Cents, payment.OrderID)
	return err
}
