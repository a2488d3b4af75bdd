package rules

import (
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
)

// crowd is enough waiters that the queue will not run empty if a caller is slow to join it again.
const crowd = 8

// admit makes c the first claim of a new owner.
func (k *Key) admit(c *Claim, fence int64, handOff bool) {
	k.dequeue(c)
	k.owners.Push(&c.node, c)
	c.since = 0
	k.join(c, c, k.share == nil)
	c.Caller.Admitted(Admission{Fence: fence, Deadline: k.lease.Deadline(), HandOff: handOff})
}

// admitAlone gives c the whole key, with the next fence.
func (k *Key) admitAlone(c *Claim) {
	fence := k.lease.next
	k.lease.next++
	k.admit(c, fence, fence > k.lease.stored)
}

func (k *Key) reenter(c *Claim) {
	if !k.owners.Has(&c.Owner.node) {
		c.Caller.Refused(ErrNotOwner)
		return
	}
	limit, whole := c.Caller.Terms().Limit, k.writers > 0
	switch {
	case c.AnyMode:
	case whole:
		whole = limit != cluster.Readers // only readers can take the key over from a writer
	case limit == 0:
		c.Caller.Refused(errUpgrade)
		return
	case limit != k.Limit():
		c.Caller.Refused(otherLimit(k.Limit(), limit))
		return
	}
	k.join(c, c.Owner, whole)
	c.Caller.Reentered()
}

func (k *Key) join(c, owner *Claim, whole bool) {
	c.Owner, c.state = owner, sharing
	owner.count++
	k.count++
	if whole {
		c.state = writing
		k.writers++
	}
}

// leave ends a claim that holds the key, and reports whether its Release must wait for Redis.
func (k *Key) leave(now clock.Time, c *Claim, wrote bool) (awaitsRedis bool) {
	if wrote {
		k.writers--
	}
	k.count--
	if c.Owner.count--; c.Owner.count > 0 {
		return wrote && k.downgrade(now)
	}
	k.dismiss(now, c.Owner, nil)
	if k.share != nil {
		k.serveShare(now, false)
		return !k.hasLease() || (k.share.idlePermits() && k.Waiting() == 0)
	}
	switch next := k.waiters.First(); {
	case next == nil && k.linger(now, c):
		return false
	case next != nil && !k.link.broken && k.lease.allowsHandOff(now, next.Caller.Terms()):
		k.admitAlone(next)
		c.HandedToCrowd = k.waiters.Len() >= crowd
		return false
	}
	k.giveUpLease(now)
	return true
}

func (k *Key) dismiss(now clock.Time, owner *Claim, cause error) {
	k.owners.Remove(&owner.node)
	k.count -= owner.count
	if k.owners.Len() == 0 {
		k.writers, k.heldUntil = 0, clock.Never
	}
	if k.share != nil {
		k.share.free(now, owner)
	}
	owner.Caller.Dismissed(cause)
}

// dismissAll ends every owner with a loss.
func (k *Key) dismissAll(now clock.Time, cause error) {
	owners := k.owners.Len()
	for k.owners.Len() > 0 {
		k.dismiss(now, k.owners.First(), cause)
	}
	if owners > 0 {
		k.effects.ReportLoss(cause, owners)
	}
}

// endOverlongHolds ends the owners that have reached their MaxHold, and finds the next to reach it.
func (k *Key) endOverlongHolds(now clock.Time) {
	if k.share == nil {
		k.lose(now, errHeldTooLong)
		return
	}
	var overlong []*Claim
	next := clock.Never
	for owner := range k.owners.All {
		if end := owner.maxHoldEnd(); end <= now {
			overlong = append(overlong, owner)
		} else {
			next = min(next, end)
		}
	}
	// Among thousands of owners the search comes less often, or it would take quadratic time.
	k.heldUntil = max(next, now.Add(time.Duration(k.owners.Len()/1000)*time.Millisecond))
	for _, owner := range overlong {
		k.dismiss(now, owner, errHeldTooLong)
		k.effects.ReportLoss(errHeldTooLong, 1)
	}
}

func (c *Claim) maxHoldEnd() clock.Time {
	if limit := c.Caller.Terms().MaxHold; limit > 0 && c.since != 0 {
		return c.since.Add(limit)
	}
	return clock.Never
}
