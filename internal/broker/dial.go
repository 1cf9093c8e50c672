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
	var login amqp.Authentication = &amqp.PlainAuth{Username: credentials.User, Password: credentials.Password}
	if e.External {
		login = &amqp.ExternalAuth{}
	} else {
		conn.User = credentials.User
	}
	// The transport has no deadline methods, so amqp091-go sets none. Its own
	// would give up on a broker that is alive but blocked; watchForSilence does not.
	conn.amqp, err = amqp.Open(struct {
		io.Reader
		io.WriteCloser
	}{wire.NewGuard(conn.socket, conn.FrameSize), conn.socket}, amqp.Config{
		SASL:       []amqp.Authentication{candidLogin{login, properties}},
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
	raw, err = l.client.settings.DialContext(ctx, "tcp", e.Address())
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

// candidLogin asks the broker to say so when it refuses a login. Otherwise it
// only hangs up, which looks like a network fault. amqp091-go overwrites the
// client's capabilities just before it calls Response, so this is the one
// moment to add to them.
type candidLogin struct {
	amqp.Authentication

	properties amqp.Table
}

func (l candidLogin) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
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
