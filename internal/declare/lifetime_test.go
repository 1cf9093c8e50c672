package declare

import (
	"fmt"
	"testing"
)

func TestAFinishedConsumerLeavesNothingInTheRecord(t *testing.T) {
	var r record
	for i := range 100 {
		name := fmt.Sprint("reply-", i)
		layout, err := Queue{Name: name, Temporary: true, AutoDelete: true, Bindings: []Binding{{Exchange: name}}}.layout()
		if err != nil {
			t.Fatal(err)
		}
		entities := []Entity{{QueueEntity, name}, {ExchangeEntity, name}}
		r.add(layout)
		r.use(entities)
		r.learn(layout, r.ownExchanges(layout))
		r.release(entities)
	}
	left := len(r.lifetimes) + len(r.used) + len(r.finished)
	for _, g := range []graph{r.declared, r.known} {
		left += len(g.Resources) + len(g.Routes) + len(g.index) + len(g.from) + len(g.routes)
	}
	if left > 0 {
		t.Fatalf("the record has %d entries", left)
	}
}
