package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/integration/rig"
)

func TestPublishOneBody(t *testing.T) {
	s := newShell(t)
	s.plainQueue("q")
	s.run(0, "publish", "-k", "q", "--id", "one", "-H", "tenant=a=b", "--type", "greeting", "hello").says("Confirmed one.")
	const raw = "\xff\xfe\x00 \r\n"
	ids := records[struct{ ID string }](s.piping(raw).run(0, "publish", "-k", "q", "--body-file", "-", "--json"))
	got := s.v.Drain(t, "q")
	equal(t, len(got), 2)
	equal(t, []any{got[0].MessageId, string(got[0].Body), got[0].Headers["tenant"], got[0].Type, got[0].DeliveryMode}, []any{"one", "hello", "a=b", "greeting", amqp.Persistent})
	equal(t, []string{got[1].MessageId, string(got[1].Body)}, []string{ids[0].ID, raw})
	s.run(1, "publish", "-k", "absent", "hello").says("unroutable")
}

func TestPublishLines(t *testing.T) {
	s := newShell(t)
	s.plainQueue("q")
	var lines strings.Builder
	var ids []string
	for i := range 5000 {
		fmt.Fprintf(&lines, "{\"n\": %d}\r\n", i)
		ids = append(ids, fmt.Sprint(i))
	}
	s.piping("\uFEFF"+lines.String()+"\r\n").run(0, "publish", "-k", "q", "--id-field", "n").says("Confirmed 5000 messages.")
	equal(t, s.v.DrainIDs(s.t, "q"), ids)

	s.piping("1\r\n\n2\n{oops\n4\n").run(2, "publish", "-k", "q").says("Confirmed 2 messages.", "line 4: it is not one JSON value", "nothing after line 3 was sent")
	got := s.v.Drain(t, "q")
	equal(t, []any{len(got), string(got[0].Body), got[0].ContentType}, []any{2, "1", "application/json"})
	s.piping(lines.String()).run(1, "publish", "-k", "absent").says("Confirmed 0 messages.", "line 1: ", "unroutable")
}

func TestPublishSendsLinesAsTheyComeAndEndsOnAnInterrupt(t *testing.T) {
	s := newShell(t)
	s.plainQueue("q")
	cmd := s.command("publish", "-k", "q")
	stdin, err := cmd.StdinPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	_, err = io.WriteString(stdin, "{}\n{}\n")
	rig.Must(t, err)
	rig.Eventually(t, "the messages", func() bool { return s.v.Depth(t, "q") == 2 })
	rig.Must(t, cmd.Process.Signal(os.Interrupt))
	_ = cmd.Wait()
	equal(t, cmd.ProcessState.ExitCode(), 130)
}
