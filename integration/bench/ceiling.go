package bench

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"uuid"

	amqp "github.com/rabbitmq/amqp091-go"
)

// AMQP's frame types, and its methods as class and method numbers.
const (
	methodFrame, headerFrame, bodyFrame = 1, 2, 3

	connectionStartOK = 10<<16 | 11
	connectionTuneOK  = 10<<16 | 31
	connectionOpen    = 10<<16 | 40
	channelOpen       = 20<<16 | 10
	basicPublish      = 60<<16 | 40
	basicAck          = 60<<16 | 80
	confirmSelect     = 85<<16 | 10
)

var be = binary.BigEndian

// ceiling is the most that the broker takes on one channel: a client that has encoded
// every frame beforehand, and writes as many at once as its window allows.
var ceiling = publishing("ceiling", dialRaw, func(_ context.Context, t *trial, c *rawConn) error {
	each := len(c.frames) / t.messages
	for sent, acked := 0, 0; acked < t.messages; {
		if limit := min(acked+t.window(), t.messages); limit > sent && c.in.Buffered() == 0 {
			if _, err := c.socket.Write(c.frames[sent*each : limit*each]); err != nil {
				return err
			}
			sent = limit
		}
		method, err := c.readMethod()
		if err != nil {
			return err
		}
		if be.Uint32(method) != basicAck {
			return fmt.Errorf("the broker answered with %q", method)
		}
		acked = int(be.Uint64(method[4:])) // one queue confirms in order
	}
	return nil
})

// rawConn is a connection whose channel 1 is in confirm mode.
type rawConn struct {
	socket net.Conn
	in     *bufio.Reader
	frames []byte // the whole load
}

func dialRaw(t *trial, ctx context.Context) (*rawConn, error) {
	uri, err := amqp.ParseURI(t.site.url)
	if err != nil {
		return nil, err
	}
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", t.site.lab.broker.Addr())
	if err != nil {
		return nil, err
	}
	t.onClose(socket.Close)
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	c := &rawConn{socket: socket, in: bufio.NewReader(socket), frames: encodeLoad(&t.load)}

	login := "\x00" + uri.Username + "\x00" + uri.Password
	const noTable, noLimitsOrHeartbeat = "\x00\x00\x00\x00", "\x07\xff\x00\x02\x00\x00\x00\x00"
	for _, request := range [][]byte{
		[]byte("AMQP\x00\x00\x09\x01"),
		appendMethod(nil, 0, connectionStartOK, noTable+short("PLAIN")+"\x00\x00\x00"+short(login)+short("en_US")),
		appendMethod(appendMethod(nil, 0, connectionTuneOK, noLimitsOrHeartbeat), 0, connectionOpen, short(uri.Vhost)+"\x00\x00"),
		appendMethod(nil, 1, channelOpen, "\x00"),
		appendMethod(nil, 1, confirmSelect, "\x00"),
	} {
		if _, err := socket.Write(request); err != nil {
			return nil, err
		}
		if _, err := c.readMethod(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *rawConn) readMethod() ([]byte, error) {
	var start [7]byte
	if _, err := io.ReadFull(c.in, start[:]); err != nil {
		return nil, err
	}
	payload := make([]byte, be.Uint32(start[3:])+1)
	_, err := io.ReadFull(c.in, payload)
	return payload, err
}

// encodeLoad returns the frames of persistent, mandatory messages with IDs.
func encodeLoad(l *load) (frames []byte) {
	const basicClass, mandatory, modeAndIDFlags = "\x00\x3c\x00\x00", "\x01", "\x10\x80"
	body := l.newBody()
	header := string(be.AppendUint64([]byte(basicClass), uint64(len(body)))) + modeAndIDFlags + string(rune(amqp.Persistent))
	for n := range l.messages {
		frames = appendMethod(frames, 1, basicPublish, "\x00\x00"+short("")+short(queueName)+mandatory)
		frames = appendFrame(frames, headerFrame, 1, []byte(header+short(uuid.NewV4().String())))
		frames = appendFrame(frames, bodyFrame, 1, numbered(body, n))
	}
	return frames
}

func short(s string) string { return string([]byte{byte(len(s))}) + s }

func appendMethod(dst []byte, channel uint16, method uint32, arguments string) []byte {
	return appendFrame(dst, methodFrame, channel, append(be.AppendUint32(nil, method), arguments...))
}

func appendFrame(dst []byte, kind byte, channel uint16, payload []byte) []byte {
	dst = be.AppendUint32(be.AppendUint16(append(dst, kind), channel), uint32(len(payload)))
	return append(append(dst, payload...), 0xCE)
}
