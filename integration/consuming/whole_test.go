package consuming

import (
	"reflect"
	"testing"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/consumer"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/topology"
)

func TestHeadersArriveWholeThroughAStream(t *testing.T) {
	queue := work()
	queue.Type = topology.Stream
	s := newScene(t, queue)
	headers := map[string]any{
		"tags": []any{"a", int64(1)}, "owner": map[string]any{"roles": []any{"admin"}}, "raw": []byte{0, 255}, "text": "plain",
	}
	var j journal
	s.consume(consumer.Config{}, j.note)
	s.send(surehop.Message{Headers: map[string]any{
		"tags": headers["tags"], "owner": headers["owner"], "raw": headers["raw"], "text": "plain", "BCC": []string{"secret"},
	}})
	j.awaitRuns(t, 1)
	if headers["x-stream-offset"] = int64(0); !reflect.DeepEqual(j.all()[0].Headers, headers) {
		t.Errorf("got %#v", j.all()[0].Headers)
	}
}

func TestPriorityDoesNotReorderAKey(t *testing.T) {
	queue := work()
	queue.Type, queue.MaxPriority = topology.Classic, 9
	s := newScene(t, queue)
	s.send(surehop.Message{ID: "first", OrderKey: "key"}, surehop.Message{ID: "second", OrderKey: "key", Priority: 9})
	s.send(surehop.Message{ID: "urgent", Priority: 5})
	var j journal
	s.consume(consumer.Config{Prefetch: 1}, j.note)
	j.awaitRuns(t, 3)
	rig.WantList(t, "runs", j.ids(), "urgent", "first", "second")
	rig.Want(t, "the priority that the handler sees", j.all()[2].Priority, 9)
}
