// Package declaring tests package topology against a real broker.
package declaring

import (
	"net/http"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

func TestMain(m *testing.M) { rig.Main(m) }

type table = map[string]any

// noRetry spares a test the retry queues that it does not look at.
var noRetry = []time.Duration{}

// declared returns a fresh vhost with spec in it, and the client that declared it.
func declared(t *testing.T, spec topology.Spec) (*rig.Vhost, *surehop.Client) {
	t.Helper()
	v := rig.NewVhost(t)
	client := testapp.DialStrict(t, v.URL)
	testapp.Declare(t, client, spec)
	return v, client
}

func queues(list ...topology.Queue) topology.Spec { return topology.Spec{Queues: list} }

// shop is one exchange, with q bound to it for "order.*".
func shop(q topology.Queue) topology.Spec {
	q.Bindings = []topology.Binding{{Exchange: "shop", Key: "order.*"}}
	return topology.Spec{Exchanges: []topology.Exchange{{Name: "shop"}}, Queues: []topology.Queue{q}}
}

// sender publishes with amqp091-go alone, and waits for each confirm.
type sender struct {
	t  *testing.T
	ch *amqp.Channel
}

func newSender(t *testing.T, v *rig.Vhost) sender {
	t.Helper()
	ch := v.Channel(t)
	rig.Must(t, ch.Confirm(false))
	return sender{t, ch}
}

func (s sender) try(exchange, key string, p amqp.Publishing) (acked bool) {
	s.t.Helper()
	p.DeliveryMode = amqp.Persistent
	confirm, err := s.ch.PublishWithDeferredConfirm(exchange, key, false, false, p)
	rig.Must(s.t, err)
	acked, err = confirm.WaitContext(rig.Context(s.t))
	rig.Must(s.t, err)
	return acked
}

func (s sender) send(exchange, key, body string) {
	s.t.Helper()
	if !s.try(exchange, key, amqp.Publishing{Body: []byte(body)}) {
		s.t.Fatalf("%q was nacked", body)
	}
}

// expect waits for the queue to hold want, in order, and empties it.
func expect(t *testing.T, v *rig.Vhost, queue string, want ...string) {
	t.Helper()
	var got []string
	rig.Eventually(t, "messages in "+queue, func() bool {
		for _, d := range v.Drain(t, queue) {
			got = append(got, string(d.Body))
		}
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("%s holds %q, want %q", queue, got, want)
	}
}

func get(t *testing.T, ch *amqp.Channel, queue string) (d amqp.Delivery) {
	t.Helper()
	rig.Eventually(t, "a message in "+queue, func() (ok bool) {
		var err error
		d, ok, err = ch.Get(queue, false)
		rig.Must(t, err)
		return ok
	})
	return d
}

// listed is an exchange or a queue in the management API.
type listed struct {
	Name, Type         string
	Durable, Exclusive bool
	AutoDelete         bool `json:"auto_delete"`
	Arguments          table
}

func list(t *testing.T, v *rig.Vhost, what string) map[string]listed {
	t.Helper()
	var all []listed
	rig.Must(t, v.Broker.API(rig.Context(t), http.MethodGet, rig.Path(what, v.Name)+"?disable_stats=true", nil, &all))
	byName := map[string]listed{}
	for _, item := range all {
		byName[item.Name] = item
	}
	return byName
}

func deleteQueues(t *testing.T, v *rig.Vhost, names ...string) {
	t.Helper()
	ch := v.Channel(t)
	for _, name := range names {
		_, err := ch.QueueDelete(name, false, false, false)
		rig.Must(t, err)
	}
}
