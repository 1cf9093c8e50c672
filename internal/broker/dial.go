package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/internal/callback"
	"github.com/surehop/surehop/internal/wire"
)

// defaultHeartbeat is the shortest interval that RabbitMQ's manual recommends.
const defaultHeartbeat = 5 * time.Second

// Credentials mirrors surehop.Credentials.
type Credentials struct {
	User     string
	Password string
	Expires  time.Time
}

// silenceLimit is how long a healthy broker can go without sending: one
// heartbeat interval, and half as much again for delays.
func (e *Endpoint) silenceLimit() time.Duration { return e.heartbeat() * 3 / 2 }

func (e *Endpoint) heartbeat() time.Duration { return cmp.Or(e.Heartbeat, defaultHeartbeat) }

// dial makes one attempt to connect to e.
func (l *Link) dial(ctx context.Context, e *Endpoint) (*Conn, error) {
	credentials, err := l.client.credentials(ctx, e)
	if err != nil {
		return nil, err
	}
	stream, raw, err := l.openStream(ctx, e)
	if err != nil {
		return nil, err
	}
	conn := newConn(l, e, stream, raw)
	defer context.AfterFunc(ctx, func() { conn.Abort(ctx.Err()) })()

	properties := amqp.Table{
		"product":         "Surehop",
		"platform":        "Go",
		"connection_name": fmt.Sprintf("%s (%s)", l.client.settings.Name, l.role),
	}
	// The transport has no deadline methods, so amqp091-go sets none. Its own
	// would give up on a broker that is alive but blocked; watchForSilence does not.
	conn.amqp, err = amqp.Open(struct {
		io.Reader
		io.WriteCloser
	}{wire.NewGuard(conn.socket, conn.FrameSize), conn.socket}, amqp.Config{
		SASL:       conn.logins(credentials, properties),
		Vhost:      e.VHost,
		ChannelMax: e.ChannelMax,
		FrameSize:  wire.FrameMax,
		Heartbeat:  e.heartbeat(),
		Properties: properties,
		Locale:     "en_US",
	})
	if err != nil {
		err = conn.explain(err)
		conn.Abort(err)
		return nil, err
	}
	conn.opened(credentials.Expires)
	return conn, nil
}

func (l *Link) openStream(ctx context.Context, e *Endpoint) (stream io.ReadWriter, raw net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(e.ConnectTimeout, e.silenceLimit()))
	defer cancel()
	err = callback.Run(func() (err error) {
		raw, err = l.client.settings.DialContext(ctx, "tcp", e.Address())
		return err
	})
	if err != nil || e.TLS == nil {
		return raw, raw, err
	}
	config := e.TLS.Clone()
	config.ServerName = cmp.Or(config.ServerName, e.Host)
	secured := tls.Client(raw, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return secured, raw, nil
}

// isRefusal reports whether err is an answer that dialling again will not change.
func isRefusal(err error) bool {
	if reply, ok := Reply(err); ok {
		return reply.Code == amqp.AccessRefused || reply.Code == amqp.NotAllowed
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	op, isOp := errors.AsType[*net.OpError](err)
	alerted := isOp && op.Op == "remote error" // how crypto/tls reports the peer's alert
	return untrusted || notTLS || alerted || errors.Is(err, amqp.ErrSASL)
}

// Reply returns the error in err that the broker really sent, if there is one.
func Reply(err error) (*amqp.Error, bool) {
	reply, ok := errors.AsType[*amqp.Error](err)
	return reply, ok && reply != nil && reply.Server
}
