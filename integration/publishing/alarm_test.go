package publishing

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

const (
	alarmLength = time.Minute
	alarmWindow = 8 << 20
	// backlog is what a consumer has to work through during the alarm.
	backlog = 20
	// firstOffered is above the IDs that everyCallReturns uses.
	firstOffered = 100
)

// The alarm is raised before the other tests start, so that its minute passes
// while they run. The heap is measured then too, when it is this test's alone.
func TestMinuteOfMemoryAlarm(t *testing.T) {
	node := rig.PrivateBroker(t, rig.BrokerConfig{})
	v := newVhost(t, node)
	proxy, url := v.Proxy(t)
	client := testapp.Dial(t, url)
	pub := testapp.Publisher(t, client, publisher.Config{MaxUnconfirmedBytes: alarmWindow, Timeout: 10 * alarmLength})
	rig.Must(t, pub.Publish(t.Context(), large(0)))
	handleOne, stopConsumer := startGatedConsumer(t, client, pub)
	closing := testapp.Dial(t, v.URL)
	closingPub := testapp.Publisher(t, closing, publisher.Config{})
	rig.Must(t, closingPub.Publish(t.Context(), large(0)))

	rig.Must(t, node.MemoryAlarm(rig.Context(t), true))
	raised, heap := time.Now(), liveHeap()
	results := map[string]error{}
	offer := func(count int) {
		msgs := numbered(count, func(i int) surehop.Message { return large(firstOffered + len(results) + i) })
		_ = onTime(t, "PublishBatch", func(ctx context.Context) error {
			for i, err := range pub.PublishBatch(ctx, msgs) {
				results[msgs[i].ID] = err
			}
			return nil
		})
	}
	survivor := publishAsync(t, pub, toInbox(-1))
	for range 3 {
		offer(20)
	}
	_ = onTime(t, "PublishAsync", func(ctx context.Context) (err error) {
		for i := 0; err == nil && i < 100; i++ {
			_, err = pub.PublishAsync(ctx, large(0))
		}
		return err
	})
	if held := pub.Unconfirmed().Bytes; held > alarmWindow {
		t.Errorf("%d bytes are unconfirmed", held)
	}
	// Beside the window there are the socket's buffers and the proxy's.
	if growth := liveHeap() - heap; growth > 3*alarmWindow {
		t.Errorf("the heap grew by %d bytes", growth)
	}
	t.Parallel()

	everyCallReturns(t, closing, closingPub)
	pace := time.NewTicker(max(time.Until(raised.Add(alarmLength))/backlog, time.Millisecond))
	defer pace.Stop()
	for range backlog {
		<-pace.C
		handleOne()
		offer(1)
	}
	health := client.Health()
	if !health.Publishing.Blocked || !strings.Contains(health.Err().Error(), "low on memory") ||
		health.Consuming.Blocked || !health.Consumers[0].Subscribed {
		t.Errorf("%+v", health)
	}
	stopConsumer()
	if left := v.Depth(t, "work"); left != 0 {
		t.Errorf("%d handled messages were not acked", left)
	}

	rig.Must(t, node.MemoryAlarm(rig.Context(t), false))
	rig.Must(t, errors.Join(survivor.Wait(rig.Context(t)), pub.Flush(rig.Context(t))))
	rig.Must(t, errors.Join(pub.PublishBatch(rig.Context(t), numbered(10, func(int) surehop.Message { return large(0) }))...))
	rig.Must(t, client.Health().Err())
	if proxy.Accepted() != 2 {
		t.Errorf("%d connections were made", proxy.Accepted())
	}
	wantNotSentAbsent(t, v, results)
}

// startGatedConsumer fills the queue "work", and consumes one message of it for
// each call of handleOne. Its prefetch lets it get further only by acking.
func startGatedConsumer(t *testing.T, client *surehop.Client, pub *publisher.Publisher) (handleOne, stop func()) {
	t.Helper()
	gate := make(chan struct{})
	worker, err := consumer.New(client, topology.Queue{Name: "work"}, func(ctx context.Context, _ *surehop.Delivery) error {
		select {
		case <-gate:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}, consumer.Config{Prefetch: 2})
	rig.Must(t, err)
	running := testapp.Start(t, worker.Run)
	rig.Eventually(t, "the subscription", func() bool { return len(client.Health().Consumers) == 1 && client.Health().Err() == nil })
	rig.Must(t, errors.Join(pub.PublishBatch(t.Context(), numbered(backlog, func(i int) surehop.Message {
		return surehop.Message{RoutingKey: "work", ID: strconv.Itoa(i)}
	}))...))
	handleOne = func() {
		select {
		case gate <- struct{}{}:
		case <-time.After(rig.Patience):
			t.Fatal("the consumer has stalled")
		}
	}
	return handleOne, func() {
		rig.Must(t, running.Stop())
	}
}

func wantNotSentAbsent(t *testing.T, v *rig.Vhost, results map[string]error) {
	t.Helper()
	_, copies := arrivals(t, v, inbox)
	notSent := 0
	for id, err := range results {
		if !errors.Is(err, publisher.ErrNotSent) {
			wantFailure(t, err, publisher.ErrUnconfirmed, context.DeadlineExceeded)
		} else if notSent++; copies[id] > 0 {
			t.Errorf("it arrived, although: %v", err)
		}
	}
	if inDoubt := len(results) - notSent; inDoubt > alarmWindow>>20 {
		t.Errorf("%d messages of a megabyte are in doubt, which is more than the window holds", inDoubt)
	}
}
