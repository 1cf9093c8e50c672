package declare

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// ErrInvalid marks each fault that validation finds. Nothing was declared.
var ErrInvalid = errors.New("invalid topology")

// ConflictError is topology.ConflictError.
type ConflictError struct {
	Conflicts []Conflict
	Missing   []Entity
}

// Conflict is topology.Conflict.
type Conflict struct {
	Entity
	Setting       string
	Wanted, Found string
}

func (c Conflict) String() string {
	return fmt.Sprintf("%s: %s: wanted %q, found %q", c.Entity, c.Setting, c.Wanted, c.Found)
}

func (e *ConflictError) Error() string {
	var parts []string
	for _, conflict := range e.Conflicts {
		parts = append(parts, conflict.String())
	}
	for _, entity := range e.Missing {
		parts = append(parts, entity.String()+" does not exist")
	}
	if len(e.Conflicts) > 0 {
		parts = append(parts, "RabbitMQ cannot change these settings: match them, use a new name, or set Existing")
	}
	return "the topology differs from the broker's: " + strings.Join(parts, "; ")
}

const unknown = "unknown"

var (
	conflictSetting = regexp.MustCompile(`^PRECONDITION_FAILED - inequivalent arg '([^']*)'`)
	conflictValues  = regexp.MustCompile(`(?s)': received (.*) but current is (.*)$`)
	conflictValue   = regexp.MustCompile(`(?s)^(?:none|(?:the value )?'(.*?)'(?: of type '\w+')?)$`)
)

// parseConflict reads the broker's reply to a declaration of r that differs.
func parseConflict(r Resource, reply string) (Conflict, bool) {
	setting := conflictSetting.FindStringSubmatch(reply)
	if setting == nil {
		return Conflict{}, false
	}
	conflict := Conflict{Entity: r.Entity, Setting: setting[1], Wanted: unknown, Found: unknown}
	if values := conflictValues.FindStringSubmatch(reply); values != nil {
		conflict.Wanted, conflict.Found = parseValue(values[1]), parseValue(values[2])
	} else if wanted, set := r.Args[conflict.Setting]; set {
		conflict.Wanted = fmt.Sprint(wanted)
	}
	return conflict, true
}

func parseValue(text string) string {
	switch value := conflictValue.FindStringSubmatch(text); {
	case value == nil:
		return unknown
	case text == "none":
		return text
	default:
		return value[1]
	}
}
