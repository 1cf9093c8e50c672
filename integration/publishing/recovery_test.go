package publishing

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

func TestUnconfirmedAreResentInOrderUnderTheirIDs(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{})
	rig.Must(t, pub.Publish(t.Context(), toInbox(0)))
	v.Drain(t, inbox)

	proxy.HoldReplies()
	var ids []string
	for range 100 {
		ids = append(ids, publishAsync(t, pub, surehop.Message{RoutingKey: inbox}).ID())
	}
	rig.Eventually(t, "the first copies", func() bool { return v.Depth(t, inbox) == 100 })
	v.Drain(t, inbox)
	if u := pub.Unconfirmed(); u.Count != 100 || u.Bytes < 100*36 || u.OldestAge <= 0 {
		t.Errorf("%+v", u)
	}
	proxy.Cut()
	proxy.Restore()

	rig.Must(t, pub.Flush(t.Context()))
	if again, _ := arrivals(t, v, inbox); !slices.Equal(again, ids) || pub.Unconfirmed() != (publisher.Unconfirmed{}) {
		t.Errorf("resent as %v, leaving %+v", again, pub.Unconfirmed())
	}
}

func TestPublishingResumesAfterEachCut(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	reconnected := make(chan struct{}, 100)
	pub := testapp.Publisher(t, testapp.DialConfig(t, surehop.Config{URLs: []string{url}, Hooks: surehop.Hooks{Event: func(e surehop.Event) {
		if e.Kind == surehop.EventReconnected && e.Subject == "publish" {
			reconnected <- struct{}{}
		}
	}}}), publisher.Config{})
	rig.Must(t, pub.Publish(t.Context(), toInbox(0)))
	var pauses []time.Duration
	cuts := time.NewTicker(300 * time.Millisecond)
	defer cuts.Stop()
	for i := range 9 {
		<-cuts.C
		cut := time.Now()
		proxy.Cut()
		rig.Must(t, pub.Publish(t.Context(), toInbox(i)))
		pauses = append(pauses, time.Since(cut))
		<-reconnected
	}
	slices.Sort(pauses)
	t.Logf("from cut to confirm: %v", pauses)
}

func TestCutAtEveryStepOfSetUp(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{MaxUnconfirmed: 4})
	for i, bytes := range []int64{0, 8, 200, 330, 360, 380, 400, 420, 440, 460, 480, 500, 520} {
		proxy.CutAfter(bytes)
		dials := proxy.Accepted()
		proxy.Cut()
		confirmation := publishAsync(t, pub, toInbox(i))
		rig.Eventually(t, "new dials", func() bool { return proxy.Accepted() >= dials+2 })
		proxy.Restore()
		rig.Must(t, confirmation.Wait(t.Context()))
	}
	// No failed attempt has kept a part of the window.
	proxy.BlackHole()
	for i := range 4 {
		_, err := pub.PublishAsync(within(t, 5*time.Second), toInbox(i))
		rig.Must(t, err)
	}
	proxy.Restore()
}

func TestTopologyIsBackBeforePublishingResumes(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	client := testapp.Dial(t, url)
	rig.Must(t, topology.Declare(t.Context(), client, topology.Spec{
		// Not a topic exchange: 3.13 can answer the second of two equal, concurrent binds before either routes.
		Exchanges: []topology.Exchange{{Name: "shop", Kind: topology.Fanout}},
		Queues:    []topology.Queue{{Name: "orders", Type: topology.Classic, Bindings: []topology.Binding{{Exchange: "shop", Key: "#"}}}},
	}))
	pub, admin := testapp.Publisher(t, client, publisher.Config{}), v.Channel(t)
	// The limits fall from the end of the login to the end of the declarations.
	for bytes := int64(340); bytes < 700; bytes += 30 {
		proxy.Refuse()
		proxy.Cut()
		rig.Must(t, admin.ExchangeDelete("shop", false, false))
		confirmation := publishAsync(t, pub, surehop.Message{Exchange: "shop"})
		dials := proxy.Accepted()
		proxy.Restore()
		proxy.CutAfter(bytes)
		rig.Eventually(t, "new dials", func() bool { return proxy.Accepted() >= dials+2 })
		proxy.Restore()
		rig.Must(t, confirmation.Wait(t.Context()))
	}
}

func TestOrderKeyHoldsThroughNacksAndCuts(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "tight", amqp.Table{"x-queue-type": "classic", "x-max-length": int32(3), "x-overflow": "reject-publish"})
	proxy, url := v.Proxy(t)
	pub := testapp.DialPublisher(t, url, publisher.Config{MaxNacks: 1000, Timeout: rig.Patience})
	const keys, count = 8, 160
	for i := range count {
		publishAsync(t, pub, surehop.Message{RoutingKey: "tight", ID: strconv.Itoa(i), OrderKey: strconv.Itoa(i % keys)})
	}
	rig.Eventually(t, "nacks", func() bool { return pub.Stats().Resent > 0 })

	deliveries, err := v.Channel(t).Consume("tight", "", true, false, false, false, nil)
	rig.Must(t, err)
	seen := map[int]bool{}
	for timeout := time.After(rig.Patience); len(seen) < count; {
		select {
		case d := <-deliveries:
			n, _ := strconv.Atoi(d.MessageId)
			if n >= keys && !seen[n-keys] {
				t.Fatalf("message %d arrived before %d", n, n-keys)
			}
			if !seen[n] && n%40 == 20 {
				proxy.Cut()
			}
			seen[n] = true
		case <-timeout:
			t.Fatalf("%d arrived", len(seen))
		}
	}
	rig.Must(t, pub.Flush(t.Context()))
}

