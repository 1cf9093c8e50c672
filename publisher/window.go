package publisher

import "golang.org/x/sync/semaphore"

// window bounds the messages that have no result. Each takes its size and at least
// one slot, so that one measure bounds both count and bytes. Waiters are served in order.
type window struct {
	*semaphore.Weighted

	size, slot int64
}

func newWindow(config Config) window {
	count, bytes := int64(config.MaxUnconfirmed), int64(config.MaxUnconfirmedBytes)
	slot := max(1, bytes/count)
	size := min(slot*count, bytes)
	return window{Weighted: semaphore.NewWeighted(size), size: size, slot: slot}
}

// roomFor returns what a message of this size takes.
func (w window) roomFor(size int) int64 { return min(max(int64(size), w.slot), w.size) }

// share sets the room of messages that enter together, and returns the sum. That never
// exceeds the window: each gets a slot, and the first ones get what else there is.
func (w window) share(msgs []*message) (total int64) {
	spare := w.size - int64(len(msgs))*w.slot
	for _, m := range msgs {
		extra := min(w.roomFor(m.Size())-w.slot, spare)
		m.room, spare = w.slot+extra, spare-extra
		total += m.room
	}
	return total
}
