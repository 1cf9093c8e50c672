// Package await makes a driver's call honour a context that it ignores.
package await

import "context"

// Call returns the result of call, or the error of ctx if that ends first. The
// call is always made, and is then left to finish alone.
func Call[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var (
		value T
		err   error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		growStack(0)
		value, err = call()
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

// growStack makes room for a driver's call while the stack is nearly empty. Left
// to grow inside that call, it is copied several times with all its frames.
//
//go:noinline
func growStack(i int) byte {
	var frame [8 << 10]byte
	return frame[i]
}