func TestFailureStopsThoseBehindIt(t *testing.T) {
	v := sharedVhost(t)
	// The window is so small that some are admitted only after the failure.
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{MaxUnconfirmed: 4})
	msgs := numbered(30, func(i int) surehop.Message {
		msg := toInbox(i)
		msg.OrderKey = strconv.Itoa(i % 3)
		return msg
	})
	msgs[3].RoutingKey, msgs[4].TTL = "nobody", -1
	results := pub.PublishBatch(t.Context(), msgs)

	wantFailure(t, results[3], publisher.ErrUnroutable)
	wantFailure(t, results[4], publisher.ErrInvalid)
	_, copies := arrivals(t, v, inbox)
	for i, err := range results {
		if (err == nil) != (copies[strconv.Itoa(i)] == 1) || (err == nil) != (i < 3 || i%3 == 2) {
			t.Errorf("message %d got %v and arrived %d times", i, err, copies[strconv.Itoa(i)])
		}
		if i > 4 && err != nil {
			wantFailure(t, err, publisher.ErrNotSent, publisher.ErrPredecessorFailed)
		}
	}
	rig.Must(t, pub.Publish(t.Context(), msgs[6]))
}

func TestQueueDeletedUnderAPipelinedPublisher(t *testing.T) {
	v := sharedVhost(t)
	v.DeclareQueue(t, "doomed", quorum)
	pub := testapp.DialPublisher(t, v.URL, publisher.Config{MaxUnconfirmed: 300})
	admin := v.Channel(t)
	var deletion sync.WaitGroup
	var good []*publisher.Confirmation
	for i := 0; pub.Stats().Returned == 0 && i < 1e6; i++ {
		if i == 1000 {
			deletion.Go(func() { _, _ = admin.QueueDelete("doomed", false, false, false) })
		}
		publishAsync(t, pub, surehop.Message{RoutingKey: "doomed"})
		if i%10 == 0 {
			good = append(good, publishAsync(t, pub, toInbox(i)))
		}
	}
	deletion.Wait()
	if err := pub.Flush(t.Context()); !errors.Is(err, publisher.ErrUnroutable) {
		t.Errorf("Flush gave %v", err)
	}
	for _, confirmation := range good {
		rig.Must(t, confirmation.Err())
	}
	if first, _ := arrivals(t, v, inbox); len(first) != len(good) {
		t.Errorf("%d of %d arrived", len(first), len(good))
	}
}

func TestEveryMessageHasATrueResultAcrossARestart(t *testing.T) {
	t.Parallel()
	node := rig.PrivateBroker(t, rig.BrokerConfig{})
	v := newVhost(t, node)
	client := testapp.Dial(t, v.URL)
	pub := testapp.Publisher(t, client, publisher.Config{Timeout: 2 * rig.Patience})
	rig.Must(t, pub.Publish(t.Context(), toInbox(0)))

	rig.Must(t, node.Stop(rig.Context(t)))
	rig.Eventually(t, "the loss", func() bool { return !client.Health().Publishing.Connected })
	publishAsync(t, pub, toInbox(1))
	err := onTime(t, "Publish", func(ctx context.Context) error { return pub.Publish(ctx, toInbox(-1)) })
	wantFailure(t, err, publisher.ErrNotSent, context.DeadlineExceeded)
	publishAsync(t, pub, toInbox(2))
	rig.Must(t, node.Start(rig.Context(t)))

	rig.Must(t, pub.Flush(t.Context()))
	if first, _ := arrivals(t, v, inbox); !slices.Equal(first, []string{"0", "1", "2"}) {
		t.Errorf("arrived: %v", first)
	}
}

// Not parallel: it looks at the whole process.
func TestNothingIsLeftAfterClose(t *testing.T) {
	v := newVhost(t, rig.SharedBroker(t))
	before := goleak.IgnoreCurrent()
	client := testapp.Dial(t, v.URL)
	churn := func(count int) (heap int64) {
		for i := range count {
			pub := testapp.Publisher(t, client, publisher.Config{})
			if i%100 == 0 {
				rig.Must(t, pub.Publish(t.Context(), toInbox(i)))
			}
			rig.Must(t, pub.Close(t.Context()))
		}
		return liveHeap()
	}
	warm := churn(100)
	idle := goleak.IgnoreCurrent()
	if growth := churn(10000) - warm; growth > 2<<20 {
		t.Errorf("the heap grew by %d bytes", growth)
	}
	goleak.VerifyNone(t, idle)

	rig.Must(t, testapp.Publisher(t, client, publisher.Config{}).Publish(t.Context(), toInbox(0)))
	rig.Must(t, client.Close(t.Context()))
	goleak.VerifyNone(t, before)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAbandonedCallAndItsChannelSpareTheConnection(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	conn, err := broker.Of(testapp.Dial(t, url)).Consume.Conn(t.Context())
	rig.Must(t, err)
	ch, err := conn.Channel(t.Context())
	rig.Must(t, err)

	// With this latency the call's last request is on its way before a close is answered.
	proxy.Delay(100 * time.Millisecond)
	ctx, leave := context.WithCancel(t.Context())
	err = conn.Call(ctx, func() error {
		leave()
		<-time.After(50 * time.Millisecond)
		return ch.Qos(1, 0, false)
	})
	conn.CloseChannel(ch)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	rig.Eventually(t, "the close", ch.IsClosed)
	rig.Must(t, conn.Do(t.Context(), func(*amqp.Channel) error { return nil }))
}
