package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/admin"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
	"github.com/surehop/surehop/topology"
	"github.com/surehop/surehop/topology/specfile"
)

func (a *app) topologyCommand() *cobra.Command {
	return group("topology", "Compare, apply and draw a YAML or JSON spec, or RabbitMQ's definitions.json",
		a.managementFlag(a.fileCommand("plan", "Show how the broker differs from FILE", a.plan)),
		a.managementFlag(a.yesFlag(a.fileCommand("apply", "Create what FILE has and the broker lacks; delete nothing", a.apply))),
		a.fileCommand("graph", "Print FILE as a Mermaid flowchart", a.graph))
}

func (a *app) fileCommand(name, short string, act func(context.Context, specfile.File) error) *cobra.Command {
	cmd := a.command(name+" FILE", short, cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		config := specfile.Config{VHost: a.brokerVHost()}
		var file specfile.File
		var err error
		if args[0] == "-" {
			file, err = specfile.Read(a.in, config)
		} else {
			file, err = specfile.Load(args[0], config)
		}
		if err != nil {
			return withCode(exitUsage, err)
		}
		for _, part := range file.Skipped {
			a.notef("Left out: %s", escape(part))
		}
		return act(ctx, file)
	})
	cmd.ValidArgsFunction = cobra.FixedCompletions([]string{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt)
	return cmd
}

func (a *app) plan(ctx context.Context, file specfile.File) error {
	api, err := a.management()
	if err != nil {
		return err
	}
	changes, err := api.Plan(ctx, file)
	if err != nil {
		return managementFailure(err)
	}
	rows, pending := a.table("ACTION", "KIND", "NAME", "DETAIL"), 0
	for _, c := range changes {
		if err := rows.row(c, string(c.Action), c.Kind, c.Name, c.Detail); err != nil {
			return err
		}
		if c.Pending() {
			pending++
		}
	}
	if err := rows.flush(); err != nil {
		return err
	}
	if pending > 0 {
		return failf(exitFound, "%s in vhost %q", count(pending, "difference"), api.VHost())
	}
	a.notef("Vhost %q has all that the file describes.", api.VHost())
	return nil
}

func (a *app) apply(ctx context.Context, file specfile.File) error {
	return a.withBroker(ctx, nil, func(client *surehop.Client) error {
		conn, err := broker.Of(client).Consume.Conn(ctx)
		if err != nil {
			return err
		}
		adapted, skips := admin.Adapt(file, conn.Version())
		for _, skip := range skips {
			a.notef("Skipped in %s %q: %s", skip.Kind, skip.Name, escape(skip.Detail))
		}
		return a.create(ctx, client, adapted)
	})
}

func (a *app) create(ctx context.Context, client *surehop.Client, file specfile.File) error {
	// An exclusive queue would end with this program, and may be in a service's hands.
	file.Spec.Queues = slices.DeleteFunc(file.Spec.Queues, func(q topology.Queue) bool { return declare.Queue(q).IsExclusive() })
	layout, err := declare.LayoutOf(file.Spec.Exchanges, file.Spec.Queues)
	if err != nil {
		return err
	}
	api, policies, err := a.policiesToSet(ctx, file)
	if err != nil {
		return err
	}
	err = topology.Declare(ctx, client, file.Spec)
	if _, conflicts := errors.AsType[*topology.ConflictError](err); conflicts {
		return withCode(exitFound, err)
	} else if err != nil {
		return err
	}
	var refusals []error
	for _, policy := range policies {
		err := api.SetPolicy(ctx, policy)
		if refusal, ok := errors.AsType[*admin.StatusError](err); ok && refusal.Status == http.StatusBadRequest {
			refusals = append(refusals, err)
		} else if err != nil {
			return managementFailure(err)
		}
	}
	kinds := map[topology.EntityKind]int{}
	for _, r := range layout.Resources {
		if !r.Existing {
			kinds[r.Kind]++
		}
	}
	done := struct {
		Exchanges   int `json:"exchanges"`
		Queues      int `json:"queues"`
		Bindings    int `json:"bindings"`
		PoliciesSet int `json:"policies_set"`
	}{kinds[topology.ExchangeEntity], kinds[topology.QueueEntity], len(layout.Routes), len(policies) - len(refusals)}
	err = a.result(done, "In place: %s, %s, %s. Policies set: %d.",
		count(done.Exchanges, "exchange"), count(done.Queues, "queue"), count(done.Bindings, "binding"), done.PoliciesSet)
	return errors.Join(append(refusals, err)...)
}

// policiesToSet returns the file's policies that the broker lacks or has
// otherwise, once the user has agreed to them.
func (a *app) policiesToSet(ctx context.Context, file specfile.File) (*admin.Client, []specfile.Policy, error) {
	if len(file.Policies) == 0 {
		return nil, nil, nil
	}
	api, err := a.management()
	if err != nil {
		return nil, nil, err
	}
	changes, err := api.Plan(ctx, specfile.File{Policies: file.Policies})
	if err != nil {
		return nil, nil, managementFailure(err)
	}
	var policies []specfile.Policy
	var names []string
	for _, policy := range file.Policies {
		if slices.ContainsFunc(changes, func(c admin.Change) bool { return c.Pending() && c.Name == policy.Name }) {
			policies, names = append(policies, policy), append(names, policy.Name)
		}
	}
	if len(policies) > 0 {
		err = a.confirm(ctx, fmt.Sprintf("set the policies %q, whose limits can delete messages from existing queues", names))
	}
	return api, policies, err
}

func (a *app) graph(_ context.Context, file specfile.File) error {
	chart, err := file.Spec.Mermaid()
	if err != nil {
		return err
	}
	if a.json {
		return a.writeJSON(map[string]string{"mermaid": chart})
	}
	_, err = io.WriteString(a.out, chart)
	return err
}
