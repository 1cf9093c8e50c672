package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.uber.org/goleak"

	"github.com/surehop/surehop/surehoptest"
)

// Patience is how long a test waits for something that must happen. It is long because
// it decides only how soon a broken test fails.
const Patience = time.Minute

// shared holds the servers that Main closes.
var shared struct {
	sync.Mutex
	servers []io.Closer
}

// Main is a test package's TestMain. It runs the tests, ends the shared servers, and
// fails if a goroutine is left.
func Main(m *testing.M, options ...goleak.Option) {
	code := m.Run()
	shared.Lock()
	for _, server := range shared.servers {
		if err := server.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "close a shared server:", err)
			code = 1
		}
	}
	shared.Unlock()
	if code == 0 {
		if err := goleak.Find(options...); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// share returns a function that gives every test the same server, started on first use.
func share[S io.Closer](start func(context.Context) (S, error)) func(testing.TB) S {
	once := sync.OnceValues(func() (S, error) {
		server, err := start(context.Background())
		if err == nil {
			shared.Lock()
			defer shared.Unlock()
			shared.servers = append(shared.servers, server)
		}
		return server, err
	})
	return func(t testing.TB) S {
		t.Helper()
		server, err := once()
		Must(t, err)
		return server
	}
}

// own starts a server that ends with the test.
func own[S io.Closer](t testing.TB, start func(context.Context) (S, error)) S {
	t.Helper()
	server, err := start(t.Context())
	Must(t, err)
	t.Cleanup(func() { Must(t, server.Close()) })
	return server
}

var sharedBroker = share(func(ctx context.Context) (*Broker, error) { return StartBroker(ctx, BrokerConfig{}) })

// SharedBroker returns the broker behind NewVhost. Tests must not stop it or raise alarms on it.
func SharedBroker(t testing.TB) *Broker {
	t.Helper()
	return sharedBroker(t)
}

// PrivateBroker starts a broker for one test to configure or break. It costs some seconds.
func PrivateBroker(t testing.TB, cfg BrokerConfig) *Broker {
	t.Helper()
	return own(t, func(ctx context.Context) (*Broker, error) { return StartBroker(ctx, cfg) })
}

// PrivateCluster starts a three-node cluster for one test.
func PrivateCluster(t testing.TB, cfg BrokerConfig) *Cluster {
	t.Helper()
	return own(t, func(ctx context.Context) (*Cluster, error) { return StartCluster(ctx, 3, cfg) })
}

// StartProxy puts a fault proxy before the server that rawURL names,
// and returns it with the same URL through the proxy.
func StartProxy(rawURL string) (*surehoptest.Proxy, string, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, "", errors.New("the URL to proxy is malformed") // err would show its password
	}
	proxy, err := surehoptest.NewProxy(u.Host)
	if err != nil {
		return nil, "", err
	}
	u.Host = proxy.Addr()
	return proxy, u.String(), nil
}

// NewProxy is StartProxy for a proxy that ends with the test.
func NewProxy(t testing.TB, rawURL string) (*surehoptest.Proxy, string) {
	t.Helper()
	proxy, proxied, err := StartProxy(rawURL)
	Must(t, err)
	t.Cleanup(proxy.Close)
	return proxy, proxied
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Context returns a context that ends after Patience or with the test. It works in
// clean-up functions too.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until done reports true, and ends the test if that takes longer than
// Patience. what completes "timed out waiting for".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(2*time.Millisecond),
		backoff.WithMaxInterval(100*time.Millisecond), backoff.WithMaxElapsedTime(Patience))
	for !done() {
		pause := pauses.NextBackOff()
		if pause == backoff.Stop {
			t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Await returns the next value from ch, and ends the test if that takes longer than Patience.
func Await[T any](t testing.TB, what string, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(Patience):
		t.Fatalf("timed out waiting for %s", what)
	}
	return value
}

// Want ends the test unless got equals want.
func Want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// WantList ends the test unless got holds exactly want, in order.
func WantList[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// uniqueName returns a name that is valid for a vhost, a user and a database.
func uniqueName() string { return "t" + strings.ToLower(rand.Text()[:12]) }
