package declare

import (
	"testing"

	"pgregory.net/rapid"
)

func topicMatchesByDefinition(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return topicMatchesByDefinition(pattern[1:], key) || len(key) > 0 && topicMatchesByDefinition(pattern, key[1:])
	default:
		return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && topicMatchesByDefinition(pattern[1:], key[1:])
	}
}

func TestTopicMatchingFollowsItsDefinition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		list := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "", "*", "#"}), 0, 6)
		for range 50 {
			pattern, key := list.Draw(t, "pattern"), list.Draw(t, "key")
			if got, want := topicMatches(pattern, key), topicMatchesByDefinition(pattern, key); got != want {
				t.Fatalf("%q against %q: got %v", key, pattern, got)
			}
		}
	})
}

func TestAnExchangeOfUnknownKindMayReachAnyBoundQueue(t *testing.T) {
	layout, err := queueSpec(Queue{Name: "q", MaxBytes: 9, Bindings: []Binding{{Exchange: "theirs", Key: "k"}}}).Layout()
	if err != nil {
		t.Fatal(err)
	}
	var r record
	r.add(layout)
	if name, _ := r.BoundedQueue("theirs", "other", nil); name != "q" {
		t.Errorf("got %q", name)
	}
	if name, ok := r.BoundedQueue("unrelated", "k", nil); ok {
		t.Errorf("an unrelated exchange reaches %q", name)
	}
}

func TestDeclaringAgainDoesNotGrowTheRecord(t *testing.T) {
	var r record
	for range 3 {
		layout, err := queueSpec(Queue{Name: "q", Bindings: []Binding{{Exchange: "e", Headers: map[string]any{"a": []int{1}, "b": 2}}}}).Layout()
		if err != nil {
			t.Fatal(err)
		}
		r.add(layout)
	}
	if len(r.declared.Resources) != 7 || len(r.declared.Routes) != 1 {
		t.Fatalf("got %d resources and %d routes", len(r.declared.Resources), len(r.declared.Routes))
	}
}
