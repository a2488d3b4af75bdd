package lockactor

import (
	"sort"
	"strings"

	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// Holds form trees, each with one mutex. A hold points to the nearest one around
// it that has made a new owner. So an owner's first hold is above every hold that
// relies on that owner, and a loss only has to travel down. A hold stays in its
// tree until it is released and its owners are gone.
//
// Only end and checkDeadlines take the mutex here. The others need it.

// nestIn puts h inside outer and finds the keys to re-enter, or returns why work
// inside outer must stop.
func (h *Hold) nestIn(outer *Hold) (cause error) {
	direct := outer
	for outer.owners == 0 && !outer.request.Lost() {
		if outer = outer.outer; outer == nil {
			return nil
		}
	}
	if h.outer = outer; direct != outer {
		h.via = direct
	}
	outer.inner.Push(&h.node, h)
	for i := range h.claims {
		c := &h.claims[i]
		if c.owner == nil { // a clone knows its owners
			c.owner = outer.ownerOf(h.locker, c.key)
		}
		if c.owner != nil {
			h.request.Own(c.index)
		}
	}
	return outer.request.Cause()
}

// ownerOf returns the owner of key if that is h or a hold around it, and else nil.
func (h *Hold) ownerOf(l *Locker, key string) *claim {
	for outer := h; outer != nil; outer = outer.outer {
		if c := outer.claimOf(key); c != nil && c.deadline != 0 && outer.locker.shared == l.shared {
			return c
		}
		// A key with no lock actor has no owner, which spares each new key a walk up the tree.
		if outer == h && h.outer != nil && l.actors.find(key) == nil {
			break
		}
	}
	return nil
}

func (h *Hold) claimOf(key string) *claim {
	if c := &h.claims[0]; c.key == key {
		return c
	}
	i, found := sort.Find(int(h.keys), func(i int) int { return strings.Compare(key, h.claims[i].key) })
	if !found {
		return nil
	}
	return &h.claims[i]
}

// usesLocker reports whether h or a hold around it owns a key of l.
func (h *Hold) usesLocker(l *Locker) bool {
	for h != nil && (h.owners == 0 || h.locker.shared != l.shared) {
		h = h.outer
	}
	return h != nil
}

// underOtherKeys reports whether h, which is nested, relies on a key that is not its own.
func (h *Hold) underOtherKeys() bool {
	reentered := h.keys - h.owners
	return h.outer.outer != nil || h.outer.owners > reentered
}

// leaveIfDone takes h out of its tree once nothing relies on it, or taking each
// lock under the one before would keep them all in memory.
func (h *Hold) leaveIfDone() {
	if !h.request.Over() {
		return
	}
	if h.via = nil; h.owners == 0 && h.outer.inner.Remove(&h.node) {
		for inner := h.inner.Pop(); inner != nil; inner = h.inner.Pop() {
			inner.outer = h.outer
			h.outer.inner.Push(&inner.node, inner)
		}
	}
}

// end stops the work under h and the holds inside it. Their contexts have ended
// when it returns, even if another goroutine came first.
func (h *Hold) end(cause error) {
	h.mu.Lock()
	plans := h.endTree(cause, nil)
	h.mu.Unlock()
	carryOutAll(plans)
}

// checkDeadlines ends h if a lease that it relies on has run out. After a pause
// of the process, its goroutines may run before its alarms do.
func (h *Hold) checkDeadlines() {
	if now := clock.Now(); int64(now) >= h.safeUntil.Load() {
		h.mu.Lock()
		plans := h.expire(now, nil)
		h.mu.Unlock()
		carryOutAll(plans)
	}
}

// A holdPlan is decided under the mutex, and carried out after it.
type holdPlan struct {
	hold *Hold
	rules.Plan
}

func carryOutAll(plans []holdPlan) {
	for _, p := range plans {
		p.hold.carryOut(p.Plan)
	}
}

func (h *Hold) endTree(cause error, plans []holdPlan) []holdPlan {
	plan, news := h.request.End(cause)
	if !news {
		return plans
	}
	h.endContext(cause)
	if plan.Then != 0 {
		plans = append(plans, holdPlan{h, plan})
	}
	for inner := range h.inner.All {
		plans = inner.endTree(cause, plans)
	}
	return plans
}

// expire ends the owners whose deadlines have passed, in h and around it, and renews safeUntil.
func (h *Hold) expire(now clock.Time, plans []holdPlan) []holdPlan {
	if int64(now) < h.safeUntil.Load() {
		return plans
	}
	until := clock.Never
	if outer := h.outer; outer != nil {
		plans = outer.expire(now, plans)
		until = clock.Time(outer.safeUntil.Load())
	}
	for i := range h.claims {
		if c := &h.claims[i]; now < c.deadline {
			until = min(until, c.deadline)
		} else if c.deadline != 0 {
			plans = h.endTree(&keyError{c.key, rules.ErrExpired}, plans)
		}
	}
	h.safeUntil.Store(int64(until))
	return plans
}
