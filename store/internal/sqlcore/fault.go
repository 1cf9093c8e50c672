package sqlcore

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/surehop/surehop/idempotency"
)

// faultError is an error whose fault is known from where it happened.
type faultError struct {
	fault idempotency.Fault
	cause error
}

func (e *faultError) Error() string { return e.cause.Error() }
func (e *faultError) Unwrap() error { return e.cause }

// Classify says whose fault an error from Transact is, by the database's codes. Of
// joined errors, the one that blames the message least decides.
func (s *Store[Tx]) Classify(err error) idempotency.Fault {
	fault := idempotency.Failed
	switch e := err.(type) { //nolint:errorlint // errors.As would stop at the first match.
	case nil:
		return fault
	case *faultError:
		return e.fault
	case interface{ Unwrap() error }:
		fault = s.Classify(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, wrapped := range e.Unwrap() {
			fault = max(fault, s.Classify(wrapped))
		}
	}
	if _, decided := errors.AsType[*faultError](err); decided {
		return fault
	}
	if errors.Is(err, driver.ErrBadConn) {
		return idempotency.Unavailable
	}
	return max(fault, s.dialect.fault(s.dialect.code(err)))
}

// storeFault describes the failure of a step that no message is to blame for.
func (s *Store[Tx]) storeFault(action string, err error) error {
	fault := s.Classify(err)
	if fault == idempotency.Failed {
		fault = idempotency.Unavailable
	}
	return &faultError{fault, fmt.Errorf("%s: %w", action, err)}
}

func (s *Store[Tx]) lockTimedOut(what string) error {
	return &faultError{idempotency.Conflict, fmt.Errorf("another transaction held %s for more than %v", what, s.cfg.LockTimeout)}
}

func isContextError(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// driverError returns the first error in err's tree that comes from a package
// with the given word in its path, or nil. Drivers are not imported, and an
// application's errors may have codes of their own.
func driverError(err error, word string) error {
	if value := reflect.Indirect(reflect.ValueOf(err)); value.Kind() == reflect.Struct && strings.Contains(value.Type().PkgPath(), word) {
		return err
	}
	switch wrapper := err.(type) { //nolint:errorlint // This is the walk that errors.As would do.
	case interface{ Unwrap() error }:
		return driverError(wrapper.Unwrap(), word)
	case interface{ Unwrap() []error }:
		for _, wrapped := range wrapper.Unwrap() {
			if found := driverError(wrapped, word); found != nil {
				return found
			}
		}
	}
	return nil
}

// fieldOf returns a field of what driverError found, or the zero Value.
func fieldOf(err error, name string) reflect.Value {
	if err == nil {
		return reflect.Value{}
	}
	return reflect.Indirect(reflect.ValueOf(err)).FieldByName(name)
}
