package wire

import (
	"cmp"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/sidequeue"
)

// Trail is what has happened to a message since it was first published.
type Trail struct {
	// Attempts counts the runs of the handler that failed.
	Attempts int
	// NotBefore is when a delay chosen by the handler ends.
	NotBefore time.Time
	// Error, FailedAt and Queue describe the last failure.
	Error    string
	FailedAt time.Time
	Queue    string
	// EarlierReturns counts the returns of the message's earlier copies, where a copy
	// was made to stay below a delivery limit.
	EarlierReturns int

	// The remaining fields are only ever read from a delivery.

	// Deliveries counts the earlier times that a quorum queue handed this copy out.
	Deliveries int
	// DeathReason is set when the broker itself moved the message from Queue to
	// its dead queue: "rejected", "expired", "maxlen" or "delivery_limit".
	DeathReason string
	// Unreadable says why the message arrived without headers and properties.
	// Publishing it again would lose them.
	Unreadable string
}

// These headers are a stored format: messages wait with them in retry and dead
// queues across releases. headerRoutingKey marks a rerouted message.
const (
	headerExchange   = "x-surehop-exchange"
	headerRoutingKey = "x-surehop-routing-key"
	headerAttempts   = "x-surehop-attempts"
	headerNotBefore  = "x-surehop-not-before"
	headerError      = "x-surehop-error"
	headerFailedAt   = "x-surehop-failed-at"
	headerQueue      = "x-surehop-queue"
	headerTTL        = "x-surehop-ttl"
	headerUserID     = "x-surehop-user-id"
	headerNoID       = "x-surehop-no-id"
	headerReturns    = "x-surehop-returns"
	headerSetAside   = "x-surehop-headers"
)

// MaxErrorText is the most bytes of an error that a message carries.
const MaxErrorText = 2048

// activeHeaders are acted on by the broker: it would route further copies, or
// drop the message as a dead-letter cycle. A rerouted message sets them aside.
var activeHeaders = append([]string{"CC", "BCC"}, DeathHeaders...)

// DeathHeaders are those that the broker writes when it dead-letters a message.
var DeathHeaders = []string{
	"x-death",
	"x-first-death-exchange", "x-first-death-queue", "x-first-death-reason",
	"x-last-death-exchange", "x-last-death-queue", "x-last-death-reason",
}

// Reroute returns a copy of m that goes to queue alone, does not expire and carries
// trail. Decode undoes it. m is not changed.
//
// login is the user who publishes the copy. The broker checks it, and so it vouches
// for m's UserID. With an empty login any user can publish the copy, and the name
// is then only a claim.
func Reroute(m Message, trail Trail, queue, login string) Message {
	meta := *m.metadata()
	own := make(map[string]any, len(meta.headers)+8)
	maps.Copy(own, meta.headers)
	own[headerExchange] = m.Exchange
	own[headerRoutingKey] = m.RoutingKey
	own[headerAttempts] = int64(trail.Attempts)
	putIfSet(own, headerNotBefore, formatTime(trail.NotBefore))
	putIfSet(own, headerError, boundText(trail.Error))
	putIfSet(own, headerFailedAt, formatTime(trail.FailedAt))
	putIfSet(own, headerQueue, trail.Queue)
	putIfSet(own, headerReturns, int64(trail.EarlierReturns))
	putIfSet(own, headerTTL, ceilMillis(m.TTL))
	putIfSet(own, headerUserID, cmp.Or(m.UserID, meta.claimedUser))
	putIfSet(own, headerNoID, m.ID == "")

	aside := map[string]any{}
	m.Headers = maps.Clone(m.Headers)
	for _, name := range activeHeaders {
		if value, found := m.Headers[name]; found {
			aside[name] = value
			delete(m.Headers, name)
		}
	}
	if delete(own, headerSetAside); len(aside) > 0 {
		own[headerSetAside] = aside
	}
	if m.UserID != "" {
		m.UserID = login
	}
	meta.headers, meta.resent = own, true
	m.Exchange, m.RoutingKey, m.TTL, m.Metadata = "", queue, 0, &meta
	return m
}

