package identity

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/surehop/surehop/internal/wire"
)

func pagesOnRecord() int {
	origins.mu.RLock()
	defer origins.mu.RUnlock()
	return len(origins.byPage)
}

func TestOriginLastsAsLongAsACopyOfTheID(t *testing.T) {
	consumer := &Consumer{Scope: "q"}
	var kept wire.Message
	for i := range 100_000 {
		m := wire.Message{ID: strings.Repeat("x", 1+i%255)}
		consumer.Begin(t.Context(), 1).Add(&m, m.ID)
		if i == 500 {
			kept = m
		}
	}
	for deadline := time.Now().Add(time.Minute); pagesOnRecord() > 4; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatalf("%d pages are on record, and only one ID is in use", pagesOnRecord())
		}
	}
	if from := originOf(&kept); from == nil || from.scope != "q" {
		t.Errorf("the origin of a kept message is %v", from)
	}
	for range 100_000 {
		if from := originOf(&wire.Message{ID: strings.Repeat("x", blockSize)}); from != nil {
			t.Fatalf("a producer's ID has the origin %v", from)
		}
	}
}
