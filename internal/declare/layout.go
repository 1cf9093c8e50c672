package declare

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/sidequeue"
	"github.com/surehop/surehop/internal/wire"
)

// The arguments that this package sets or reads.
const (
	argType          = "x-queue-type"
	argTTL           = "x-message-ttl"
	argMaxLength     = "x-max-length"
	argMaxBytes      = "x-max-length-bytes"
	argMaxAge        = "x-max-age"
	argMaxPriority   = "x-max-priority"
	argSingleActive  = "x-single-active-consumer"
	argOverflow      = "x-overflow"
	argDeliveryLimit = "x-delivery-limit"
	argDeadExchange  = "x-dead-letter-exchange"
	argDeadKey       = "x-dead-letter-routing-key"
	argDeadStrategy  = "x-dead-letter-strategy"
	argExpires       = "x-expires"
	argAlternate     = "alternate-exchange"
	argMatch         = "x-match"

	rejectPublish = "reject-publish"
	atLeastOnce   = "at-least-once"
)

// Layout is a Spec as the broker sees it, with defaults filled in and side
// queues added.
type Layout struct {
	// Resources are in the order of declaration: exchanges come first, and a dead
	// queue before the queue that fills it.
	Resources []Resource
	Routes    []Route
}

// Entity identifies an exchange or a queue.
type Entity struct {
	Kind EntityKind
	Name string
}

// EntityKind tells exchanges from queues, which can share a name.
type EntityKind string

// The two kinds of entity.
const (
	ExchangeEntity EntityKind = "exchange"
	QueueEntity    EntityKind = "queue"
)

func (e Entity) String() string { return fmt.Sprintf("%s %q", e.Kind, e.Name) }

// Purpose says why a queue that a Spec does not list is in its Layout.
type Purpose string

// The purposes of side queues.
const (
	ForRetry   Purpose = "retry"
	ForDead    Purpose = "dead"
	ForCrashes Purpose = "crashes"
)

// Resource is the declaration of one exchange or queue.
type Resource struct {
	Entity
	// Type is the exchange's kind or the queue's type.
	Type                                     string
	Durable, AutoDelete, Exclusive, Internal bool
	// Existing resources are only required to be there.
	Existing bool
	// Purpose is empty except for a side queue.
	Purpose Purpose
	Args    map[string]any
}

// Route is the declaration of one binding.
type Route struct {
	// From names an exchange.
	From string
	To   Entity
	Key  string
	Args map[string]any
}

func (r Route) String() string {
	return fmt.Sprintf("binding of %s to exchange %q with key %q", r.To, r.From, r.Key)
}

// LayoutOf validates the two lists of a topology.Spec, and returns all that
// Create declares for them. The result shares no memory with them.
func LayoutOf[E ~exchangeFields, Q ~queueFields](exchanges []E, queues []Q) (Layout, error) {
	var b builder
	for _, e := range exchanges {
		b.exchange(Exchange(e))
	}
	for _, fields := range queues {
		q := Queue(fields)
		// Only a consumer can use a server-named queue, so only Ensure creates one.
		if q.Name == "" {
			b.errs = append(b.errs, q.Validate())
			continue
		}
		b.queue(q, !q.foreign())
	}
	return b.finish()
}

// layout is what a consumer of q needs.
func (q Queue) layout() (Layout, error) {
	var b builder
	b.queue(q, true)
	return b.finish()
}

// builder makes a Layout, and collects every fault on the way.
type builder struct {
	Layout
	index    map[Entity]int // into Resources
	byHeader []Route        // the routes that need a headers exchange
	errs     []error
}

func (b *builder) fail(subject fmt.Stringer, errs ...error) {
	for _, err := range errs {
		if err != nil {
			b.errs = append(b.errs, fmt.Errorf("%w: %s: %w", ErrInvalid, subject, err))
		}
	}
}

