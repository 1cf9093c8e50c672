package identity

import (
	"hash/crc32"
	"slices"
	"strings"

	"github.com/surehop/surehop/internal/wire"
)

// A digest tells different messages with one key apart. Stores keep it, so a format
// never changes. Format 1 covers the body alone. Format 2 has:
//
//	bit 63      set, which it never is in format 1
//	bits 32-62  the CRC-32C of what wire.AppendMeaning gives, with the headers that count
//	bits 0-31   the CRC-32C of the body
const formatTwo = 1 << 63

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Digester computes digests. It reuses its memory, so it belongs to one goroutine.
type Digester struct {
	names   []string
	encoded []byte
}

// Digest returns the format 2 digest of m.
func (d *Digester) Digest(m *wire.Message) uint64 {
	d.names = d.names[:0]
	for name := range m.Headers {
		if !describesTransport(name) && !m.AddedByHook(name) {
			d.names = append(d.names, name)
		}
	}
	slices.Sort(d.names)
	d.encoded = wire.AppendMeaning(d.encoded[:0], m, d.names)
	return formatTwo | uint64(crc32.Checksum(d.encoded, castagnoli))<<32 | uint64(crc32.Checksum(m.Body, castagnoli))
}

// Matches reports whether a stored digest of either format is that of a message
// with the given format 2 digest and length of body.
func Matches(stored, digest uint64, bodyLength int) bool {
	if stored&formatTwo == 0 {
		digest = uint64(bodyLength)<<32 | digest&(1<<32-1)
	}
	return stored == digest
}

// IgnoreAddedHeaders keeps the headers of m that are not in before out of its digest.
func IgnoreAddedHeaders(m *wire.Message, before map[string]any) {
	for name := range m.Headers {
		if _, known := before[name]; !known && !describesTransport(name) {
			m.MarkAddedByHook(name)
		}
	}
}

// describesTransport reports whether a header is about one copy's way to its queue,
// so that it can differ between repeats.
func describesTransport(name string) bool {
	switch name {
	case "CC", "BCC", "timestamp_in_ms": // the broker's
		return true
	}
	name = strings.ToLower(name)
	switch name {
	case "x-death", wire.HeaderStreamOffset, "x-delay", "x-routed-by", "x-received-from", "x-shovelled", "x-shovelled-timestamp",
		// Tracing
		"traceparent", "tracestate", "baggage", "b3", "uber-trace-id", "sentry-trace", "newrelic", "elastic-apm-traceparent",
		"elasticapmtraceparent", "diagnostic-id", "x-amzn-trace-id", "x-cloud-trace-context", "x-request-id":
		return true
	}
	return slices.ContainsFunc(transportPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

var transportPrefixes = []string{"x-first-death-", "x-last-death-", "x-opt-", "x-b3-", "x-datadog-", "dd-pathway-", "ot-tracer-", "uberctx-"}
