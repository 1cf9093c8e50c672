package publishing

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/integration/internal/testapp"
	"github.com/surehop/surehop/integration/rig"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/publisher"
)

// wantRefusal checks that Dial gives up by itself, and says why.
func wantRefusal(t *testing.T, config surehop.Config, reason string) {
	t.Helper()
	_, err := surehop.Dial(within(t, 20*time.Second), config)
	if err == nil || errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), reason) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want %q", err, reason)
	}
}

func TestRefusalsEndDial(t *testing.T) {
	v := sharedVhost(t)
	wantRefusal(t, surehop.Config{URLs: []string{v.URL}, Password: "hunter2"}, "Login was refused")
	wantRefusal(t, surehop.Config{URLs: []string{v.Broker.URL()}, VHost: "/absent"}, `vhost "/absent"`)
	wantRefusal(t, surehop.Config{URLs: []string{v.NewUser(t, rig.FullAccess).URL}, VHost: "/"}, "refused for user")
}

// amqp091-go reports a cut during the login as a wrong password.
func TestCutDuringLoginIsRetried(t *testing.T) {
	v := sharedVhost(t)
	proxy, url := v.Proxy(t)
	proxy.CutAfter(20)
	result := make(chan error)
	go func() {
		client, err := surehop.Dial(rig.Context(t), surehop.Config{URLs: []string{url}})
		if err == nil {
			err = client.Close(t.Context())
		}
		result <- err
	}()
	rig.Eventually(t, "three dials", func() bool { return proxy.Accepted() >= 3 })
	proxy.Restore()
	rig.Must(t, <-result)
}

func TestDialMovesThroughTheURLsAndKeepsTheSecret(t *testing.T) {
	v := sharedVhost(t)
	user := v.SetPassword(t, v.NewUser(t, rig.FullAccess).Name, "hunter2")
	down, downURL := rig.NewProxy(t, user.URL)
	up, upURL := rig.NewProxy(t, user.URL)
	down.Refuse()
	core, logs := observer.New(zap.DebugLevel)

	_, err := surehop.Dial(within(t, 200*time.Millisecond), surehop.Config{URLs: []string{downURL}, Logger: zap.New(core)})
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), down.Addr()) {
		t.Errorf("got %v", err)
	}
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{downURL, " " + strings.Replace(upURL, "amqp", "AMQP", 1) + "\n"}, Logger: zap.New(core)})
	up.Refuse()
	up.Cut()
	rig.Eventually(t, "the loss", func() bool { return !client.Health().Publishing.Connected })
	unhealthy := client.Health().Err()
	down.Restore()
	rig.Must(t, testapp.Publisher(t, client, publisher.Config{}).Publish(t.Context(), toInbox(0)))

	if address := client.Health().Publishing.Address; address != down.Addr() || !strings.Contains(unhealthy.Error(), "publishing connection") {
		t.Errorf("connected to %s after %v", address, unhealthy)
	}
	if text := fmt.Sprintf("%v %v %+v %+v", err, unhealthy, client, logs.All()); logs.Len() == 0 || strings.Contains(text, "hunter2") {
		t.Errorf("shown: %s", text)
	}
}

func TestVhostSpellings(t *testing.T) {
	t.Parallel()
	server := rig.SharedBroker(t)
	for _, name := range []string{"spelt", "/spelt"} {
		_, err := server.AddVhost(t.Context(), name)
		rig.Must(t, err)
	}
	spellings := map[string]string{"/": "/", "/%2F": "/", "/spelt": "spelt", "//spelt": "/spelt"}
	for path := range spellings {
		testapp.DialConfig(t, surehop.Config{URLs: []string{"amqp://" + server.Addr() + path}, Name: "via " + path})
	}
	for path, vhost := range spellings {
		rig.Eventually(t, "both named connections in "+vhost, func() bool {
			connections, err := server.Connections(t.Context(), vhost)
			rig.Must(t, err)
			named := func(role string) bool {
				return slices.ContainsFunc(connections, func(c rig.Connection) bool { return c.ClientName == "via "+path+" ("+role+")" })
			}
			return named("publish") && named("consume")
		})
	}
}

func TestURLsThatWorkInAMQP091WorkHere(t *testing.T) {
	v := sharedVhost(t)
	for _, parameters := range []string{
		"frame_max=131072&heartbeat=0", "auth_mechanism=amqplain", "auth_mechanism=external&auth_mechanism=plain", "cacertfile=absent.pem",
	} {
		url := strings.Replace(v.URL, "guest:guest@", "guest@", 1) + "?" + parameters
		theirs, err := amqp.Dial(url)
		rig.Must(t, err)
		rig.Must(t, theirs.Close())
		client := testapp.Dial(t, url)
		rig.Must(t, testapp.Publisher(t, client, publisher.Config{}).Publish(t.Context(), toInbox(0)))
		conn, err := broker.Of(client).Publish.Conn(t.Context())
		if rig.Must(t, err); conn.User != "guest" {
			t.Errorf("%s: logged in as %q", parameters, conn.User)
		}
	}
}

