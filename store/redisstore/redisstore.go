// Package redisstore deduplicates messages through leases in Redis.
//
// It is as durable as the server: eviction, a failover or a restart without an
// append-only file forgets marks, and their messages can then run again.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/store/internal/await"
)

// Config describes a Store. The zero value is ready to use.
type Config struct {
	// KeyPrefix starts each key. The default is "surehop:".
	KeyPrefix string
	// Retention is how long a handled message is remembered. The default is 7 days.
	Retention time.Duration
}

// Store is an idempotency.Store. It is safe for concurrent use.
type Store struct {
	client redis.UniversalClient
	cfg    Config
	// registrations maps the name of a vhost to its last known registration.
	registrations sync.Map
}

var _ idempotency.Store = (*Store)(nil)

// New returns a store on client, which stays the caller's to close. It does no I/O.
func New(client redis.UniversalClient, cfg Config) (*Store, error) {
	if client == nil {
		return nil, errors.New("redisstore: the client is nil")
	}
	if cfg.Retention < 0 {
		return nil, errors.New("redisstore: Config.Retention is negative")
	}
	cfg.KeyPrefix = cmp.Or(cfg.KeyPrefix, "surehop:")
	cfg.Retention = cmp.Or(cfg.Retention, 7*24*time.Hour)
	return &Store{client: client, cfg: cfg}, nil
}

// A value is the 16 bytes of its owner. A mark has its digest after them, in
// hexadecimal. Each script takes the owner and a time to live in milliseconds,
// touches one key, and so also runs on a cluster.
var (
	claim = redis.NewScript(`
		local value = redis.call('GET', KEYS[1])
		if value and value ~= ARGV[1] then return value end
		redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
		return ARGV[1]`)
	renew = redis.NewScript(`
		local value = redis.call('GET', KEYS[1])
		if value == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
		return value or ''`)
	complete = redis.NewScript(`
		local value = redis.call('GET', KEYS[1]) or ARGV[1]
		if #value == 16 then redis.call('SET', KEYS[1], value .. ARGV[3], 'PX', ARGV[2]) end
		return string.sub(value, 1, 16)`)
	release = redis.NewScript(`
		if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
		return ''`)
)

// Renew extends owner's lease, or returns idempotency.ErrLeaseLost.
func (s *Store) Renew(ctx context.Context, key idempotency.Key, owner idempotency.Owner, lease time.Duration) error {
	return s.runAsOwner(ctx, renew, key, owner, lease, "")
}

// Complete records success. It does so even if the lease has passed to someone
// else, and then returns idempotency.ErrLeaseLost. It leaves an earlier record
// of success as it is.
func (s *Store) Complete(ctx context.Context, mark idempotency.Mark, owner idempotency.Owner) error {
	return s.runAsOwner(ctx, complete, mark.Key, owner, s.cfg.Retention, strconv.FormatUint(uint64(mark.Digest), 16))
}

// Release gives up owner's lease. It never touches another owner's lease or a
// record of success.
func (s *Store) Release(ctx context.Context, key idempotency.Key, owner idempotency.Owner) error {
	_, err := s.run(ctx, release, key, owner, 0, "")
	return err
}

// Purge has nothing to do, because Redis expires marks itself.
func (*Store) Purge(context.Context) (more bool, err error) {
	return false, nil
}

// Check returns an error if the server is set to evict keys when its memory is
// full, which would silently forget marks. Call it at start-up.
func (s *Store) Check(ctx context.Context) error {
	info, err := await.Call(ctx, func() (map[string]map[string]string, error) {
		cmd := redis.NewInfoCmd(ctx, "info", "memory")
		_ = s.client.Process(ctx, cmd) // Result has the error
		return cmd.Result()
	})
	if err != nil {
		return fmt.Errorf("redisstore: read the eviction policy: %w", err)
	}
	memory := info["Memory"]
	if policy := memory["maxmemory_policy"]; policy != "noeviction" && memory["maxmemory"] != "0" {
		return fmt.Errorf("redisstore: maxmemory-policy is %q, which can evict marks early; set it to noeviction", policy)
	}
	return nil
}

func (s *Store) keyOf(stored []byte) string {
	return s.cfg.KeyPrefix + string(stored)
}

func (s *Store) runAsOwner(ctx context.Context, script *redis.Script, key idempotency.Key, owner idempotency.Owner, ttl time.Duration, digest string) error {
	holder, err := s.run(ctx, script, key, owner, ttl, digest)
	if err == nil && holder != string(owner[:]) {
		return idempotency.ErrLeaseLost
	}
	return err
}

func (s *Store) run(ctx context.Context, script *redis.Script, key idempotency.Key, owner idempotency.Owner, ttl time.Duration, digest string) (string, error) {
	known, err := s.lookUp(ctx, key.VHost)
	if err != nil {
		return "", err
	}
	return s.eval(ctx, script, s.keyOf(known.spaces.Key(key)), owner[:], millis(ttl), digest)
}

func (s *Store) eval(ctx context.Context, script *redis.Script, key string, args ...any) (string, error) {
	value, err := await.Call(ctx, func() (string, error) { return script.Run(ctx, s.client, []string{key}, args...).Text() })
	if err != nil {
		return "", fmt.Errorf("redisstore: %w", err)
	}
	return value, nil
}

// millis rounds d up to the unit of a time to live.
func millis(d time.Duration) int64 {
	return (d - 1).Milliseconds() + 1
}
