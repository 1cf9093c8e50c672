package surehoptest

import (
	"bytes"
	"context"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/identity"
	"github.com/surehop/surehop/internal/wire"
)

// sealed is a message in a form that nobody else can change.
type sealed struct{ envelope, body []byte }

// seal gives msg an ID if it has none, and checks it as a publisher does.
func seal(ctx context.Context, msg *surehop.Message) (sealed, error) {
	identity.Assign(ctx, (*wire.Message)(msg))
	envelope, err := wire.AppendEnvelope(nil, (*wire.Message)(msg))
	if err != nil {
		return sealed{}, err
	}
	return sealed{envelope, bytes.Clone(msg.Body)}, nil
}

// open returns a copy of the message, as a consumer would get it.
func (s sealed) open() surehop.Message {
	msg, _ := wire.ParseEnvelope(s.envelope) // written by seal
	msg.Body = bytes.Clone(s.body)
	return surehop.Message(msg)
}
