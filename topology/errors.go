package topology

import "github.com/surehop/surehop/internal/declare"

// ErrInvalid marks each fault that validation finds. Nothing was declared.
var ErrInvalid = declare.ErrInvalid

// ConflictError lists all the ways in which the broker differs from a spec:
//
//	Conflicts []Conflict // one for each entity that exists with other settings
//	Missing   []Entity   // those that should be on the broker and are not
type ConflictError = declare.ConflictError

// Conflict is the first difference that the broker found in an entity:
//
//	Entity
//	Setting       string // an argument's name, or "type", "durable", "auto_delete" or "internal"
//	Wanted, Found string
//
// Wanted and Found are "none" for an absent argument. They are "unknown" if a
// very long name made the broker cut its reply short.
type Conflict = declare.Conflict

// Entity identifies an exchange or a queue:
//
//	Kind EntityKind
//	Name string
type Entity = declare.Entity

// EntityKind is a string that tells exchanges from queues, which can share a name.
type EntityKind = declare.EntityKind

// The two kinds of entity.
const (
	ExchangeEntity EntityKind = declare.ExchangeEntity
	QueueEntity    EntityKind = declare.QueueEntity
)
