package redisstore

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/surehop/surehop/store/internal/await"
	"github.com/surehop/surehop/store/internal/markkey"
)

// The registry is a hash that never expires. It maps the name of a vhost to the
// numbers of its key spaces, with spaces between them. The first vhost gets 0. The
// others get random numbers, which stay apart even if Redis loses the registry.
var (
	register = redis.NewScript(`
		local space = redis.call('EXISTS', KEYS[1]) == 0 and '0' or ARGV[2]
		redis.call('HSETNX', KEYS[1], ARGV[1], space)
		return redis.call('HGET', KEYS[1], ARGV[1])`)
	move = redis.NewScript(`
		local moved = redis.call('HGET', KEYS[1], ARGV[1])
		if not moved then return '' end
		local own = redis.call('HGET', KEYS[1], ARGV[2])
		redis.call('HSET', KEYS[1], ARGV[2], own and own .. ' ' .. moved or moved)
		redis.call('HDEL', KEYS[1], ARGV[1])
		return moved`)
)

// registration is the registry's entry for a vhost.
type registration struct {
	text   string
	spaces markkey.Spaces
}

func (s *Store) registryKey() string {
	return s.cfg.KeyPrefix + "vhosts" // shorter than the key of any mark
}

// lookUp returns the last known registration of a vhost, and registers it on its first use.
func (s *Store) lookUp(ctx context.Context, vhost string) (registration, error) {
	if vhost == "" {
		return registration{spaces: markkey.NoVHost}, nil
	}
	if known, found := s.registrations.Load(vhost); found {
		return known.(registration), nil
	}
	return s.register(ctx, vhost)
}

func (s *Store) register(ctx context.Context, vhost string) (registration, error) {
	text, err := s.eval(ctx, register, s.registryKey(), vhost, 1+rand.Int64N(math.MaxInt64))
	if err != nil {
		return registration{}, err
	}
	entry := registration{text: text}
	for number := range strings.SplitSeq(text, " ") {
		space, err := strconv.ParseInt(number, 10, 64)
		if err != nil {
			return registration{}, fmt.Errorf("redisstore: the value at %q is not a list of vhosts", s.registryKey())
		}
		entry.spaces = append(entry.spaces, markkey.Space(space))
	}
	slices.Sort(entry.spaces)
	s.registrations.Store(vhost, entry)
	return entry, nil
}

// MoveVHost gives the marks of one vhost to another, which keeps the marks that it
// has. Stop the instances of both first. It fails if the store has nothing of from,
// as after the same move.
func (s *Store) MoveVHost(ctx context.Context, from, to string) error {
	if err := markkey.CheckMove(from, to); err != nil {
		return fmt.Errorf("redisstore: move the vhost: %w", err)
	}
	defer s.registrations.Clear()
	if moved, err := s.eval(ctx, move, s.registryKey(), from, to); err != nil || moved != "" {
		return err
	}
	names, err := await.Call(ctx, func() ([]string, error) { return s.client.HKeys(ctx, s.registryKey()).Result() })
	if err != nil {
		return fmt.Errorf("redisstore: %w", err)
	}
	slices.Sort(names)
	return fmt.Errorf("redisstore: move the vhost: the store has nothing of %q; its vhosts are %q", from, names)
}
