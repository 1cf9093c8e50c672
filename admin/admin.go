// Package admin reads a live broker through RabbitMQ's management API, which
// shows what AMQP cannot: bindings, policies and how other clients publish and consume.
//
// [Client.Plan] compares the broker with a topology, and [Client.Doctor] lists
// the ways in which it can lose messages. Neither changes anything.
package admin

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/secret"
)

// Config names a vhost and its management API. One of the URLs is required.
type Config struct {
	// AMQPURL gives the vhost, the login and the TLS parameters. If it has AMQP's
	// default port, it also gives the API: port 15672 of its host, 15671 with TLS.
	AMQPURL string
	// URL is the API's address, as in a browser. A login in it replaces AMQPURL's.
	URL string
	// VHost replaces the vhost of AMQPURL. Default: "/".
	VHost string
	// Timeout bounds each request. Default: one minute.
	Timeout time.Duration
}

// Client reads one vhost. It holds no connection between calls, and is safe for
// concurrent use.
type Client struct {
	base  string // without the login
	vhost string
	http  *http.Client
	// login is a function so that printing a Client shows no password.
	login func(*http.Request)
}

// New returns a client. It does no I/O, and its errors show no password.
func New(config Config) (*Client, error) {
	var amqp broker.Endpoint
	var err error
	if config.AMQPURL != "" {
		if amqp, err = broker.ParseURL(config.AMQPURL); err != nil {
			return nil, fmt.Errorf("the AMQP URL: %w", err)
		}
	}
	api, err := locate(strings.TrimSpace(config.URL), amqp)
	if err != nil {
		return nil, fmt.Errorf("the management URL: %w", err)
	}
	amqp.DefaultLogin()
	user, password := amqp.User, amqp.Password
	if api.User != nil {
		user = api.User.Username()
		password, _ = api.User.Password()
	}
	var trust *tls.Config
	if amqp.TLS != nil {
		trust = amqp.TLS.Clone()
		if api.Hostname() != amqp.Host {
			trust.ServerName = ""
		}
	}
	prefix := strings.TrimSuffix(strings.TrimRight(api.EscapedPath(), "/"), "/api")
	return &Client{
		base:  api.Scheme + "://" + api.Host + prefix + "/api",
		vhost: cmp.Or(config.VHost, amqp.VHost, "/"),
		login: func(r *http.Request) { r.SetBasicAuth(user, password) },
		http: &http.Client{
			Timeout:   cmp.Or(config.Timeout, time.Minute),
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, DisableKeepAlives: true},
			// Following one would turn a PUT into a GET that succeeds.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// locate returns the API's address. It derives none from an unusual AMQP port,
// because port 15672 may then belong to another broker.
func locate(text string, amqp broker.Endpoint) (*url.URL, error) {
	switch {
	case text != "":
		api, err := secret.ParseURL(text)
		if err == nil && (api.Scheme != "http" && api.Scheme != "https" || api.Hostname() == "") {
			err = errors.New("it must start with http:// or https:// and a host")
		}
		return api, err
	case amqp.Host == "":
		return nil, errors.New("it is required without an AMQP URL")
	case amqp.TLS == nil && cmp.Or(amqp.Port, "5672") == "5672":
		return &url.URL{Scheme: "http", Host: net.JoinHostPort(amqp.Host, "15672")}, nil
	case amqp.TLS != nil && cmp.Or(amqp.Port, "5671") == "5671":
		return &url.URL{Scheme: "https", Host: net.JoinHostPort(amqp.Host, "15671")}, nil
	default:
		return nil, errors.New("it is required, because the AMQP port is not the default one")
	}
}

// VHost is the vhost that the client reads.
func (c *Client) VHost() string { return c.vhost }

// StatusError is a refusal by the management API.
type StatusError struct {
	Method, URL string
	Status      int
	Reason      string
}

func (e *StatusError) Error() string {
	hint := map[int]string{
		http.StatusUnauthorized: "; check the login, the user's tags and its access to the vhost",
		http.StatusNotFound:     "; check the vhost and the management URL",
	}
	return fmt.Sprintf("%s %s: %d %s%s", e.Method, e.URL, e.Status, cmp.Or(e.Reason, http.StatusText(e.Status)), hint[e.Status])
}

// get fills out from path, in which "%s" stands for the vhost.
func (c *Client) get(ctx context.Context, path string, out any) error {
	return c.do(ctx, http.MethodGet, strings.Replace(path, "%s", url.PathEscape(c.vhost), 1), nil, out)
}

func (c *Client) do(ctx context.Context, method, path string, body []byte, out any) error {
	request, err := http.NewRequestWithContext(ctx, method, c.base+"/"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	c.login(request)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return fmt.Errorf("reach the management API: %w", err)
	}
	defer response.Body.Close()
	address, _, _ := strings.Cut(request.URL.String(), "?")
	if response.StatusCode >= http.StatusMultipleChoices {
		var refusal struct{ Reason string }
		_ = json.NewDecoder(io.LimitReader(response.Body, 4096)).Decode(&refusal) // the status says enough without it
		return &StatusError{Method: method, URL: address, Status: response.StatusCode, Reason: strings.TrimSpace(refusal.Reason)}
	}
	if out == nil {
		return nil
	}
	if err := json.NewDecoder(response.Body).Decode(out); err != nil {
		return fmt.Errorf("%s did not answer as RabbitMQ's management API does: %w", address, err)
	}
	return nil
}
