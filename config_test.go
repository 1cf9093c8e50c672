package surehop

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"pgregory.net/rapid"
)

func TestURLsAsPeoplePasteThem(t *testing.T) {
	for url, want := range map[string]string{
		"amqp://broker":                       "guest:guest broker:5672 /",
		"  amqp://u:p@broker:1/v\r\n":         "u:p broker:1 v",
		"\uFEFFAMQPS://u:p@broker":            "u:p broker:5671 /",
		"amqp://u:p@[::1]":                    "u:p [::1]:5672 /",
		"amqp://u:p@[::1]:1/":                 "u:p [::1]:1 /",
		"amqp://u:p@ss@broker/%2F":            "u:p@ss broker:5672 /",
		"amqp://u:a%2Fb:c@broker//test":       "u:a/b:c broker:5672 /test",
		"amqp://u:@broker//":                  "u: broker:5672 /",
		"amqp://u:p@broker/a%40b?heartbeat=9": "u:p broker:5672 a@b",
	} {
		e, err := Config{}.endpoint(url)
		if got := fmt.Sprintf("%s:%s %s %s", e.User, e.Password, e.Address(), e.VHost); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", url, got, err, want)
		}
	}
}

func TestFieldsReplacePartsOfTheURL(t *testing.T) {
	config := Config{User: "a@b", Password: "p/#?%", VHost: "/v", TLS: &tls.Config{MinVersion: tls.VersionTLS13}, Heartbeat: time.Minute}
	e, err := config.endpoint("amqp://u:p@broker/other?heartbeat=1")
	if got := fmt.Sprintf("%s:%s %s %s %v", e.User, e.Password, e.Address(), e.VHost, e.Heartbeat); err != nil || got != "a@b:p/#?% broker:5671 /v 1m0s" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestBadURLsNameTheCauseAndNotThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                      "empty",
		`"amqp://u:hunter2@broker"`:             "quotes",
		"u:hunter2@broker":                      "amqp://",
		"http://u:hunter2@broker":               "amqp://",
		"amqp://u:12/hunter2@broker":            "%2F",
		"amqp://u:hunter2#1@broker":             "%23",
		"amqp://u:hunter2?1@broker":             "%3F",
		"amqp://u:hunter2%zz@broker":            "%25",
		"amqp://u:hunter2 x@broker":             "white space",
		"amqp://u:hunter2":                      "port",
		"amqp://u:hunter2:broker:5672":          "@ after the password",
		"amqp://u:hunter2@::1":                  "brackets",
		"amqp://u:hunter2@a,b":                  "several hosts",
		"amqp://u:hunter2@a,amqp://u:p@b":       "several URLs",
		"amqp://u:hunter2@broker:99999":         "port",
		"amqp://u:p@broker/hunter2@host":        "ambiguous",
		"amqp://u:12?a=hunter2@broker":          "ambiguous",
		"amqp://broker?auth_mechanism=hunter2":  "auth_mechanism",
		"amqp://broker?heartbeat=hunter2":       "heartbeat",
		"amqps://broker?cacertfile=absent.pem":  "absent.pem",
		"amqp://broker?auth_mechanism=external": "needs TLS",
	} {
		config := Config{URLs: []string{url}}
		_, err := config.settings()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(fmt.Sprint(err, config), "hunter2") {
			t.Errorf("%q: got %v, want %q", url, err, want)
		}
	}
}

func TestPrintedConfigHasNoPassword(t *testing.T) {
	config := Config{URLs: []string{"amqp://u:hunter2@broker/v"}, Password: "hunter2"}
	credentials := Credentials{User: "broker", Password: "hunter2"}
	var texts []string
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		texts = append(texts, fmt.Sprintf(verb, config), fmt.Sprintf(verb, &config), fmt.Sprintf(verb, credentials))
	}
	marshalled, err := json.Marshal(struct {
		Config      Config
		Credentials Credentials
	}{config, credentials})
	if err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	slog.New(slog.NewTextHandler(&log, nil)).Info("starting", "config", config)
	for _, text := range append(texts, string(marshalled), log.String()) {
		if strings.Contains(text, "hunter2") || !strings.Contains(text, "broker") {
			t.Errorf("printed %s", text)
		}
	}
}

