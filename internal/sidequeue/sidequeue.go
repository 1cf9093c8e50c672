// Package sidequeue has the names and arguments of the queues that come with a
// work queue or an exchange. They are a stored format: brokers hold queues that
// earlier releases declared.
package sidequeue

import (
	"strings"
	"time"
)

// NoDeliveryLimit is an x-delivery-limit that no message reaches.
const NoDeliveryLimit = 1<<31 - 1

const deadSuffix = ".dead"

// Dead names the queue in which the messages of source are parked.
func Dead(source string) string { return source + deadSuffix }

// SourceOfDead reverses Dead. ok is false if name is not that of a dead queue.
func SourceOfDead(name string) (source string, ok bool) { return strings.CutSuffix(name, deadSuffix) }

// Crashes names the queue that holds the crash markers of source's consumers.
func Crashes(source string) string { return source + ".crashes" }

// Unroutable names the queue that keeps what an exchange cannot route.
func Unroutable(exchange string) string { return exchange + ".unroutable" }

// Retry names the queue in which the messages of source wait for delay.
func Retry(source string, delay time.Duration) string {
	text := roundUp(delay).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return source + ".retry." + text
}

// Args returns the arguments of a side queue. It drops nothing, however often it
// is read, and even if a policy limits its length.
func Args() map[string]any {
	return map[string]any{"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-delivery-limit": int64(NoDeliveryLimit)}
}

// RetryArgs returns the arguments of a retry queue, which sends each message back
// to source after delay.
func RetryArgs(source string, delay time.Duration) map[string]any {
	args := Args()
	args["x-message-ttl"] = roundUp(delay).Milliseconds()
	args["x-dead-letter-exchange"] = ""
	args["x-dead-letter-routing-key"] = source
	args["x-dead-letter-strategy"] = "at-least-once"
	return args
}

// roundUp returns delay in whole milliseconds, the broker's unit.
func roundUp(delay time.Duration) time.Duration {
	if rest := delay % time.Millisecond; rest > 0 {
		return delay + time.Millisecond - rest
	}
	return delay
}
