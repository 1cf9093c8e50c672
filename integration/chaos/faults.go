package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/surehop/surehop/integration/chaos/ledger"
	"github.com/surehop/surehop/integration/chaos/worker"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/retry"
	"github.com/surehop/surehop/surehoptest"
)

// heal ends a fault.
type heal func(context.Context) error

func healed(context.Context) error { return nil }

// play runs one round, to the point where all work moves again.
func (r *run) play(ctx context.Context, round Round) error {
	var workers errgroup.Group
	for _, s := range round.Workers {
		workers.Go(func() error { return r.strike(ctx, s, r.crew[s.Target].harm) })
	}
	var err error
	if round.Servers.Fault != "" {
		err = r.strike(ctx, round.Servers, func(ctx context.Context, s Strike) (heal, error) {
			if s.Fault == RestartFailing {
				return r.restartFailing(ctx)
			}
			return r.harmServers(ctx, s, workers.Wait)
		})
	}
	if err := errors.Join(err, workers.Wait()); err != nil {
		return err
	}
	return r.expectProgress(ctx, r.Cluster.Nodes)
}

func (r *run) strike(ctx context.Context, s Strike, harm func(context.Context, Strike) (heal, error)) error {
	if err := retry.Sleep(ctx, s.After); err != nil {
		return err
	}
	r.record(ledger.Record{Kind: ledger.Fault, Text: string(s.Fault), ID: s.Target})
	undo, err := harm(ctx, s)
	if err == nil {
		err = retry.Sleep(ctx, s.For)
	}
	if err == nil {
		err = undo(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.Fault, err)
	}
	return nil
}

func (m *member) harm(_ context.Context, s Strike) (heal, error) {
	each := func(do func(*surehoptest.Proxy)) {
		for _, proxy := range m.proxies {
			do(proxy)
		}
	}
	cut := func(proxy *surehoptest.Proxy) { proxy.Cut() }
	restart := func(context.Context) error { return m.start() }
	switch s.Fault {
	case Cut:
		each(cut)
	case LoseReplies:
		each((*surehoptest.Proxy).HoldReplies)
	case BlackHole, LoseTraffic:
		each((*surehoptest.Proxy).BlackHole)
	case Delay:
		each(func(proxy *surehoptest.Proxy) { proxy.Delay(100 * time.Millisecond) })
	case FreezeWorker:
		return m.freeze()
	case KillWorker:
		m.end(syscall.SIGKILL)
		return restart, nil
	case StopWorker:
		m.end(syscall.SIGTERM)
		return restart, nil
	default:
		return nil, errors.New("not a fault of workers")
	}
	return func(context.Context) error {
		if s.Fault == LoseReplies || s.Fault == LoseTraffic {
			each(cut)
		}
		each((*surehoptest.Proxy).Restore)
		return nil
	}, nil
}

func (r *run) harmServers(ctx context.Context, s Strike, workersHealed func() error) (heal, error) {
	ranked, err := r.leaderFirst(ctx, s.Target)
	if err != nil {
		return nil, err
	}
	leader := ranked[0]
	switch s.Fault {
	case KillLeader, KillFollower:
		if s.Fault == KillFollower {
			slices.Reverse(ranked)
		}
		// Two nodes can serve, so work must go on before the third is back.
		return func(ctx context.Context) error {
			if err := workersHealed(); err != nil {
				return err
			}
			return errors.Join(r.expectProgress(ctx, ranked[1:]), r.Cluster.Start(ctx))
		}, ranked[0].Kill(ctx)
	case KillMajority:
		return r.Cluster.Start, errors.Join(ranked[1].Kill(ctx), ranked[2].Kill(ctx))
	case KillCluster:
		return r.Cluster.Start, r.Cluster.Kill(ctx)
	case RollingRestart:
		for _, node := range ranked {
			if err := errors.Join(node.Stop(ctx), r.Cluster.Start(ctx)); err != nil {
				return nil, err
			}
		}
		return healed, nil
	case FreezeNode:
		return leader.Thaw, leader.Freeze(ctx)
	case MemoryAlarm:
		return func(ctx context.Context) error { return leader.MemoryAlarm(ctx, false) }, leader.MemoryAlarm(ctx, true)
	case DiskAlarm:
		return func(ctx context.Context) error { return leader.DiskAlarm(ctx, false) }, leader.DiskAlarm(ctx, true)
	case FullQueues:
		path := rig.Path("policies", r.vhost, "full")
		return func(ctx context.Context) error { return leader.API(ctx, http.MethodDelete, path, nil, nil) },
			leader.API(ctx, http.MethodPut, path, map[string]any{
				"pattern": "^(" + strings.Join(worker.Accounted, "|") + ")$", "apply-to": "queues", "definition": map[string]int{"max-length": 10},
			}, nil)
	case DeleteQueue:
		return healed, leader.API(ctx, http.MethodDelete, rig.Path("queues", r.vhost, worker.Pings), nil, nil)
	case CrashDatabase:
		return r.Database.Start, r.Database.Kill(ctx)
	case RestartDatabase:
		return r.Database.Start, r.Database.Stop(ctx)
	default:
		return nil, errors.New("not a fault of servers")
	}
}

// leaderFirst returns the nodes, starting with the one that leads a queue.
func (r *run) leaderFirst(ctx context.Context, queue string) (ranked []*rig.Broker, err error) {
	err = await(ctx, func(ctx context.Context) error {
		var info struct{ Leader string }
		if err := r.Cluster.Nodes[0].API(ctx, http.MethodGet, rig.Path("queues", r.vhost, queue), nil, &info); err != nil {
			return err
		}
		i := slices.IndexFunc(r.Cluster.Nodes, func(node *rig.Broker) bool { return node.Node() == info.Leader })
		if i < 0 {
			return fmt.Errorf("queue %q has no leader", queue)
		}
		ranked = rotated(r.Cluster.Nodes, i)
		return nil
	})
	return ranked, err
}

func rotated[T any](s []T, first int) []T { return slices.Concat(s[first:], s[:first]) }