// add lets a declaration and any number of Existing mentions share a name.
func (b *builder) add(r Resource) {
	if b.index == nil {
		b.index = map[Entity]int{}
	}
	switch at, seen := b.index[r.Entity]; {
	case !seen:
		b.index[r.Entity] = len(b.Resources)
		b.Resources = append(b.Resources, r)
	case r.Existing:
	case b.Resources[at].Existing:
		b.Resources[at] = r
	default:
		b.fail(r.Entity, errors.New("is declared twice, counting the retry, dead and unroutable queues"))
	}
}

func (b *builder) require(exchange string) {
	if exchange != "" {
		b.add(Resource{Entity: Entity{ExchangeEntity, exchange}, Existing: true})
	}
}

func (b *builder) exchange(e Exchange) {
	r := Resource{
		Entity: Entity{ExchangeEntity, e.Name}, Type: string(cmp.Or(e.Kind, Topic)),
		Durable: !e.Temporary, AutoDelete: e.AutoDelete, Internal: e.Internal, Existing: e.Existing,
	}
	own := map[string]any{}
	switch {
	case e.KeepUnroutable:
		own[argAlternate] = sidequeue.Unroutable(e.Name)
		keeper := sideQueue(sidequeue.Unroutable(e.Name), "")
		b.add(Resource{Entity: Entity{ExchangeEntity, keeper.Name}, Type: string(Fanout), Durable: true, Internal: true})
		b.add(keeper)
		b.Routes = append(b.Routes, Route{From: keeper.Name, To: keeper.Entity})
	case e.Alternate != "":
		own[argAlternate] = e.Alternate
		b.require(e.Alternate)
	}
	var err error
	r.Args, err = mergeArgs(own, e.Args)
	b.fail(r.Entity, append(e.faults(), err)...)
	b.add(r)
	b.bind(r.Entity, e.Bindings)
}

func (b *builder) queue(q Queue, withSideQueues bool) {
	exclusive := q.IsExclusive()
	r := Resource{
		Entity: Entity{QueueEntity, q.Name}, Type: string(q.EffectiveType()), Existing: q.Existing,
		// RabbitMQ 4.3 refuses a queue that is neither durable nor exclusive.
		Durable: !exclusive, Exclusive: exclusive, AutoDelete: q.AutoDelete || q.Name == "",
	}
	if q.Bare && q.Name != "" {
		r.Durable = !q.Temporary
	}
	var err error
	r.Args, err = mergeArgs(q.ownArgs(), q.Args)
	b.fail(r.Entity, append(q.faults(r.Args), err)...)
	if withSideQueues {
		for _, side := range q.sideQueues() {
			b.add(side)
		}
	}
	if !q.foreign() {
		b.require(q.DeadLetterExchange)
	}
	b.add(r)
	b.bind(r.Entity, q.Bindings)
}

func (b *builder) bind(to Entity, bindings []Binding) {
	for _, binding := range bindings {
		route := Route{From: binding.Exchange, To: to, Key: binding.Key}
		var err error
		route.Args, err = mergeArgs(bindingArgs(binding), binding.Args)
		b.fail(route, append(bindingFaults(binding), err)...)
		b.require(binding.Exchange)
		b.Routes = append(b.Routes, route)
		if len(binding.Headers) > 0 {
			b.byHeader = append(b.byHeader, route)
		}
	}
}

func (b *builder) finish() (Layout, error) {
	for _, route := range b.byHeader {
		at, known := b.index[Entity{ExchangeEntity, route.From}]
		if from := b.Resources[at]; known && !from.Existing && slices.Contains([]ExchangeKind{Direct, Fanout, Topic}, ExchangeKind(from.Type)) {
			b.fail(route, fmt.Errorf("a %s exchange would ignore Headers", from.Type))
		}
	}
	if err := errors.Join(b.errs...); err != nil {
		return Layout{}, err
	}
	slices.SortStableFunc(b.Resources, func(x, y Resource) int { return cmp.Compare(x.Kind, y.Kind) })
	return b.Layout, nil
}

