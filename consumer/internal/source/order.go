package source

import (
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop/consumer/internal/keyorder"
)

// maxSkips bounds the skips that have not yet brought a delivery. Past 32 open commands,
// a channel sends those for a quorum queue in any order.
const maxSkips = 16

// orderKeeper holds back the keyed messages of one subscription while older ones of
// their keys may still come, and reports it when one comes too late. It is safe for
// concurrent use.
type orderKeeper struct {
	// admit gets each message, under mu.
	admit func(*message)
	log   *zap.Logger

	mu       sync.Mutex // guards the fields below
	restorer *keyorder.Restorer[*message]
	// frozen has the keyed messages while another consumer may hold older ones.
	frozen   []*message
	isFrozen bool
	bytes    int // of all that is held back
	arrivals int
	// skips counts all skipped messages, and openSkips those that no delivery has followed.
	skips, openSkips int
	sawNew           bool // a keyed message has come for the first time
	sawNoID          bool
	reportedAt       time.Time
}

// heldBack is the state of an orderKeeper at one moment.
type heldBack struct {
	messages, bytes, arrivals int
	// frozen says that the messages wait for another consumer to go.
	frozen bool
	// skipping says that some returned messages are in the queue again.
	skipping bool
	// sawNoID says that a keyed message has had no ID.
	sawNoID bool
}

// newOrderKeeper returns a keeper that restores the order of returned messages.
func newOrderKeeper(admit func(*message), log *zap.Logger) *orderKeeper {
	k := &orderKeeper{admit: admit, log: log}
	k.restorer = keyorder.New(k.release)
	return k
}

// begin changes that, before the first delivery. A frozen keeper holds back all keyed messages.
func (k *orderKeeper) begin(restore, frozen bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.isFrozen = frozen; !restore {
		k.restorer.ReleaseAll()
	}
}

// add takes the next delivery, and reports whether any messages are held back. An urgent
// one cannot wait, and so ends all waiting.
func (k *orderKeeper) add(m *message, urgent bool) (holding bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.arrivals++
	k.sawNoID = k.sawNoID || m.Key != "" && m.Delivery.ID == ""
	k.openSkips = max(k.openSkips-1, 0)
	switch {
	case m.Key == "":
		if m.returns == 0 {
			k.restorer.EndOfList()
		}
		k.admit(m)
	case urgent:
		k.giveUp("a message is near its queue's delivery limit")
		k.admit(m)
	case k.isFrozen:
		if len(k.frozen) == 0 {
			k.log.Warn("messages with order keys wait for another consumer of the queue to show that it works, or to go; " +
				"if it gets further messages, or this process dies meanwhile, they may run out of order")
		}
		k.frozen, k.bytes = append(k.frozen, m), k.bytes+m.Size
	case k.restorer.Done():
		k.checkLate(m)
		k.admit(m)
	default:
		k.bytes += m.Size
		k.sawNew = k.sawNew || m.returns == 0
		k.restorer.Add(keyorder.Message[*message]{Value: m, Key: m.Key, Returns: m.returns, Fingerprint: m.fingerprint()})
	}
	return k.bytes > 0
}

func (k *orderKeeper) release(m *message) {
	k.bytes -= m.Size
	k.admit(m)
}

// checkLate reports a returned message that comes after newer ones were let through.
func (k *orderKeeper) checkLate(m *message) {
	if m.returns == 0 {
		k.sawNew = true
	} else if k.sawNew {
		k.report("another consumer has returned messages")
	}
}

func (k *orderKeeper) report(cause string) {
	if now := time.Now(); k.reportedAt.IsZero() || now.Sub(k.reportedAt) > time.Minute {
		k.reportedAt = now
		k.log.Error("messages with one order key may run out of order", zap.String("cause", cause))
	}
}

func (k *orderKeeper) state() heldBack {
	k.mu.Lock()
	defer k.mu.Unlock()
	return heldBack{
		messages: len(k.frozen) + k.restorer.Waiting(), bytes: k.bytes, arrivals: k.arrivals,
		frozen: k.isFrozen, skipping: k.restorer.HasSkipped(), sawNoID: k.sawNoID,
	}
}

// skip returns messages to the queue, to get the next returned ones in their place. free
// is the room in the window. It starts slowly, because often one skip is enough.
func (k *orderKeeper) skip(free int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.restorer.Lost() {
		k.giveUp("a returned message did not come again")
	}
	for free <= k.openSkips && k.openSkips < min(1+k.skips/2, maxSkips) && k.restorer.Waiting() > 0 {
		m := k.restorer.Skip()
		k.bytes -= m.Size
		k.skips++
		k.openSkips++
		m.receipt.Requeue()
	}
}

// checkFrozen reports it if the frozen messages may not be newer than all of a stale
// consumer's, and have lower counts. That is so if it had room for new messages, or if
// they have been returned while it was there.
func (k *orderKeeper) checkFrozen(staleWasFull bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !staleWasFull || slices.ContainsFunc(k.frozen, func(m *message) bool { return m.returns > 0 }) {
		k.report("a consumer whose process had gone held messages at the same time")
	}
}

// open lets all through. cause, if not empty, says why the order may be wrong.
func (k *orderKeeper) open(cause string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.giveUp(cause)
}

func (k *orderKeeper) giveUp(cause string) {
	if cause != "" && (k.isFrozen || !k.restorer.Done()) {
		k.report(cause)
	}
	k.sawNew = true
	k.restorer.ReleaseAll()
	for _, m := range k.frozen {
		k.release(m)
	}
	k.frozen, k.isFrozen = nil, false
}