func TestAURLMeansWhatItDoesInAMQP091(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pick := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, label) }
		for range 50 {
			scheme := pick("scheme", "amqp", "amqps", "AMQP")
			parameters := []string{
				"heartbeat=7", "heartbeat=0", "channel_max=9", "connection_timeout=1500", "connection_timeout=-1", "frame_max=131072",
				"auth_mechanism=PLAIN", "auth_mechanism=amqplain", "auth_mechanism=external&auth_mechanism=plain",
				"locale=en_US", "flag", "a=1;b=2", "x=%zz", "server_name_indication=mq", "certfile=&keyfile=", "certfile=/home/a@b/c.pem",
			}
			if scheme != "amqps" {
				parameters = []string{pick("parameter", parameters...), "cacertfile=absent.pem", "keyfile=absent.pem", "verify=verify_peer"}
			}
			url := scheme + "://" + pick("login", "", "u@", "u:@", ":token@", "u:p@", "a%40b:p%2F@", "u:p@ss@") +
				pick("host", "", "broker", "broker:", ":5673", "10.0.0.1:1", "[::1]", "[fe80::1%25eth0]:5673", "my_host") +
				pick("path", "", "/", "//", "///", "///v", "/%2f", "/v", "/v/", "//v", "/a/b", "/a%20b", "/caf\u00e9\u00a0x")
			if query := rapid.SliceOfN(rapid.SampledFrom(parameters), 0, 3).Draw(t, "query"); len(query) > 0 {
				url += "?" + strings.Join(query, "&")
			}
			url += pick("fragment", "", "#", "#note")

			want, err := amqp.ParseURI(url)
			if err != nil {
				t.Fatalf("%q is no valid case: %v", url, err)
			}
			e, err := Config{}.endpoint(url)
			if err != nil {
				t.Fatalf("%q: %v", url, err)
			}
			got := fmt.Sprint([]any{e.User, e.Password, e.Address(), e.VHost, e.TLS != nil, e.ChannelMax, e.ConnectTimeout.Milliseconds()})
			address := net.JoinHostPort(want.Host, strconv.Itoa(want.Port))
			if want := fmt.Sprint([]any{want.Username, want.Password, address, want.Vhost, want.Scheme == "amqps", want.ChannelMax, max(want.ConnectionTimeout, 0)}); got != want {
				t.Fatalf("%q: got %s, want %s", url, got, want)
			}
		}
	})
}

func TestWhatAURLHasInVainIsLoggedWithoutValues(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	url := "amqp://u:hunter2@broker/v?frame_max=131072&password=hunter2&hunter2&cacertfile=hunter2.pem&channel_max=9#hunter2"
	if _, err := (Config{URLs: []string{url, "amqp://broker/v"}, Logger: zap.New(core)}).settings(); err != nil {
		t.Fatal(err)
	}
	text := fmt.Sprint(logs.All()[0].ContextMap())
	for part, want := range map[string]bool{"frame_max": true, "cacertfile": true, "#": true, "channel_max": false, "hunter2": false} {
		if strings.Contains(text, part) != want || logs.Len() != 1 {
			t.Errorf("%q in the log should be %v; %d entries: %s", part, want, logs.Len(), text)
		}
	}
}

func TestTheURLsOfAConfigShareOneVhost(t *testing.T) {
	config := Config{URLs: []string{"amqp://a/shop", "amqp://b"}}
	if _, err := config.settings(); err == nil || !strings.Contains(err.Error(), `"shop"`) {
		t.Errorf("got %v", err)
	}
	config.VHost = "shop"
	if _, err := config.settings(); err != nil {
		t.Errorf("with Config.VHost: %v", err)
	}
}

func TestAUserFieldWithoutAPasswordIsRefused(t *testing.T) {
	if _, err := (Config{User: "billing"}).endpoint("amqp://broker"); err == nil || !strings.Contains(err.Error(), "no password") {
		t.Errorf("got %v", err)
	}
}

// captureSlog collects what slog.Default is given during the test.
func captureSlog(t *testing.T) *bytes.Buffer {
	var log bytes.Buffer
	before := slog.Default()
	t.Cleanup(func() { slog.SetDefault(before) })
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	return &log
}

func TestWarningsGoToSlogUnlessThereIsALogger(t *testing.T) {
	for logger, heard := range map[*zap.Logger]bool{nil: true, zap.NewNop(): false} {
		log := captureSlog(t)
		ctx, cancel := context.WithCancel(t.Context())
		dials := 0
		_, err := Dial(ctx, Config{URLs: []string{"amqp://u:hunter2@127.0.0.1"}, Logger: logger, DialContext: func(context.Context, string, string) (net.Conn, error) {
			if dials++; dials == 2 {
				cancel()
			}
			return nil, errors.New("no route")
		}})
		cancel()
		if text := log.String(); err == nil || strings.Contains(text, "no route") != heard || strings.Contains(text, "hunter2") {
			t.Errorf("got %v, and the log %q", err, text)
		}
	}
}

func TestACallbackThatDoesNotReturnIsAFailure(t *testing.T) {
	for want, leave := range map[string]func(){"panic: a bug": func() { panic("a bug") }, "Goexit": runtime.Goexit} {
		for _, inCredentials := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				config := Config{URLs: []string{"amqp://127.0.0.1"}, Logger: zap.NewNop()}
				config.DialContext = func(context.Context, string, string) (_ net.Conn, _ error) { leave(); return }
				if inCredentials {
					config.Credentials = func(context.Context) (_ Credentials, _ error) { leave(); return }
				}
				if _, err := Dial(ctx, config); err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("Dial: got %v, want %q", err, want)
				}
			})
		}
		checks := map[string]func(context.Context) error{"database": func(context.Context) error { leave(); return nil }}
		if err := (ReadinessConfig{Checks: checks}).check(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("readiness: got %v, want %q", err, want)
		}
	}
}
