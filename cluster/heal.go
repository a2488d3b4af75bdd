package cluster

import (
	"sync"

	"github.com/actorlock/actorlock/internal/clock"
)

// A healer puts a held lock back on the members of a quorum where it is free, so
// that any one member may fail. That is safe while the lease lasts, since nobody
// else can have a majority.
//
// But someone may have deleted the key on a majority after some members had answered
// a renewal and before the others did. So a copy that is put back does not count
// until the others have confirmed the lock again.
type healer struct {
	mu   sync.Mutex
	held map[Token]*holding // granted and not yet released
}

type holding struct {
	kind       restore
	shortSince clock.Time // when its renewals began to fall short of a majority, or Never
	// copies has the members whose copy does not count yet, each with the time by
	// which it was stored, or clock.Never while it is on its way.
	copies map[int]clock.Time
	lost   bool // a majority has denied the lock after a copy was put back
}

// A restore is what lua/renew.lua puts back.
type restore uint8

const (
	restoreNothing restore = iota
	restoreLock
	restoreReader
)

func (h *healer) remember(granted *Call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.held == nil {
		h.held = map[Token]*holding{}
	}
	kind := restoreLock
	if granted.Share.Limit != 0 {
		kind = restoreReader
	}
	h.held[granted.Acquire] = &holding{kind: kind, shortSince: clock.Never}
}

func (h *healer) downgrade(token Token) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if lock := h.held[token]; lock != nil {
		lock.kind = restoreReader
	}
}

// forget comes before a release is sent, so each member gets that after any restore.
func (h *healer) forget(token Token) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.held, token)
}

// discount makes a member's reply say that it lacks the lock, if it has only a copy that does not count, or if the lock is lost.
func (h *healer) discount(ballot *Call, member int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	lock := h.held[ballot.checks()]
	if lock == nil || !ballot.Reply.Held {
		return
	}
	if _, ballot.hasCopy = lock.copies[member]; ballot.hasCopy || lock.lost {
		ballot.Reply.Held = false
	}
}

// heal follows each reply to a renewal or an adjustment.
func (v *vote) heal(ballot *Call) {
	store, h := v.quorum.store, &v.quorum.healer
	v.mu.Lock()
	defer v.mu.Unlock()
	if ballot.Reply.Err == nil && !ballot.Reply.Held {
		v.lacking = append(v.lacking, ballot)
	}
	confirmed := v.held >= store.majority()
	if !confirmed && !v.mayHaveMajority() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	lock := h.held[ballot.checks()]
	switch {
	case lock == nil || lock.lost:
		return
	case confirmed:
		lock.shortSince = clock.Never
	case v.began < lock.shortSince:
		// The silent member gets a second renewal in which to say that the lock is lost.
		lock.shortSince = min(lock.shortSince, clock.Now())
		return
	}
	for _, lacking := range v.lacking {
		switch i := v.indexOf(lacking); {
		case lacking.hasCopy && lock.copies[i] < v.began:
			delete(lock.copies, i)
		case lacking.hasCopy, lacking.recheck, lock.copies[i] == clock.Never:
		default:
			v.quorum.putBack(lock, lacking, i)
		}
	}
	v.lacking = nil
}

// mayHaveMajority reports whether a majority has answered, and only members that are out of reach could deny the lock.
func (v *vote) mayHaveMajority() bool {
	store := v.quorum.store
	for i, m := range store.members {
		if !v.answered[i] && m.redis.Lag() < grace {
			return false
		}
	}
	return v.held+v.notHeld >= store.majority() && v.notHeld <= len(store.members)-store.majority()
}

// putBack sends a copy of the lock to the member whose ballot, lacking, found no key. It needs the healer's mutex.
func (q *quorum) putBack(lock *holding, lacking *Call, member int) {
	if lock.copies == nil {
		lock.copies = map[int]clock.Time{}
	}
	lock.copies[member] = clock.Never
	call := &Call{Renew: lacking.checks(), TTL: lacking.TTL, restore: lock.kind}
	q.store.members[member].sendOwn(lacking, call, restored{q, member})
}

// restored receives the reply to a copy, and asks all members about the lock again.
type restored struct {
	quorum *quorum
	member int
}

func (r restored) Replied(call *Call) {
	h := &r.quorum.healer
	h.mu.Lock()
	lock := h.held[call.Renew]
	switch {
	case lock == nil:
	case call.Reply.Held || call.Reply.Err != nil:
		lock.copies[r.member] = clock.Now()
	default:
		delete(lock.copies, r.member)
	}
	h.mu.Unlock()
	if lock != nil && call.Reply.Held {
		r.quorum.store.Send(&Call{Name: call.Name, Renew: call.Renew, TTL: call.TTL, recheck: true}, rechecked{})
	}
}

// rechecked receives the members' answer.
type rechecked struct{}

func (rechecked) Replied(call *Call) {
	if call.Reply.Err != nil || call.Reply.Held {
		return
	}
	h := &call.store.quorum.healer
	h.mu.Lock()
	if lock := h.held[call.Renew]; lock != nil {
		lock.lost = true
	}
	h.mu.Unlock()
	call.store.cfg.Listener.Gone(call.Name)
}
