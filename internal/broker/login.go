package broker

import (
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Mechanism is a SASL mechanism.
type Mechanism string

// The mechanisms. External logs in by the client certificate.
const (
	Plain    Mechanism = "PLAIN"
	AMQPlain Mechanism = "AMQPLAIN"
	External Mechanism = "EXTERNAL"
)

// OnlyExternal reports whether the endpoint never logs in with a password.
func (e *Endpoint) OnlyExternal() bool {
	return len(e.Mechanisms) > 0 && !slices.ContainsFunc(e.Mechanisms, func(m Mechanism) bool { return m != External })
}

// logins returns the ways to log in, in the order of preference.
func (c *Conn) logins(credentials Credentials, properties amqp.Table) (logins []amqp.Authentication) {
	mechanisms := c.endpoint.Mechanisms
	if len(mechanisms) == 0 {
		mechanisms = []Mechanism{Plain}
	}
	for _, mechanism := range mechanisms {
		l := login{conn: c, user: credentials.User, properties: properties}
		switch mechanism {
		case Plain:
			l.Authentication = &amqp.PlainAuth{Username: credentials.User, Password: credentials.Password}
		case AMQPlain:
			l.Authentication = &amqp.AMQPlainAuth{Username: credentials.User, Password: credentials.Password}
		case External:
			l.Authentication, l.user = &amqp.ExternalAuth{}, ""
		}
		logins = append(logins, l)
	}
	return logins
}

// login is one way to log in. amqp091-go calls Response only on the one that it chose.
type login struct {
	amqp.Authentication

	conn       *Conn
	user       string
	properties amqp.Table
}

// Response also asks the broker to report a refused login. By default the broker
// only hangs up, which looks like a network fault. amqp091-go overwrites the
// client's capabilities just before this call, so they cannot be set earlier.
func (l login) Response() string {
	l.conn.User = l.user
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
}