// ownArgs are the arguments that follow from the fields. They never depend on
// Retry, because a queue's arguments cannot change.
func (q Queue) ownArgs() map[string]any {
	kind := q.EffectiveType()
	args := map[string]any{argType: string(kind)}
	setUnlessZero(args, argTTL, roundUp(q.MessageTTL, time.Millisecond))
	setUnlessZero(args, argMaxLength, q.MaxLength)
	setUnlessZero(args, argMaxBytes, q.MaxBytes)
	setUnlessZero(args, argMaxPriority, int64(q.MaxPriority))
	setUnlessZero(args, argSingleActive, q.SingleActiveConsumer)
	setUnlessZero(args, argDeadExchange, q.DeadLetterExchange)
	setUnlessZero(args, argDeadKey, q.DeadLetterKey)
	if q.MaxAge != 0 {
		args[argMaxAge] = fmt.Sprintf("%ds", roundUp(q.MaxAge, time.Second))
	}
	if q.foreign() || kind == Stream {
		return args
	}
	args[argOverflow] = rejectPublish
	if q.deadLettersToDeadQueue() {
		args[argDeadExchange], args[argDeadKey] = "", q.DeadQueue()
	}
	if kind == Quorum {
		args[argDeadStrategy] = atLeastOnce
		if _, lowered := q.Args[argDeliveryLimit]; !lowered {
			args[argDeliveryLimit] = int64(sidequeue.NoDeliveryLimit)
		}
	}
	return args
}

func (q Queue) deadLettersToDeadQueue() bool {
	return !q.foreign() && !q.Temporary && q.EffectiveType() != Stream && q.DeadLetterExchange == ""
}

// needs reports whether a queue of this type uses a side queue. A stream has only
// a dead queue, because all its readers would see a copy from a retry queue.
func (t QueueType) needs(side Purpose) bool { return t != Stream || side == ForDead }

func (q Queue) sideQueues() []Resource {
	if q.Temporary || q.AutoDelete {
		return nil
	}
	sides := []Resource{sideQueue(q.DeadQueue(), ForDead)}
	if !q.EffectiveType().needs(ForRetry) {
		return sides
	}
	sides = append(sides, sideQueue(q.CrashQueue(), ForCrashes))
	delays := q.Delays()
	slices.Sort(delays)
	for _, delay := range delays {
		retry := sideQueue(q.RetryQueue(delay), ForRetry)
		if retry.Name == sides[len(sides)-1].Name {
			continue
		}
		retry.Args = sidequeue.RetryArgs(q.Name, delay)
		sides = append(sides, retry)
	}
	return sides
}

func sideQueue(name string, purpose Purpose) Resource {
	return Resource{Entity: Entity{QueueEntity, name}, Type: string(Quorum), Durable: true, Purpose: purpose, Args: sidequeue.Args()}
}

func bindingArgs(b Binding) map[string]any {
	if len(b.Headers) == 0 {
		return nil
	}
	match := "all"
	if b.MatchAny {
		match = "any"
	}
	for name := range b.Headers {
		if strings.HasPrefix(name, "x-") {
			match += "-with-x" // or the broker would ignore this header
			break
		}
	}
	args := maps.Clone(b.Headers)
	args[argMatch] = match
	return args
}

func setUnlessZero[T comparable](args map[string]any, name string, value T) {
	var zero T
	if value != zero {
		args[name] = value
	}
}

// mergeArgs returns a deep copy of both sets of arguments, in AMQP's types.
func mergeArgs(own, raw map[string]any) (map[string]any, error) {
	merged, ownErr := wire.Table(own)
	extra, rawErr := wire.Table(raw)
	if err := cmp.Or(ownErr, rawErr); err != nil {
		return nil, fmt.Errorf("argument %w", err)
	}
	if merged == nil {
		merged = amqp.Table{}
	}
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		if _, isDuration := raw[name].(time.Duration); isDuration {
			return nil, fmt.Errorf("argument %q is a time.Duration, which counts nanoseconds; give milliseconds as an integer", name)
		}
		if set, taken := merged[name]; taken && !sameValue(set, extra[name]) {
			return nil, fmt.Errorf("argument %q is %s in Args, but the other settings make it %s; use the field for it, or set Bare on a queue to choose all its arguments",
				name, describe(extra[name]), describe(set))
		}
		merged[name] = extra[name]
	}
	return merged, nil
}
