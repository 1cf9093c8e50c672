package wire

import (
	"bytes"
	"encoding/gob"
	"fmt"
)

// gobMetadata is Metadata as gob carries it. Users may store it, so its field names never change.
type gobMetadata struct {
	Hop, HopID, ClaimedUser string
	HookHeaders             []string
	// Headers is an AMQP field table, because gob takes only registered types in an interface.
	Headers            []byte
	Resent, FailOnNack bool
}

// GobEncode lets encoding/gob encode a message.
func (m *Metadata) GobEncode() ([]byte, error) {
	headers, err := Table(m.headers)
	if err != nil {
		return nil, fmt.Errorf("the message's metadata: header %w", err)
	}
	var out bytes.Buffer
	err = gob.NewEncoder(&out).Encode(gobMetadata{
		Hop: m.hop, HopID: m.hopID, ClaimedUser: m.claimedUser, HookHeaders: m.hookHeaders,
		Headers: appendTable(nil, headers)[4:], Resent: m.resent, FailOnNack: m.failOnNack,
	})
	return out.Bytes(), err
}

// GobDecode undoes GobEncode.
func (m *Metadata) GobDecode(data []byte) error {
	var stored gobMetadata
	var headers map[string]any
	err := gob.NewDecoder(bytes.NewReader(data)).Decode(&stored)
	if err == nil && len(stored.Headers) > 0 {
		headers, err = parseTable(stored.Headers, 0)
	}
	if err != nil {
		return fmt.Errorf("the message's metadata is corrupt: %w", err)
	}
	*m = Metadata{
		hop: stored.Hop, hopID: stored.HopID, claimedUser: stored.ClaimedUser, hookHeaders: stored.HookHeaders,
		headers: headers, resent: stored.Resent, failOnNack: stored.FailOnNack,
	}
	return nil
}
