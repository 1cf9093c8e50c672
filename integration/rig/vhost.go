package rig

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/surehoptest"
)

// Vhost is one test's own virtual host. Its methods fail the test on any error.
type Vhost struct {
	Broker *Broker
	Name   string
	URL    string // as guest
}

// NewVhost returns a fresh vhost on the broker that the test package shares.
func NewVhost(t testing.TB) *Vhost {
	t.Helper()
	v := SharedBroker(t).NewVhost(t)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		// This only lightens the broker for later tests.
		_ = v.Broker.API(ctx, http.MethodDelete, Path("vhosts", v.Name), nil, nil)
	})
	return v
}

// NewVhost returns a fresh vhost on b.
func (b *Broker) NewVhost(t testing.TB) *Vhost {
	t.Helper()
	name := uniqueName()
	vhostURL, err := b.AddVhost(Context(t), name)
	Must(t, err)
	return &Vhost{Broker: b, Name: name, URL: vhostURL}
}

// Proxy puts a fault proxy before the broker, and returns it with the vhost's URL through it.
func (v *Vhost) Proxy(t testing.TB) (*surehoptest.Proxy, string) {
	t.Helper()
	return NewProxy(t, v.URL)
}

// Channel returns a raw channel on a connection of its own, which ends with the test.
func (v *Vhost) Channel(t testing.TB) *amqp.Channel {
	t.Helper()
	ch, hangUp := v.dial(t)
	t.Cleanup(hangUp)
	return ch
}

func (v *Vhost) dial(t testing.TB) (ch *amqp.Channel, hangUp func()) {
	t.Helper()
	conn, err := amqp.Dial(v.URL)
	Must(t, err)
	hangUp = func() { _ = conn.CloseDeadline(time.Now().Add(5 * time.Second)) }
	if ch, err = conn.Channel(); err != nil {
		hangUp()
		t.Fatal(err)
	}
	return ch, hangUp
}

// DeclareQueue declares a durable queue without Surehop.
func (v *Vhost) DeclareQueue(t testing.TB, name string, args amqp.Table) {
	t.Helper()
	_, err := v.Channel(t).QueueDeclare(name, true, false, false, false, args)
	Must(t, err)
}

// Queue returns a queue's current counts of ready messages and of consumers,
// and whether it exists.
func (v *Vhost) Queue(t testing.TB, name string) (amqp.Queue, bool) {
	t.Helper()
	ch, hangUp := v.dial(t)
	defer hangUp()
	q, err := broker.Inspect(ch, name)
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.NotFound {
		return q, false
	}
	Must(t, err)
	return q, true
}

// Depth returns the number of ready messages in a queue. Unacked ones do not count.
func (v *Vhost) Depth(t testing.TB, queue string) int {
	t.Helper()
	q, exists := v.Queue(t, queue)
	if !exists {
		t.Fatalf("queue %q does not exist", queue)
	}
	return q.Messages
}

// Drain removes and returns the ready messages of a queue, in order.
func (v *Vhost) Drain(t testing.TB, queue string) []amqp.Delivery {
	t.Helper()
	ch, hangUp := v.dial(t)
	defer hangUp()
	var all []amqp.Delivery
	for {
		d, ok, err := ch.Get(queue, true)
		Must(t, err)
		if !ok {
			return all
		}
		if all = append(all, d); d.MessageCount > fewMessages {
			all = append(all, consumeSome(t, ch, queue, int(d.MessageCount))...)
		}
	}
}

// DrainIDs is Drain for a test that needs only the message IDs.
func (v *Vhost) DrainIDs(t testing.TB, queue string) (ids []string) {
	t.Helper()
	for _, d := range v.Drain(t, queue) {
		ids = append(ids, d.MessageId)
	}
	return ids
}

// fewMessages is what Drain fetches one by one. Each get costs a quorum queue a disk sync.
const fewMessages = 50

// consumeSome takes at least count messages, unless they stop coming.
func consumeSome(t testing.TB, ch *amqp.Channel, queue string, count int) []amqp.Delivery {
	t.Helper()
	deliveries, err := ch.Consume(queue, "drain", true, false, false, false, nil)
	Must(t, err)
	cancel := sync.OnceFunc(func() { _ = ch.Cancel("drain", false) })
	defer time.AfterFunc(Patience, cancel).Stop()
	var taken []amqp.Delivery
	for d := range deliveries {
		if taken = append(taken, d); len(taken) == count {
			cancel()
		}
	}
	return taken
}

// Permissions holds a user's regular expressions over resource names. Empty allows nothing.
type Permissions struct {
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
}

// FullAccess allows everything in a vhost.
var FullAccess = Permissions{Configure: ".*", Write: ".*", Read: ".*"}

// User is a broker account made for one test.
type User struct {
	Name, Password string
	URL            string // of the vhost, as this user
}

// NewUser creates a user with the given permissions in the vhost.
func (v *Vhost) NewUser(t testing.TB, p Permissions) User {
	t.Helper()
	name := uniqueName()
	user := v.SetPassword(t, name, "secret-"+name)
	v.SetPermissions(t, name, p)
	return user
}

// SetPassword sets a user's password, and creates the user if need be.
func (v *Vhost) SetPassword(t testing.TB, user, password string) User {
	t.Helper()
	v.put(t, map[string]string{"password": password, "tags": ""}, "users", user)
	u, err := url.Parse(v.URL)
	Must(t, err)
	u.User = url.UserPassword(user, password)
	return User{Name: user, Password: password, URL: u.String()}
}

// SetPermissions replaces a user's permissions. Open channels may remember the old ones.
func (v *Vhost) SetPermissions(t testing.TB, user string, p Permissions) {
	t.Helper()
	v.put(t, p, "permissions", v.Name, user)
}

// SetTopicPermissions limits the routing keys that a user may use on a topic exchange.
func (v *Vhost) SetTopicPermissions(t testing.TB, user, exchange, write, read string) {
	t.Helper()
	v.put(t, map[string]string{"exchange": exchange, "write": write, "read": read}, "topic-permissions", v.Name, user)
}

// SetPolicy sets a policy on the queues and exchanges whose names match pattern.
// A queue applies it a moment later.
func (v *Vhost) SetPolicy(t testing.TB, name, pattern string, definition map[string]any) {
	t.Helper()
	v.put(t, map[string]any{"pattern": pattern, "definition": definition, "apply-to": "all"}, "policies", v.Name, name)
}

// DeletePolicy removes a policy.
func (v *Vhost) DeletePolicy(t testing.TB, name string) {
	t.Helper()
	Must(t, v.Broker.API(Context(t), http.MethodDelete, Path("policies", v.Name, name), nil, nil))
}

// Connections lists the vhost's connections. The list lags, so use it with Eventually.
func (v *Vhost) Connections(t testing.TB) []Connection {
	t.Helper()
	conns, err := v.Broker.Connections(Context(t), v.Name)
	Must(t, err)
	return conns
}

// CloseConnections has the broker close the listed connections, as an operator would,
// and returns how many it closed.
func (v *Vhost) CloseConnections(t testing.TB) int {
	t.Helper()
	closed := 0
	for _, conn := range v.Connections(t) {
		err := v.Broker.API(Context(t), http.MethodDelete, Path("connections", conn.Name), nil, nil)
		if refusal, ok := errors.AsType[*APIError](err); ok && refusal.Status == http.StatusNotFound {
			continue
		}
		Must(t, err)
		closed++
	}
	return closed
}

func (v *Vhost) put(t testing.TB, body any, path ...string) {
	t.Helper()
	Must(t, v.Broker.API(Context(t), http.MethodPut, Path(path...), body, nil))
}
