package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/surehop/surehop/topology"
)

// Check names one way to lose messages.
type Check string

// The checks that Doctor makes.
const (
	NonDurableExchange   Check = "non-durable-exchange"
	NonDurableQueue      Check = "non-durable-queue"
	TransientMessages    Check = "transient-messages"
	UnreplicatedQueue    Check = "unreplicated-queue"
	DeliveryLimit        Check = "delivery-limit"
	MessageTTL           Check = "message-ttl"
	LengthLimit          Check = "length-limit"
	DeadLetterNowhere    Check = "dead-letter-nowhere"
	AtMostOnceDeadLetter Check = "at-most-once-dead-letter"
	AutoAck              Check = "auto-ack"
	NoConfirms           Check = "no-confirms"
	DroppedUnroutable    Check = "dropped-unroutable"
)

// Finding is one place where messages can be lost.
type Finding struct {
	Check Check `json:"check"`
	// Kind is "exchange", "queue", "channel" or "vhost".
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

// Report is what Doctor found.
type Report struct {
	Findings []Finding
	// Unchecked says which checks could not be made, and why.
	Unchecked []string
}

// Doctor lists the ways in which the vhost can lose messages, whichever clients
// use it. What it says of messages, consumers and channels comes from the
// broker's statistics, which lag by some seconds and need the monitoring tag.
func (c *Client) Doctor(ctx context.Context) (Report, error) {
	live, err := c.state(ctx)
	if err != nil {
		return Report{}, err
	}
	d := doctor{live: live, bound: map[string]bool{}, stats: map[string]queueStats{}}
	for _, b := range live.bindings {
		d.bound[b.Source] = true
	}
	if err := d.observe(ctx, c); err != nil {
		return Report{}, err
	}
	for _, entity := range live.order {
		if entity.Kind == topology.ExchangeEntity {
			d.exchange(live.resources[entity])
		} else {
			d.queue(live.resources[entity])
		}
	}
	d.clients(c.vhost)
	return d.Report, nil
}

type doctor struct {
	Report

	live      *state
	bound     map[string]bool // the exchanges that have a binding
	major     int             // of RabbitMQ's version
	nodes     []struct{ Name string }
	stats     map[string]queueStats
	vhosts    []traffic
	channels  []channel
	consumers []consumer
}

type queueStats struct {
	Name    string
	Members []string
	// These four are sampled together. The count of all messages is not, so on a
	// busy queue it cannot be compared with them.
	InMemory        int64 `json:"messages_ram"`
	Persistent      int64 `json:"messages_persistent"`
	Bytes           int64 `json:"message_bytes"`
	PersistentBytes int64 `json:"message_bytes_persistent"`
	// Effective has the operator policy merged in.
	Effective      table  `json:"effective_policy_definition"`
	OperatorPolicy string `json:"operator_policy"`
}

// traffic is what has been published through a vhost or a channel.
type traffic struct {
	Name  string
	Stats struct {
		Publish, Confirm int64
		Dropped          int64 `json:"drop_unroutable"`
	} `json:"message_stats"`
}

type channel struct {
	traffic

	User                   string
	Confirm, Transactional bool
}

type consumer struct {
	Tag         string `json:"consumer_tag"`
	AckRequired bool   `json:"ack_required"`
	Queue       struct{ Name string }
}

// observe reads the statistics, and notes those that the broker withholds.
func (d *doctor) observe(ctx context.Context, c *Client) error {
	var overview struct {
		Version      string `json:"rabbitmq_version"`
		DisableStats bool   `json:"disable_stats"`
	}
	var queues []queueStats
	for _, request := range []struct {
		path, without string
		out           any
	}{
		{"overview", "", &overview},
		{"queues/%s", "", &queues},
		{"nodes?columns=name", "replication, and the channels of other users", &d.nodes},
		{"vhosts", "dropped unroutable messages", &d.vhosts},
		{"vhosts/%s/channels", "publishing without confirms", &d.channels},
		{"consumers/%s", "auto-ack consumers", &d.consumers},
	} {
		err := c.get(ctx, request.path, request.out)
		if refusal, ok := errors.AsType[*StatusError](err); ok && request.without != "" && refusal.Status < http.StatusInternalServerError {
			d.Unchecked = append(d.Unchecked, fmt.Sprintf("%s: %v", request.without, err))
		} else if err != nil {
			return err
		}
	}
	if overview.DisableStats {
		d.Unchecked = append(d.Unchecked, "transient and dropped messages, and operator policies: the broker's statistics are switched off")
	}
	d.major = parseRelease(overview.Version).major
	for _, q := range queues {
		d.stats[q.Name] = q
	}
	return nil
}

func (d *doctor) exchange(e resource) {
	found := Finding{Check: NonDurableExchange, Kind: "exchange", Name: e.Name, Fix: "delete it, and declare it durable and without auto-delete"}
	switch {
	case !e.Durable:
		found.Problem = "a restart deletes it with its bindings"
	case e.AutoDelete:
		found.Problem = "it is deleted with its last binding"
	default:
		return
	}
	d.Findings = append(d.Findings, found)
}

func (d *doctor) clients(vhost string) {
	const catchUnroutable = "publish with the mandatory flag and handle returns, or give the exchange an alternate exchange"
	for _, c := range d.consumers {
		if !c.AckRequired {
			d.Findings = append(d.Findings, Finding{
				AutoAck, "queue", c.Queue.Name,
				fmt.Sprintf("consumer %q uses auto-ack, so a crash loses all that it was sent", c.Tag), "ack each message after handling it",
			})
		}
	}
	for _, ch := range d.channels {
		// A new channel's counts can show before its mode does.
		if ch.Stats.Publish > 0 && ch.Stats.Confirm == 0 && !ch.Confirm && !ch.Transactional {
			d.Findings = append(d.Findings, Finding{
				NoConfirms, "channel", ch.Name,
				fmt.Sprintf("user %q has published %d messages on it without confirms", ch.User, ch.Stats.Publish),
				"put the channel in confirm mode, and resend what is not confirmed",
			})
		}
		if ch.Stats.Dropped > 0 {
			d.Findings = append(d.Findings, Finding{
				DroppedUnroutable, "channel", ch.Name,
				fmt.Sprintf("%d messages of user %q matched no binding and were dropped", ch.Stats.Dropped, ch.User), catchUnroutable,
			})
		}
	}
	for _, v := range d.vhosts {
		if v.Name == vhost && v.Stats.Dropped > 0 {
			d.Findings = append(d.Findings, Finding{
				DroppedUnroutable, "vhost", vhost,
				fmt.Sprintf("%d messages matched no binding and were dropped since its statistics began", v.Stats.Dropped), catchUnroutable,
			})
		}
	}
}
