package declare

import (
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
)

// The broker deletes some entities by itself: an auto-delete queue when its last
// consumer leaves, an x-expires queue when it is idle, and an auto-delete exchange
// with its last binding. It tells nobody. The record restores such an entity while
// a consumer of this client uses it. Otherwise it asks the broker first, and
// forgets what is gone.

const (
	// uncheckedLimit is how many self-deleting entities the record holds before
	// Create starts to check the oldest.
	uncheckedLimit = 32
	// finishedLimit is how many finished exchanges a later consumer can bring back.
	finishedLimit = 64
	// cleanUpLimit bounds the wait for the deletion of a queue that was restored in vain.
	cleanUpLimit = time.Second
)

// lifetime is what the record knows about a self-deleting entity.
type lifetime struct {
	// seen is when the entity was last declared, used or found.
	seen time.Time
	// bound says that this client has bound something to the exchange.
	bound bool
}

// usage is how the running consumers of this client use an entity.
type usage struct {
	consumers int
	// ensured says that one of them got as far as declaring it.
	ensured bool
	// restored says that it was declared for them after a reconnect.
	restored bool
}

func (r Resource) selfDeleting() bool { return r.AutoDelete || r.expiry() > 0 }

// expiry is how long the queue can be idle, or zero if there is no limit.
func (r Resource) expiry() time.Duration {
	millis, _ := canonical(r.Args[argExpires]).(int64)
	return time.Duration(millis) * time.Millisecond
}

// Use tells the client that a consumer of q is running, until release is called
// after its last subscription has ended. Meanwhile q and its exchanges come back
// after a reconnect, even if they are auto-delete.
func Use(client *broker.Client, q Queue) (release func()) {
	r, queue := recordOf(client), Entity{QueueEntity, q.Name}
	entities := []Entity{queue}
	for _, binding := range q.Bindings {
		entities = append(entities, Entity{ExchangeEntity, binding.Exchange})
	}
	r.use(entities)
	return func() {
		if restored := r.release(entities); restored {
			deleteIfUnused(client, q.Name)
		}
	}
}

// deleteIfUnused removes an auto-delete queue that was restored for a consumer. If
// that consumer stopped before it subscribed again, the broker would keep it for ever.
func deleteIfUnused(client *broker.Client, queue string) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpLimit)
	defer cancel()
	if conn, err := client.Consume.Conn(ctx); err == nil {
		_ = conn.Do(ctx, func(ch *amqp.Channel) error { // refused if another consumer has it
			_, err := ch.QueueDelete(queue, true, false, false)
			return err
		})
	}
}

func (r *record) use(entities []Entity) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.used == nil {
		r.used = map[Entity]*usage{}
	}
	for _, entity := range entities {
		if r.used[entity] == nil {
			r.used[entity] = new(usage)
		}
		r.used[entity].consumers++
	}
}

// release reverses use. It reports whether an auto-delete queue that had been
// restored has lost its last consumer.
func (r *record) release(entities []Entity) (restored bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entity := range entities {
		use := r.used[entity]
		if use.consumers--; use.consumers > 0 {
			continue
		}
		delete(r.used, entity)
		resource, _ := r.declared.find(entity)
		if entity.Kind == QueueEntity && resource.AutoDelete && use.ensured {
			r.forget(entity)
			restored = use.restored && !resource.Existing
		} else {
			r.touch(entity)
		}
	}
	return restored
}

// track starts or renews the lifetimes of layout's entities. r.mu is held.
func (r *record) track(layout Layout) {
	if r.lifetimes == nil {
		r.lifetimes = map[Entity]*lifetime{}
	}
	for _, mention := range layout.Resources {
		if resource, _ := r.declared.find(mention.Entity); !resource.selfDeleting() {
			delete(r.lifetimes, mention.Entity)
		} else if r.lifetimes[mention.Entity] == nil {
			r.lifetimes[mention.Entity] = new(lifetime)
		}
		r.touch(mention.Entity)
	}
	for _, route := range layout.Routes {
		if life := r.lifetimes[Entity{ExchangeEntity, route.From}]; life != nil {
			life.bound = true
		}
	}
}

