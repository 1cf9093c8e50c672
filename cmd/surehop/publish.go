package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/publisher"
)

// publishing is the publish command.
type publishing struct {
	*app

	template surehop.Message
	headers  []string
	bodyFile string
	idField  string
}

func (a *app) publishCommand() *cobra.Command {
	p := &publishing{app: a}
	cmd := a.command("publish [BODY]", "Publish BODY, or each line of JSON Lines on standard input, and wait for the confirms", cobra.MaximumNArgs(1), p.run)
	cmd.Example = "  surehop publish -e shop -k order.placed '{\"order\":42}'\n  surehop publish -e shop -k order.placed --id-field order < orders.jsonl"
	flags := cmd.Flags()
	flags.StringVarP(&p.template.Exchange, "exchange", "e", "", "the exchange; without one, --key names a queue")
	flags.StringVarP(&p.template.RoutingKey, "key", "k", "", "the routing key")
	flags.StringVar(&p.template.ID, "id", "", "the ID of a single message (default a new UUID)")
	flags.StringVar(&p.idField, "id-field", "", "take each line's message ID from this top-level `field`")
	flags.StringVar(&p.template.OrderKey, "order-key", "", "keep the messages in order under this key")
	flags.StringVar(&p.template.Type, "type", "", "the type property")
	flags.StringVar(&p.template.ContentType, "content-type", "", "the content type (default application/json for JSON Lines)")
	flags.StringArrayVarP(&p.headers, "header", "H", nil, "a text header as `name=value`; can be repeated")
	flags.StringVar(&p.bodyFile, "body-file", "", "publish the bytes of this `file` as one message; - is standard input")
	cmd.MarkFlagsOneRequired("exchange", "key")
	return cmd
}

func (p *publishing) run(ctx context.Context, args []string) error {
	single := len(args) > 0 || p.bodyFile != ""
	if err := p.prepare(args, single); err != nil {
		return withCode(exitUsage, err)
	}
	return p.withBroker(ctx, nil, func(client *surehop.Client) error {
		pub, err := publisher.New(client, publisher.Config{Timeout: p.timeout})
		if err != nil {
			return err
		}
		if single {
			return p.publishOne(ctx, pub)
		}
		return p.publishLines(ctx, pub)
	})
}

// prepare completes and checks the template.
func (p *publishing) prepare(args []string, single bool) (err error) {
	p.template.Headers = map[string]any{}
	for _, header := range p.headers {
		name, value, found := strings.Cut(header, "=")
		if !found || name == "" {
			return fmt.Errorf("--header %q is not name=value", header)
		}
		p.template.Headers[name] = value
	}
	switch {
	case len(args) > 0 && p.bodyFile != "":
		return errors.New("give BODY or --body-file, not both")
	case single && p.idField != "":
		return errors.New("--id-field is for JSON Lines; use --id for one message")
	case !single && p.template.ID != "":
		return errors.New("--id would make every line a duplicate of the first; use --id-field")
	case !single:
		p.template.ContentType = cmp.Or(p.template.ContentType, "application/json")
	case len(args) > 0:
		p.template.Body = []byte(args[0])
	default:
		p.template.Body, err = p.readBody()
	}
	return cmp.Or(err, p.template.Validate())
}

func (p *publishing) readBody() ([]byte, error) {
	source := p.in
	if p.bodyFile != "-" {
		file, err := os.Open(p.bodyFile)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	body, err := io.ReadAll(io.LimitReader(source, maxBody+1))
	if len(body) > maxBody {
		return nil, errTooLong
	}
	return body, err
}

func (p *publishing) publishOne(ctx context.Context, pub *publisher.Publisher) error {
	confirmation, err := pub.PublishAsync(ctx, p.template)
	if err == nil {
		err = confirmation.Wait(ctx)
	}
	if err != nil {
		return err
	}
	return p.result(published{Confirmed: 1, ID: confirmation.ID()}, "Confirmed %s.", confirmation.ID())
}

// published is the command's result in JSON.
type published struct {
	Confirmed int    `json:"confirmed"`
	ID        string `json:"id,omitempty"`
}

// inFlight is a line that waits for its confirm.
type inFlight struct {
	*publisher.Confirmation

	line int
}

// publishLines stops reading at the first failure, and then waits for the result
// of each line that it has sent.
func (p *publishing) publishLines(ctx context.Context, pub *publisher.Publisher) error {
	if isTerminal(p.in) {
		p.notef("Type one JSON value per line; end with Ctrl-D.")
	}
	reading, stop := context.WithCancel(ctx)
	defer stop()
	lines, bar := readLines(reading, p.in, p.idField), p.progress("publishing")
	var waiting []inFlight
	var result tally
	for lines != nil || len(waiting) > 0 {
		var oldest <-chan struct{}
		if len(waiting) > 0 {
			oldest = waiting[0].Done()
		}
		select {
		case <-oldest:
			result.record(waiting[0].line, waiting[0].Err())
			waiting = waiting[1:]
			if !isTerminal(p.in) {
				_ = bar.Add(1)
			}
		case next, more := <-lines:
			if !more {
				lines = nil
			} else if confirmation, err := p.send(ctx, pub, next); err != nil {
				result.record(next.number, err)
			} else {
				waiting, result.lastSent = append(waiting, inFlight{confirmation, next.number}), next.number
			}
		case <-ctx.Done():
			for _, sent := range waiting {
				result.record(sent.line, sent.Wait(ctx))
			}
			waiting, result.first = nil, cmp.Or(result.first, ctx.Err())
		}
		if result.first != nil {
			lines = nil
		}
	}
	_ = bar.Clear()
	return cmp.Or(p.result(published{Confirmed: result.confirmed}, "Confirmed %s.", count(result.confirmed, "message")), result.err())
}

func (p *publishing) send(ctx context.Context, pub *publisher.Publisher, next line) (*publisher.Confirmation, error) {
	if next.err != nil {
		return nil, withCode(exitUsage, next.err)
	}
	message := p.template
	message.ID, message.Body = next.id, next.body
	return pub.PublishAsync(ctx, message)
}

// tally counts the results of the lines.
type tally struct {
	confirmed, failed int
	lastSent          int
	firstLine         int
	first             error // of the lowest line that failed
}

func (t *tally) record(line int, err error) {
	if err == nil {
		t.confirmed++
		return
	}
	if t.failed++; t.first == nil || line < t.firstLine {
		t.firstLine, t.first = line, fmt.Errorf("line %d: %w", line, err)
	}
}

func (t *tally) err() error {
	switch {
	case t.first == nil:
		return nil
	case t.lastSent == 0:
		return fmt.Errorf("%w\nnothing was sent", t.first)
	default:
		return fmt.Errorf("%w\n%s failed, and nothing after line %d was sent", t.first, count(t.failed, "line"), t.lastSent)
	}
}
