package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
)

// A share is a lease that several local owners have at once: readers, or holders
// of a semaphore's permits. New ones join without asking Redis until its turn ends.
// The process then asks for another turn, and gives back the permits it is not using.
type share struct {
	limit int64
	ttl   time.Duration // of the last renewal: the longest that an owner had asked for
	fence int64         // of every owner that joins
	// weight is how many permits the process has, and used how many of those its
	// owners and minimum holds take. Readers need none, and used only counts them.
	weight, used int64
	kept         []keptPermits // the first to end comes first
	turnEnds     clock.Time
	joins        int // since the turn began

	serial   int64 // of the last adjustment
	outdated bool  // Redis may think that we have more, so it needs an adjustment
	stalled  bool  // too little of the lease is left to admit anyone
	joined   bool  // an owner has
}

// maxJoins ends the readers' turn early. Readers that never block can keep every core busy,
// so that their process is slow to hear of a waiting writer.
const maxJoins = 1000

// keptPermits are those of an owner that left before its MinHold was over.
type keptPermits struct {
	until  clock.Time
	weight int64
}

func (s *share) isSemaphore() bool { return s.limit != cluster.Readers }

func (s *share) inTurn(now clock.Time) bool {
	return now < s.turnEnds && (s.isSemaphore() || s.joins < maxJoins)
}

func (s *share) idlePermits() bool { return s.isSemaphore() && s.weight > s.used }

// hasRoom reports whether one more owner with these terms would stay within permits.
func (s *share) hasRoom(terms *Terms, permits int64) bool {
	return terms.Limit == s.limit && (!s.isSemaphore() || s.used+terms.Weight <= permits)
}

func (s *share) free(now clock.Time, owner *Claim) {
	if !s.isSemaphore() {
		s.used--
		return
	}
	terms := owner.Caller.Terms()
	kept := keptPermits{owner.since.Add(terms.MinHold), terms.Weight}
	if owner.since == 0 || kept.until <= now {
		s.used -= terms.Weight
		return
	}
	i, _ := slices.BinarySearchFunc(s.kept, kept, func(a, b keptPermits) int { return cmp.Compare(a.until, b.until) })
	s.kept = slices.Insert(s.kept, i, kept)
}

// Contended says that another process has begun to wait behind our readers.
func (k *Key) Contended(now clock.Time) {
	k.expire(now)
	k.link.contended = true
	if s := k.share; s != nil && !s.isSemaphore() {
		s.turnEnds = 0
	}
	k.advance(now)
}

// downgrade turns the lease of a writer that only reads any more into a share, if it is time.
func (k *Key) downgrade(now clock.Time) bool {
	if k.writers > 0 || now < k.lease.keepUntil {
		return false
	}
	k.share = &share{limit: cluster.Readers, ttl: k.lease.TTL, fence: k.lease.next, used: 1, outdated: true, joined: true}
	k.lease.next++
	return true
}

// beginTurn follows a reply that granted what was asked for. Whoever waits by then may enter.
func (k *Key) beginTurn(now clock.Time, reply *cluster.Reply) {
	s := k.share
	switch {
	case s.isSemaphore():
		s.turnEnds = now.Add(reply.Turn)
	case !k.link.contended:
		s.turnEnds = now.Add(reply.JoinFor)
	}
	k.link.queued, k.link.place = false, 0
	k.serveShare(now, true)
	s.joins = 0
}

// serveShare admits the claims that may enter, in order, and gives up a lease that nobody uses.
func (k *Key) serveShare(now clock.Time, justGranted bool) {
	s := k.share
	for len(s.kept) > 0 && s.kept[0].until <= now {
		s.used, s.kept = s.used-s.kept[0].weight, s.kept[1:]
	}
	s.stalled = !k.lease.Usable(now)
	open := !s.stalled && (justGranted || s.inTurn(now))
	for c := k.next(); c != nil && k.serve(now, c, open); {
		c = k.next()
	}
	expectsTurn := k.link.call != nil && k.wanted() != nil
	switch {
	case !k.shareInUse() && !expectsTurn:
		k.giveUpLease(now)
	case s.stalled:
		refuse(&k.tries, clock.Never, unavailable(errNotRenewed))
	case k.wanted() == nil:
		refuse(&k.tries, clock.Never, ErrBusy)
	}
}

// shareInUse also counts minimum holds, which Redis cannot end one by one. A
// process that is leaving has Redis keep its permits until the last is over.
func (k *Key) shareInUse() bool {
	return k.owners.Len() > 0 || (len(k.share.kept) > 0 && !k.draining && !k.closed)
}

