package wire

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A stream drops the headers that are lists or maps, and turns bytes into strings.
// A publisher cannot know whether a message will reach one. So such a message has a
// backup header: an AMQP field table with a copy of each list and map, and a nil
// for each value that was bytes.
const headerBackup = ownPrefix + "backup"

const headerStreamFilter = "x-stream-filter-value"

// HeaderStreamOffset is the header in which a stream gives a delivery's position.
const HeaderStreamOffset = "x-stream-offset"

// streamBackup returns the value of the backup header, or nil if none is needed.
func streamBackup(headers amqp.Table) []byte {
	var backup amqp.Table
	for name, value := range headers {
		switch value.(type) {
		case []byte:
			value = nil
		case []any, amqp.Table:
		default:
			continue
		}
		// No consumer may see BCC, and a stream keeps the library's own headers.
		if name == "BCC" || strings.HasPrefix(name, ownPrefix) {
			continue
		}
		if backup == nil {
			backup = amqp.Table{}
		}
		backup[name] = value
	}
	if backup == nil {
		return nil
	}
	return appendTable(nil, backup)[4:]
}

// restoreFromBackup removes the backup header, and uses it if a stream delivered the message.
func restoreFromBackup(headers map[string]any) {
	encoded := pop[string](headers, headerBackup) // a string only after a stream
	if encoded == "" {
		return
	}
	backup, err := parseTable([]byte(encoded), 0)
	if err != nil {
		return
	}
	for name, value := range backup {
		if value != nil {
			headers[name] = value
		} else if text, isText := headers[name].(string); isText {
			headers[name] = []byte(text)
		}
	}
}
