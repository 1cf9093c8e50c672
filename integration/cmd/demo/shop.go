package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/surehop/surehop/integration/internal/example"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/surehoptest"
	"github.com/surehop/surehop/topology"
)

// shop is the two services and all that they run on.
type shop struct {
	out             io.Writer
	broker          *rig.Broker // nil if it is the user's
	brokerURL       string
	proxy           *surehoptest.Proxy
	prefix          string // of the exchange and the queues
	orders, billing service
	opened          time.Time    // when the queues were there
	placed          atomic.Int64 // orders that the service accepted
	cleanUps        []func() error
}

type service struct {
	example.Service

	name string
	db   *sql.DB
}

func (s *shop) services() []*service { return []*service{&s.orders, &s.billing} }

func (s *shop) open(ctx context.Context, o options) error {
	dir, err := os.MkdirTemp("", "surehop-demo-")
	if err != nil {
		return err
	}
	s.atClose(func() error { return os.RemoveAll(dir) })
	s.orders.name, s.billing.name = "orders", "billing"
	s.prefix = "demo-" + strings.ToLower(rand.Text()[:8]) + "."

	fmt.Fprintln(s.out, "Building examples/orders and examples/billing")
	built := make(chan error, 1)
	go func() { built <- example.Build(ctx, dir, s.orders.name, s.billing.name) }()
	proxied, err := s.openBroker(ctx, o.brokerURL)
	if err := errors.Join(err, <-built); err != nil {
		return err
	}

	driver, create := "sqlite", func(name string) (string, error) {
		return "sqlite:" + filepath.Join(dir, name+".db?_pragma=busy_timeout(10000)"), nil
	}
	if o.postgres {
		fmt.Fprintln(s.out, "Starting PostgreSQL")
		server, err := rig.StartPostgres(ctx)
		if err != nil {
			return err
		}
		s.atClose(server.Close)
		driver, create = server.Driver, func(string) (string, error) { return server.Create(ctx) }
	}

	ctx, cancel := context.WithTimeout(ctx, rig.Patience)
	defer cancel()
	for _, svc := range s.services() {
		source, err := create(svc.name)
		if err != nil {
			return err
		}
		if svc.db, err = sql.Open(driver, strings.TrimPrefix(source, "sqlite:")); err != nil {
			return err
		}
		svc.Path = filepath.Join(dir, svc.name)
		svc.Env = []string{"AMQP_URL=" + proxied, "DATABASE_URL=" + source, "SHOP_PREFIX=" + s.prefix}
		s.atClose(func() error {
			svc.Kill()
			return svc.db.Close()
		})
		if err := svc.Start(ctx); err != nil {
			return err
		}
	}
	s.opened = time.Now()
	return nil
}

// openBroker returns the URL by which the services reach the broker through the proxy.
func (s *shop) openBroker(ctx context.Context, given string) (proxied string, err error) {
	if s.brokerURL = strings.TrimSpace(given); s.brokerURL == "" {
		fmt.Fprintln(s.out, "Starting RabbitMQ", rig.RabbitMQVersion())
		if s.broker, err = rig.StartBroker(ctx, rig.BrokerConfig{}); err != nil {
			return "", err
		}
		s.atClose(s.broker.Close)
		s.brokerURL = s.broker.URL()
	}
	uri, err := amqp.ParseURI(s.brokerURL)
	if err != nil { // which may show the password
		return "", errors.New("AMQP_URL is not of the form amqp://user:password@host:port/vhost")
	}
	address := net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))
	if s.broker == nil {
		fmt.Fprintf(s.out, "Using the broker at %s, which will not be killed\n", address)
		if err := s.withChannel(func(*amqp.Channel) error { return nil }); err != nil {
			return "", fmt.Errorf("connect to AMQP_URL: %w", err)
		}
		s.atClose(s.deleteTopology)
	}
	if s.proxy, err = surehoptest.NewProxy(address); err != nil {
		return "", err
	}
	s.atClose(func() error {
		s.proxy.Close()
		return nil
	})

	u, _ := url.Parse(s.brokerURL) // ParseURI has done so
	u.Host = s.proxy.Addr()
	if query := u.Query(); u.Scheme == "amqps" && uri.ServerName == "" {
		query.Set("server_name_indication", uri.Host)
		u.RawQuery = query.Encode()
	}
	return u.String(), nil
}

// withChannel goes to the broker directly, past the proxy.
func (s *shop) withChannel(use func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(s.brokerURL)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(ch)
}

func (s *shop) exchange() string { return s.prefix + "shop" }

func (s *shop) queue(svc *service) string { return s.exchange() + "." + svc.name }

func (s *shop) deleteTopology() error {
	layout, err := declare.LayoutOf([]topology.Exchange{}, []topology.Queue{{Name: s.queue(&s.orders)}, {Name: s.queue(&s.billing)}})
	if err != nil {
		return err
	}
	err = s.withChannel(func(ch *amqp.Channel) error {
		for _, queue := range slices.Backward(layout.Resources) {
			if _, err := ch.QueueDelete(queue.Name, false, false, false); err != nil {
				return err
			}
		}
		return ch.ExchangeDelete(s.exchange(), false, false)
	})
	if err != nil {
		return fmt.Errorf("delete the exchange and queues %s*: %w", s.prefix, err)
	}
	return nil
}

func (s *shop) atClose(cleanUp func() error) { s.cleanUps = append(s.cleanUps, cleanUp) }

// cleanUpError says what was left behind.
type cleanUpError struct{ error }

func (s *shop) close() error {
	var err error
	for _, cleanUp := range slices.Backward(s.cleanUps) {
		err = errors.Join(err, cleanUp())
	}
	if err != nil {
		return &cleanUpError{fmt.Errorf("clean up: %w", err)}
	}
	return nil
}
