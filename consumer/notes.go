package consumer

import (
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/sidequeue"
)

const (
	noteLife = 24 * time.Hour
	// noteLimit is how long the notes may hold up a message. Without them it still runs.
	noteLimit = 2 * time.Second
	mostNotes = 1000
)

// notes are the crash notes about one subject, held unacked on a channel of their
// own. If the process dies they return to the crash queue. A note's body is its
// subject, and its app ID the process that wrote it.
type notes struct {
	session *session
	ch      *amqp.Channel // nil if the notes could not be read
	crashed map[string]struct{}
	// own and evidence are the tags of this process's notes, and of the others'.
	own, evidence []uint64
}

// takeNotes adds this process's note about subject, and takes all that there are.
func (s *session) takeNotes(subject string) notes {
	ctx, cancel := context.WithTimeout(s.ctx, noteLimit)
	defer cancel()
	if !s.broker.Publish.Health().Blocked {
		note := surehop.Message{RoutingKey: sidequeue.Crashes(s.queue.Name), Body: []byte(subject), AppID: witness, TTL: noteLife}
		if err := s.publisher.Publish(ctx, note); err != nil && s.ctx.Err() == nil {
			s.strayNotes.Store(true)
			s.log.Warn("could not write a crash note", zap.Error(err))
		}
	}
	return s.readNotes(subject)
}

// takeBackNotes removes the notes that this process left when it lost a connection.
func (s *session) takeBackNotes() {
	if s.strayNotes.Swap(false) {
		s.readNotes("").discard()
	}
}

// readNotes keeps the notes about subject and this process's own, and puts back the rest.
func (s *session) readNotes(subject string) notes {
	ctx, cancel := context.WithTimeout(s.ctx, noteLimit)
	defer cancel()
	ch, err := s.conn.Channel(ctx)
	if err != nil {
		return notes{session: s}
	}
	found := notes{session: s, ch: ch, crashed: map[string]struct{}{}}
	if s.conn.Call(ctx, func() error { return found.read(subject) }) != nil {
		s.conn.CloseChannel(ch)
		return notes{session: s}
	}
	return found
}

func (n *notes) read(subject string) error {
	var others []uint64
	for range mostNotes {
		note, ok, err := n.ch.Get(sidequeue.Crashes(n.session.queue.Name), false)
		switch {
		case err != nil:
			return err
		case !ok:
		case note.AppId == witness:
			n.own = append(n.own, note.DeliveryTag)
		case string(note.Body) == subject:
			n.evidence, n.crashed[note.AppId] = append(n.evidence, note.DeliveryTag), struct{}{}
		default:
			others = append(others, note.DeliveryTag)
		}
		if note.MessageCount == 0 {
			break
		}
	}
	for _, tag := range others {
		if err := n.ch.Nack(tag, false, true); err != nil {
			return err
		}
	}
	return nil
}

// discard removes all the notes.
func (n notes) discard() { n.remove(slices.Concat(n.own, n.evidence)) }

// withdraw removes this process's notes, and puts back the evidence.
func (n notes) withdraw() { n.remove(n.own) }

func (n notes) remove(tags []uint64) {
	ctx, cancel := context.WithTimeout(context.Background(), noteLimit)
	defer cancel()
	remove := func() error {
		for _, tag := range tags {
			if err := n.ch.Ack(tag, false); err != nil {
				return err
			}
		}
		return n.ch.Close()
	}
	if n.ch == nil || n.session.conn.Call(ctx, remove) != nil {
		n.session.strayNotes.Store(true)
	}
}
