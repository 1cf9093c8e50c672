// Package markkey gives the bytes under which stores keep a message's mark.
package markkey

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/surehop/surehop/idempotency"
)

const (
	scopeSize = 8
	maxPlain  = 64

	plain  = '='
	hashed = '#'

	maxVHost = 255
)

// Space is a set of keys that belongs to one vhost.
type Space int64

// First is the space of the first vhost that uses a store. Format 1 has no other.
const First Space = 0

// Key returns at most 73 bytes: the start of the scope's SHA-256 XOR the space,
// then '=' and the ID, or '#' and its SHA-256 if it is long. Short IDs stay as
// they are so that rising ones, such as version 7 UUIDs, are neighbours in an
// index. Keys are stored, so this never changes.
func (s Space) Key(key idempotency.Key) []byte {
	scope := sha256.Sum256([]byte(key.Scope))
	stored := binary.BigEndian.AppendUint64(make([]byte, 0, scopeSize+1+maxPlain), binary.BigEndian.Uint64(scope[:])^uint64(s))
	if len(key.ID) <= maxPlain {
		return append(append(stored, plain), key.ID...)
	}
	id := sha256.Sum256([]byte(key.ID))
	return append(append(stored, hashed), id[:]...)
}

// Spaces is the spaces of one vhost, in rising order. It writes to the first. It
// has more than one if another vhost was moved to it.
type Spaces []Space

// NoVHost is the spaces of a key without a vhost.
var NoVHost = Spaces{First}

// Key returns the key to write to.
func (s Spaces) Key(key idempotency.Key) []byte {
	return s[0].Key(key)
}

// Earlier is another place where a message's mark can be.
type Earlier struct {
	Key []byte

	// shared says that the place belongs to another vhost today.
	shared bool
}

// Counts reports whether a mark that was found there can be this vhost's. Before
// format 2, whose digests have bit 63 set, all vhosts wrote to the first space.
func (e Earlier) Counts(digest idempotency.Digest) bool {
	return !e.shared || digest>>63 == 0
}

// Earlier returns the other places to look for a mark. For the first vhost of a
// store there are usually none.
func (s Spaces) Earlier(key idempotency.Key) (places []Earlier) {
	for _, space := range s[1:] {
		places = append(places, Earlier{Key: space.Key(key)})
	}
	if s[0] != First {
		places = append(places, Earlier{Key: First.Key(key), shared: true})
	}
	return places
}

// CheckVHost returns an error for a name that no vhost can have.
func CheckVHost(name string) error {
	if name == "" || len(name) > maxVHost {
		return fmt.Errorf("the name of a vhost has 1 to %d bytes, and this one has %d", maxVHost, len(name))
	}
	return nil
}

// CheckMove returns an error for names that no move can have.
func CheckMove(from, to string) error {
	if err := errors.Join(CheckVHost(from), CheckVHost(to)); err != nil || from != to {
		return err
	}
	return fmt.Errorf("the old and the new vhost are both %q", from)
}
