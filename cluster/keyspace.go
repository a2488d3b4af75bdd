package cluster

import (
	"errors"
	"fmt"
	"strings"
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
	if _, tagged := hashTag(prefix); !tagged && strings.ContainsAny(prefix, "{}") {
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
	return k.prefix + marker + "queue{" + slotTag(slot) + "}" + name
}

// mark returns the key of slot's highest fence. A server that is not part of a
// Redis Cluster keeps every lock's fences under slot 0.
func (k keyspace) mark(slot uint16) string {
	return k.prefix + marker + "fence{" + slotTag(slot) + "}"
}

// channelPrefix and a process's id make the channel of its wake-ups.
func (k keyspace) channelPrefix() string { return k.prefix + marker + "wake:" }

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// pattern matches every key under the prefix.
func (k keyspace) pattern() string { return globEscaper.Replace(k.prefix) + "*" }
