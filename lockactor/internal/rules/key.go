// Package rules makes every decision about locks, in two state machines: a [Key]
// says who owns one key, who waits and what to ask Redis next, and a [Request]
// takes one caller through its keys. Neither has I/O, a clock or a goroutine.
package rules

import (
	"slices"
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/list"
)

// Limits apply to all the callers of a key.
type Limits struct {
	MaxOutage  time.Duration
	MaxWaiters int
}

// Terms are what one caller asks for. Those of an owner's first claim apply to the owner.
type Terms struct {
	TTL     time.Duration
	MinHold time.Duration
	MaxHold time.Duration // 0 for none
	Limit   int64         // 0 for the whole key, cluster.Readers, or a semaphore's
	Weight  int64         // 1 unless it is a semaphore's
}

// Effects carries out what a Key decides. No method, here or in [Caller], may
// call back into the Key.
type Effects interface {
	NewToken() cluster.Token
	Send(call *cluster.Call)
	// Renew sends a renewal of token at once, and then repeats it until StopRenewing.
	// Under overload it is late from lateAt, and may wait until latest.
	Renew(token cluster.Token, ttl time.Duration, lateAt, latest clock.Time)
	StopRenewing()
	// ReportLoss follows each loss, also one that only the release reveals.
	ReportLoss(cause error, owners int)
}

// A Caller hears what a Key decides about one claim.
type Caller interface {
	Terms() *Terms
	// Admitted makes the claim the first of a new owner.
	Admitted(Admission)
	Reentered()
	Refused(err error)
	Released(err error)

	// The first claim stands for its owner, even after its own release, and gets these too.

	// Extended moves the owner's deadline.
	Extended(deadline clock.Time)
	// Interrupted tells the owner to finish, as the Locker is closing.
	Interrupted()
	// Dismissed ends the owner: its count is zero if cause is nil, and else it lost the key.
	Dismissed(cause error)
}

// An Admission describes a new owner.
type Admission struct {
	Fence    int64
	Deadline clock.Time // of the lease
	HandOff  bool       // it follows or joins a local owner, on that one's token
}

// A Claim is one caller's interest in the key, from Acquire to Release.
type Claim struct {
	Caller Caller
	// Owner is the first claim of the owner to re-enter, or nil to become a new one.
	Owner *Claim
	Try   bool
	// Nested says that the caller holds another lock, so Drain lets it go on.
	Nested bool
	// AnyMode makes a re-entry hold the key as its owner does, whatever its own terms.
	AnyMode bool
	// MayLinger, set before Release, says that the caller does not need the token gone from Redis.
	MayLinger bool
	// HandedToCrowd, set before Released, says that the key went to the first of many local waiters.
	HandedToCrowd bool

	state claimState
	count int32 // of the owner, in its first claim
	// since is when the claim arrived, and in an owner's first claim when that started, or zero.
	since clock.Time
	node  list.Node[Claim] // among the waiters, the tries or the owners
}

type claims = list.List[Claim]

type claimState uint8

const (
	unanswered claimState = iota // or refused
	sharing
	writing // it needs the whole key
	released
)

// A Key is the state of one key in one process. Each event brings the time.
// After every event:
//
//   - There are owners only while there is a lease whose deadline has not passed.
//   - Without a share there is one owner at most, with the TTL that it asked for.
//     A lease without one is handed off or given up at once, or lingers within its turn.
//   - With a share, the owners' permits are within those that Redis has granted.
//   - At most one call is out. While there is a lease it can only be an adjustment.
//   - Every token that may be in Redis is the lease's, the call's, or stale.
//   - A waiting claim or a stale token means that there is an owner, that a call
//     is out, or that [Key.Alarm] names the time of the next.
type Key struct {
	limits   *Limits
	effects  Effects
	draining bool
	closed   bool
	renewing bool // a renewal of the lease is not confirmed yet

	waiters claims
	tries   claims // they wait for one answer from Redis

	owners    claims     // the first claim of each
	count     int32      // of their claims
	writers   int32      // those of them that need the whole key
	heldUntil clock.Time // no owner's MaxHold ends earlier

	lease lease
	share *share // nil unless the lease is shared
	link  link
	reuse reuse
}

// Init prepares the zero Key.
func (k *Key) Init(limits *Limits, effects Effects) {
	k.limits, k.effects, k.heldUntil = limits, effects, clock.Never
}

// Acquire takes a claim. It is answered once, by Admitted, Reentered or Refused,
// unless it is released first.
func (k *Key) Acquire(now clock.Time, c *Claim) {
	k.expire(now)
	if c.state == released { // its cancellation overtook it
		k.advance(now)
		return
	}
	if c.since = now; c.Owner == nil {
		k.reuse.noteClaim(now)
	}
	switch {
	case k.closed:
		c.Caller.Refused(ErrClosed)
	case c.Owner != nil:
		k.reenter(c)
	case k.draining && !c.Nested:
		c.Caller.Refused(ErrClosed)
	case k.share != nil && k.hasOtherLimit(c.Caller.Terms()):
		c.Caller.Refused(otherLimit(k.share.limit, c.Caller.Terms().Limit))
	case c.Try && k.knownBusy():
		c.Caller.Refused(ErrBusy)
	case k.Waiting() >= k.limits.MaxWaiters:
		c.Caller.Refused(ErrTooManyWaiters)
	case c.Try:
		k.link.nextCall = now
		k.tries.Push(&c.node, c)
	default:
		if k.Waiting() == 0 {
			k.link.nextCall = now
		}
		k.waiters.Push(&c.node, c)
	}
	k.advance(now)
}

