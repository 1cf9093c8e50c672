package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/store/internal/await"
	"github.com/surehop/surehop/store/internal/markkey"
)

// Claim takes a key that is unknown, whose lease ran out, or that owner already
// holds.
func (s *Store) Claim(ctx context.Context, key idempotency.Key, owner idempotency.Owner, lease time.Duration) (idempotency.Claim, error) {
	known, err := s.lookUp(ctx, key.VHost)
	if err != nil {
		return idempotency.Claim{}, err
	}
	own, places := s.keyOf(known.spaces.Key(key)), known.spaces.Earlier(key)
	replies, err := await.Call(ctx, func() (claimReplies, error) { return s.sendClaim(ctx, key.VHost, own, places, owner, lease) })
	if err != nil {
		return idempotency.Claim{}, fmt.Errorf("redisstore: %w", err)
	}
	giveBack := func() error {
		_, err := s.eval(ctx, release, own, owner[:])
		return err
	}

	if replies.registration != known.text { // after a flush or a move, the key can be another vhost's
		current, err := s.register(ctx, key.VHost)
		if err != nil {
			return idempotency.Claim{}, err
		}
		if current.text != known.text {
			if err := giveBack(); err != nil {
				return idempotency.Claim{}, err
			}
			return s.Claim(ctx, key, owner, lease)
		}
	}
	for i, place := range places {
		if digest, isMark := digestIn(replies.earlier[i]); isMark && place.Counts(digest) {
			return idempotency.Claim{State: idempotency.Done, Digest: digest}, giveBack()
		}
	}
	switch digest, isMark := digestIn(replies.own); {
	case isMark:
		return idempotency.Claim{State: idempotency.Done, Digest: digest}, nil
	case replies.own == string(owner[:]):
		return idempotency.Claim{State: idempotency.Acquired}, nil
	case len(replies.own) == len(owner):
		return idempotency.Claim{State: idempotency.Busy}, nil
	default:
		return idempotency.Claim{}, fmt.Errorf("redisstore: the value at %q is not a mark", own)
	}
}

// claimReplies is the values that a claim reads. A missing one is empty.
type claimReplies struct {
	registration, own string
	earlier           []string
}

// sendClaim takes one round trip. It uses a pipeline and not one script, because
// on a cluster the keys are on different nodes.
func (s *Store) sendClaim(ctx context.Context, vhost, own string, places []markkey.Earlier, owner idempotency.Owner, lease time.Duration) (replies claimReplies, err error) {
	pipe := s.client.Pipeline()
	claimed := claim.EvalSha(ctx, pipe, []string{own}, owner[:], millis(lease))
	var reads []*redis.StringCmd
	for _, place := range places {
		reads = append(reads, pipe.Get(ctx, s.keyOf(place.Key)))
	}
	if vhost != "" {
		reads = append(reads, pipe.HGet(ctx, s.registryKey(), vhost))
	}
	if _, err := pipe.Exec(ctx); redis.HasErrorPrefix(claimed.Err(), "NOSCRIPT") {
		claimed = claim.Eval(ctx, s.client, []string{own}, owner[:], millis(lease))
	} else if err != nil && !errors.Is(err, redis.Nil) {
		return replies, err
	}

	for i, read := range reads {
		switch value, err := read.Result(); {
		case err != nil && !errors.Is(err, redis.Nil):
			return replies, err
		case i < len(places):
			replies.earlier = append(replies.earlier, value)
		default:
			replies.registration = value
		}
	}
	replies.own, err = claimed.Text()
	return replies, err
}

func digestIn(value string) (digest idempotency.Digest, isMark bool) {
	const ownerSize = len(idempotency.Owner{})
	if len(value) <= ownerSize {
		return 0, false
	}
	number, err := strconv.ParseUint(value[ownerSize:], 16, 64)
	return idempotency.Digest(number), err == nil
}