// touch notes that the entity exists now. r.mu is held.
func (r *record) touch(entity Entity) {
	if life := r.lifetimes[entity]; life != nil {
		life.seen = time.Now()
	}
}

// mayBeFinished reports whether the broker may have deleted the entity because
// nobody uses it any more. r.mu is held.
func (r *record) mayBeFinished(entity Entity) bool {
	life := r.lifetimes[entity]
	resource, _ := r.declared.find(entity)
	switch {
	case life == nil || r.used[entity] != nil:
		return false
	case entity.Kind == ExchangeEntity:
		return len(r.declared.from[entity.Name]) == 0
	case resource.AutoDelete && !resource.Exclusive: // another client can consume it
		return true
	default:
		return resource.expiry() > 0 && time.Since(life.seen) >= resource.expiry()
	}
}

// finishedUnlessFound is mayBeFinished for a restore. An exchange that only others
// bind to is restored in any case, because they may be waiting to bind again.
func (r *record) finishedUnlessFound(entity Entity) bool {
	return r.mayBeFinished(entity) && (entity.Kind == QueueEntity || r.lifetimes[entity].bound)
}

// candidate is an entity to look for, and its lifetime's seen when it was chosen.
type candidate struct {
	Entity
	seen time.Time
}

// candidates returns the self-deleting entities that accept takes, oldest first.
// accept runs with r.mu held.
func (r *record) candidates(accept func(Entity) bool) (all []candidate) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for entity, life := range r.lifetimes {
		if accept(entity) {
			all = append(all, candidate{entity, life.seen})
		}
	}
	slices.SortFunc(all, func(a, b candidate) int { return a.seen.Compare(b.seen) })
	return all
}

// applyAnswer applies the broker's answer, unless the entity was declared or used meanwhile.
func (r *record) applyAnswer(c candidate, exists bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case exists:
		r.touch(c.Entity)
	case r.mayBeFinished(c.Entity) && r.lifetimes[c.Entity].seen.Equal(c.seen):
		r.forget(c.Entity)
	}
}

// forgetFinished looks for every entity that may be finished, and returns those
// that it looked for. Forgetting a queue can leave its exchange without bindings, so it
// goes on until nothing is new.
func (r *record) forgetFinished(ctx context.Context, s *session) (asked map[Entity]bool) {
	asked = map[Entity]bool{}
	for {
		pending := r.candidates(func(entity Entity) bool { return !asked[entity] && r.finishedUnlessFound(entity) })
		if len(pending) == 0 {
			return asked
		}
		for _, c := range pending {
			exists := s.exists(ctx, Resource{Entity: c.Entity})
			if s.failed() {
				return asked
			}
			asked[c.Entity] = true
			r.applyAnswer(c, exists)
		}
	}
}

// forgetSomeFinished looks for two old entities for each self-deleting one in layout. That
// keeps the record in proportion to what exists, at a constant cost for each.
func (r *record) forgetSomeFinished(ctx context.Context, s *session, layout Layout) {
	checks := 0
	for _, resource := range layout.Resources {
		if resource.selfDeleting() {
			checks += 2
		}
	}
	if checks == 0 {
		return
	}
	old := r.candidates(r.mayBeFinished)
	for _, c := range old[:min(checks, max(0, len(old)-uncheckedLimit))] {
		if exists := s.exists(ctx, Resource{Entity: c.Entity}); !s.failed() {
			r.applyAnswer(c, exists)
		}
	}
}

// forget drops an entity and the bindings to it. r.mu is held.
func (r *record) forget(entity Entity) {
	if entity.Kind == ExchangeEntity {
		r.finished = append(r.finished, r.declared.part(entity))
		r.finished = slices.Delete(r.finished, 0, max(0, len(r.finished)-finishedLimit))
	}
	delete(r.lifetimes, entity)
	r.declared.remove(entity)
	r.known.remove(entity)
}
