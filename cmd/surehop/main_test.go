package main

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// runOffline runs commands that end before they connect to anything.
func runOffline(t *testing.T, env map[string]string, args ...string) (code int, output string) {
	t.Helper()
	var text strings.Builder
	a := &app{in: strings.NewReader(""), out: &text, err: &text, getenv: func(name string) string { return env[name] }}
	code = a.run(t.Context(), args)
	return code, text.String()
}

func TestMistakesAreNamedAndShowNoPassword(t *testing.T) {
	const url = "amqp://app:hunter2@mq/"
	for line, want := range map[string]string{
		"dead lst billing":                                `did you mean "list"`,
		"dead list":                                       "at least 1 arg",
		"dead list billing":                               "set AMQP_URL",
		"dead purge billing --error=":                     "--error is empty",
		"dead purge billing":                              "--all",
		"dead purge billing --limit 5":                    "--all",
		"dead purge billing --id=":                        "an ID is empty",
		"dead list q --url amqp://mq/a --url amqp://mq/b": "different vhosts",
		"dead purge billing --limit 0":                    "above zero",
		"dead purge billing --older-than 7":               "such as 30s",
		"dead list q --url amqp://app:1/hunter2@mq":       "ambiguous",
		url:                                     "unknown command",
		"doctor " + url:                         "unknown command",
		"doctor --timeout " + url:               "invalid argument",
		"doctor -u" + url:                       "unknown shorthand",
		"doctor":                                "--management-url",
		"topology graph " + url:                 "amqp://app:***@mq",
		"publish x":                             "[exchange key]",
		"publish -k q --id 1":                   "--id-field",
		"publish -k q -H a x":                   "name=value",
		"outbox retry":                          "or --all",
		"outbox retry app:hunter2@tcp(db)/shop": "not a row number",
		"migrate":                               "set DATABASE_URL",
		"migrate --print --db oracle://app:hunter2@db":        "must start with",
		"migrate --print --db postgres://app:1/hunter2@db":    "ambiguous",
		"migrate --print --db postgres://a:hunter2@db?port=x": "the driver refuses it",
		"migrate --print --db app:hunter2@tcp(db)":            "the driver refuses it",
		"outbox status --db sqlite:testdata/absent.db":        "absent.db",
	} {
		code, output := runOffline(t, nil, strings.Fields(line)...)
		if code != exitUsage || !strings.Contains(output, want) || strings.Contains(output, "hunter2") {
			t.Errorf("surehop %s: exit %d:\n%s", line, code, output)
		}
	}
}

func TestCommandsThatNeedNoServer(t *testing.T) {
	env := map[string]string{"AMQP_URL": "amqp://app:hunter2@mq/", "DATABASE_URL": "mysql://app:hunter2@db/shop"}
	for line, want := range map[string]string{
		"--help":                           "130  interrupted",
		"outbox relay --help":              "$DATABASE_URL",
		"--version":                        "surehop version ",
		"completion bash":                  "__start_surehop",
		"__complete dead re":               "replay",
		"__complete topology plan x":       "yaml",
		"migrate --print --table-prefix p": "poutbox",
		"topology graph ../../topology/specfile/testdata/shop.yaml": `-.->|"unroutable"|`,
	} {
		code, output := runOffline(t, env, strings.Fields(line)...)
		if code != 0 || !strings.Contains(output, want) || strings.Contains(output, "hunter2") {
			t.Errorf("surehop %s: exit %d:\n%s", line, code, output)
		}
	}
}

func TestEscapedTextIsHarmlessAndJSONKeepsItsValue(t *testing.T) {
	harmless := func(text string) bool {
		return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) })
	}
	rapid.Check(t, func(t *rapid.T) {
		text, raw := rapid.String().Draw(t, "text")+"\u009b\u202e\U000e0041", rapid.SliceOf(rapid.Byte()).Draw(t, "raw")
		if got := escape(text + string(raw)); !harmless(got) {
			t.Fatalf("got %q", got)
		}
		var line strings.Builder
		var back string
		if err := (&console{out: &line}).writeJSON(text); err != nil || json.Unmarshal([]byte(line.String()), &back) != nil ||
			back != text || !harmless(strings.TrimSuffix(line.String(), "\n")) {
			t.Fatalf("got %q, %v", line.String(), err)
		}
	})
	if got := escape("naïve 注文\x1b[2J\xff"); got != `naïve 注文\x1b[2J\xff` {
		t.Errorf("got %s", got)
	}
}

func TestEveryHeaderValueCanBeWrittenAsJSON(t *testing.T) {
	headers := map[string]any{"a": []any{math.NaN(), float32(math.Inf(1)), float32(0.1), time.Date(20000, 1, 1, 0, 0, 0, 0, time.UTC)}}
	if got, err := json.Marshal(encodable(headers)); string(got) != `{"a":["NaN","+Inf",0.1,"20000-01-01T00:00:00Z"]}` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestTheIDFieldIsTakenAsWritten(t *testing.T) {
	for text, want := range map[string]string{
		`{"n": "007"}`: "007", `{"n": 12345678901234567890}`: "12345678901234567890",
		`{"n": null}`: "", `{"n": {}}`: "", `{"N": 1}`: "", `[1]`: "", `{"n": 1} x`: "", "{\"n\": \"\xe9\"}": "",
	} {
		if got, err := parseLine([]byte(text), "n"); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
}
