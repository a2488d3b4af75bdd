package rules

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/renewer"
)

const (
	maxUnlockWait = time.Second
	minBackoff    = 10 * time.Millisecond
	maxBackoff    = 500 * time.Millisecond
	// After this many failed calls a process gives up its place in the queue,
	// or one whose grants all fail would keep the lock from those behind it.
	maxFailuresInPlace = 4
)

// A link is a key's conversation with Redis about all but renewals.
type link struct {
	call     *cluster.Call // the one that is out
	sent     clock.Time
	asked    *Terms // what the last acquisition or adjustment asked for
	nextCall clock.Time
	place    int64 // in Redis's queue

	// Tokens to release, oldest first. A call acquires only along with the
	// last of them, so a failure can add at most a second.
	stale                    [2]staleToken
	stales                   uint8
	failuresInPlace          uint8
	woken, verify, contended bool // hints that came since the call went out
	broken                   bool // a hint, until Redis next confirms a lease
	queued                   bool // Redis may have us in the key's queue

	unlockers []unlocker // the oldest first
	keepUntil clock.Time // the release of a granted token leaves the key taken until then

	failure     error      // the last, while the outage lasts
	silentSince clock.Time // when the outage's first call went out
	backoff     time.Duration
}

// A staleToken may be in Redis, though no owner has it.
type staleToken struct {
	token    cluster.Token
	expires  clock.Time // by then Redis has expired it
	issued   int64      // its last fence, if Redis lacks that
	granted  bool       // Redis granted it; otherwise it only may have
	unlocked bool       // its owner gave it up, unaware of any loss
	retried  bool
}

// An unlocker is a released claim that waits for Redis to free what it had.
type unlocker struct {
	claim *Claim
	since clock.Time
}

func (l *link) idle() bool { return l.call == nil && l.stales == 0 && !l.queued }

func (l *link) addStale(t staleToken) {
	l.stale[l.stales] = t
	l.stales++
}

// dropStale forgets the first stale token, and answers whoever waits for it.
func (l *link) dropStale(err error) {
	l.stale[0], l.stale[1] = l.stale[1], staleToken{}
	l.stales--
	l.answerUnlockers(clock.Never, err)
}

// answerUnlockers answers those that had come by then.
func (l *link) answerUnlockers(by clock.Time, err error) {
	n := 0
	for ; n < len(l.unlockers) && l.unlockers[n].since <= by; n++ {
		l.unlockers[n].claim.Caller.Released(err)
	}
	l.unlockers = slices.Delete(l.unlockers, 0, n)
}

// askAt returns when to ask for wanted. Redis's last answer says nothing of another mode or weight.
func (l *link) askAt(wanted *Terms) clock.Time {
	if l.failure == nil && !sameDemand(wanted, l.asked) {
		return 0
	}
	return l.nextCall
}

func sameDemand(a, b *Terms) bool { return b != nil && a.Limit == b.Limit && a.Weight == b.Weight }

// whyMissing returns the cause of a loss that Redis has reported.
func (l *link) whyMissing() error {
	if l.broken {
		return errBroken
	}
	return errTakenAway
}

func (l *link) outage() error {
	if l.failure == nil {
		return unavailable(errNoAnswer)
	}
	return unavailable(l.failure)
}

// Wake says that the key may have become free.
func (k *Key) Wake(now clock.Time) {
	k.expire(now)
	k.link.nextCall, k.link.woken = now, true
	k.advance(now)
}

// Replied takes back a call that went out through [Effects.Send].
func (k *Key) Replied(now clock.Time, call *cluster.Call) {
	k.expire(now)
	switch reply := &call.Reply; {
	case call != k.link.call: // given up on
	case reply.Err != nil:
		k.failed(now, reply.Err, reply.Clean)
	case call.Acquire != "" && reply.Held && !leaseOf(call).Usable(now):
		k.failed(now, errLateAnswer, false)
	default:
		k.answered(now)
	}
	k.advance(now)
}

func leaseOf(call *cluster.Call) renewer.Lease {
	return renewer.Lease{Sent: call.Reply.Sent, TTL: call.TTL}
}

