package declare

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/surehop/surehop/internal/sidequeue"
	"github.com/surehop/surehop/internal/wire"
)

// maxTTL is the longest TTL that RabbitMQ accepts.
const maxTTL = 10 * 365 * 24 * time.Hour

// Validate reports every fault in the queue and its bindings, each as an ErrInvalid.
func (q Queue) Validate() error {
	_, err := q.layout()
	return err
}

// faults collects the reasons to refuse one part of a spec.
type faults []error

func (f *faults) when(broken bool, format string, args ...any) {
	if broken {
		*f = append(*f, fmt.Errorf(format, args...))
	}
}

func (f *faults) checkLength(what, text string) {
	f.when(len(text) > wire.MaxShortString, "%s has %d bytes, and AMQP allows %d", what, len(text), wire.MaxShortString)
}

func (f *faults) checkName(what, name string) {
	f.checkLength(what, name)
	f.when(!utf8.ValidString(name), "%s is not valid UTF-8", what)
	f.when(strings.ContainsFunc(name, unicode.IsControl), "%s has a line break or another control character", what)
}

func (f *faults) checkOwnName(name string, existing bool) {
	f.checkName("the name", name)
	f.when(!existing && strings.HasPrefix(name, "amq."), `the broker reserves names that start with "amq."; set Existing to use one`)
}

func (e Exchange) faults() faults {
	var f faults
	f.when(e.Name == "", "needs a name")
	f.checkOwnName(e.Name, e.Existing)
	f.checkName("Alternate", e.Alternate)
	f.checkLength("Kind", string(e.Kind))
	builtIn := slices.Contains([]ExchangeKind{"", Direct, Fanout, Topic, Headers}, e.Kind)
	f.when(!builtIn && !strings.HasPrefix(string(e.Kind), "x-"), `kind %q is not direct, fanout, topic, headers or a plugin's "x-..."`, e.Kind)
	f.when(e.AutoDelete && !e.Temporary && !e.Bare, "AutoDelete deletes it with its last binding, so it is not durable; set Temporary if that is meant")
	if e.KeepUnroutable {
		f.checkLength("the name of its unroutable queue", sidequeue.Unroutable(e.Name))
		f.when(e.Alternate != "", "KeepUnroutable sets the alternate exchange, so Alternate must be empty")
		f.when(e.Existing, "KeepUnroutable cannot be added to an Existing exchange, whose arguments are fixed")
		f.when(e.Temporary, "KeepUnroutable would leave a durable queue behind a Temporary exchange")
	}
	return f
}

func bindingFaults(b Binding) faults {
	var f faults
	f.when(b.Exchange == "", "needs an exchange; the default exchange reaches each queue by its name, without a binding")
	f.checkName("the exchange's name", b.Exchange)
	f.checkLength("the key", b.Key)
	f.when(b.MatchAny && len(b.Headers) == 0, "MatchAny needs Headers")
	_, hasMatch := b.Headers[argMatch]
	f.when(hasMatch, "Headers has %q; use MatchAny", argMatch)
	return f
}

// faults is given the queue's arguments, from both its fields and Args.
func (q Queue) faults(args map[string]any) faults {
	var f faults
	f.checkOwnName(q.Name, q.Existing)
	longest := ""
	for _, side := range q.sideQueues() {
		if len(side.Name) > len(longest) {
			longest = side.Name
		}
	}
	if len(q.Name) <= wire.MaxShortString {
		f.checkLength(fmt.Sprintf("the name with %q added", strings.TrimPrefix(longest, q.Name)), longest)
	}
	f.when(!slices.Contains([]QueueType{Quorum, Classic, Stream}, q.EffectiveType()), "type %q is not quorum, classic or stream", q.Type)
	for _, delay := range q.Retry {
		f.when(delay < time.Millisecond || delay > maxTTL, "the retry delay %s is not between 1ms and ten years", delay)
	}
	f.when(q.MessageTTL != 0 && q.MessageTTL < time.Millisecond || q.MessageTTL > maxTTL, "MessageTTL %s is not between 1ms and ten years", q.MessageTTL)
	f.when(q.MaxAge != 0 && q.MaxAge < time.Second, "MaxAge %s is below 1s", q.MaxAge)
	f.when(q.MaxLength < 0 || q.MaxBytes < 0, "MaxLength and MaxBytes cannot be negative")
	f.checkName("DeadLetterExchange", q.DeadLetterExchange)
	f.checkLength("DeadLetterKey", q.DeadLetterKey)
	f.when(q.DeadLetterKey != "" && q.DeadLetterExchange == "", "DeadLetterKey needs DeadLetterExchange")
	f.checkLifetime(q, args)
	if !q.Existing {
		f.checkArgs(q, args)
	}
	return f
}

// checkLifetime refuses a queue that looks durable and is not.
func (f *faults) checkLifetime(q Queue, args map[string]any) {
	const ask = "; set Temporary if that is meant"
	if q.Temporary {
		f.when(q.Type == Quorum || q.Type == Stream, "a %s queue is always durable, so it cannot be Temporary", q.Type)
		f.when(q.Name == "" && q.Existing, "an Existing queue needs a name")
		return
	}
	_, expires := args[argExpires]
	f.when(q.Name == "", "needs a name; a server-named queue ends with its connection"+ask)
	f.when(q.Exclusive, "an Exclusive queue is deleted with its connection, so it is not durable"+ask)
	f.when(q.AutoDelete && !q.Bare, "an AutoDelete queue is deleted when its last consumer leaves, so it is not durable"+ask)
	f.when(expires && !q.foreign(), "%s deletes an idle queue with its messages, so it is not durable"+ask, argExpires)
}

// IsMirroring reports whether an argument or a policy's key is about mirrored queues.
func IsMirroring(name string) bool { return strings.HasPrefix(strings.TrimPrefix(name, "x-"), "ha-") }

// typesWith lists the arguments that only some queue types honour.
var typesWith = map[string]struct {
	field string
	types []QueueType
}{
	argTTL:           {"MessageTTL", []QueueType{Quorum, Classic}},
	argMaxLength:     {"MaxLength", []QueueType{Quorum, Classic}},
	argSingleActive:  {"SingleActiveConsumer", []QueueType{Quorum, Classic}},
	argDeadExchange:  {"DeadLetterExchange", []QueueType{Quorum, Classic}},
	argMaxPriority:   {"MaxPriority", []QueueType{Classic}},
	argMaxAge:        {"MaxAge", []QueueType{Stream}},
	argDeliveryLimit: {"a delivery limit", []QueueType{Quorum}},
}

func (f *faults) checkArgs(q Queue, args map[string]any) {
	kind := q.EffectiveType()
	for _, name := range slices.Sorted(maps.Keys(args)) {
		only, limited := typesWith[name]
		f.when(limited && !slices.Contains(only.types, kind), "%s (%s) does not apply to a %s queue, only to %s", only.field, name, kind, only.types)
		f.when(IsMirroring(name),
			"%q asks for mirroring, which RabbitMQ 4 no longer has; a quorum queue is replicated", name)
	}
	if value, set := args[argDeliveryLimit]; set && !q.Bare {
		limit, _ := canonical(value).(int64)
		f.when(limit < 1, "%s must be a positive integer, not %s; leave it out for no limit", argDeliveryLimit, describe(value))
	}
}
