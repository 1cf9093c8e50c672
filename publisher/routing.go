package publisher

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"math"
	"reflect"
	"strconv"
	"strings"
)

// routing says what a return, or the lack of one, means for a publish. Usually a
// return means that no queue got it. Two kinds of destination break that rule:
//
//   - RabbitMQ before 4.2 returns every answer to direct reply-to, and later versions
//     return none, whether or not the requester is there.
//   - A delayed-message exchange returns each message that it holds for later.
type routing uint8

const (
	routedUnlessReturned routing = iota
	routed
	requesterGone
	requesterUnknown
	perhapsDelayed
)

var (
	errNoRoute          = errors.New("no queue is bound for it")
	errRequesterGone    = errors.New("the requester that asked for a direct reply has gone")
	errRequesterUnknown = errors.New("the broker did not say whether the requester of a direct reply is still there")
	errPerhapsDelayed   = errors.New("no queue is bound for it, or its exchange delays it, and the broker does not tell which; " +
		`if the exchange is of kind "x-delayed-message", declare it in a topology with that Kind and Existing`)
)

// outcome returns what became of a publish that the broker has confirmed.
func (r routing) outcome(returned bool) outcome {
	switch {
	case r == requesterGone:
		return outcome{kind: ErrUnroutable, cause: errRequesterGone}
	case r == requesterUnknown:
		return outcome{kind: ErrUnconfirmed, cause: errRequesterUnknown, mayHaveArrived: true}
	case r == routed || !returned:
		return outcome{}
	case r == perhapsDelayed:
		return outcome{kind: ErrUnroutable, cause: errPerhapsDelayed, mayHaveArrived: true}
	}
	return outcome{kind: ErrUnroutable, cause: errNoRoute}
}

// isDirectReply reports whether c goes to a direct reply-to address, and nowhere else.
func (c *content) isDirectReply() bool {
	address, found := strings.CutPrefix(c.routingKey, "amq.rabbitmq.reply-to.")
	if !found || c.exchange != "" || c.Headers["CC"] != nil || c.Headers["BCC"] != nil {
		return false
	}
	// An address is a process ID and a key. Asked about any other text, RabbitMQ 4.2
	// closes the connection.
	process, _, found := strings.Cut(address, ".")
	term, err := base64.StdEncoding.DecodeString(process)
	return found && err == nil && isProcessID(term)
}

// isProcessID reports whether term is a process ID in Erlang's external format: two
// tags, the node's name with its tag and length, and some numbers.
func isProcessID(term []byte) bool {
	const version, pid, oldPID, atom, utf8Atom, shortAtom = 131, 88, 103, 100, 118, 119
	if len(term) < 5 || term[0] != version {
		return false
	}
	var nameEnd int
	switch term[2] {
	case atom, utf8Atom:
		nameEnd = 5 + int(binary.BigEndian.Uint16(term[3:]))
	case shortAtom:
		nameEnd = 4 + int(term[3])
	default:
		return false
	}
	return term[1] == pid && len(term) == nameEnd+12 || term[1] == oldPID && len(term) == nameEnd+9
}

// hasDelay reports whether a delayed-message exchange would hold c. It routes any
// other message at once, as an ordinary exchange does.
func (c *content) hasDelay() bool {
	header := c.Headers["x-delay"]
	if header == nil {
		return false
	}
	var millis float64
	switch delay := reflect.ValueOf(header); {
	case delay.CanInt():
		millis = float64(delay.Int())
	case delay.CanUint():
		millis = float64(delay.Uint())
	case delay.CanFloat():
		millis = math.Trunc(delay.Float())
	case delay.Kind() == reflect.String:
		whole, _ := strconv.ParseInt(delay.String(), 10, 64)
		millis = float64(whole)
	}
	return millis >= 1 && millis <= math.MaxUint32
}