func (k *Key) answered(now clock.Time) {
	l := &k.link
	call, reply := l.call, &l.call.Reply
	l.call, l.nextCall = nil, now
	// A server may release and yet fail every acquisition, which is an outage to a waiter.
	gaveBackAlone := call.Share.Least == call.Share.Keep && k.wanted() != nil
	if call.Acquire != "" || (call.Adjust != "" && !gaveBackAlone) || k.Waiting() == 0 {
		l.failure, l.backoff = nil, 0
	}

	if call.Release != "" {
		var err error
		// A retry may find the token gone because the first attempt worked.
		if reply.Missing && l.stale[0].unlocked && !l.stale[0].retried {
			err = l.whyMissing()
			k.effects.ReportLoss(err, 1)
		}
		l.dropStale(err)
	}
	switch {
	case call.Adjust != "":
		k.adjusted(now, call)
	case call.Acquire == "":
	case reply.Held:
		l.queued, l.place, l.broken = false, 0, l.broken && l.verify
		k.acquired(now, call)
	case reply.OtherLimit != 0:
		limit := call.Share.Limit
		k.refuseIf(otherLimit(reply.OtherLimit, limit), func(c *Claim) bool { return c.Caller.Terms().Limit == limit })
	default:
		k.denied(now, call)
	}
}

// denied follows a call that found the key busy.
func (k *Key) denied(now clock.Time, call *cluster.Call) {
	l := &k.link
	// A try that came after the call left, or wants less, may find the key free.
	for c := k.tries.First(); c != nil && c.since <= l.sent; c = k.tries.First() {
		if c == k.next() && !sameDemand(c.Caller.Terms(), l.asked) {
			break
		}
		k.tries.Pop().Caller.Refused(ErrBusy)
	}
	if call.Mode != cluster.Try {
		if l.place == 0 {
			l.place, l.failuresInPlace = call.Reply.Place, 0
		}
		if !l.woken && k.tries.Len() == 0 {
			l.nextCall = now.Add(call.Reply.RetryAfter)
		}
	}
}

func (k *Key) acquired(now clock.Time, call *cluster.Call) {
	reply := &call.Reply
	k.lease = lease{
		Lease: leaseOf(call), token: call.Acquire, renewAt: leaseOf(call).RenewAt(),
		granted: now, turn: reply.Turn,
		stored: reply.Fence, next: reply.Fence, ceiling: reply.Ceiling,
	}
	// The claim that the call was for may have left.
	switch wanted := k.wanted(); {
	case wanted == nil || wanted.Limit != call.Share.Limit || (wanted.Limit == 0 && wanted.TTL != call.TTL):
		k.dropLease(now)
	case wanted.Limit == 0:
		k.admitAlone(k.next())
		refuse(&k.tries, clock.Never, ErrBusy)
	default:
		k.share = &share{limit: wanted.Limit, ttl: call.TTL, fence: reply.Fence, weight: reply.Weight}
		k.lease.next++
		k.beginTurn(now, reply)
	}
	if k.link.verify && k.hasLease() {
		k.renew(now)
	}
}

// failed ends the call that is out. Unless it is clean, its acquisition may have run.
func (k *Key) failed(now clock.Time, err error, clean bool) {
	l := &k.link
	call := l.call
	l.call, l.failure = nil, err
	l.backoff = min(max(2*l.backoff, minBackoff), maxBackoff, l.asked.TTL/4)
	l.nextCall = now.Add(l.backoff)
	if call.Place != 0 && !clean {
		if l.failuresInPlace++; l.failuresInPlace >= maxFailuresInPlace {
			l.place = 0
		}
	}

	if cluster.Misconfigured(err) {
		l.answerUnlockers(clock.Never, err)
		k.refuseAll(err)
	}
	refuse(&k.tries, clock.Never, l.outage())
	if call.Release != "" {
		l.stale[0].retried = true
		hopeless := errors.Is(err, redis.ErrClosed) || (cluster.Misconfigured(err) && !l.stale[0].granted)
		if hopeless || now >= l.stale[0].expires {
			l.dropStale(l.outage())
		}
	}
	if call.Acquire != "" && !clean {
		l.addStale(staleToken{token: call.Acquire, expires: now.Add(call.TTL)})
	}
}

