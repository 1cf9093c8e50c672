// Package testapp sets up the parts of an application for a test: clients, publishers,
// topology and running loops. Each part ends with the test, and any error fails it.
package testapp

import (
	"context"
	"testing"
	"time"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

// closeTimeout is short because many tests end with a broken link, where Close uses all of it.
const closeTimeout = 2 * time.Second

// DialConfig returns a connected client. It logs to the test, unless config has a Logger.
// The test may end with work unfinished; [WantCleanClose] forbids that.
func DialConfig(t testing.TB, config surehop.Config) *surehop.Client {
	t.Helper()
	if config.Logger == nil {
		config.Logger = Logger(t)
	}
	client, err := surehop.Dial(rig.Context(t), config)
	rig.Must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = client.Close(ctx)
	})
	return client
}

// Dial is [DialConfig] with default settings.
func Dial(t testing.TB, urls ...string) *surehop.Client {
	t.Helper()
	return DialConfig(t, surehop.Config{URLs: urls})
}

// DialStrict is [Dial] with [WantCleanClose].
func DialStrict(t testing.TB, urls ...string) *surehop.Client {
	t.Helper()
	client := Dial(t, urls...)
	WantCleanClose(t, client)
	return client
}

// WantCleanClose closes client when the test ends, and fails the test if Close does.
func WantCleanClose(t testing.TB, client *surehop.Client) {
	t.Cleanup(func() { rig.Must(t, client.Close(rig.Context(t))) })
}

// Publisher returns a publisher, which closes with its client.
func Publisher(t testing.TB, client *surehop.Client, config publisher.Config) *publisher.Publisher {
	t.Helper()
	pub, err := publisher.New(client, config)
	rig.Must(t, err)
	return pub
}

// DialPublisher returns a publisher with a client of its own.
func DialPublisher(t testing.TB, url string, config publisher.Config) *publisher.Publisher {
	t.Helper()
	return Publisher(t, Dial(t, url), config)
}

// Declare declares spec through client.
func Declare(t testing.TB, client *surehop.Client, spec topology.Spec) {
	t.Helper()
	rig.Must(t, topology.Declare(rig.Context(t), client, spec))
}
