package topology

import (
	"context"

	"github.com/surehop/surehop"
	"github.com/surehop/surehop/internal/broker"
	"github.com/surehop/surehop/internal/declare"
)

// Declare creates what spec describes, and has the client declare it again after
// every reconnect, before publishers and consumers resume. It can be called any
// number of times, and never changes or deletes what exists. An auto-delete or
// x-expires entity that the broker has deleted as unused is not declared again.
//
// It creates nothing if the spec is invalid (ErrInvalid) or differs from the
// broker (*ConflictError). It retries after a lost connection until ctx ends.
// The caller may change spec once it has returned.
func Declare(ctx context.Context, client *surehop.Client, spec Spec) error {
	layout, err := spec.layout()
	if err != nil {
		return err
	}
	return declare.Create(ctx, broker.Of(client), layout)
}

// Verify checks, without creating anything, that the exchanges and queues of
// spec exist with its settings. Differences are a *ConflictError. Temporary
// queues are not checked.
//
// The broker compares settings only for a user who may configure the entity.
// AMQP shows neither bindings nor policies; "surehop topology plan" does.
func Verify(ctx context.Context, client *surehop.Client, spec Spec) error {
	layout, err := spec.layout()
	if err != nil {
		return err
	}
	return declare.Verify(ctx, broker.Of(client), layout)
}
