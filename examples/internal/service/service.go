// Package service is the start-up and shutdown that the example services share.
// They are set up through the environment:
//
//	AMQP_URL      the broker; default amqp://guest:guest@localhost
//	DATABASE_URL  postgres://… or sqlite:PATH; default sqlite:NAME.db
//	HTTP_ADDR     where to listen; each service has its own default
package service

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/outbox"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/topology"
)

const shutdownTimeout = 5 * time.Second

// Config describes a service.
type Config struct {
	Name     string
	HTTPAddr string
	// Schema creates the service's own tables, if they are not there.
	Schema   string
	Topology topology.Spec
	// Hooks default to logging each event.
	Hooks surehop.Hooks
	// Setup adds the service's routes to Mux, and returns its consumer.
	Setup func(*Service) (*consumer.Consumer, error)
}

// Service is what a running service has to work with.
type Service struct {
	Log       *zap.Logger
	Store     *sqlstore.Store
	Outbox    *outbox.Outbox[*sql.Tx]
	Client    *surehop.Client
	Publisher *publisher.Publisher
	Mux       *http.ServeMux
}

// Main runs a service until it is interrupted, and exits if it fails.
func Main(config Config) {
	logging := zap.NewProductionConfig()
	logging.Sampling, logging.DisableStacktrace = nil, true
	s := &Service{Log: zap.Must(logging.Build()).Named(config.Name), Mux: http.NewServeMux()}
	if config.Hooks.Event == nil {
		config.Hooks.Event = func(e surehop.Event) {
			s.Log.Info("event", zap.String("kind", string(e.Kind)), zap.String("subject", e.Subject), zap.String("id", e.MessageID))
		}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := s.run(ctx, config); err != nil && ctx.Err() == nil {
		s.Log.Fatal("failed", zap.Error(err))
	}
}

func (s *Service) run(ctx context.Context, config Config) error {
	db, dialect, err := openDatabase(cmp.Or(os.Getenv("DATABASE_URL"), "sqlite:"+config.Name+".db"))
	if err != nil {
		return err
	}
	defer db.Close()
	if s.Store, err = sqlstore.New(db, sqlstore.Config{Dialect: dialect}); err != nil {
		return err
	}
	if err := s.Store.Migrate(ctx); err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, config.Schema); err != nil {
		return fmt.Errorf("create the tables: %w", err)
	}
	if s.Outbox, err = outbox.New(s.Store, outbox.Config{Hooks: config.Hooks, Logger: s.Log, Lease: 2 * time.Second}); err != nil {
		return err
	}

	url := cmp.Or(os.Getenv("AMQP_URL"), "amqp://guest:guest@localhost")
	s.Client, err = surehop.Dial(ctx, surehop.Config{URLs: []string{url}, Name: config.Name, Hooks: config.Hooks, Logger: s.Log})
	if err != nil {
		return err
	}
	defer shutDown(s.Client.Close)
	if err := topology.Declare(ctx, s.Client, config.Topology); err != nil {
		return err
	}
	if s.Publisher, err = publisher.New(s.Client, publisher.Config{}); err != nil {
		return err
	}

	s.Mux.Handle("GET /ready", s.Client.Readiness(surehop.ReadinessConfig{
		Checks: map[string]func(context.Context) error{"database": db.PingContext},
	}))
	c, err := config.Setup(s)
	if err != nil {
		return err
	}
	loops, ctx := errgroup.WithContext(ctx)
	loops.Go(func() error { return s.Outbox.Relay(ctx, s.Publisher) })
	loops.Go(func() error { return c.Run(ctx) })
	loops.Go(func() error { return s.serve(ctx, cmp.Or(os.Getenv("HTTP_ADDR"), config.HTTPAddr)) })
	return loops.Wait()
}

func openDatabase(source string) (*sql.DB, sqlstore.Dialect, error) {
	driver, dialect := "pgx", sqlstore.Postgres
	switch scheme, path, _ := strings.Cut(source, ":"); scheme {
	case "postgres", "postgresql":
	case "sqlite":
		driver, dialect, source = "sqlite", sqlstore.SQLite, strings.TrimPrefix(path, "//")
	default:
		return nil, "", errors.New("DATABASE_URL must be postgres://… or sqlite:PATH")
	}
	db, err := sql.Open(driver, source)
	if err == nil {
		db.SetMaxIdleConns(16) // database/sql keeps two, and would reconnect for the rest
	}
	return db, dialect, err
}

// serve answers HTTP requests until ctx ends, and finishes those in progress.
func (s *Service) serve(ctx context.Context, addr string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	s.Log.Info("listening", zap.Stringer("addr", listener.Addr()))
	server := &http.Server{Handler: http.MaxBytesHandler(s.Mux, 1<<20), ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		shutDown(server.Shutdown)
		return nil
	}
}

// Transact answers a request with 202 once fn's transaction has committed.
func (s *Service) Transact(w http.ResponseWriter, r *http.Request, fn func(context.Context, *sql.Tx) error) {
	err := s.Store.Transact(r.Context(), fn)
	if refusal, refused := errors.AsType[*RequestError](err); refused {
		http.Error(w, refusal.Reason, refusal.Status)
	} else if err != nil {
		s.Log.Error("request failed", zap.Error(err))
		http.Error(w, "the request may not have been stored; send it again", http.StatusServiceUnavailable)
	} else {
		w.WriteHeader(http.StatusAccepted)
	}
}

// RequestError is a failure that sending the request again would not fix.
type RequestError struct {
	Status int
	Reason string
}

func (r *RequestError) Error() string { return r.Reason }

// shutDown gives stop a bounded time. What it leaves undone is done after the next start.
func shutDown(stop func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	_ = stop(ctx)
}