// Decode returns the message in d as it was first published, and its trail. It
// takes over d's body and headers. Headers of any shape are ordinary input.
//
// login is the reader's own user. A copy keeps its UserID only if that user made it.
func Decode(d *amqp.Delivery, login string) (Message, Trail) {
	m := Message{
		Exchange:        d.Exchange,
		RoutingKey:      d.RoutingKey,
		Body:            d.Body,
		ID:              d.MessageId,
		ContentType:     d.ContentType,
		ContentEncoding: d.ContentEncoding,
		CorrelationID:   d.CorrelationId,
		ReplyTo:         d.ReplyTo,
		Type:            d.Type,
		AppID:           d.AppId,
		UserID:          d.UserId,
		Timestamp:       d.Timestamp,
		TTL:             parseTTL(d.Expiration),
		Priority:        d.Priority,
	}
	if len(d.Headers) == 0 {
		return m, Trail{}
	}
	headers := plainMap(d.Headers)
	trail := Trail{
		Deliveries: count(pop[int64](headers, "x-delivery-count")),
		Unreadable: pop[string](headers, headerUnreadable),
	}
	trail.Deliveries = max(trail.Deliveries, count(pop[int64](headers, "x-acquired-count")))
	restoreFromBackup(headers)
	m.undoDeadLettering(headers, &trail)
	claimedUser := pop[string](headers, headerUserID)
	if _, rerouted := headers[headerRoutingKey].(string); rerouted {
		m.undoReroute(headers, &trail)
		if claimedUser != "" { // the property names who made the copy
			if m.UserID = ""; login != "" && d.UserId == login {
				m.UserID = claimedUser
			}
		}
	}
	if m.UserID != "" {
		claimedUser = ""
	}
	m.setHeaders(headers, claimedUser)
	return m, trail
}

// undoDeadLettering restores a message that the broker moved from a queue to
// that queue's dead queue. Other dead-lettering is routing that its user chose.
func (m *Message) undoDeadLettering(headers map[string]any, trail *Trail) {
	deaths, _ := headers["x-death"].([]any)
	if len(deaths) == 0 || m.Exchange != "" {
		return
	}
	latest, _ := deaths[0].(map[string]any)
	queue, _ := latest["queue"].(string)
	if m.RoutingKey != sidequeue.Dead(queue) {
		return
	}
	trail.Queue = queue
	trail.DeathReason, _ = latest["reason"].(string)
	trail.FailedAt, _ = latest["time"].(time.Time)
	m.Exchange, _ = latest["exchange"].(string)
	if keys, _ := latest["routing-keys"].([]any); len(keys) > 0 {
		m.RoutingKey, _ = keys[0].(string)
	}
	expiration, _ := latest["original-expiration"].(string)
	m.TTL = parseTTL(expiration)
	for _, name := range DeathHeaders {
		delete(headers, name)
	}
}

func (m *Message) undoReroute(headers map[string]any, trail *Trail) {
	m.Exchange = pop[string](headers, headerExchange)
	m.RoutingKey = pop[string](headers, headerRoutingKey)
	m.TTL = ttlOf(pop[int64](headers, headerTTL))
	if pop[bool](headers, headerNoID) {
		m.ID = ""
	}
	trail.Attempts = count(pop[int64](headers, headerAttempts))
	trail.EarlierReturns = count(pop[int64](headers, headerReturns))
	trail.NotBefore = parseTime(pop[string](headers, headerNotBefore))
	trail.Error = pop[string](headers, headerError)
	failedAt, queue := parseTime(pop[string](headers, headerFailedAt)), pop[string](headers, headerQueue)
	if trail.DeathReason == "" {
		trail.FailedAt, trail.Queue = failedAt, queue
	}
	for _, name := range activeHeaders {
		delete(headers, name)
	}
	maps.Copy(headers, pop[map[string]any](headers, headerSetAside))
}

// count reads a counter that anyone may have written, leaving room to add to it.
func count(n int64) int { return int(min(max(n, 0), math.MaxInt32/2)) }

func parseTTL(expiration string) time.Duration {
	if expiration == "" {
		return 0
	}
	millis, _ := strconv.ParseInt(expiration, 10, 64)
	return ttlOf(millis)
}

func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

func parseTime(text string) time.Time {
	t, _ := time.Parse(time.RFC3339Nano, text)
	return t
}

// boundText returns at most MaxErrorText bytes of valid UTF-8.
func boundText(text string) string {
	const ellipsis = "…"
	if len(text) > MaxErrorText {
		return strings.ToValidUTF8(text[:MaxErrorText-len(ellipsis)], "") + ellipsis
	}
	return strings.ToValidUTF8(text, "?")
}
