package publisher

import (
	"context"
	"errors"
	"flag"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"
)

// modelled is the plain account of one message.
type modelled struct {
	id, key      string
	kept         *message
	size         int
	admitted     time.Time
	flying, lost bool
	waitingOut   bool // a nack's back-off
	nacks        int
	resolved     bool
	want         error // the kind; nil for success

	results, releases int
	got               *Error
}

// ledgerModel runs a ledger beside a list that is searched from the start for
// every question.
type ledgerModel struct {
	ledger   ledger
	now      time.Time
	messages []*modelled
}

const (
	modelMaxNacks = 3
	modelTimeout  = 10 * time.Second
)

func newLedgerModel() *ledgerModel {
	m := &ledgerModel{now: time.Unix(1e9, 0)}
	of := func(kept *message) *modelled {
		i, _ := strconv.Atoi(kept.MessageId)
		return m.messages[i]
	}
	m.ledger = newLedger(Config{MaxNacks: modelMaxNacks, Timeout: modelTimeout},
		func(kept *message, err *Error) { of(kept).results++; of(kept).got = err },
		func(kept *message) { of(kept).releases++; *kept = message{} })
	return m
}

func (m *ledgerModel) open() []*modelled {
	return slices.DeleteFunc(slices.Clone(m.messages), func(msg *modelled) bool { return msg.resolved })
}

func (m *ledgerModel) next() *modelled {
	busy := map[string]bool{}
	for _, msg := range m.open() {
		if !msg.flying && !msg.waitingOut && !busy[msg.key] {
			return msg
		}
		busy[msg.key] = msg.key != ""
	}
	return nil
}

func (m *ledgerModel) fail(msg *modelled, kind error) {
	open := m.open()
	for _, later := range open[slices.Index(open, msg)+1:] {
		if msg.key != "" && later.key == msg.key {
			later.resolved, later.want = true, ErrNotSent
		}
	}
	msg.resolved, msg.want = true, kind
}

func (m *ledgerModel) giveUp(msg *modelled) {
	switch {
	case msg.flying || msg.lost:
		m.fail(msg, ErrUnconfirmed)
	case msg.nacks > 0:
		m.fail(msg, ErrRejected)
	default:
		m.fail(msg, ErrNotSent)
	}
}

func (m *ledgerModel) admit(t *rapid.T) {
	msg := &modelled{
		id:       strconv.Itoa(len(m.messages)),
		key:      rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "key"),
		size:     rapid.IntRange(0, 9).Draw(t, "size"),
		admitted: m.now,
	}
	msg.kept = &message{orderKey: msg.key, result: &Confirmation{}, expires: true, MessageId: msg.id, Body: make([]byte, msg.size)}
	m.messages = append(m.messages, msg)
	m.ledger.admit(msg.kept, m.now)
}

func (m *ledgerModel) launch(*rapid.T) {
	if msg := m.next(); msg != nil {
		msg.flying = true
		m.ledger.launch(msg.kept)
	}
}

func (m *ledgerModel) answer(t *rapid.T) {
	flying := slices.DeleteFunc(slices.Clone(m.messages), func(msg *modelled) bool { return !msg.flying })
	if len(flying) == 0 {
		return
	}
	msg := flying[rapid.IntRange(0, len(flying)-1).Draw(t, "flight")]
	msg.flying = false
	wanted := !msg.resolved
	switch rapid.SampledFrom([]string{"ack", "nack", "return", "lost", "unsent"}).Draw(t, "answer") {
	case "ack":
		m.ledger.confirmed(msg.kept)
		msg.resolved = true
	case "nack":
		m.ledger.nacked(msg.kept, m.now)
		msg.waitingOut = true
		if msg.nacks++; wanted && msg.nacks == modelMaxNacks {
			m.fail(msg, ErrRejected)
		}
	case "return":
		m.ledger.refused(msg.kept, outcome{kind: ErrUnroutable, cause: errNoRoute})
		if wanted {
			m.fail(msg, ErrUnroutable)
		}
	case "lost":
		m.ledger.lost(msg.kept, amqp.ErrClosed)
		msg.lost = true
	case "unsent":
		m.ledger.unsent(msg.kept)
	}
}

func (m *ledgerModel) abandon(t *rapid.T) {
	if open := m.open(); len(open) > 0 {
		msg := open[rapid.IntRange(0, len(open)-1).Draw(t, "message")]
		m.ledger.abandon(msg.kept, context.Canceled)
		m.giveUp(msg)
	}
}

// tick moves the clock past any back-off.
func (m *ledgerModel) tick(*rapid.T) {
	m.now = m.now.Add(3 * time.Second)
	m.ledger.tick(m.now, func() error { return errTimedOut })
	for _, msg := range m.messages {
		msg.waitingOut = false
		if !msg.resolved && m.now.Sub(msg.admitted) >= modelTimeout {
			m.giveUp(msg)
		}
	}
}

func (m *ledgerModel) check(t *rapid.T) {
	bytes, ready, keys := 0, 0, map[string]bool{}
	for _, msg := range m.open() {
		if bytes += msg.size; !msg.flying && !msg.waitingOut && (msg.key == "" || !keys[msg.key]) {
			ready++
		}
		keys[msg.key] = true
	}
	if m.ledger.ready != ready {
		t.Fatalf("ledger counts %d ready messages, want %d", m.ledger.ready, ready)
	}
	delete(keys, "")
	if l := &m.ledger; l.count != len(m.open()) || l.bytes != bytes || len(l.lastOfKey) != len(keys) {
		t.Fatalf("ledger has %d messages, %d bytes, %d keys; want %d, %d, %d", l.count, l.bytes, len(l.lastOfKey), len(m.open()), bytes, len(keys))
	}
	if open := m.open(); len(open) > 0 && m.ledger.oldest != open[0].kept {
		t.Fatalf("the oldest is not message %s", open[0].id)
	}
	if got, want := m.ledger.peek(), m.next(); want == nil && got != nil || want != nil && got != want.kept {
		t.Fatalf("next to send is %+v, want %+v", got, want)
	}
	for _, msg := range m.messages {
		msg.check(t)
	}
}

func (msg *modelled) check(t *rapid.T) {
	once := map[bool]int{true: 1}
	if msg.results != once[msg.resolved] || msg.releases != once[msg.resolved && !msg.flying] {
		t.Fatalf("message %s has %d results and %d releases: %+v", msg.id, msg.results, msg.releases, msg)
	}
	if (msg.got == nil) != (msg.want == nil) || msg.got != nil && !errors.Is(msg.got, msg.want) {
		t.Fatalf("message %s got %v, want %v", msg.id, msg.got, msg.want)
	}
	if errors.Is(msg.want, ErrNotSent) && msg.got.MayHaveArrived || errors.Is(msg.want, ErrUnconfirmed) && !msg.got.MayHaveArrived {
		t.Fatalf("message %s: %v with MayHaveArrived %t", msg.id, msg.got, msg.got.MayHaveArrived)
	}
}

// checkSeeded runs a property with a fixed seed, unless the command line gives one.
func checkSeeded(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("20270102")
	}
	rapid.Check(t, property)
}

func TestLedgerFollowsModel(t *testing.T) {
	checkSeeded(t, func(t *rapid.T) {
		m := newLedgerModel()
		actions := []func(*rapid.T){m.admit, m.admit, m.admit, m.launch, m.launch, m.launch, m.answer, m.answer, m.answer, m.abandon, m.tick}
		for _, action := range rapid.SliceOfN(rapid.IntRange(0, len(actions)-1), 100, 200).Draw(t, "actions") {
			actions[action](t)
			m.check(t)
		}
	})
}