// serve answers the first waiting claim if that needs no call, and reports whether it did.
func (k *Key) serve(now clock.Time, c *Claim, open bool) bool {
	s, terms := k.share, c.Caller.Terms()
	switch {
	case open && s.hasRoom(terms, s.weight):
		s.used += terms.Weight
		handOff := s.joined
		s.joined = true
		s.joins++
		if k.admit(c, s.fence, handOff); terms.TTL > s.ttl {
			k.renew(now)
		}
	case k.hasOtherLimit(terms):
		k.dequeue(c)
		c.Caller.Refused(otherLimit(s.limit, terms.Limit))
	case c.Try && k.shareInUse() && !s.hasRoom(terms, s.limit):
		k.dequeue(c)
		c.Caller.Refused(ErrBusy)
	default:
		return false
	}
	return true
}

// hasOtherLimit reports whether local owners share the key under another limit than that of terms.
func (k *Key) hasOtherLimit(terms *Terms) bool {
	return k.share != nil && k.owners.Len() > 0 && terms.Limit != 0 && terms.Limit != k.share.limit
}

// wanted returns the terms to ask Redis about, or nil if nobody waits or the first
// claim has to wait for local owners.
func (k *Key) wanted() *Terms {
	c := k.next()
	if c == nil {
		return nil
	}
	terms := c.Caller.Terms()
	if s := k.share; s != nil && (s.stalled || !s.hasRoom(terms, s.limit)) {
		return nil
	}
	return terms
}

// shareFor asks for room for the first waiting claim at least, and for those behind it if there is more.
func (k *Key) shareFor(first *Terms, keep int64) cluster.Share {
	if first.Limit == cluster.Readers {
		return cluster.Share{Limit: first.Limit, Least: 1, Most: 1}
	}
	most := keep
	for _, queue := range [...]*claims{&k.tries, &k.waiters} {
		for c := range queue.All {
			terms := c.Caller.Terms()
			if terms.Limit != first.Limit || most >= first.Limit {
				break
			}
			most += terms.Weight
		}
	}
	least := keep + first.Weight
	return cluster.Share{Limit: first.Limit, Keep: keep, Least: least, Most: min(max(most, least), first.Limit)}
}

// adjustAt returns when the share next needs a call.
func (k *Key) adjustAt() clock.Time {
	s, l, wanted := k.share, &k.link, k.wanted()
	at := clock.Never
	switch {
	case l.failure != nil:
		return l.nextCall
	case s.outdated, len(l.unlockers) > 0, l.queued && (wanted == nil || k.waiters.Len() == 0), s.idlePermits() && k.Waiting() == 0:
		return 0
	case wanted != nil:
		at = l.askAt(wanted)
	}
	if s.idlePermits() {
		return min(at, s.turnEnds)
	}
	return at
}

// adjustment returns a call that gives back idle permits, and asks for what the waiting claims need.
func (k *Key) adjustment(now clock.Time) (call *cluster.Call, wanted *Terms) {
	s := k.share
	if s.weight = 0; s.isSemaphore() {
		s.weight = s.used
	}
	call = cluster.NewCall()
	call.Adjust, call.TTL, call.Issued = k.lease.token, k.lease.TTL, k.lease.issued()
	call.Share = cluster.Share{Limit: s.limit, Keep: s.weight, Least: s.weight, Most: s.weight}
	// Asking for more may be what failed, and must not keep an Unlock waiting.
	if k.link.failure == nil || len(k.link.unlockers) == 0 {
		wanted = k.wanted()
	}
	if wanted != nil {
		call.Share = k.shareFor(wanted, s.weight)
		k.setMode(call, !s.inTurn(now))
	}
	s.serial++
	call.Share.Serial, s.outdated = s.serial, true
	return call, wanted
}

// adjusted takes the answer to an adjustment.
func (k *Key) adjusted(now clock.Time, call *cluster.Call) {
	reply, l := &call.Reply, &k.link
	if !reply.Held {
		k.lose(now, l.whyMissing())
		return
	}
	k.share.weight, k.share.outdated = reply.Weight, false
	l.answerUnlockers(l.sent, nil)
	switch asked := call.Share; {
	case asked.Least == asked.Keep:
	case reply.Weight >= asked.Least:
		k.beginTurn(now, reply)
	default:
		k.denied(now, call)
	}
}
