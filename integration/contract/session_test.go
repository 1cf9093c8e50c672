package contract_test

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/broker"
)

type table = amqp.Table

// endpoint is the way to a broker. A nil dial is the network.
type endpoint struct {
	url  string
	dial func(network, address string) (net.Conn, error)
}

// session is one run of a script. Messages have the IDs 0, 1, 2 and so on.
type session struct {
	t        *testing.T
	target   target
	endpoint endpoint

	own       *amqp.Connection // to declare and to look
	looking   *amqp.Channel
	publisher *client
	clients   []*client
	queues    []string // whose counts are in each line
	published int

	mu     sync.Mutex
	events map[string][]string // since the last line, by who saw them
}

func play(t *testing.T, target target, e endpoint, script func(*session)) {
	s := &session{t: t, target: target, endpoint: e, events: map[string][]string{}}
	s.own, _ = s.dial(e)
	defer s.own.Close()
	defer s.hangUp()
	s.publisher = s.connect("publisher")
	rig.Must(t, s.publisher.Confirm(false))
	script(s)
	for _, c := range s.clients {
		if !c.conn.IsClosed() {
			c.closeConnection()
		}
	}
	for _, queue := range s.queues {
		s.readOut(queue)
	}
}

func (s *session) dial(e endpoint) (conn *amqp.Connection, socket net.Conn) {
	if e.dial == nil {
		e.dial = net.Dial
	}
	conn, err := amqp.DialConfig(e.url, amqp.Config{Dial: func(network, address string) (_ net.Conn, err error) {
		socket, err = e.dial(network, address)
		return socket, err
	}})
	rig.Must(s.t, err)
	return conn, socket
}

func (s *session) hangUp() {
	for _, c := range s.clients {
		_ = c.socket.Close()
	}
}

func (s *session) see(who, event string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events[who] = append(s.events[who], event)
}

// step writes a line: what was done, what each party has seen since the last line, and
// the queues' counts of ready messages and consumers.
func (s *session) step(format string, args ...any) {
	var shown map[string][]string
	s.target.record(func() string {
		var counts []string
		for _, name := range s.queues {
			counts = append(counts, s.counts(name))
		}
		s.mu.Lock()
		shown = maps.Clone(s.events)
		s.mu.Unlock()
		line := []string{fmt.Sprintf(format, args...)}
		for _, who := range slices.Sorted(maps.Keys(shown)) {
			line = append(line, who+" <- "+strings.Join(shown[who], " "))
		}
		return strings.Join(append(line, counts...), " | ")
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	for who, events := range shown {
		if s.events[who] = s.events[who][len(events):]; len(s.events[who]) == 0 {
			delete(s.events, who)
		}
	}
}

func (s *session) channel() *amqp.Channel {
	if s.looking == nil || s.looking.IsClosed() {
		var err error
		s.looking, err = s.own.Channel()
		rig.Must(s.t, err)
	}
	return s.looking
}

func (s *session) counts(queue string) string {
	q, err := broker.Inspect(s.channel(), queue)
	if reply, ok := errors.AsType[*amqp.Error](err); ok {
		return fmt.Sprintf("%s: %d", queue, reply.Code)
	}
	rig.Must(s.t, err)
	return fmt.Sprintf("%s: %d ready, %d consumers", queue, q.Messages, q.Consumers)
}

func (s *session) declare(name, kind string, args table) {
	all := table{"x-queue-type": kind}
	maps.Copy(all, args)
	_, err := s.channel().QueueDeclare(name, true, false, false, false, all)
	rig.Must(s.t, err)
	s.queues = append(s.queues, name)
}

// publish sends count messages to q, each after the confirm of the one before.
func (s *session) publish(count int) {
	for range count {
		s.send("", "q", amqp.Publishing{})
	}
	s.step("publish %d", count)
}

// send publishes a mandatory message and waits for its confirm. It writes no line.
func (s *session) send(exchange, key string, m amqp.Publishing) {
	m.MessageId = strconv.Itoa(s.published)
	s.published++
	confirm, err := s.publisher.PublishWithDeferredConfirm(exchange, key, true, false, m)
	rig.Must(s.t, err)
	if !confirm.Wait() {
		s.see("nacks", m.MessageId)
	}
}

// readOut writes a line with the ready messages of a queue, unless it is gone or a stream.
func (s *session) readOut(queue string) {
	q, err := broker.Inspect(s.channel(), queue)
	if err != nil || q.Messages == 0 {
		return
	}
	c := s.connect("reader")
	c.consume(queue, queue, q.Messages, nil)
}

// describe gives a delivery's ID, "r" if it is redelivered, and its delivery count, key, headers and expiration.
func describe(d amqp.Delivery) string {
	text := d.MessageId
	if d.Redelivered {
		text += "r"
	}
	headers := maps.Clone(d.Headers)
	if count, counted := headers["x-delivery-count"]; counted {
		text += fmt.Sprint(count)
		delete(headers, "x-delivery-count")
	}
	deaths, _ := headers["x-death"].([]any)
	for _, death := range deaths {
		if death, ok := death.(table); ok {
			death["time"] = fmt.Sprintf("%T", death["time"])
		}
	}
	if d.Exchange != "" || d.RoutingKey != "q" {
		text += fmt.Sprintf("(%s:%s)", d.Exchange, d.RoutingKey)
	}
	if len(headers) > 0 {
		text += strings.TrimPrefix(fmt.Sprint(headers), "map")
	}
	if d.Expiration != "" {
		text += "(expires " + d.Expiration + ")"
	}
	return text
}

// try writes a line with the broker's answer to requests on a new connection.
func (s *session) try(what string, requests func(*amqp.Channel) error) {
	s.tryAs(s.endpoint, what, requests)
}

func (s *session) tryAs(e endpoint, what string, requests func(*amqp.Channel) error) {
	conn, _ := s.dial(e)
	defer conn.Close()
	ch, err := conn.Channel()
	rig.Must(s.t, err)
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	if err = requests(ch); err == nil {
		err = ch.Qos(0, 0, false) // its answer comes after the refusal of a publish or an ack
	}
	answer := "ok"
	if err != nil {
		reason := <-closed
		answer = fmt.Sprint(reason.Code, " ", reason.Reason)
	}
	s.step("%s: %s", what, answer)
}
