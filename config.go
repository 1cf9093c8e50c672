package surehop

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/defaultlog"
	"github.com/surehop/surehop/internal/wire"
)

// Config says how to connect. Only URLs is required. Printed or marshalled, a
// Config shows no password.
type Config struct {
	// URLs are the nodes of one cluster, as amqp://user:password@host:port/vhost
	// or amqps://…. The port defaults to 5672, or 5671 with TLS, the vhost to "/",
	// and the login to guest. All must name the same vhost.
	URLs []string
	// Name labels the connections in the management UI. Default: the program's name.
	Name string

	// User, Password and VHost replace those parts of every URL. They need no escaping.
	User     string
	Password string
	VHost    string
	// Credentials replaces User and Password. It is asked on every dial, and
	// again before its last answer expires. It is called concurrently and must
	// return when ctx ends.
	Credentials func(ctx context.Context) (Credentials, error)

	// TLS turns TLS on for every URL, and replaces their TLS parameters. An amqps
	// URL alone verifies the broker against the system's roots.
	TLS *tls.Config
	// ExternalAuth logs in with the client certificate instead of a password.
	ExternalAuth bool

	// DialContext opens the network connection to a node, as through a proxy. TLS
	// runs on top of it. Default: a net.Dialer.
	DialContext func(ctx context.Context, network, address string) (net.Conn, error)

	// Heartbeat is in whole seconds. The connection counts as lost after 1.5
	// heartbeats without traffic. Default: the URL's heartbeat parameter, or 5 s.
	Heartbeat time.Duration

	// Logger receives the log of the client and all that is built on it. By default
	// warnings and errors go to slog.Default(). zap.NewNop() gives silence.
	Logger *zap.Logger
	Hooks  Hooks
}

// Credentials is a login. Printed, it shows no password.
type Credentials struct {
	// User defaults to that of the Config or URL.
	User     string
	Password string
	// Expires, if set, is when Password stops working, as a token does. Live
	// connections are given a new one before then.
	Expires time.Time
}

func (c Config) settings() (broker.Settings, error) {
	settings := broker.Settings{
		Name:          cmp.Or(c.Name, filepath.Base(os.Args[0])),
		Log:           cmp.Or(c.Logger, defaultlog.New()),
		DialContext:   c.DialContext,
		OnReconnected: c.Hooks.connectionEvent(EventReconnected),
		OnUnblocked:   c.Hooks.connectionEvent(EventUnblocked),
	}
	if c.DialContext == nil {
		settings.DialContext = new(net.Dialer).DialContext
	}
	switch {
	case len(c.URLs) == 0:
		return settings, errors.New("Config.URLs is empty")
	case len(c.Name) > wire.MaxShortString:
		return settings, fmt.Errorf("Config.Name is longer than %d bytes", wire.MaxShortString)
	case c.Heartbeat != 0 && (c.Heartbeat < time.Second || c.Heartbeat > math.MaxUint16*time.Second):
		return settings, fmt.Errorf("Config.Heartbeat is %v; it must be between 1 and %d seconds", c.Heartbeat, math.MaxUint16)
	}
	for i, url := range c.URLs {
		endpoint, err := c.endpoint(url)
		if err != nil {
			return settings, fmt.Errorf("URL %d of %d: %w", i+1, len(c.URLs), err)
		}
		settings.Endpoints = append(settings.Endpoints, endpoint)
		if first := settings.Endpoints[0].VHost; endpoint.VHost != first {
			return settings, fmt.Errorf("URL 1 has the vhost %q and URL %d has %q; a client uses one vhost, so correct them or set Config.VHost", first, i+1, endpoint.VHost)
		}
		if len(endpoint.Ignored) > 0 {
			settings.Log.Warn("ignoring parts of a URL", zap.String("address", endpoint.Address()), zap.Strings("ignored", endpoint.Ignored))
		}
	}
	if c.Credentials != nil {
		settings.Credentials = func(ctx context.Context) (broker.Credentials, error) {
			credentials, err := c.Credentials(ctx)
			return broker.Credentials(credentials), err
		}
	}
	return settings, nil
}

func (c Config) endpoint(url string) (broker.Endpoint, error) {
	e, err := broker.ParseURLWithTLS(url, c.TLS)
	if err != nil {
		return broker.Endpoint{}, err
	}
	e.User, e.Password = cmp.Or(c.User, e.User), cmp.Or(c.Password, e.Password)
	e.VHost = cmp.Or(c.VHost, e.VHost)
	if c.ExternalAuth {
		e.Mechanisms = []broker.Mechanism{broker.External}
	}
	e.Heartbeat = cmp.Or(c.Heartbeat.Truncate(time.Second), e.Heartbeat)
	e.HasPassword = e.HasPassword || e.Password != ""
	switch {
	case len(e.VHost) > wire.MaxShortString:
		return broker.Endpoint{}, fmt.Errorf("the vhost is longer than %d bytes", wire.MaxShortString)
	case e.OnlyExternal() && e.TLS == nil && c.DialContext == nil:
		return broker.Endpoint{}, errors.New("EXTERNAL authentication needs TLS and a client certificate")
	case e.OnlyExternal() || c.Credentials != nil:
	case c.User != "" && !e.HasPassword:
		return broker.Endpoint{}, errors.New("Config.User is set, but there is no password")
	default:
		e.DefaultLogin()
	}
	return e, nil
}

// printedConfig is all of a Config that is safe to show.
type printedConfig struct {
	Name      string
	Endpoints []string
}

func (c Config) printed() printedConfig {
	printed := printedConfig{Name: c.Name}
	for _, url := range c.URLs {
		text := "invalid URL"
		if e, err := c.endpoint(url); err == nil {
			text = fmt.Sprintf("%s (vhost %s)", e.Address(), e.VHost)
		}
		printed.Endpoints = append(printed.Endpoints, text)
	}
	return printed
}

// Format prints the name and the addresses, whatever the verb.
func (c Config) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "%+v", c.printed()) }

// MarshalJSON gives the name and the addresses, for structured logs.
func (c Config) MarshalJSON() ([]byte, error) { return json.Marshal(c.printed()) }

// Format prints the user, whatever the verb.
func (c Credentials) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "{User:%s}", c.User) }

// MarshalJSON gives the user, for structured logs.
func (c Credentials) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"User": c.User})
}