// Start says that the caller of an admitted claim has begun its work. The
// owner's MinHold and MaxHold count from then.
func (k *Key) Start(now clock.Time, c *Claim) {
	k.expire(now)
	if k.owners.Has(&c.node) && c.since == 0 {
		c.since = now
		k.lease.keepUntil = max(k.lease.keepUntil, now.Add(c.Caller.Terms().MinHold))
		k.heldUntil = min(k.heldUntil, c.maxHoldEnd())
	}
	k.advance(now)
}

// Release ends a claim, whether it waits, holds or has failed. It is answered once, by Released.
func (k *Key) Release(now clock.Time, c *Claim) {
	k.expire(now)
	state := c.state
	c.state = released
	if state == unanswered {
		k.dequeue(c)
	}
	if state != unanswered && k.owners.Has(&c.Owner.node) && k.leave(now, c, state == writing) {
		k.link.unlockers = append(k.link.unlockers, unlocker{c, now})
	} else {
		c.Caller.Released(nil)
	}
	k.advance(now)
}

// Tick says that the alarm may be due.
func (k *Key) Tick(now clock.Time) {
	k.expire(now)
	k.advance(now)
}

// Drain fails the claims that are not nested, now and from now on. Owners go on as before.
func (k *Key) Drain(now clock.Time) {
	k.expire(now)
	k.draining = true
	k.refuseIf(ErrClosed, func(c *Claim) bool { return !c.Nested })
	k.advance(now)
}

// Close fails the waiters and stops renewing. Owners keep the key until they
// release it or the lease runs out.
func (k *Key) Close(now clock.Time) {
	k.expire(now)
	if !k.closed {
		k.stopRenewing()
		for owner := range k.owners.All {
			owner.Caller.Interrupted()
		}
	}
	k.closed = true
	k.refuseAll(ErrClosed)
	k.advance(now)
}

// Abort ends the owners and fails the waiters, after a panic in some effect.
func (k *Key) Abort(now clock.Time, cause error) {
	if k.dismissAll(now, lost(cause)); k.hasLease() {
		k.dropLease(now)
	}
	k.refuseAll(cause)
	k.advance(now)
}

// Waiting returns the number of claims that wait.
func (k *Key) Waiting() int { return k.waiters.Len() + k.tries.Len() }

// Count returns the number of claims that hold the key.
func (k *Key) Count() int { return int(k.count) }

// Fence returns that of the latest owner, or 0 if there is none.
func (k *Key) Fence() int64 {
	if k.owners.Len() == 0 {
		return 0
	}
	return k.lease.next - 1
}

// Limit returns the limit under which the owners share the key, or 0 if they do not.
func (k *Key) Limit() int64 {
	switch {
	case k.share != nil:
		return k.share.limit
	case k.count > 0 && k.writers == 0: // the downgrade waits for a minimum hold
		return cluster.Readers
	}
	return 0
}

// Weight returns the number of readers or of permits in use.
func (k *Key) Weight() int64 {
	switch {
	case k.share != nil:
		return k.share.used
	case k.Limit() == cluster.Readers:
		return 1
	}
	return 0
}

// Idle reports whether there is nothing to remember or to clean up.
func (k *Key) Idle() bool { return !k.hasLease() && k.Waiting() == 0 && k.link.idle() }

// Alarm returns when Tick is next needed.
func (k *Key) Alarm() clock.Time {
	if !k.hasLease() {
		return k.linkAlarm()
	}
	alarm := min(k.lease.Deadline(), k.heldUntil)
	if !k.renewing && !k.closed {
		alarm = min(alarm, k.lease.renewAt)
	}
	switch s := k.share; {
	case s == nil && k.writers > 0:
		return alarm
	case k.lingers():
		return min(alarm, k.lingersUntil())
	case s == nil:
		return min(alarm, k.lease.keepUntil)
	case len(s.kept) > 0:
		alarm = min(alarm, s.kept[0].until)
	}
	return min(alarm, k.linkAlarm())
}

// advance does whatever the state and the time call for.
func (k *Key) advance(now clock.Time) {
	if k.lingers() {
		k.serveLingering(now)
	}
	if k.share != nil || (k.owners.Len() > 0 && k.downgrade(now)) {
		k.serveShare(now, false)
	}
	if k.hasLease() && !k.renewing && now >= k.lease.renewAt {
		k.renew(now)
	}
	if !k.hasLease() || k.share != nil {
		k.advanceLink(now)
	}
}

func (k *Key) hasLease() bool { return k.lease.token != "" }

// knownBusy reports whether a local writer, or Redis's last word, keeps any new claim out.
func (k *Key) knownBusy() bool {
	return (k.owners.Len() > 0 && k.share == nil) || (k.waiters.Len() > 0 && k.link.call == nil && k.link.failure == nil)
}

// next returns the claim that has waited longest, or nil.
func (k *Key) next() *Claim {
	waiter, try := k.waiters.First(), k.tries.First()
	if try != nil && (waiter == nil || try.since < waiter.since) {
		return try
	}
	return waiter
}

func (k *Key) dequeue(c *Claim) {
	k.waiters.Remove(&c.node)
	k.tries.Remove(&c.node)
}

func (k *Key) refuseAll(err error) {
	refuse(&k.tries, clock.Never, err)
	refuse(&k.waiters, clock.Never, err)
}

func (k *Key) refuseIf(err error, unwanted func(*Claim) bool) {
	for _, c := range slices.AppendSeq(slices.Collect(k.tries.All), k.waiters.All) {
		if unwanted(c) {
			k.dequeue(c)
			c.Caller.Refused(err)
		}
	}
}

// refuse fails the claims in queue that had arrived by then.
func refuse(queue *claims, by clock.Time, err error) {
	for c := queue.First(); c != nil && c.since <= by; c = queue.First() {
		queue.Pop().Caller.Refused(err)
	}
}
