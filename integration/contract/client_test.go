package contract_test

import (
	"fmt"
	"net"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/rig"
)

// client is a connection with one channel. Each of its own methods is a step of the script.
type client struct {
	*amqp.Channel

	s      *session
	name   string
	conn   *amqp.Connection
	socket net.Conn

	mu   sync.Mutex
	tags map[int]uint64 // of each message's latest delivery
}

func (s *session) connect(name string) *client {
	c := &client{s: s, name: name, tags: map[int]uint64{}}
	c.conn, c.socket = s.dial(s.endpoint)
	s.clients = append(s.clients, c)
	var err error
	c.Channel, err = c.conn.Channel()
	rig.Must(s.t, err)
	returns, cancels := c.NotifyReturn(make(chan amqp.Return, 1)), c.NotifyCancel(make(chan string, 1))
	go func() {
		for r := range returns {
			s.see(name+" returns", fmt.Sprintf("%s(%d %s)", r.MessageId, r.ReplyCode, r.ReplyText))
		}
	}()
	go func() {
		for tag := range cancels {
			s.see(name+" cancels", tag)
		}
	}()
	return c
}

func (c *client) did(err error, format string, args ...any) {
	c.s.t.Helper()
	rig.Must(c.s.t, err)
	c.s.step(c.name+" "+format, args...)
}

// settled is did for an ack, a nack or a reject. These have no answer and may have no visible
// effect, so a request that follows them to the queue keeps the next step from overtaking.
func (c *client) settled(err error, format string, args ...any) {
	rig.Must(c.s.t, err)
	c.did(inspecting("q")(c.Channel), format, args...)
}

func (c *client) receive(who string, d amqp.Delivery) {
	id, _ := strconv.Atoi(d.MessageId)
	c.mu.Lock()
	c.tags[id] = d.DeliveryTag
	c.mu.Unlock()
	c.s.see(who, describe(d))
}

func (c *client) tag(id int) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tags[id] == 0 {
		c.s.t.Fatalf("%s has not received message %d", c.name, id)
	}
	return c.tags[id]
}

// subscribe consumes q.
func (c *client) subscribe(tag string, prefetch int) { c.consume("q", tag, prefetch, nil) }

func (c *client) subscribeWithPriority(tag string, prefetch, priority int) {
	c.consume("q", tag, prefetch, table{"x-priority": priority})
}

func (c *client) consume(queue, tag string, prefetch int, args table) {
	rig.Must(c.s.t, c.Qos(prefetch, 0, false))
	c.did(c.listen(queue, tag, false, args), "consumes %s as %s, prefetch %d %v", queue, tag, prefetch, args)
}

func (c *client) listen(queue, tag string, autoAck bool, args table) error {
	deliveries, err := c.Consume(queue, tag, autoAck, false, false, false, args)
	if err == nil {
		go func() {
			for d := range deliveries {
				c.receive(c.name+"/"+tag, d)
			}
		}()
	}
	return err
}

func (c *client) get(count int, autoAck bool) {
	for range count {
		d, ok, err := c.Get("q", autoAck)
		rig.Must(c.s.t, err)
		if ok {
			c.receive(c.name, d)
		}
		c.s.see(c.name, fmt.Sprintf("(%t, %d left)", ok, d.MessageCount))
	}
	c.did(nil, "gets %d", count)
}

func (c *client) ack(ids ...int) {
	for _, id := range ids {
		c.settled(c.Ack(c.tag(id), false), "acks %d", id)
	}
}

func (c *client) requeue(ids ...int) {
	for _, id := range ids {
		c.settled(c.Nack(c.tag(id), false, true), "requeues %d", id)
	}
}

func (c *client) ackUpTo(id int) { c.settled(c.Ack(c.tag(id), true), "acks up to %d", id) }
func (c *client) requeueUpTo(id int) {
	c.settled(c.Nack(c.tag(id), true, true), "requeues up to %d", id)
}
func (c *client) reject(id int)     { c.settled(c.Reject(c.tag(id), false), "rejects %d", id) }
func (c *client) cancel(tag string) { c.did(c.Cancel(tag, false), "cancels %s", tag) }
func (c *client) close()            { c.did(c.Close(), "closes its channel") }
func (c *client) closeConnection()  { c.did(c.conn.Close(), "closes its connection") }

func (c *client) cut() {
	closed := c.conn.NotifyClose(make(chan *amqp.Error, 1))
	c.did(c.socket.Close(), "is cut off: %t", <-closed != nil)
}

// takeAndClose is a consumer that comes, takes count messages, and goes.
func (s *session) takeAndClose(count int) {
	c := s.connect("visitor")
	c.subscribe("v", count)
	c.closeConnection()
}