func (k *Key) advanceLink(now clock.Time) {
	l := &k.link
	if l.call != nil && now >= l.call.Deadline {
		k.failed(now, errNoAnswer, false)
	}
	if len(l.unlockers) > 0 && now >= l.unlockers[0].since.Add(maxUnlockWait) {
		l.answerUnlockers(now.Add(-maxUnlockWait), l.outage())
	}
	if k.unanswered() && now >= l.silentSince.Add(k.limits.MaxOutage) {
		by, err := now.Add(-k.limits.MaxOutage), l.outage()
		refuse(&k.tries, by, err)
		refuse(&k.waiters, by, err)
	}
	if l.call == nil && now >= k.callAt() {
		k.send(now)
	}
}

func (k *Key) unanswered() bool { return k.link.call != nil || k.link.failure != nil }

// callAt returns when the next call is due, if none is out.
func (k *Key) callAt() clock.Time {
	l := &k.link
	switch {
	case k.share != nil:
		return k.adjustAt()
	case k.Waiting() > 0:
		return l.askAt(k.wanted())
	case l.queued: // a process with no waiters left does not stay in the queue until its next poll
		return 0
	case l.stales > 0:
		return l.nextCall
	}
	return clock.Never
}

func (k *Key) send(now clock.Time) {
	l := &k.link
	var call *cluster.Call
	var wanted *Terms
	if k.share != nil {
		call, wanted = k.adjustment(now)
	} else {
		call, wanted = k.acquisition(now)
	}
	if wanted != nil {
		l.asked, call.Place = wanted, l.place
	}
	if l.queued && (k.waiters.Len() == 0 || k.wanted() == nil) {
		// Once is enough: Redis drops a silent waiter by itself.
		call.Leave, l.queued, l.place = true, false, 0
	}
	// By then a grant would be of no use, whatever the client's timeouts.
	call.Deadline, call.Unanswered = now.Add(cmp.Or(call.TTL, l.asked.TTL)), l.failure != nil
	if l.failure == nil {
		l.silentSince = now
	}
	l.call, l.sent, l.woken, l.verify, l.contended = call, now, false, false, false
	k.effects.Send(call)
}

// acquisition returns a call that releases the first stale token and asks for the key, as far as either is due.
func (k *Key) acquisition(now clock.Time) (call *cluster.Call, wanted *Terms) {
	l := &k.link
	stale := l.stale[0]
	call = cluster.NewCall()
	call.Release, call.Issued = stale.token, stale.issued
	if stale.granted && now < l.keepUntil {
		call.KeepFor = l.keepUntil.Sub(now)
	}
	// The acquisition may be what failed, and must not keep an Unlock waiting.
	releaseAlone := int(l.stales) == len(l.stale) || (stale.retried && len(l.unlockers) > 0)
	if wanted = k.wanted(); wanted == nil || releaseAlone {
		return call, nil
	}
	call.Acquire, call.TTL = k.effects.NewToken(), wanted.TTL
	if wanted.Limit != 0 {
		call.Share = k.shareFor(wanted, 0)
	}
	k.setMode(call, stale.granted)
	return call, wanted
}

func (k *Key) setMode(call *cluster.Call, hadTurn bool) {
	switch {
	case k.waiters.Len() == 0:
		call.Mode = cluster.Try
	case hadTurn:
		call.Mode, k.link.queued = cluster.Yield, true
	default:
		call.Mode, k.link.queued = cluster.Wait, true
	}
}

func (k *Key) linkAlarm() clock.Time {
	l := &k.link
	var alarm clock.Time
	if l.call != nil {
		alarm = l.call.Deadline
	} else {
		alarm = k.callAt()
	}
	if len(l.unlockers) > 0 {
		alarm = min(alarm, l.unlockers[0].since.Add(maxUnlockWait))
	}
	for _, c := range [...]*Claim{k.waiters.First(), k.tries.First()} {
		if c != nil && k.unanswered() {
			alarm = min(alarm, max(c.since, l.silentSince).Add(k.limits.MaxOutage))
		}
	}
	return alarm
}
