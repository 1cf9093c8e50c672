// Package crash finds the message that kills its process.
//
// A delivery count cannot tell that message from those that were prefetched beside it.
// So the evidence is kept in the crash queue, as markers that only a process that dies
// leaves behind.
//
// When messages keep coming back, a consumer starts a probe: it writes one marker and
// goes on as usual. If it finds the marker of a probe whose process died, the first of
// those messages are suspects. Each runs alone, under a marker that names it.
package crash

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/retry"
)

const (
	// ProbeAfter is how many returns of a message call for a probe, beyond those that
	// the consumer's own ended subscriptions explain.
	ProbeAfter = 2
	// mostSuspects bounds the slow work of a probe. A message further back has moved up
	// by the next crash.
	mostSuspects = 64
	// fatalCrashes is how many processes must have left a marker to park a message.
	fatalCrashes = 3
	// isolationWait is how long a suspect waits for another consumer's. Then it runs with no marker.
	isolationWait = 30 * time.Second
	// probeLength is below the time for which the broker lets a marker be held.
	probeLength = 20 * time.Minute
	// probeSubject stands in a probe's marker where others name a message.
	probeSubject = "*"
)

// isolation is held while a suspect runs. A crash ends the whole process, so the lock
// belongs to the process and not to a consumer.
var isolation sync.Mutex

// Detector watches the deliveries of one subscription.
type Detector struct {
	markers *Markers
	conn    *broker.Conn
	// ctx ends with the subscription, and stop when no more handlers may start.
	ctx, stop context.Context

	probeEnds time.Time    // owned by the caller of Observe
	suspects  atomic.Int64 // how many more messages are
	// removed is closed when the latest probe's marker is gone.
	removed atomic.Pointer[chan struct{}]
}

// NewDetector returns the detector of a subscription on conn, which lasts until ctx
// ends. No suspect starts after stop has ended.
func NewDetector(ctx, stop context.Context, markers *Markers, conn *broker.Conn) *Detector {
	return &Detector{markers: markers, conn: conn, ctx: ctx, stop: stop}
}

// Observe takes a delivery's count of unexplained returns, and starts a probe if that
// calls for one. It may wait for the broker. One goroutine calls it.
func (d *Detector) Observe(returns int) {
	if returns < ProbeAfter || time.Now().Before(d.probeEnds) {
		return
	}
	markers := d.markers.write(d.ctx, d.conn, probeSubject)
	d.probeEnds = time.Now().Add(probeLength)
	if d.suspects.Store(0); len(markers.crashed) > 0 {
		d.suspects.Store(mostSuspects)
	}
	removed := make(chan struct{})
	d.removed.Store(&removed)
	ctx, cancel := context.WithDeadline(d.ctx, d.probeEnds)
	context.AfterFunc(ctx, func() {
		defer close(removed)
		cancel()
		markers.removeAll()
	})
}

// IsSuspect reports whether a message that Observe has seen must run alone.
func (d *Detector) IsSuspect(returns int) bool {
	return returns >= ProbeAfter && d.suspects.Add(-1) >= 0
}

// Wait returns once the probe's marker has been removed. The subscription's context has ended.
func (d *Detector) Wait() {
	if removed := d.removed.Load(); removed != nil {
		<-*removed
	}
}

// Isolate calls run for the suspect that name identifies, under a marker. If the suspect
// has killed before, it calls refuse instead. If the subscription ends or stops first,
// it calls neither. Afterwards finished says whether the message has its last result.
func (d *Detector) Isolate(name string, run func(), refuse func(error), finished func() bool) {
	for limit := time.Now().Add(isolationWait); !isolation.TryLock(); {
		if retry.Sleep(d.ctx, 10*time.Millisecond) != nil || d.stop.Err() != nil {
			return
		}
		if time.Now().After(limit) {
			run()
			return
		}
	}
	markers := d.markers.write(d.ctx, d.conn, name)
	leave := func(remove func()) {
		remove()
		isolation.Unlock()
	}
	stopWatching := context.AfterFunc(d.ctx, func() { leave(markers.removeOwn) }) // a handler that is stuck has not crashed
	defer func() {
		switch {
		case !stopWatching():
		case finished():
			leave(markers.removeAll)
		default: // it may yet kill, as when the dead process still had its lease
			leave(markers.removeOwn)
		}
	}()

	if crashes := len(markers.crashed); crashes >= fatalCrashes {
		refuse(fmt.Errorf("%d processes died while they handled this message", crashes))
		return
	}
	run()
}
