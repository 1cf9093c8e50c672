package bench

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"
	"uuid"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/topology"
)

const (
	queueName      = "work"
	usualBody      = 256
	orderKeyHeader = "x-surehop-order-key"
)

// network is the path to the broker.
type network int

const (
	loopback network = iota
	encrypted
	delayed
)

// load describes the messages of a trial. They are numbered from zero, and each body
// starts with its number. The zero value of a field is the usual case.
type load struct {
	messages  int
	bodySize  int
	headers   map[string]any
	queueType topology.QueueType
	network   network
	keys      int  // how many order keys the messages take in turn
	hotKey    bool // every tenth message has the same key
	twice     bool // a backlog holds two copies of each message
	failing   bool // every tenth message fails its first attempt
	randomIDs bool // version 4 UUIDs, which are scattered over an index
	// handling is how long a handler sleeps.
	handling time.Duration
	// rate is the messages offered each second. Zero is as fast as they are taken.
	rate float64
}

// variant is a departure from the usual load. cost is about how much longer a message
// takes, and shortens the trial.
type variant struct {
	name string
	load load
	cost float64
}

func (v variant) of(usualMessages int) load {
	v.load.messages = int(float64(usualMessages) / v.cost)
	return v.load
}

// published returns the load of a way that publishes. A quorum queue stalls each time that
// its log has taken 512 MiB, so runs of large bodies write that much, and each has one stall.
func (v variant) published(usualMessages int) load {
	const logBytes, largeBody = 512 << 20, 64 << 10
	l := v.of(usualMessages)
	if l.size() >= largeBody {
		l.messages = logBytes / l.size()
	}
	return l
}

// variants are tried on every way to publish and consume.
func variants() []variant {
	headers := map[string]any{}
	for i := range 10 {
		headers[fmt.Sprint("text-", i)] = "a value of a usual size"
		headers[fmt.Sprint("number-", i)] = int64(i)
	}
	return []variant{
		{"16 B", load{bodySize: 16}, 1},
		{"4 KiB", load{bodySize: 4 << 10}, 2},
		{"64 KiB", load{bodySize: 64 << 10}, 6},
		{"1 MiB", load{bodySize: 1 << 20}, 100},
		{"20 headers", load{headers: headers}, 2.5},
		{"classic queue", load{queueType: topology.Classic}, 0.8},
		{"TLS", load{network: encrypted}, 1.2},
		{"2 ms away", load{network: delayed}, 1.5},
	}
}

func (l *load) size() int { return cmp.Or(l.bodySize, usualBody) }

// window is how many messages a peer has in flight: what Surehop's defaults allow.
func (l *load) window() int { return min(2048, (32<<20)/l.size()) }

// newBody returns a buffer for message and publishing to number. It does not compress.
func (l *load) newBody() []byte {
	body := make([]byte, l.size())
	_, _ = rand.NewChaCha8([32]byte{}).Read(body) // never fails
	return body
}

func numbered(body []byte, n int) []byte {
	binary.BigEndian.PutUint64(body, uint64(n))
	return body
}

func numberOf(body []byte) int { return int(binary.BigEndian.Uint64(body)) }

// keyOf returns the index of message n's order key. The load must have keys.
func (l *load) keyOf(n int) int {
	if l.hotKey && n%10 == 0 {
		return 0
	}
	return n % l.keys
}

func (l *load) orderKey(n int) string {
	if l.keys == 0 {
		return ""
	}
	return strconv.Itoa(l.keyOf(n))
}

// message returns message n for Surehop, which gives it an ID.
func (l *load) message(n int, body []byte) surehop.Message {
	return surehop.Message{RoutingKey: queueName, Body: numbered(body, n), Headers: l.headers, OrderKey: l.orderKey(n)}
}

// publishing returns the same for amqp091-go.
func (l *load) publishing(n int, body []byte) amqp.Publishing {
	p := amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: uuid.NewV4().String(), Body: numbered(body, n), Headers: l.headers}
	if l.keys > 0 {
		p.Headers = amqp.Table{orderKeyHeader: l.orderKey(n)}
		maps.Copy(p.Headers, l.headers)
	}
	return p
}

// inBatches calls use with all the messages, size at a time. It reuses their bodies.
func (l *load) inBatches(size int, use func([]surehop.Message) error) error {
	batch := make([]surehop.Message, min(size, l.messages))
	bodies := make([]byte, len(batch)*l.size())
	for i, body := 0, l.newBody(); i < len(batch); i++ {
		batch[i].Body = append(bodies[i*l.size():][:0], body...)
	}
	for first := 0; first < l.messages; first += len(batch) {
		batch = batch[:min(len(batch), l.messages-first)]
		for i := range batch {
			batch[i] = l.message(first+i, batch[i].Body)
		}
		if err := use(batch); err != nil {
			return err
		}
	}
	return nil
}
