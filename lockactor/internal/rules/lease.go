package rules

import (
	"fmt"
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/renewer"
)

// A lease is the process's token in Redis, and the turn that came with it.
type lease struct {
	renewer.Lease
	token   cluster.Token
	renewAt clock.Time // RenewAt, which is too slow to work out for each event
	renewed clock.Time // when a renewal was last asked for
	failure error      // of the last renewal
	// keepUntil is the latest end of an owner's MinHold.
	keepUntil clock.Time

	granted clock.Time // when the turn began
	turn    time.Duration
	// Fences.
	stored  int64 // the one that Redis has
	next    int64 // for the next owner
	ceiling int64 // see cluster.Reply
}

// allowsHandOff reports whether a claim with terms may have the whole key next, without asking Redis.
func (l *lease) allowsHandOff(now clock.Time, terms *Terms) bool {
	elapsed := now.Sub(l.granted)
	return terms.Limit == 0 && terms.TTL == l.TTL && now >= l.keepUntil &&
		elapsed < l.turn && l.Usable(now) && l.next <= l.ceiling+elapsed.Microseconds()
}

// issued returns the last fence given out, or 0 if Redis has that.
func (l *lease) issued() int64 {
	if last := l.next - 1; last > l.stored {
		return last
	}
	return 0
}

// Token returns what Redis holds for the owners, or "" if there are none.
func (k *Key) Token() cluster.Token { return k.lease.token }

// Renewed takes a finished renewal.
func (k *Key) Renewed(now clock.Time, call *cluster.Call) {
	k.expire(now)
	switch reply := &call.Reply; {
	case call.Renew != k.lease.token:
	case reply.Err != nil:
		k.lease.failure = reply.Err
	case reply.Held:
		// Redis never shortens a share, whose TTL changes with its owners.
		renewed := leaseOf(call)
		if k.lease.failure = nil; renewed.Deadline() > k.lease.Deadline() {
			k.lease.Lease = renewed
		}
		for owner := range k.owners.All {
			owner.Caller.Extended(k.lease.Deadline())
		}
		// A reply from before the last VerifyLease does not answer it.
		if reply.Sent >= k.lease.renewed {
			k.lease.renewAt, k.link.broken = renewed.RenewAt(), false
			k.stopRenewing()
		}
	default:
		k.lose(now, k.link.whyMissing())
	}
	k.advance(now)
}

// VerifyLease says that the key may be gone from Redis, which a renewal will show.
func (k *Key) VerifyLease(now clock.Time) {
	k.expire(now)
	if k.hasLease() {
		k.renew(now)
	} else {
		k.link.verify = true // a grant may be on its way
	}
	k.advance(now)
}

// Broken is VerifyLease after word that someone has broken the lock.
func (k *Key) Broken(now clock.Time) {
	k.link.broken = true
	k.VerifyLease(now)
}

func (k *Key) renew(now clock.Time) {
	if k.closed {
		return
	}
	ttl := k.lease.TTL
	if s := k.share; s != nil {
		if longest := k.longestTTL(); longest != s.ttl && longest > 0 {
			s.ttl = longest
			k.stopRenewing()
		}
		ttl = s.ttl
	}
	k.renewing, k.lease.renewed = true, now
	latest := k.lease.RenewBy()
	if k.link.broken {
		latest = now
	}
	k.effects.Renew(k.lease.token, ttl, k.lease.LateAt(), latest)
}

func (k *Key) longestTTL() (ttl time.Duration) {
	for owner := range k.owners.All {
		ttl = max(ttl, owner.Caller.Terms().TTL)
	}
	return ttl
}

func (k *Key) stopRenewing() {
	if k.renewing {
		k.renewing = false
		k.effects.StopRenewing()
	}
}

// expire comes first in every event, so that none acts on a lease that ran out
// while the process was paused.
func (k *Key) expire(now clock.Time) {
	if now >= k.heldUntil && k.heldUntil < k.lease.Deadline() {
		k.endOverlongHolds(now)
	}
	switch {
	case !k.hasLease() || now < k.lease.Deadline():
	case k.lease.failure != nil:
		k.lose(now, fmt.Errorf("%w: %w", ErrExpired, k.lease.failure))
	default:
		k.lose(now, ErrExpired)
	}
}

func (k *Key) lose(now clock.Time, cause error) {
	k.dismissAll(now, cause)
	expired := now >= k.lease.Deadline()
	if k.dropLease(now); k.closed && expired {
		k.link.dropStale(cause) // Close frees no key before its holder does, and Redis is about to
	}
}

// giveUpLease drops a lease whose owners, if it had any, have left unaware of any loss.
func (k *Key) giveUpLease(now clock.Time) {
	owned := k.share == nil || k.share.joined
	k.dropLease(now)
	k.link.stale[0].unlocked = owned
}

// dropLease leaves the token for the next call to release, which need not wait for an adjustment that is out.
func (k *Key) dropLease(now clock.Time) {
	k.stopRenewing()
	l := &k.link
	l.addStale(staleToken{token: k.lease.token, expires: k.lease.Sent.Add(k.lease.TTL), issued: k.lease.issued(), granted: true})
	l.call, l.nextCall, l.keepUntil = nil, now, k.lease.keepUntil
	k.lease, k.share = lease{}, nil
}
