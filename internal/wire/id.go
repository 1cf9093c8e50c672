package wire

import "uuid"

// NewID returns a version 7 UUID. The IDs of one process rise.
func NewID() string { return uuid.NewV7().String() }
