package simbroker

import (
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The queue types, as x-queue-type names them.
const (
	classic = "classic"
	quorum  = "quorum"
	stream  = "stream"
)

const (
	argType          = "x-queue-type"
	argDeadExchange  = "x-dead-letter-exchange"
	argDeadKey       = "x-dead-letter-routing-key"
	argDeadStrategy  = "x-dead-letter-strategy"
	argDeliveryLimit = "x-delivery-limit"
	argMaxLength     = "x-max-length"
	argMaxBytes      = "x-max-length-bytes"
	argOverflow      = "x-overflow"
	argSingleActive  = "x-single-active-consumer"
	argTTL           = "x-message-ttl"
	argAlternate     = "alternate-exchange"
	argPriority      = "x-priority"
	argOffset        = "x-stream-offset"
)

// queueArguments has those that each type accepts, in the order in which a declaration is compared.
var queueArguments = map[string][]string{
	classic: {
		"x-expires", argTTL, argDeadExchange, argDeadKey, argMaxLength, argMaxBytes, "x-max-priority", argOverflow,
		"x-queue-mode", "x-queue-version", argSingleActive, argType, "x-queue-leader-locator",
	},
	quorum: {
		argDeadExchange, argDeadKey, argDeadStrategy, "x-expires", argMaxLength, argMaxBytes, argOverflow, argSingleActive,
		argType, "x-quorum-initial-group-size", argDeliveryLimit, argTTL, "x-queue-leader-locator",
	},
	stream: {argMaxBytes, argType, "x-max-age", "x-stream-max-segment-size-bytes", "x-initial-cluster-size", "x-queue-leader-locator"},
}

var consumerArguments = map[string][]string{classic: {argPriority}, quorum: {argPriority}, stream: {argOffset}}

// checkArguments refuses an argument that belongs to another type of queue. Unknown ones pass.
func checkArguments(accepted map[string][]string, kind, subject string, args amqp.Table) *refusal {
	for _, names := range accepted {
		for _, name := range names {
			if _, given := args[name]; given && !slices.Contains(accepted[kind], name) {
				return refuse(amqp.PreconditionFailed, "invalid arg '%s' for %s of queue type rabbit_%s_queue", name, subject, kind)
			}
		}
	}
	return nil
}

// compareSetting refuses a declaration whose flag or type differs from the current one.
func compareSetting[T comparable](name, subject string, received, current T) *refusal {
	if received == current {
		return nil
	}
	return inequivalent(name, subject, fmt.Sprintf("'%v'", received), fmt.Sprintf("'%v'", current))
}

// compareArguments refuses a declaration in which one of the named arguments differs.
func compareArguments(names []string, subject string, received, current amqp.Table) *refusal {
	for _, name := range names {
		got, have := received[name], current[name]
		if (got == nil) != (have == nil) {
			return inequivalent(name, subject, withType(got), withType(have))
		}
		_, gotText := got.(string)
		_, haveText := have.(string)
		if gotText != haveText || fmt.Sprint(got) != fmt.Sprint(have) {
			return inequivalent(name, subject, fmt.Sprintf("'%v'", got), fmt.Sprintf("'%v'", have))
		}
	}
	return nil
}

func inequivalent(name, subject, received, current string) *refusal {
	return refuse(amqp.PreconditionFailed, "inequivalent arg '%s' for %s: received %s but current is %s", name, subject, received, current)
}

func withType(field any) string {
	if field == nil {
		return "none"
	}
	return fmt.Sprintf("the value '%v' of type '%s'", field, fieldType(field))
}

func fieldType(field any) string {
	switch field.(type) {
	case string:
		return "longstr"
	case int32:
		return "signedint"
	case int64:
		return "long"
	}
	return fmt.Sprintf("%T", field)
}
