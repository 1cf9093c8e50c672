package publisher

import (
	"cmp"
	"errors"
	"time"
)

// Config tunes a Publisher. The zero value is the safe choice.
type Config struct {
	// MaxUnconfirmed bounds the messages that have no result yet. At the bound,
	// calls wait for room. Default: 2,048. At most 65,536.
	MaxUnconfirmed int
	// MaxUnconfirmedBytes bounds their size. A larger message goes alone.
	// Default: 32 MiB.
	MaxUnconfirmedBytes int
	// Timeout is the deadline of an asynchronous message, and of a call whose
	// context has none. Default: 30 s.
	Timeout time.Duration
	// MaxNacks is how many nacks make a message ErrRejected. Between them it
	// waits 50 ms, doubling up to 2 s. Default: 9, which takes about 7 s.
	MaxNacks int

	// Transient is a weaker mode: a classic queue loses the messages when its
	// node restarts.
	Transient bool
	// AllowUnroutable is a weaker mode, for events that may have no subscriber:
	// a message that reaches no queue counts as sent.
	AllowUnroutable bool
	// AtMostOnce is the weakest mode: nothing is confirmed, returned or resent,
	// and success only means that the message was handed to the connection.
	AtMostOnce bool
}

const maxWindow = 1 << 16

func (c Config) withDefaults() (Config, error) {
	switch {
	case c.MaxUnconfirmed < 0 || c.MaxUnconfirmed > maxWindow:
		return c, errors.New("publisher: Config.MaxUnconfirmed must be between 0 and 65,536")
	case c.MaxUnconfirmedBytes < 0:
		return c, errors.New("publisher: Config.MaxUnconfirmedBytes is negative")
	case c.Timeout < 0:
		return c, errors.New("publisher: Config.Timeout is negative")
	case c.MaxNacks < 0:
		return c, errors.New("publisher: Config.MaxNacks is negative")
	}
	c.MaxUnconfirmed = cmp.Or(c.MaxUnconfirmed, 2048)
	c.MaxUnconfirmedBytes = cmp.Or(c.MaxUnconfirmedBytes, 32<<20)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.MaxNacks = cmp.Or(c.MaxNacks, 9)
	return c, nil
}

func (c Config) mandatory() bool { return !c.AllowUnroutable && !c.AtMostOnce }
