package consumer_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/topology"
)

func TestMessageThatKillsItsProcessIsParkedAlone(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(20, 16)
		for crashes := 0; !w.drained(); crashes++ {
			if crashes > 8 {
				w.t.Fatal("the message is not parked after eight crashes")
			}
			s, killed := w.newService(), make(chan struct{})
			s.start(consumer.Config{Concurrency: 4, Prefetch: 10}, func(ctx context.Context, d *surehop.Delivery) error {
				if d.ID != "2" {
					return work(ctx, 2*time.Second)
				}
				time.Sleep(time.Second)
				close(killed)
				<-ctx.Done()
				return ctx.Err()
			})
			select {
			case <-killed:
				s.crash()
				w.signCrashNotes(s.name)
			case <-time.After(time.Minute):
			}
		}
		w.must(w.checkNothingLost())
		w.expect("parked", w.parked(), []int{2})
	})
}

// signCrashNotes gives the notes that a crashed service left a process ID of its own. All
// services run in the test's process, and a consumer takes that one's notes for its own.
func (w *world) signCrashNotes(name string) {
	const crashes = "q.crashes"
	notes := w.Ready(crashes)
	w.DeleteQueue(crashes)
	w.declare(nil)
	for _, note := range notes {
		if !strings.HasPrefix(note.AppId, "service") {
			note.AppId = name
		}
		note.Headers = nil
		w.Enqueue(crashes, note.Publishing)
	}
}

func TestCutsAndRestartsParkNothing(t *testing.T) {
	simulate(t, topology.Queue{Name: "q"}, func(w *world) {
		w.declare(nil)
		w.send(20, 16)
		for range 8 {
			s := w.start(consumer.Config{Prefetch: 10}, taking(10*time.Second))
			time.Sleep(time.Second)
			s.Cut()
			time.Sleep(time.Second)
			w.must(s.stop())
			w.signCrashNotes(s.name)
		}
		s := w.start(consumer.Config{}, taking(0))
		w.awaitDrained(time.Minute)
		w.must(s.stop())
		w.expect("parked", len(w.parked()), 0)
		w.expect("notes left", len(w.Ready("q.crashes")), 0)
	})
}
