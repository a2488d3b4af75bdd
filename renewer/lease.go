package renewer

import (
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
)

// MinTTL is the shortest lease that leaves time to renew it.
const MinTTL = 100 * time.Millisecond

// A Lease is what a process may assume about a key's life in Redis.
type Lease struct {
	// Sent is when the last confirmed acquisition or renewal left the process.
	// The server started the TTL no earlier.
	Sent clock.Time
	TTL  time.Duration
}

// Deadline returns when holders must have stopped. It leaves a hundredth of
// the TTL for clock drift and 10 ms for a late timer.
func (l Lease) Deadline() clock.Time {
	return l.Sent.Add(l.TTL - l.TTL/100 - 10*time.Millisecond)
}

// Usable reports whether enough of the lease is left to admit a new owner.
func (l Lease) Usable(now clock.Time) bool { return now < l.usableUntil() }

// usableUntil returns when a fifth of the lease is left.
func (l Lease) usableUntil() clock.Time { return l.Deadline().Add(-l.TTL / 5) }

// RenewAt returns when a third of the lease has passed, rounded down so that
// leases taken at about the same time share a Redis call.
func (l Lease) RenewAt() clock.Time {
	due := l.Sent.Add(l.TTL / 3)
	return due - due%clock.Time(l.TTL/300)
}

// LateAt returns when a renewal shows that the process has too many to make. It comes
// early, since the newest locks will add to the load once their first renewals are due.
func (l Lease) LateAt() clock.Time { return l.RenewAt().Add(max(l.TTL/10, 100*time.Millisecond)) }

// RenewBy returns how long a renewal may be put off under overload. It then
// still has time for the longest wait in a crowded lane, and for the answer.
func (l Lease) RenewBy() clock.Time {
	return min(l.usableUntil(), l.Deadline().Add(-cluster.MaxRenewalWait*5/4))
}
