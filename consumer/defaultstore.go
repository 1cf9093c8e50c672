package consumer

import (
	"runtime"
	"sync"
	"weak"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/idempotency"
)

// defaultStores has the memory store that the consumers of one scope on one client
// share. It keeps neither the client nor the store alive.
var defaultStores = struct {
	sync.Mutex

	byScope map[clientScope]weak.Pointer[idempotency.Memory]
}{byScope: map[clientScope]weak.Pointer[idempotency.Memory]{}}

type clientScope struct {
	client weak.Pointer[surehop.Client]
	scope  string
}

// defaultStore returns the store for a consumer whose Config has none. The store of
// a temporary queue lasts as long as its consumers, and any other as the client.
func defaultStore(client *surehop.Client, scope string, temporary bool) *idempotency.Memory {
	key := clientScope{weak.Make(client), scope}
	defaultStores.Lock()
	defer defaultStores.Unlock()
	if store := defaultStores.byScope[key].Value(); store != nil {
		return store
	}
	store, _ := idempotency.NewMemory(idempotency.MemoryConfig{}) // the zero config is valid
	if scope == "" {                                              // a server-named queue has one consumer
		return store
	}
	defaultStores.byScope[key] = weak.Make(store)
	runtime.AddCleanup(store, forgetDefaultStore, key)
	if !temporary {
		runtime.AddCleanup(client, func(*idempotency.Memory) {}, store) // holds store until then
	}
	return store
}

func forgetDefaultStore(key clientScope) {
	defaultStores.Lock()
	defer defaultStores.Unlock()
	if defaultStores.byScope[key].Value() == nil {
		delete(defaultStores.byScope, key)
	}
}
