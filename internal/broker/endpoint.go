package broker

import (
	"cmp"
	"crypto/tls"
	"net"
	"time"
)

// Endpoint is one broker address, and how to connect to it.
type Endpoint struct {
	Host     string
	Port     string // empty: the default for the transport
	VHost    string
	User     string
	Password string
	// HasPassword tells an empty password from none.
	HasPassword bool
	Mechanisms  []Mechanism // in the order of preference; empty: Plain
	TLS         *tls.Config // nil: plain TCP
	Heartbeat   time.Duration
	ChannelMax  uint16
	// ConnectTimeout bounds the TCP and TLS handshakes.
	ConnectTimeout time.Duration
	// Ignored names the parts of the URL that have no effect. It holds no values.
	Ignored []string
}

// Address is the host and port to dial.
func (e *Endpoint) Address() string {
	port := "5672"
	if e.TLS != nil {
		port = "5671"
	}
	return net.JoinHostPort(e.Host, cmp.Or(e.Port, port))
}

// DefaultLogin fills in a missing user and password as amqp091-go does.
func (e *Endpoint) DefaultLogin() {
	if e.HasPassword {
		return
	}
	e.User, e.Password = cmp.Or(e.User, "guest"), "guest"
}
