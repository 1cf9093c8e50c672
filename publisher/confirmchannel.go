package publisher

import (
	"slices"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

// confirmChannel is a channel on which the sender writes, and whose answers the
// settler collects.
type confirmChannel struct {
	*channel

	pending *pendingPublishes
	// quietTicks counts the settler's ticks since the last answer, while one is due.
	quietTicks atomic.Int64
	// The settler sets these to ask the sender for a ping, or for a new channel.
	needsPing, clogged atomic.Bool
}

// collect appends to answered the publishes that the broker has answered. See
// pendingPublishes.collect for thorough.
func (ch *confirmChannel) collect(answered []*amqpPublish, thorough bool) []*amqpPublish {
	before := len(answered)
	if answered = ch.pending.collect(answered, thorough); len(answered) > before {
		ch.quietTicks.Store(0)
	}
	return answered
}

// closing is ready once the channel has closed. It is never ready for a nil channel.
func (ch *confirmChannel) closing() <-chan *amqp.Error {
	if ch == nil {
		return nil
	}
	return ch.closed
}

// channelList shows the settler which channels are open. Only the sender changes it.
type channelList struct {
	channels atomic.Pointer[[]*confirmChannel]
}

// all returns a list that never changes.
func (l *channelList) all() []*confirmChannel {
	if channels := l.channels.Load(); channels != nil {
		return *channels
	}
	return nil
}

func (l *channelList) add(ch *confirmChannel) {
	l.channels.Store(new(append(slices.Clone(l.all()), ch)))
}

func (l *channelList) remove(ch *confirmChannel) {
	l.channels.Store(new(slices.DeleteFunc(slices.Clone(l.all()), func(other *confirmChannel) bool { return other == ch })))
}
