package simbroker

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// connection is the broker's end of a socket. It splits the input into frames, and
// handles the handshake, heartbeats and alarms.
type connection struct {
	broker *Broker
	client *Client
	socket *socket

	name, user, vhost string
	frameSize         int
	heartbeat         time.Duration
	lastHeard         time.Time
	input             []byte // received and not yet handled
	channels          map[uint16]*channel

	greeted bool // the protocol header has arrived
	blocked bool // it published during an alarm
	closing bool // connection.close was sent, so only its reply counts
	ended   bool
}

func (c *connection) receive(data []byte) {
	if !c.ended {
		c.lastHeard = time.Now()
		c.input = append(c.input, data...)
		c.handleInput()
	}
}

func (c *connection) handleInput() {
	input := c.input
	if !c.greeted {
		if len(input) < len(protocolHeader) {
			return
		}
		input, c.greeted = input[len(protocolHeader):], true
		c.send(0, connectionStart, uint8(0), uint8(9), serverProperties, longString("PLAIN"), longString("en_US"))
	}
	for !c.ended && !c.blocked && len(input) >= frameStart {
		end := frameStart + int(be.Uint32(input[3:]))
		if len(input) <= end {
			break
		}
		kind, channel, payload := input[0], be.Uint16(input[1:]), input[frameStart:end]
		if c.broker.alarm != "" && kind == frameMethod && method(be.Uint32(payload)) == basicPublish {
			c.blocked = true
			c.send(0, connectionBlocked, c.broker.alarm)
			break
		}
		input = input[end+1:]
		if r := c.handleFrame(kind, channel, &reader{payload}); r != nil {
			c.close(r)
		}
	}
	if len(input) < len(c.input) {
		c.input = append(c.input[:0], input...)
	}
}

var serverProperties = amqp.Table{
	"product": "RabbitMQ", "version": "4.2.5",
	"capabilities": amqp.Table{
		"publisher_confirms": true, "exchange_exchange_bindings": true, "basic.nack": true, "consumer_cancel_notify": true,
		"connection.blocked": true, "consumer_priorities": true, "authentication_failure_close": true,
		"per_consumer_qos": true, "direct_reply_to": true,
	},
}

// handleFrame returns a refusal that ends the connection.
func (c *connection) handleFrame(kind byte, id uint16, r *reader) *refusal {
	switch ch := c.channels[id]; {
	case kind == frameHeartbeat:
	case id == 0:
		return c.handleMethod(method(r.uint32()), r)
	case c.closing:
	case len(r.rest) > c.frameSize:
		return refuse(amqp.FrameError, "type %d, all octets = <<>>: {frame_too_large,%d,%d}", kind, len(r.rest), c.frameSize-frameStart-1)
	case ch != nil:
		return ch.handleFrame(kind, r)
	case kind == frameMethod && method(be.Uint32(r.rest)) == channelOpen:
		c.channels[id] = newChannel(c, id)
		c.send(id, channelOpen.ok(), longString(""))
	case kind == frameMethod && method(be.Uint32(r.rest)) == channelCloseOk: // both sides closed at once
	default:
		return refuse(amqp.ChannelError, "expected 'channel.open'")
	}
	return nil
}

func (c *connection) handleMethod(m method, r *reader) *refusal {
	switch m {
	case connectionStartOk:
		c.name, _ = r.table()["connection_name"].(string)
		r.string() // the mechanism
		c.user, _, _ = strings.Cut(strings.TrimPrefix(string(r.longString()), "\x00"), "\x00")
		c.send(0, connectionTune, uint16(2047), uint32(frameMax), uint16(60))
	case connectionTuneOk:
		r.uint16() // the channel limit
		c.frameSize = cmp.Or(int(r.uint32()), frameMax)
		if c.heartbeat = time.Duration(r.uint16()) * time.Second; c.heartbeat > 0 {
			c.broker.after(c.heartbeat/2, c.beat)
		}
	case connectionOpen:
		c.vhost = r.string()
		c.note("connected")
		c.send(0, m.ok(), "")
	case connectionUpdateSecret:
		c.send(0, m.ok())
	case connectionClose:
		c.send(0, m.ok())
		c.end("closed by the client") // which hangs up first, so that a heartbeat of its own cannot fail
	case connectionCloseOk:
		c.hangUp("closed by the broker")
	default:
		return refuse(amqp.NotImplemented, "the model has no method %d.%d", m>>16, m&0xFFFF)
	}
	return nil
}

var heartbeatFrame = []byte{frameHeartbeat, 0, 0, 0, 0, 0, 0, frameEnd}

// beat sends a heartbeat, or drops a client that has been silent for two and a half of them.
func (c *connection) beat() {
	switch {
	case c.ended:
	case !c.blocked && time.Since(c.lastHeard) >= c.heartbeat*5/2:
		c.hangUp("missed heartbeats")
	default:
		c.socket.send(heartbeatFrame)
		c.broker.after(c.heartbeat/2, c.beat)
	}
}

func (c *connection) unblock() {
	if c.blocked {
		c.blocked, c.lastHeard = false, time.Now()
		c.send(0, connectionUnblocked)
		c.handleInput()
	}
}

func (c *connection) send(channel uint16, m method, args ...any) {
	c.socket.send(appendMethod(make([]byte, 0, 32), channel, m, args...))
}

// close tells the client why the connection ends.
func (c *connection) close(r *refusal) {
	c.note("connection error: %s", r.text)
	c.closing = true
	c.release()
	c.send(0, connectionClose, r.code, r.text, uint32(0))
}

// cut ends the connection for both sides at once, and loses what is on its way.
func (c *connection) cut() {
	c.socket.blackHole = true
	c.socket.reset(syscall.ECONNRESET)
	c.end("cut")
}

func (c *connection) end(why string) {
	if c.ended {
		return
	}
	c.note("connection ended: %s", why)
	c.ended = true
	c.broker.connections = slices.DeleteFunc(c.broker.connections, func(other *connection) bool { return other == c })
	c.release()
}

// hangUp ends the connection and closes the broker's side of the socket.
func (c *connection) hangUp(why string) {
	c.end(why)
	c.socket.carry(&c.socket.down, func() { c.socket.fail(io.EOF) })
}

// release ends the channels and deletes the exclusive queues.
func (c *connection) release() {
	ids := slices.Sorted(maps.Keys(c.channels))
	for _, id := range ids { // first, so that no channel is sent what another gives back
		c.channels[id].ended = true
	}
	for _, id := range ids {
		c.channels[id].end()
	}
	clear(c.channels)
	for _, q := range c.broker.queues {
		if q.owner == c {
			q.delete()
		}
	}
}

// describe names a queue or an exchange as the broker's errors do.
func (c *connection) describe(kind, name string) string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", kind, name, c.vhost)
}

func (c *connection) note(format string, args ...any) { c.broker.record(c, 0, format, args) }
