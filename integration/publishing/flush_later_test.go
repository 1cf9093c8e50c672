package publishing

import (
	"runtime"
	"sync"
	"testing"

	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
)

// manyMessages is more than the publisher records the sender of.
const manyMessages = 1500

func TestAReportedFailureDoesNotFailLaterRequestsForEver(t *testing.T) {
	for name, fail := range map[string]func(*testing.T, *publisher.Publisher){
		"its sender never flushes": func(t *testing.T, pub *publisher.Publisher) {
			t.Helper()
			var sender sync.WaitGroup
			sender.Go(func() { publishAsync(t, pub, unroutable) })
			sender.Wait()
		},
		"its sender started the requests": func(t *testing.T, pub *publisher.Publisher) {
			t.Helper()
			publishAsync(t, pub, unroutable)
		},
		"its sender is unknown": func(t *testing.T, pub *publisher.Publisher) {
			t.Helper()
			for i := range manyMessages {
				publishAsync(t, pub, toInbox(i))
			}
			publishAsync(t, pub, unroutable)
		},
	} {
		t.Run(name, func(t *testing.T) {
			pub := testapp.DialPublisher(t, sharedVhost(t).URL, publisher.Config{})
			fail(t, pub)
			flush := func() error { return pub.Flush(t.Context()) }
			wantFailure(t, onNewGoroutine(flush), publisher.ErrUnroutable)

			limit, failed := 16*runtime.GOMAXPROCS(0), 0
			for i := range 10 * limit {
				if onNewGoroutine(func() error {
					publishAsync(t, pub, toInbox(i))
					return flush()
				}) != nil {
					failed++
				}
			}
			if t.Logf("%d of %d later requests failed", failed, 10*limit); failed > limit {
				t.Errorf("the limit is %d", limit)
			}
			wantFailure(t, flush(), publisher.ErrUnroutable)
			rig.Must(t, flush())
		})
	}
}

func TestClientCloseDoesNotRepeatAFailure(t *testing.T) {
	client := testapp.Dial(t, sharedVhost(t).URL)
	pub := testapp.Publisher(t, client, publisher.Config{})
	flush := func() error { return pub.Flush(t.Context()) }
	// The goroutine that closes begins before the report, and has not flushed.
	reported, closed := make(chan struct{}), make(chan error)
	go func() {
		<-reported
		closed <- client.Close(t.Context())
	}()
	var sender sync.WaitGroup
	sender.Go(func() { publishAsync(t, pub, unroutable) })
	sender.Wait()
	wantFailure(t, flush(), publisher.ErrUnroutable)
	close(reported)
	rig.Must(t, <-closed)
}

func TestClientCloseReportsWhatOnlyOthersHaveHad(t *testing.T) {
	client := testapp.Dial(t, sharedVhost(t).URL)
	pub := testapp.Publisher(t, client, publisher.Config{})
	publishAsync(t, pub, unroutable)
	for range 32 * runtime.GOMAXPROCS(0) {
		_ = onNewGoroutine(func() error { return pub.Flush(t.Context()) })
	}
	wantFailure(t, client.Close(t.Context()), publisher.ErrUnroutable)
}

func TestClientCloseDoesNotRepeatAFailureOfABigBatch(t *testing.T) {
	client := testapp.Dial(t, sharedVhost(t).URL)
	pub := testapp.Publisher(t, client, publisher.Config{})
	for i := range manyMessages {
		publishAsync(t, pub, toInbox(i))
	}
	publishAsync(t, pub, unroutable)
	wantFailure(t, pub.Flush(t.Context()), publisher.ErrUnroutable)
	rig.Must(t, client.Close(t.Context()))
}
