// Package contract_test keeps internal/simbroker true to RabbitMQ. Each script runs on the
// model and then on a real broker, and the two transcripts must be equal.
//
// A transcript has a line for each step, with what could be seen once the step had taken
// effect. The model is at rest when its bubble is. A real broker gives no such sign, so it
// is watched until it shows the model's line. Whatever it does beyond that shows in a later
// line, or at the end, when all connections close and the queues are read out.
//
// Run with -v to read the transcripts.
package contract_test

import (
	"flag"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/simbroker"
)

func TestMain(m *testing.M) {
	// The scripts mostly wait for the broker, so more of them run than there are cores.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

// target is a broker that scripts run on.
type target interface {
	// restrict returns the way in for a user who has p on no name.
	restrict(p simbroker.Permission) endpoint
	// record adds a step's line to the transcript, when the step has taken effect.
	record(line func() string)
}

// compare runs a script on both brokers.
func compare(t *testing.T, name string, script func(*session)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		var transcript []string
		synctest.Test(t, func(t *testing.T) {
			m := &model{Broker: simbroker.New(simbroker.Config{CommitTime: time.Millisecond})}
			defer m.Close()
			play(t, m, endpoint{simbroker.URL, m.Client("script").Dial}, script)
			transcript = m.transcript
		})
		t.Log("the model's transcript:\n" + strings.Join(transcript, "\n"))
		r := &rabbit{t: t, vhost: rig.NewVhost(t), expected: transcript}
		play(t, r, endpoint{url: r.vhost.URL}, script)
		if len(r.expected) > 0 {
			t.Errorf("RabbitMQ's transcript ends before: %s", r.expected[0])
		}
	})
}

// compareKinds runs a script that starts with the queue q, once for a quorum and once for a classic queue.
func compareKinds(t *testing.T, name string, args table, script func(*session)) {
	for _, kind := range []string{"quorum", "classic"} {
		compare(t, name+"/"+kind, func(s *session) {
			s.declare("q", kind, args)
			script(s)
		})
	}
}

// ownNames are the parts of errors that differ from run to run.
var ownNames = regexp.MustCompile(`(vhost|for user) '[^']*'`)

func anonymous(line string) string { return ownNames.ReplaceAllString(line, "$1") }

type model struct {
	*simbroker.Broker

	transcript []string
}

func (m *model) restrict(p simbroker.Permission) endpoint {
	client := m.Client("without " + string(p))
	client.Deny(p, ".*")
	return endpoint{simbroker.URL, client.Dial}
}

func (m *model) record(line func() string) {
	time.Sleep(time.Second) // longer than the scripts' short TTLs
	m.transcript = append(m.transcript, anonymous(line()))
}

type rabbit struct {
	t        *testing.T
	vhost    *rig.Vhost
	expected []string
}

func (r *rabbit) restrict(p simbroker.Permission) endpoint {
	permissions := rig.FullAccess
	*map[simbroker.Permission]*string{
		simbroker.Configure: &permissions.Configure, simbroker.Write: &permissions.Write, simbroker.Read: &permissions.Read,
	}[p] = ""
	return endpoint{url: r.vhost.NewUser(r.t, permissions).URL}
}

func (r *rabbit) record(line func() string) {
	if len(r.expected) == 0 {
		r.t.Fatalf("the model's transcript ends before: %s", line())
	}
	var got string
	want := r.expected[0]
	r.expected = r.expected[1:]
	defer func() {
		if got != want {
			r.t.Errorf("the transcripts differ\n   model: %s\nRabbitMQ: %s", want, got)
		}
	}()
	rig.Eventually(r.t, "RabbitMQ to do as the model did", func() bool {
		got = anonymous(line())
		return got == want
	})
}
