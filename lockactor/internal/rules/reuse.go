package rules

import "github.com/actorlock/actorlock/internal/clock"

// A lease lingers when it is kept with no owner, for a caller that is likely to
// come soon. That caller gets a hand-off, as if it had been waiting.

// A lease lingers for this part of a turn at most. That is two round trips, which
// is what it would take to pass the key to another process anyway.
const lingersPerTurn = 10

// reuse is what a key remembers of how soon it is asked for after a release.
type reuse struct {
	by    clock.Time // a claim that comes before this shows reuse; zero once one has come
	shown bool       // by the last claim that found the key unused
}

// noteClaim follows each claim for a new owner.
func (r *reuse) noteClaim(now clock.Time) {
	if r.by != 0 {
		r.by, r.shown = 0, now < r.by
	}
}

// Forget makes an idle Key ready to serve another name.
func (k *Key) Forget() { k.reuse = reuse{} }

// linger follows the end of the only owner when nobody waits, and reports whether the lease stays.
func (k *Key) linger(now clock.Time, last *Claim) bool {
	k.reuse.by = now.Add(k.lease.turn / lingersPerTurn)
	return last.MayLinger && k.reuse.shown && now >= k.lease.keepUntil
}

func (k *Key) lingers() bool { return k.hasLease() && k.share == nil && k.owners.Len() == 0 }

func (k *Key) lingersUntil() clock.Time {
	return min(k.reuse.by, k.lease.granted.Add(k.lease.turn), k.lease.renewAt)
}

// serveLingering hands the lease to a claim that has come, or gives it up if it is time.
func (k *Key) serveLingering(now clock.Time) {
	switch c := k.next(); {
	case c != nil && k.lease.allowsHandOff(now, c.Caller.Terms()):
		k.admitAlone(c)
	case c != nil, k.draining, k.closed, k.renewing, now >= k.lingersUntil():
		k.giveUpLease(now)
	}
}
