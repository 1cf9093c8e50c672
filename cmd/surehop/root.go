package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	neturl "net/url"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/admin"
	"github.com/surehop/surehop/internal/broker"
)

// app is one run of the program.
type app struct {
	console

	// getenv is asked late. As a flag's default, a password would show in the help.
	getenv  func(string) string
	started bool // the command line was understood

	urls          []string
	vhost         string
	managementURL string
	timeout       time.Duration
	database      databaseFlags
}

func (a *app) root() *cobra.Command {
	root := group("surehop", "Operate RabbitMQ and Surehop's outbox without losing messages",
		a.deadCommand(), a.topologyCommand(), a.doctorCommand(), a.publishCommand(), a.migrateCommand(), a.outboxCommand())
	root.Long = root.Short + ".\n\n" + exitCodes
	root.Version = version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		if a.timeout <= 0 {
			return errors.New("--timeout must be above zero")
		}
		return nil
	}
	root.SetOut(a.out)
	root.SetErr(a.err)
	flags := root.PersistentFlags()
	flags.StringArrayVar(&a.urls, "url", nil, "the broker's AMQP `URL`; repeat it for a cluster (default $AMQP_URL)")
	flags.StringVar(&a.vhost, "vhost", "", "the vhost, in place of the URL's")
	flags.DurationVar(&a.timeout, "timeout", 30*time.Second, "how long to wait for a connection, a confirm or the management API")
	flags.BoolVar(&a.json, "json", false, "print one JSON object per line")
	return root
}

// group is a command that only holds others. It refuses an unknown one.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %q?", args[0], similar[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

// command is a command that does something.
func (a *app) command(use, short string, args cobra.PositionalArgs, run func(context.Context, []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: args, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			a.started = true
			return run(cmd.Context(), args)
		},
	}
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		return build.Main.Version + " (" + build.GoVersion + ")"
	}
	return "unknown"
}

func (a *app) brokerURLs() []string {
	if url := a.getenv("AMQP_URL"); len(a.urls) == 0 && url != "" {
		return []string{url}
	}
	return a.urls
}

// brokerVHost is the vhost that the flags name, or nothing.
func (a *app) brokerVHost() string {
	for _, url := range a.brokerURLs() {
		if endpoint, err := broker.ParseURL(url); err == nil {
			return cmp.Or(a.vhost, endpoint.VHost)
		}
	}
	return a.vhost
}

// withBroker runs use with a connected client. A nil log is silent, because the
// command reports its own failures.
func (a *app) withBroker(ctx context.Context, log *zap.Logger, use func(*surehop.Client) error) error {
	urls := a.brokerURLs()
	if len(urls) == 0 {
		return failf(exitUsage, "no broker is named: pass --url or set AMQP_URL")
	}
	for _, url := range urls {
		endpoint, err := broker.ParseURL(url)
		if err != nil {
			return failf(exitUsage, "the AMQP URL: %w", err)
		}
		if first := a.brokerVHost(); a.vhost == "" && endpoint.VHost != first {
			return failf(exitUsage, "the AMQP URLs name different vhosts, %q and %q", first, endpoint.VHost)
		}
		if log == nil && len(endpoint.Ignored) > 0 { // or the client logs it
			a.notef("Ignored in the AMQP URL: %s", strings.Join(endpoint.Ignored, ", "))
		}
	}
	dialling, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	client, err := surehop.Dial(dialling, surehop.Config{URLs: urls, VHost: a.vhost, Name: "surehop-cli", Logger: cmp.Or(log, zap.NewNop())})
	if err != nil {
		return withCode(exitUnreachable, err)
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		_ = client.Close(closing) // use has had the result of all that it did
	}()
	return use(client)
}

func (a *app) managementFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.managementURL, "management-url", "",
		"the management API's `URL` (default $SUREHOP_MANAGEMENT_URL, or port 15672 of the broker)")
	return cmd
}

func (a *app) management() (*admin.Client, error) {
	config := admin.Config{URL: cmp.Or(a.managementURL, a.getenv("SUREHOP_MANAGEMENT_URL")), VHost: a.vhost, Timeout: a.timeout}
	if urls := a.brokerURLs(); len(urls) > 0 {
		config.AMQPURL = urls[0]
	}
	client, err := admin.New(config)
	if err != nil {
		return nil, failf(exitUsage, "%w (see --management-url and --url)", err)
	}
	return client, nil
}

// managementFailure tells an API that is out of reach from one that refused a request.
func managementFailure(err error) error {
	refusal, refused := errors.AsType[*admin.StatusError](err)
	if _, unanswered := errors.AsType[*neturl.Error](err); unanswered || refused && refusal.Status == http.StatusUnauthorized {
		return withCode(exitUnreachable, err)
	}
	return err
}