func TestAFaultyEventHookDoesNotEndTheReconnecting(t *testing.T) {
	proxy, url := sharedVhost(t).Proxy(t)
	var events atomic.Int64
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{url}, Hooks: surehop.Hooks{Event: func(surehop.Event) {
		if events.Add(1)%2 == 0 {
			runtime.Goexit()
		}
		panic("a bug in the hook")
	}}})
	for round := range int64(2) {
		proxy.Cut()
		rig.Eventually(t, "both connections", func() bool { return events.Load() == 2*(round+1) && client.Health().Err() == nil })
	}
}

func TestCredentialsAreAskedOnEveryDial(t *testing.T) {
	v := sharedVhost(t)
	user := v.NewUser(t, rig.FullAccess)
	proxy, url := v.Proxy(t)
	var password atomic.Pointer[string]
	password.Store(&user.Password)
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{url}, Credentials: func(context.Context) (surehop.Credentials, error) {
		return surehop.Credentials{User: user.Name, Password: *password.Load()}, nil
	}})

	changed := v.SetPassword(t, user.Name, "p@ss/w#rd?%").Password
	proxy.Cut()
	rig.Eventually(t, "a refusal, which must not end the reconnecting", func() bool {
		return strings.Contains(fmt.Sprint(client.Health().Publishing.Err), "Login was refused")
	})
	password.Store(&changed)
	rig.Must(t, testapp.Publisher(t, client, publisher.Config{}).Publish(t.Context(), toInbox(0)))
}

func TestExpiringCredentialsAreRefreshedOnLiveConnections(t *testing.T) {
	v := sharedVhost(t)
	user := v.NewUser(t, rig.FullAccess)
	proxy, url := v.Proxy(t)
	client := testapp.DialConfig(t, surehop.Config{URLs: []string{url}, Credentials: func(context.Context) (surehop.Credentials, error) {
		return surehop.Credentials{User: user.Name, Password: user.Password, Expires: time.Now().Add(time.Second)}, nil
	}})
	rig.Eventually(t, "the broker to log four refreshes", func() bool {
		log, err := v.Broker.Log(t.Context())
		rig.Must(t, err)
		return strings.Count(log, "user '"+user.Name+"' updated secret") >= 4
	})
	rig.Must(t, testapp.Publisher(t, client, publisher.Config{}).Publish(t.Context(), toInbox(0)))
	if proxy.Accepted() != 2 {
		t.Errorf("%d connections were made", proxy.Accepted())
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := rig.PrivateBroker(t, rig.BrokerConfig{TLS: true})
	v := newVhost(t, server)
	file := func(name string, pem []byte) string {
		path := filepath.Join(t.TempDir(), name)
		rig.Must(t, os.WriteFile(path, pem, 0o600))
		return "&" + name + "=" + url.QueryEscape(path)
	}
	secure := "amqps://" + server.TLSAddr()
	trusting := secure + "?heartbeat=10" + file("cacertfile", server.TLS.CA)
	for name, config := range map[string]surehop.Config{
		"config":        {URLs: []string{"amqp://" + server.TLSAddr()}, TLS: server.TLS.Config()},
		"URL":           {URLs: []string{trusting}},
		"mutual config": {URLs: []string{secure}, TLS: server.TLS.MutualConfig(), ExternalAuth: true, User: "nobody", Password: "wrong"},
		"mutual URL":    {URLs: []string{trusting + "&auth_mechanism=external" + file("certfile", server.TLS.ClientCert) + file("keyfile", server.TLS.ClientKey)}},
	} {
		config.VHost = v.Name
		if err := errors.Join(testapp.Publisher(t, testapp.DialConfig(t, config), publisher.Config{}).PublishBatch(t.Context(), numbered(3, large))...); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if config.TLS != nil && config.TLS.ServerName != server.TLS.Config().ServerName {
			t.Errorf("%s: the caller's TLS config was changed", name)
		}
	}
	wantRefusal(t, surehop.Config{URLs: []string{secure}}, "certificate")
	wantRefusal(t, surehop.Config{URLs: []string{"amqps://" + server.Addr()}}, "TLS handshake")
	wantRefusal(t, surehop.Config{URLs: []string{trusting}, ExternalAuth: true}, "403")
}
