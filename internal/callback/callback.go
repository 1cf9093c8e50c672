// Package callback runs users' functions so that they cannot end the library's goroutines.
package callback

import (
	"errors"
	"fmt"
)

var errGoexit = errors.New("it called runtime.Goexit")

// Run returns f's error, or one that says that f panicked or called runtime.Goexit.
// It starts a goroutine, so it is not for each message.
func Run(f func() error) error {
	result := make(chan error)
	go func() {
		err := errGoexit
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("panic: %v", value)
			}
			result <- err
		}()
		err = f()
	}()
	return <-result
}
