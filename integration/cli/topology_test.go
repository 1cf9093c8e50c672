package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surehop/surehop/admin"
	"github.com/surehop/surehop/integration/rig"
)

const spec = `
exchanges:
  - name: shop
    bindings: [{exchange: amq.topic, key: "shop.#"}]
queues:
  - name: billing
    retry: []
    max_bytes: 5_000_000_000
    bindings:
      - {exchange: shop, key: order.*}
      - {exchange: amq.headers, headers: {tenant: 7, rate: 0.5}}
  - name: cache
    temporary: true
    bindings: [{exchange: shop}]
`

func (s shell) plan(code int, path string) (lines []string) {
	s.t.Helper()
	for _, c := range records[admin.Change](s.run(code, "topology", "plan", path, "--json")) {
		lines = append(lines, fmt.Sprintf("%s %s %s: %s\n", c.Action, c.Kind, c.Name, c.Detail))
	}
	return lines
}

func TestPlanThenApplyLeavesNoDifference(t *testing.T) {
	s := newShell(t)
	path := s.file(spec)
	equal(t, s.plan(3, path), []string{
		"create exchange shop: topic\n",
		"create queue billing.dead: quorum\n", "create queue billing.crashes: quorum\n", "create queue billing: quorum\n",
		"create binding amq.topic -> exchange shop: key \"shop.#\"\n",
		"create binding shop -> queue billing: key \"order.*\"\n",
		`create binding amq.headers -> queue billing: key "", arguments {"rate":0.5,"tenant":7,"x-match":"all"}` + "\n",
	})
	for range 2 {
		s.piping(spec).run(0, "topology", "apply", "-").says("1 exchange, 3 queues, 3 bindings")
		equal(t, s.plan(0, path), nil)
	}
	s.run(2, "topology", "apply", s.file("queues:\n- name: a\n  durabel: true")).says(`line 3: unknown field "durabel"`)
}

func TestPlanShowsEveryDifferenceAndApplyDeletesNothing(t *testing.T) {
	s := newShell(t)
	ch := s.v.Channel(t)
	rig.Must(t, ch.ExchangeDeclare("shop", "direct", false, false, false, false, nil))
	for _, name := range []string{"billing", "old"} {
		_, err := ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-max-length": 5, "x-message-ttl": 1000})
		rig.Must(t, err)
	}
	rig.Must(t, ch.QueueBind("billing", "stale", "shop", false, nil))
	s.v.SetPolicy(t, "cap", "^(billing|new)$", map[string]any{"max-length": 3})
	s.v.SetPolicy(t, "all", "^(?!amq|billing|old|shop|new)", map[string]any{"message-ttl": 9})

	path := s.file(`
exchanges: [{name: shop}]
queues:
  - {name: billing, type: classic, bare: true, max_length: 6, bindings: [{exchange: typo}]}`)
	equal(t, s.plan(3, path), []string{
		"conflict exchange shop: durable: wanted true, found false\n",
		"conflict exchange shop: type: wanted \"topic\", found \"direct\"\n",
		"conflict queue billing: x-max-length: wanted 6, found 5\n",
		"conflict queue billing: x-message-ttl: wanted none, found 1000\n",
		"missing exchange typo: the file uses it but does not declare it\n",
		"create binding typo -> queue billing: key \"\"\n",
		`governed exchange typo: policy "all" may set {"message-ttl":9}` + "\n",
		`governed queue billing: policy "cap" sets {"max-length":3}` + "\n",
		"extra queue old: classic\n",
		"extra binding shop -> queue billing: key \"stale\"\n",
		`extra policy all: "^(?!amq|billing|old|shop|new)" {"message-ttl":9}` + "\n",
		`extra policy cap: "^(billing|new)$" {"max-length":3}` + "\n",
	})
	s.run(3, "topology", "apply", path).says(`exchange "shop"`, `queue "billing"`, `"typo" does not exist`)

	path = s.file("queues: [{name: new, type: classic, bare: true}]")
	s.run(3, "topology", "plan", path).says("ACTION KIND NAME DETAIL", `governed queue new policy "cap"`, "1 difference")
	s.run(0, "topology", "apply", path)
	s.run(0, "topology", "plan", path).says("extra exchange shop", "extra queue old", "extra binding shop -> queue billing", "extra policy cap")
}

