// Package operating tests readiness, telemetry, the test kit and the example
// services against a real broker.
package operating

import (
	"testing"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/publisher"
	"github.com/surehop/surehop/topology"
)

func TestMain(m *testing.M) { rig.Main(m) }

// connect dials url and declares queue.
func connect(t *testing.T, url string, hooks surehop.Hooks, queue topology.Queue) (*surehop.Client, *publisher.Publisher) {
	t.Helper()
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{url}, Hooks: hooks})
	testapp.WantCleanClose(t, client)
	testapp.Declare(t, client, topology.Spec{Exchanges: []topology.Exchange{{Name: "shop"}}, Queues: []topology.Queue{queue}})
	return client, testapp.Publisher(t, client, publisher.Config{})
}
