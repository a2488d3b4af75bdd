package rules

import "github.com/actorlock/actorlock/internal/clock"

// These show who waits for whom. They change nothing.

// Waiters yields the claims that wait, other than tries, the next one first.
func (k *Key) Waiters(yield func(*Claim) bool) { k.waiters.All(yield) }

// Owners yields the first claim of each owner, the oldest first.
func (k *Key) Owners(yield func(*Claim) bool) { k.owners.All(yield) }

// WaitingSince returns when the first of [Key.Waiters] arrived, or [clock.Never].
func (k *Key) WaitingSince() clock.Time {
	if c := k.waiters.First(); c != nil {
		return c.since
	}
	return clock.Never
}

// Arrived returns when a claim that waits arrived.
func (c *Claim) Arrived() clock.Time { return c.since }

// Owns reports whether c is one of [Key.Owners].
func (k *Key) Owns(c *Claim) bool { return k.owners.Has(&c.node) }
