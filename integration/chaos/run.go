// Package chaos runs producers, relays and consumers as separate processes against a
// three-node cluster and PostgreSQL, strikes them with faults, and has package check
// judge the ledger. A program that calls Run must call worker.RunIfAsked first.
package chaos

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/chaos/check"
	"github.com/surehop/surehop/integration/chaos/ledger"
	"github.com/surehop/surehop/integration/chaos/worker"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/store/sqlstore"
	"github.com/surehop/surehop/topology"
)

var limits = check.Limits{Overrun: 100 * time.Millisecond, Recovery: 10 * time.Second}

// Servers are what runs take place on. Runs that strike only workers can share them.
type Servers struct {
	Cluster  *rig.Cluster
	Database *rig.Database
}

// StartServers starts a cluster and the database. Faults of the servers need three nodes.
func StartServers(ctx context.Context, nodes int) (Servers, error) {
	var s Servers
	var starting errgroup.Group
	starting.Go(func() (err error) {
		s.Cluster, err = rig.StartCluster(ctx, nodes, rig.BrokerConfig{
			Conf:            []string{"queue_leader_locator = balanced"},
			DeadLetterRetry: 5 * time.Second, // so that the run need not wait minutes for its last retries
		})
		return err
	})
	starting.Go(func() (err error) {
		s.Database, err = rig.StartPostgres(ctx)
		return err
	})
	if err := starting.Wait(); err != nil {
		return Servers{}, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close ends the servers and removes their data.
func (s Servers) Close() (err error) {
	if s.Cluster != nil {
		err = s.Cluster.Close()
	}
	if s.Database != nil {
		err = errors.Join(err, s.Database.Close())
	}
	return err
}

// Config describes a run.
type Config struct {
	Rounds iter.Seq[Round]
	// The run ends with the first round after which there have been this many faults, and
	// this many messages were confirmed or committed.
	Faults, Messages int
	// Rate is how many messages a second the producers offer together.
	Rate int
	Flaw worker.Flaw
	// Dir is an existing folder for the ledger and the logs.
	Dir string
	// Progress gets a line for each round.
	Progress io.Writer
}

type run struct {
	Servers
	Config

	vhost  string
	db     *sql.DB
	ledger *ledger.Writer
	crew   map[string]*member

	mu    sync.Mutex // guards tally
	tally tally
}

// tally is what the harness needs of the ledger to steer. The verdict does not use it.
type tally struct {
	faults, accepted int
	moved            map[string]time.Time // by stream
}

// Run plays the rounds and returns the checker's verdict. An error means that the harness
// could not do its part.
func (s Servers) Run(ctx context.Context, cfg Config) (*check.Report, error) {
	file, err := os.Create(filepath.Join(cfg.Dir, "ledger.jsonl"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := &run{
		Servers: s, Config: cfg, vhost: rand.Text(), ledger: ledger.NewWriter(file, ledger.Harness),
		crew: map[string]*member{}, tally: tally{moved: map[string]time.Time{}},
	}
	dsn, err := s.Database.Create(ctx)
	if err != nil {
		return nil, err
	}
	if r.db, err = sql.Open(s.Database.Driver, dsn); err != nil {
		return nil, err
	}
	defer r.db.Close()
	if err := errors.Join(r.conduct(ctx, dsn), r.ledger.Err(), r.saveLogs(context.WithoutCancel(ctx))); err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	history, err := check.Load(ctx, file, r.db)
	if err != nil {
		return nil, err
	}
	return check.Check(history, limits), nil
}

func (r *run) conduct(ctx context.Context, dsn string) error {
	defer r.ledger.WatchStalls()()
	defer func() {
		for _, m := range r.crew {
			m.close()
		}
	}()
	if err := r.prepare(ctx); err != nil {
		return err
	}
	if err := r.hire(dsn); err != nil {
		return err
	}
	// Work that has stopped for good ends the faults, and is the checker's to report.
	if err := r.playAll(ctx); err != nil && !errors.Is(err, errStandstill) {
		return err
	}
	return r.finish(ctx)
}

// prepare creates the tables and queues.
func (r *run) prepare(ctx context.Context) error {
	store, err := sqlstore.New(r.db, sqlstore.Config{Dialect: sqlstore.Postgres})
	if err != nil {
		return err
	}
	_, schemaErr := r.db.ExecContext(ctx, ledger.Schema)
	url, vhostErr := r.Cluster.Nodes[0].AddVhost(ctx, r.vhost)
	if err := errors.Join(schemaErr, vhostErr, store.Migrate(ctx)); err != nil {
		return err
	}
	client, err := surehop.Dial(ctx, surehop.Config{URLs: []string{url}})
	if err != nil {
		return err
	}
	return errors.Join(topology.Declare(ctx, client, worker.Topology()), client.Close(ctx))
}

// hire starts the workers, spread over the nodes.
func (r *run) hire(dsn string) error {
	for _, role := range roles {
		for i := range workersPerRole {
			m := &member{dir: r.Dir, record: r.record, spec: worker.Spec{
				Role: role, Name: workerName(role, i), DSN: dsn, Rate: r.Rate / workersPerRole, Flaw: r.Flaw,
				FailFile: r.failFile(),
			}}
			r.crew[m.spec.Name] = m
			for _, node := range rotated(r.Cluster.Nodes, len(r.crew)%len(r.Cluster.Nodes)) {
				proxy, url, err := rig.StartProxy(node.URL() + r.vhost)
				if err != nil {
					return err
				}
				m.proxies, m.spec.URLs = append(m.proxies, proxy), append(m.spec.URLs, url)
			}
			if err := m.start(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run) playAll(ctx context.Context) error {
	if err := r.expectProgress(ctx, r.Cluster.Nodes); err != nil {
		return err
	}
	for round := range r.Rounds {
		r.mu.Lock()
		faults, accepted := r.tally.faults, r.tally.accepted
		r.mu.Unlock()
		if faults >= r.Faults && accepted >= r.Messages {
			break
		}
		fmt.Fprintf(r.Progress, "%s %3d faults %7d messages | %v\n", time.Now().Format(time.TimeOnly), faults, accepted, round)
		if err := r.play(ctx, round); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) record(record ledger.Record) {
	r.ledger.Add(record)
	r.mu.Lock()
	defer r.mu.Unlock()
	if record.Stream != "" {
		r.tally.moved[record.Stream] = record.At
	}
	if record.Kind == ledger.Fault {
		r.tally.faults++
	}
	for _, outcome := range record.Outcomes {
		if outcome == ledger.Accepted {
			r.tally.accepted++
		}
	}
}

func (r *run) saveLogs(ctx context.Context) error {
	for _, node := range r.Cluster.Nodes {
		log, err := node.Log(ctx)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(r.Dir, node.Node()+".log"), []byte(log), 0o600); err != nil {
			return err
		}
	}
	return nil
}
