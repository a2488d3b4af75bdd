package cluster

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/cluster/internal/transport"
)

// MaxNameLength is the limit on a lock's name and on the prefix, in bytes.
const MaxNameLength = 4096

// marker follows the prefix in every key and channel that is not a lock.
const marker = "~actorlock~"

// CheckName says why name cannot be a lock's name, or returns nil.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("it is empty")
	case len(name) > MaxNameLength:
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(name), MaxNameLength)
	case strings.HasPrefix(name, marker):
		return fmt.Errorf("it starts with the reserved %q", marker)
	}
	return nil
}

// A keyspace names the keys and channels under one prefix.
type keyspace struct {
	prefix string
}

func newKeyspace(prefix string) (keyspace, error) {
	if len(prefix) > MaxNameLength {
		return keyspace{}, fmt.Errorf("the prefix has %d bytes, and the limit is %d", len(prefix), MaxNameLength)
	}
	// Such braces would pair up with those of a name or a side key.
	if _, tagged := transport.HashTag(prefix); !tagged && strings.ContainsAny(prefix, "{}") {
		return keyspace{}, fmt.Errorf("the braces of prefix %q form no hash tag", prefix)
	}
	return keyspace{prefix}, nil
}

func (k keyspace) lock(name string) string { return k.prefix + name }

// name is the inverse of lock. It reports false for any other key.
func (k keyspace) name(key string) (string, bool) {
	name, ok := strings.CutPrefix(key, k.prefix)
	return name, ok && CheckName(name) == nil
}

// queue returns the key of the processes that wait for a lock in slot.
func (k keyspace) queue(slot uint16, name string) string {
	return k.prefix + marker + "queue{" + transport.SlotTag(slot) + "}" + name
}

// tick returns the key of the latest tick that has begun under a lock in slot.
func (k keyspace) tick(slot uint16, name string) string {
	return k.prefix + marker + "tick{" + transport.SlotTag(slot) + "}" + name
}

// mark returns the key of slot's highest fence. A server that is not part of a
// Redis Cluster keeps every lock's fences under slot 0.
func (k keyspace) mark(slot uint16) string {
	return k.prefix + marker + "fence{" + transport.SlotTag(slot) + "}"
}

// history returns the key that shows whether the server with that home slot has lost data.
func (k keyspace) history(home uint16) string { return k.perServer("history", home) }

// replicas returns the key of what is known about that server's replicas.
func (k keyspace) replicas(home uint16) string { return k.perServer("replicas", home) }

func (k keyspace) perServer(kind string, home uint16) string {
	if _, tagged := transport.HashTag(k.prefix); tagged { // then there is only one server
		home = transport.SlotOf(k.prefix)
	}
	return k.prefix + marker + kind + "{" + transport.SlotTag(home) + "}"
}

// probe returns a key that is in no use, and that is hashed like a lock's.
func (k keyspace) probe() string { return k.prefix + marker + "probe:" + uuid.NewString() }

// channelPrefix and a process's id make the channel of its wake-ups. lua/queue.lua derives it from the mark.
func (k keyspace) channelPrefix() string { return k.prefix + marker + "wake:" }

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// pattern matches every key under the prefix.
func (k keyspace) pattern() string { return globEscaper.Replace(k.prefix) + "*" }
