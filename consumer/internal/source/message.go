package source

import (
	"errors"
	"fmt"
	"hash/maphash"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer/internal/crash"
	"github.com/surehop/surehop/consumer/internal/subscription"
	"github.com/surehop/surehop/idempotency"
	"github.com/surehop/surehop/internal/dispatch"
	"github.com/surehop/surehop/internal/handling"
	"github.com/surehop/surehop/internal/identity"
	"github.com/surehop/surehop/internal/wire"
)

var errUnreadable = errors.New("the message cannot be handled or copied")

// message is a delivery as a job. It is the job's dispatch.Owner.
type message struct {
	dispatch.Job

	arrived surehop.Delivery // where Job.Delivery first points
	receipt *subscription.Receipt
	settler *settler
	// returns is how often the queue has taken this copy back, or 1 if it does not
	// count. earlierReturns is the same for earlier copies.
	returns, earlierReturns int

	// unreadable says that a copy would lose the message's headers.
	unreadable bool
	// early is the trail of a message that is back before its delay has ended.
	early *wire.Trail
	// detector is set if the message may be what kills the process.
	detector *crash.Detector
	// replacement is set while a fresh copy may take the message's place.
	replacement *replacement
	// remembered is the message's fingerprint, if the source's progress has it.
	remembered uint64
}

// Conclude implements dispatch.Owner.
func (m *message) Conclude() { m.settler.conclude(m) }

// RunAlone implements dispatch.Owner.
func (m *message) RunAlone(run func()) {
	m.Result = handling.Result{Action: handling.Wait}
	refuse := func(reason error) { m.Result = m.settler.executor.Refused(reason) }
	m.detector.Isolate(m.name(), run, refuse, func() bool {
		action := m.Result.Action
		return action == handling.Handled || action == handling.Duplicate || action == handling.Discard || action == handling.Park
	})
}

// name identifies the message across deliveries and processes. Crash markers store it.
func (m *message) name() string {
	return fmt.Sprintf("%016x %s", idempotency.DigestOf(m.Delivery.Body), m.Delivery.ID)
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprint identifies the message across deliveries, in this process.
func (m *message) fingerprint() uint64 {
	type marks struct {
		id, key, hop string
		digest       uint64
	}
	msg := (*wire.Message)(&m.Delivery.Message)
	return maphash.Comparable(fingerprintSeed, marks{msg.ID, m.Key, msg.Hop(), new(identity.Digester).Digest(msg)})
}

// decoder turns the deliveries of one subscription into messages.
type decoder struct {
	rules                *handling.Rules
	queue, login, reader string
	settler              *settler
	log                  *zap.Logger
}

// decode returns a message that is Decided if no handler can take it, or if it is early.
func (c *decoder) decode(d *amqp.Delivery, receipt *subscription.Receipt) *message {
	m := &message{receipt: receipt, settler: c.settler}
	m.Owner, m.Delivery, m.Size, m.Reader = m, &m.arrived, sizeOf(d), c.reader
	msg, trail := wire.Decode(d, c.login)
	m.arrived = surehop.Delivery{
		Message: surehop.Message(msg), Attempt: trail.Attempts + 1, Queue: c.queue,
		Redelivered: d.Redelivered, ClaimedUserID: msg.ClaimedUserID(),
	}
	if m.earlierReturns = trail.EarlierReturns; d.Redelivered {
		m.returns = max(trail.Deliveries, 1)
	}

	var keyErr error
	switch m.Key, keyErr = c.rules.OrderKeyOf(m.Delivery, c.log); {
	case trail.Unreadable != "":
		m.Result, m.Decided = c.rules.Refused(fmt.Errorf("%w: %s", errUnreadable, trail.Unreadable)), true
		m.unreadable = true
	case keyErr != nil:
		m.Result, m.Decided = c.rules.Refused(keyErr), true
	case !trail.NotBefore.IsZero() && time.Now().Before(trail.NotBefore):
		m.early, m.Decided = new(trail), true
	}
	return m
}

// sizeOf estimates the memory that a delivery takes as a message.
func sizeOf(d *amqp.Delivery) int {
	const overhead = 768
	size := overhead + len(d.Body)
	if len(d.Headers) > 0 {
		size += wire.PropertiesSize(&amqp.Publishing{Headers: d.Headers})
	}
	return size
}
