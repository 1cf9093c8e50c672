// Package cli runs the built surehop command against real servers.
package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

// binary is in the repository's bin folder, where a later run finds it up to date.
var binary string

func TestMain(m *testing.M) {
	var err error
	if binary, err = filepath.Abs("../../bin/surehop-under-test"); err == nil {
		build := exec.Command("go", "-C", "../..", "build", "-buildvcs=false", "-o", binary, "./cmd/surehop")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "build the command:", err)
		os.Exit(1)
	}
	rig.Main(m)
}

// shell is a test's way to run the command. Its environment holds nothing but
// the addresses of the test's own servers.
type shell struct {
	t     *testing.T
	v     *rig.Vhost
	env   []string
	stdin string
}

func newShell(t *testing.T) shell {
	t.Helper()
	t.Parallel()
	return shellOn(t, rig.NewVhost(t))
}

func shellOn(t *testing.T, v *rig.Vhost) shell {
	return shell{t: t, v: v, env: []string{"AMQP_URL=" + v.URL, "SUREHOP_MANAGEMENT_URL=" + v.Broker.ManagementURL()}}
}

func (s shell) piping(stdin string) shell {
	s.stdin = stdin
	return s
}

func (s shell) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(rig.Context(s.t), binary, args...)
	cmd.Env = s.env
	return cmd
}

type output struct {
	t              *testing.T
	code           int
	stdout, stderr string
}

func (s shell) try(args ...string) output {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(s.stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		s.t.Fatal(err)
	}
	return output{s.t, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// run expects the exit code, and output without terminal controls.
func (s shell) run(code int, args ...string) output {
	s.t.Helper()
	o := s.try(args...)
	if o.code != code || strings.ContainsAny(o.stdout+o.stderr, "\x1b\r\a\u009b\u202e") {
		s.t.Fatalf("surehop %q: exit %d, want %d\n%s%s", args, o.code, code, o.stdout, o.stderr)
	}
	return o
}

// onTerminal runs the command on a pseudo-terminal. Once it has asked its
// question, answer gives what to type.
func (s shell) onTerminal(answer func() string, args ...string) output {
	s.t.Helper()
	cmd := s.command(args...)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 100})
	rig.Must(s.t, err)
	defer terminal.Close()
	var screen strings.Builder
	for err == nil && !strings.Contains(screen.String(), "[y/N]") {
		_, err = io.CopyN(&screen, terminal, 1)
	}
	_, _ = io.WriteString(terminal, answer())
	_, _ = io.Copy(&screen, terminal) // ends in an error once the command has gone
	_ = cmd.Wait()
	return output{t: s.t, code: cmd.ProcessState.ExitCode(), stdout: screen.String()}
}

// says expects each part in the output, where any run of white space is one space.
func (o output) says(parts ...string) output {
	o.t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(o.stdout+o.stderr), " "), part) {
			o.t.Errorf("want %q in:\n%s%s", part, o.stdout, o.stderr)
		}
	}
	return o
}

func records[T any](o output) (all []T) {
	o.t.Helper()
	for line := range strings.Lines(o.stdout) {
		var record T
		rig.Must(o.t, json.Unmarshal([]byte(line), &record))
		all = append(all, record)
	}
	return all
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		same := 0
		for same < min(len(g), len(w)) && g[same] == w[same] {
			same++
		}
		from := max(0, same-200)
		t.Fatalf("from byte %d of %d and %d:\ngot  %.1000s\nwant %.1000s", from, len(g), len(w), g[from:], w[from:])
	}
}

func (s shell) file(text string) string {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), "file")
	rig.Must(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (s shell) declare(spec topology.Spec) *surehop.Client {
	s.t.Helper()
	client := testapp.DialStrict(s.t, s.v.URL)
	testapp.Declare(s.t, client, spec)
	return client
}

// plainQueue declares a queue that costs the broker little.
func (s shell) plainQueue(name string) {
	s.declare(topology.Spec{Queues: []topology.Queue{{Name: name, Type: topology.Classic, Bare: true}}})
}

func TestFailuresToConnectShowNoPassword(t *testing.T) {
	s := newShell(t)
	user := s.v.NewUser(t, rig.FullAccess)
	wrong := strings.Replace(user.URL, user.Password, "hunter2", 1)
	proxy, refusing := rig.NewProxy(t, wrong)
	proxy.Refuse()
	api := strings.Replace(s.v.Broker.ManagementURL(), "guest:guest", user.Name+":hunter2", 1)
	for _, args := range [][]string{
		{"dead", "list", "q", "--url", wrong},
		{"publish", "-k", "q", "x", "--url", refusing, "--timeout", "200ms"},
		{"doctor", "--management-url", api},
		{"doctor", "--management-url", "http://app:hunter2@" + proxy.Addr()},
		{"migrate", "--db", "postgres://app:hunter2@" + proxy.Addr() + "/shop"},
		{"outbox", "status", "--db", "mysql://app:hunter2@" + proxy.Addr() + "/shop"},
	} {
		if o := s.run(5, args...); strings.Contains(o.stdout+o.stderr, "hunter2") {
			t.Errorf("%q shows the password: %s", args, o.stderr)
		}
	}
}

func TestTheLibrarysLogStaysOutOfTheOutput(t *testing.T) {
	s := newShell(t)
	proxy, url := s.v.Proxy(t)
	proxy.Refuse()
	o := s.run(5, "dead", "list", "q", "--url", url+"?cacertfile=ca.pem", "--timeout", "200ms").says("Ignored in the AMQP URL: cacertfile")
	equal(t, strings.Count(o.stdout+o.stderr, "\n"), 2)
}
