package admin

import (
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestNewFindsTheAPIAndShowsNoPassword(t *testing.T) {
	for config, want := range map[Config]string{
		{AMQPURL: "amqp://app:hunter2@mq/shop"}:                               "http://mq:15672/api shop app",
		{AMQPURL: "amqps://app:hunter2@[::1]:5671"}:                           "https://[::1]:15671/api / app",
		{AMQPURL: "amqp://app:hunter2@mq:1/a", URL: "https://ui/mq/#/queues"}: "https://ui/mq/api a app",
		{AMQPURL: "amqp://app:x@mq/a", URL: "http://ops:hunter2@ui/api/"}:     "http://ui/api a ops",
		{URL: "http://ui", VHost: "b"}:                                        "http://ui/api b guest",
		{AMQPURL: "amqp://app:hunter2@mq:5673"}:                               "not the default one",
		{URL: "ops:hunter2@ui:15672"}:                                         "must start with http://",
		{URL: "http://ops:1/hunter2@ui"}:                                      "ambiguous",
		{}:                                                                    "required",
	} {
		client, err := New(config)
		got := fmt.Sprint(err)
		if err == nil {
			request := &http.Request{Header: http.Header{}}
			client.login(request)
			user, _, _ := request.BasicAuth()
			got = fmt.Sprintf("%s %s %s %+v", client.base, client.VHost(), user, *client)
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%+v: got %s, want %s", config, got, want)
		}
	}
}

func TestHTTPSTrustsTheAuthorityOfTheAMQPURL(t *testing.T) {
	api := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer api.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	for query, trusted := range map[string]bool{"": false, "&cacertfile=" + url.QueryEscape(authority): true} {
		// The broker's name is not the API's.
		client, err := New(Config{AMQPURL: "amqps://mq?server_name_indication=mq.internal" + query, URL: api.URL})
		if err != nil {
			t.Fatal(err)
		}
		err = client.get(t.Context(), "vhosts/%s", nil)
		if _, refused := errors.AsType[*tls.CertificateVerificationError](err); (err == nil) != trusted || refused == trusted {
			t.Errorf("with %q: %v", query, err)
		}
	}
}

// Versions and cluster sizes differ here; a real broker covers the other checks.
func TestQueueChecksFollowTheVersionAndTheCluster(t *testing.T) {
	for _, c := range []struct {
		major, nodes, members int
		kind                  string
		args, policy          table
		want                  []Check
	}{
		{4, 1, 1, "quorum", nil, nil, []Check{DeliveryLimit}},
		{3, 1, 1, "quorum", nil, nil, nil},
		{4, 1, 1, "quorum", table{"x-delivery-limit": -1.0}, nil, nil},
		{3, 1, 1, "quorum", table{"x-delivery-limit": -1.0}, nil, []Check{DeliveryLimit}},
		{4, 1, 1, "quorum", table{"x-delivery-limit": -1.0}, table{"delivery-limit": 5.0}, []Check{DeliveryLimit}},
		{3, 1, 1, "quorum", table{"x-overflow": "reject-publish"}, table{"overflow": "drop-head", "max-length": 2.0}, []Check{LengthLimit}},
		{3, 1, 0, "classic", table{"x-overflow": "reject-publish"}, table{"overflow": "drop-head", "max-length": 2.0}, nil},
		{3, 3, 3, "quorum", nil, nil, nil},
		{3, 3, 1, "quorum", nil, nil, []Check{UnreplicatedQueue}},
		{4, 3, 1, "stream", table{"x-max-length-bytes": 9.0}, nil, []Check{UnreplicatedQueue}},
		{3, 3, 0, "classic", nil, table{"ha-mode": "all"}, nil},
		{4, 3, 0, "classic", nil, table{"ha-mode": "all"}, []Check{UnreplicatedQueue}},
		{4, 1, 0, "classic", nil, nil, nil},
	} {
		d := doctor{
			major: c.major, nodes: make([]struct{ Name string }, c.nodes),
			live:  &state{policies: []policy{{Name: "p", Definition: c.policy}}},
			stats: map[string]queueStats{"q": {Members: make([]string, c.members)}},
		}
		d.queue(resource{Name: "q", Type: c.kind, Durable: true, Policy: "p", Arguments: c.args})
		var got []Check
		for _, finding := range d.Findings {
			got = append(got, finding.Check)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAChannelWithConfirmsIsNotJudgedByAStaleMode(t *testing.T) {
	for confirms, want := range []int{1, 0} {
		d := doctor{channels: make([]channel, 1)}
		d.channels[0].Stats.Publish, d.channels[0].Stats.Confirm = 2, int64(confirms)
		if d.clients("/"); len(d.Findings) != want {
			t.Errorf("after %d confirms: got %v", confirms, d.Findings)
		}
	}
}
