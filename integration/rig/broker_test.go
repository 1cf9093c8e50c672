package rig_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/rig"
)

func TestMain(m *testing.M) {
	if os.Getenv("HOLD_REDIS") != "" {
		holdRedis()
	}
	rig.Main(m)
}

// publish sends a persistent message to a new or existing durable queue and returns its confirmation.
func publish(t *testing.T, ch *amqp.Channel, queue, body string) *amqp.DeferredConfirmation {
	t.Helper()
	_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
	rig.Must(t, err)
	rig.Must(t, ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(body)})
	rig.Must(t, err)
	return confirm
}

func wantCode(t *testing.T, err error, code int) {
	t.Helper()
	if refusal, ok := errors.AsType[*amqp.Error](err); !ok || refusal.Code != code {
		t.Fatalf("got %v, want AMQP error %d", err, code)
	}
}

func TestVhost(t *testing.T) {
	t.Parallel()
	v := rig.NewVhost(t)
	ch := v.Channel(t)
	publish(t, ch, "q", "one").Wait()
	publish(t, ch, "q", "two").Wait()
	if depth := v.Depth(t, "q"); depth != 2 {
		t.Errorf("depth is %d, want 2", depth)
	}
	if _, exists := rig.NewVhost(t).Queue(t, "q"); exists {
		t.Error("another test's vhost has the queue")
	}
	if got := v.Drain(t, "q"); len(got) != 2 || string(got[1].Body) != "two" {
		t.Errorf("drained %v", got)
	}

	v.SetPolicy(t, "full", "^q$", map[string]any{"max-length": 0, "overflow": "reject-publish"})
	rig.Eventually(t, "the policy", func() bool { return !publish(t, ch, "q", "x").Wait() })
	v.DeletePolicy(t, "full")
	rig.Eventually(t, "the policy's end", func() bool { return publish(t, ch, "q", "x").Wait() })

	user := v.NewUser(t, rig.Permissions{Read: ".*"})
	v.SetTopicPermissions(t, user.Name, "amq.topic", "^a$", "^a$")
	proxy, url := rig.NewProxy(t, user.URL)
	conn, err := amqp.Dial(url)
	rig.Must(t, err)
	limited, err := conn.Channel()
	rig.Must(t, err)
	_, err = limited.QueueDeclare("other", true, false, false, false, nil)
	wantCode(t, err, amqp.AccessRefused)
	if proxy.Open() != 1 {
		t.Errorf("%d connections pass the proxy, want 1", proxy.Open())
	}
	rig.Eventually(t, "closed connections", func() bool { v.CloseConnections(t); return conn.IsClosed() })

	var overview struct {
		Version string `json:"rabbitmq_version"`
	}
	rig.Must(t, v.Broker.API(t.Context(), http.MethodGet, "overview", nil, &overview))
	if overview.Version != rig.RabbitMQVersion() {
		t.Errorf("RabbitMQ is %s, want %s", overview.Version, rig.RabbitMQVersion())
	}
}

func TestPrivateBroker(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	b := rig.PrivateBroker(t, rig.BrokerConfig{
		Conf: []string{"channel_max = 9", "consumer_timeout = 200"}, ChannelTick: 100 * time.Millisecond, TLS: true,
	})
	v := b.NewVhost(t)

	t.Run("mutual TLS and settings", func(t *testing.T) {
		conn, err := amqp.DialTLS_ExternalAuth("amqps://"+b.TLSAddr(), b.TLS.MutualConfig())
		rig.Must(t, err)
		defer conn.Close()
		if conn.Config.ChannelMax != 9 {
			t.Errorf("channel_max is %d, want 9", conn.Config.ChannelMax)
		}
	})
	t.Run("consumer time-out", func(t *testing.T) {
		ch := v.Channel(t)
		publish(t, ch, "slow", "x").Wait()
		_, err := ch.Consume("slow", "", false, false, false, false, nil)
		rig.Must(t, err)
		wantCode(t, <-ch.NotifyClose(make(chan *amqp.Error, 1)), amqp.PreconditionFailed)
	})
	for resource, alarm := range map[string]func(context.Context, bool) error{"memory": b.MemoryAlarm, "disk": b.DiskAlarm} {
		t.Run(resource+" alarm", func(t *testing.T) {
			conn, err := amqp.Dial(v.URL)
			rig.Must(t, err)
			defer conn.Close()
			blocked := conn.NotifyBlocked(make(chan amqp.Blocking, 2))
			ch, err := conn.Channel()
			rig.Must(t, err)
			rig.Must(t, alarm(ctx, true))
			confirm := publish(t, ch, "alarm", "x")
			if got := <-blocked; !strings.Contains(got.Reason, resource) {
				t.Errorf("blocked: %+v", got)
			}
			rig.Must(t, alarm(ctx, false))
			if !confirm.Wait() {
				t.Error("no confirm after the alarm")
			}
		})
	}
	t.Run("freeze", func(t *testing.T) {
		rig.Must(t, b.Freeze(ctx))
		brief, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		if err := b.API(brief, http.MethodGet, "whoami", nil, nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a frozen broker gave %v", err)
		}
		rig.Must(t, b.Thaw(ctx))
	})
	t.Run("kill, start and stop", func(t *testing.T) {
		ch := v.Channel(t)
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		rig.Must(t, b.Kill(ctx))
		if err := <-closed; err.Server {
			t.Errorf("a killed broker said %v", err)
		}
		rig.Must(t, b.Start(ctx))
		if depth := v.Depth(t, "slow"); depth != 1 {
			t.Errorf("depth after the restart is %d, want 1", depth)
		}
		closed = v.Channel(t).NotifyClose(make(chan *amqp.Error, 1))
		rig.Must(t, b.Stop(ctx))
		if <-closed == nil {
			t.Error("the channel ended without an error")
		}
		// The broker resets the socket at once, so a client may see that before the reason.
		log, err := b.Log(ctx)
		rig.Must(t, err)
		rig.Want(t, "the broker closed the connection itself", strings.Contains(log, "forced connection closure with reason 'shutdown'"), true)
	})
}