func TestExportedDefinitionsRebuildAVhost(t *testing.T) {
	source := newShell(t)
	source.run(0, "topology", "apply", source.file(spec))
	_, err := source.v.Channel(t).QueueDeclare("legacy", true, false, false, false, nil)
	rig.Must(t, err)
	source.v.SetPolicy(t, "cap/1", "^legacy$", map[string]any{"max-length": 3})
	export := func(path string) string {
		var definitions json.RawMessage
		rig.Must(t, source.v.Broker.API(rig.Context(t), http.MethodGet, path, nil, &definitions))
		return source.file(string(definitions))
	}
	source.run(0, "topology", "plan", export("definitions")).says(`Left out: the section "users"`)

	target, path := shellOn(t, rig.NewVhost(t)), export(rig.Path("definitions", source.v.Name))
	target.v.SetPolicy(t, "cap/1", "^legacy$", map[string]any{"max-length": 4})
	target.run(3, "topology", "plan", path).says("update policy cap/1 definition.max-length: wanted 3, found 4")
	target.run(4, "topology", "apply", path).says("cap/1", "--yes")
	if _, exists := target.v.Queue(t, "legacy"); exists {
		t.Fatal("a declined apply created a queue")
	}
	target.run(0, "topology", "apply", path, "--yes").says("Policies set: 1")
	target.run(0, "topology", "apply", path).says("Policies set: 0")
	target.run(0, "topology", "plan", path)
	target.run(0, "topology", "plan", target.file(spec))
}

const exportOf3 = `{
"rabbit_version": "3.12.14",
"policies": [
  {"name": "mirror", "pattern": ".*", "apply-to": "all", "priority": 0,
   "definition": {"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "automatic", "ha-promote-on-failure": "when-synced"}},
  {"name": "cap", "pattern": "^orders$", "apply-to": "queues", "priority": 1,
   "definition": {"ha-mode": "all", "max-length": 5, "queue-mode": "lazy"}}],
"exchanges": [{"name": "shop", "type": "topic", "durable": true, "auto_delete": false, "internal": false, "arguments": {}}],
"queues": [{"name": "orders", "durable": true, "auto_delete": false, "arguments": {"x-queue-mode": "lazy"%s}}],
"bindings": [{"source": "shop", "destination": "orders", "destination_type": "queue", "routing_key": "#", "arguments": {}}]}`

func TestDefinitionsFromRabbitMQ3ApplyOnEveryVersion(t *testing.T) {
	s := newShell(t)
	path := s.file(fmt.Sprintf(exportOf3, ""))
	plan, applied := s.run(3, "topology", "plan", path), s.run(0, "topology", "apply", path, "--yes")
	var policies []struct{ Definition map[string]any }
	rig.Must(t, s.v.Broker.API(rig.Context(t), http.MethodGet, rig.Path("policies", s.v.Name), nil, &policies))
	if strings.HasPrefix(rig.RabbitMQVersion(), "3.") {
		applied.says("Policies set: 2")
		equal(t, strings.Count(fmt.Sprint(policies), "ha-mode"), 2)
	} else {
		plan.says("skip policy cap ha-mode", "skip policy mirror ha-mode, ha-params, ha-promote-on-failure, ha-sync-mode")
		applied.says(`Skipped in policy "cap": ha-mode`, "nothing is left", "Policies set: 1")
		equal(t, fmt.Sprint(policies), "[{map[max-length:5 queue-mode:lazy]}]")
	}
	s.run(0, "topology", "plan", path)
	s.run(0, "topology", "apply", path).says("Policies set: 0")
}

func TestMirroringArgumentsInDefinitionsAreLeftOut(t *testing.T) {
	s := newShell(t)
	_, err := s.v.Channel(t).QueueDeclare("orders", true, false, false, false, amqp.Table{"x-queue-mode": "lazy", "x-ha-policy": "all"})
	rig.Must(t, err)
	path := s.file(fmt.Sprintf(exportOf3, `, "x-ha-policy": "all"`))
	s.run(0, "topology", "apply", path, "--yes").says(`Left out: the argument "x-ha-policy" of queue "orders"`)
	s.run(0, "topology", "plan", path)
}

func TestARefusedPolicyDoesNotStopTheOthers(t *testing.T) {
	s := newShell(t)
	path := s.file(`{"policies": [
		{"name": "plugin", "pattern": "a", "definition": {"federation-upstream-set": "all"}},
		{"name": "cap", "pattern": "b", "definition": {"max-length": 5}}]}`)
	s.run(1, "topology", "apply", path, "--yes").says(`set policy "plugin"`, "Policies set: 1")
	equal(t, s.plan(3, path), []string{`create policy plugin: "a" {"federation-upstream-set":"all"}` + "\n"})
}
