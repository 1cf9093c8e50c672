package crash

import (
	"context"
	"crypto/rand"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
)

const (
	markerLife = 24 * time.Hour
	// markerLimit is how long the markers may hold up a message. Without them it still runs.
	markerLimit = 2 * time.Second
	mostMarkers = 1000
)

// processID signs this process's markers.
var processID = rand.Text()

// Markers is one queue's crash queue. A marker's body is its subject, and its app ID
// is the process that wrote it. Markers is safe for concurrent use.
type Markers struct {
	Queue   string
	Client  *broker.Client
	Publish func(context.Context, surehop.Message) error
	Log     *zap.Logger

	stray atomic.Bool // the queue may have markers that this process must remove
}

// held is the markers about one subject, unacked on a channel of their own. If the
// process dies, they return to the crash queue.
type held struct {
	markers *Markers
	conn    *broker.Conn
	ch      *amqp.Channel // nil if the markers could not be read
	// crashed has the IDs of the other processes that left one.
	crashed map[string]struct{}
	// own and others are the delivery tags of this process's markers, and of theirs.
	own, others []uint64
}

// RemoveStray removes the markers that this process left when it lost a connection.
func (m *Markers) RemoveStray(ctx context.Context, conn *broker.Conn) {
	if m.stray.Swap(false) {
		m.take(ctx, conn, "").removeAll()
	}
}

// write adds this process's marker about subject, and takes all that there are.
func (m *Markers) write(ctx context.Context, conn *broker.Conn, subject string) held {
	if !m.Client.Publish.Health().Blocked {
		limited, cancel := context.WithTimeout(ctx, markerLimit)
		defer cancel()
		marker := surehop.Message{RoutingKey: m.Queue, Body: []byte(subject), AppID: processID, TTL: markerLife}
		if err := m.Publish(limited, marker); err != nil && ctx.Err() == nil {
			m.stray.Store(true)
			m.Log.Warn("could not write a crash marker", zap.Error(err))
		}
	}
	return m.take(ctx, conn, subject)
}

// take holds the markers about subject and this process's own, and puts back the rest.
func (m *Markers) take(ctx context.Context, conn *broker.Conn, subject string) held {
	ctx, cancel := context.WithTimeout(ctx, markerLimit)
	defer cancel()
	ch, err := conn.Channel(ctx)
	if err != nil {
		return held{markers: m}
	}
	found := held{markers: m, conn: conn, ch: ch, crashed: map[string]struct{}{}}
	if conn.Call(ctx, func() error { return found.read(subject) }) != nil {
		conn.CloseChannel(ch)
		return held{markers: m}
	}
	return found
}

func (h *held) read(subject string) error {
	var unrelated []uint64
	for range mostMarkers {
		marker, ok, err := h.ch.Get(h.markers.Queue, false)
		switch {
		case err != nil:
			return err
		case !ok:
		case marker.AppId == processID:
			h.own = append(h.own, marker.DeliveryTag)
		case string(marker.Body) == subject:
			h.others, h.crashed[marker.AppId] = append(h.others, marker.DeliveryTag), struct{}{}
		default:
			unrelated = append(unrelated, marker.DeliveryTag)
		}
		if marker.MessageCount == 0 {
			break
		}
	}
	for _, tag := range unrelated {
		if err := h.ch.Nack(tag, false, true); err != nil {
			return err
		}
	}
	return nil
}

func (h held) removeAll() { h.remove(slices.Concat(h.own, h.others)) }

// removeOwn puts back the other processes' markers.
func (h held) removeOwn() { h.remove(h.own) }

func (h held) remove(tags []uint64) {
	ctx, cancel := context.WithTimeout(context.Background(), markerLimit)
	defer cancel()
	remove := func() error {
		for _, tag := range tags {
			if err := h.ch.Ack(tag, false); err != nil {
				return err
			}
		}
		return h.ch.Close()
	}
	if h.ch == nil || h.conn.Call(ctx, remove) != nil {
		h.markers.stray.Store(true)
	}
}
