package lockactor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// This file takes a Hold from the call to its answer. It re-enters the keys that
// the caller's context owns, then claims the others one by one, in sorted order
// so that no two holds wait for each other; sweep.go is a shortcut for that. The
// lock actors' answers drive it and it never blocks, so goroutines and actors share it.

// A claim is a hold's part in one key.
type claim struct {
	rules.Claim
	stake
	key        string
	actor      *keyActor // nil until the claim is sent
	retreating bool
}

func (l *Locker) newHold(ctx context.Context, r request, keys []string) (*Hold, error) {
	if ctx == nil {
		return nil, errors.New("actorlock: the context is nil")
	}
	if len(keys) > 1 {
		keys = slices.Clone(keys)
		slices.Sort(keys)
		keys = slices.Compact(keys)
	}
	if len(keys) == 0 || len(keys) > MaxKeys {
		return nil, fmt.Errorf("actorlock: %w: a hold takes 1 to %d keys, not %d", ErrInvalidKey, MaxKeys, len(keys))
	}
	h := &Hold{locker: l, request: r, parent: ctx, pending: 1}
	if r.listener == nil {
		h.wait = ctx
	}
	if h.claims = h.single[:]; len(keys) > 1 {
		h.claims = make([]claim, len(keys))
	}
	for i, key := range keys {
		if err := checkKey(key); err != nil {
			return nil, err
		}
		c := &h.claims[i]
		c.key, c.hold, c.Caller = key, h, c
	}
	if outer := holdOf(ctx); outer != nil {
		h.inherit(outer)
	}
	h.observed = l.telemetry.observe(ctx, h)
	// Skip the outer hold's context, or taking each lock under the one before would keep them all in memory.
	if outer, ok := ctx.(*holdContext); ok && !r.followsContext {
		h.parent = outer.hold.parent
	}
	return h, nil
}

// inherit divides the owners that outer runs under into those to re-enter and the others.
func (h *Hold) inherit(outer *Hold) {
	for o := range outer.owners {
		if c := h.claimOf(o.key); c != nil && o.actor.locker == h.locker {
			c.owner, c.Owner = o, o.id
			h.pending++
		} else {
			h.enclosing = append(h.enclosing, stake{hold: h, owner: o})
		}
	}
}

func (h *Hold) claimOf(key string) *claim {
	i, found := sort.Find(len(h.claims), func(i int) int { return strings.Compare(key, h.claims[i].key) })
	if !found {
		return nil
	}
	return &h.claims[i]
}

// start has every re-entry in its mailbox when it returns, so the caller may
// release the outer hold straight away. Until all have answered, the hold cannot
// fail: proceed finds any loss afterwards.
func (h *Hold) start() {
	for i := range h.enclosing {
		h.enclosing[i].join()
	}
	for i := range h.claims {
		if c := &h.claims[i]; c.Owner != 0 {
			if c.actor = c.owner.actor; c.actor.enter() {
				c.actor.post((*acquire)(c))
			} else {
				c.Refused(rules.ErrNotOwner)
			}
		}
	}
	h.mu.Lock()
	h.proceed()
}

// proceed counts one answer, and then claims the next key or grants the hold. It unlocks h.mu.
func (h *Hold) proceed() {
	if h.pending--; h.pending > 0 {
		h.mu.Unlock()
		return
	}
	if h.err != nil {
		h.fail(h.err)
		return
	}
	for h.next < len(h.claims) && h.claims[h.next].owner != nil {
		h.next++
	}
	if h.next == len(h.claims) {
		h.phase = held
		h.answer()
		return
	}

	c := &h.claims[h.next]
	h.phase, h.pending = waiting, 1
	if h.wait != nil && isDone(h.wait) {
		h.fail(&keyError{c.key, contextError(h.wait)})
		return
	}
	switch {
	case h.sweep == unswept && h.sweeps < maxSweeps && h.next < len(h.claims)-1:
		h.trySweep()
	case h.sweep == sweeping || h.sweep == balked:
		h.retreat()
	default:
		h.sweep = unswept // whoever has this key may well give up the next ones with it
		if !h.send(c, h.try) {
			h.fail(&keyError{c.key, ErrClosed})
		}
	}
}

// send posts c to its lock actor and unlocks h.mu, or reports false if the Locker is closed.
func (h *Hold) send(c *claim, try bool) bool {
	a := h.locker.actors.enter(c.key)
	if a == nil {
		return false
	}
	c.actor, c.Claim = a, rules.Claim{Caller: c, Try: try}
	h.mu.Unlock()
	a.post((*acquire)(c))
	return true
}

// fail gives up the acquisition, unless answers to re-entries are still due. It unlocks h.mu.
func (h *Hold) fail(err error) {
	if h.err == nil {
		h.err = err
	}
	if h.phase == reentering && h.pending > 0 {
		h.mu.Unlock()
		return
	}
	h.phase = over
	h.mu.Unlock()
	// Before the answer, or the caller's next try could find its own keys busy.
	h.letGo()
	h.mu.Lock()
	h.answer()
}

// answer tells the caller how the acquisition went. It unlocks h.mu.
func (h *Hold) answer() {
	err, listener := h.err, h.listener
	h.answered, h.wait = true, nil
	h.wake()
	h.mu.Unlock()
	if listener != nil {
		h.observed.answered(err)
		listener.Answered(err)
	}
}

// awaitAnswer returns the outcome of the acquisition, giving it up if done closes first.
func (h *Hold) awaitAnswer(done <-chan struct{}) error {
	h.mu.Lock()
	if !h.answered {
		h.sleep(done)
	}
	if h.phase == waiting {
		h.fail(&keyError{h.claims[h.next].key, contextError(h.wait)})
		h.mu.Lock()
	}
	if !h.answered { // proceed checks the context before it claims a key
		h.sleep(nil)
	}
	err := h.err
	h.mu.Unlock()
	h.observed.answered(err)
	return err
}

// Admitted implements [rules.Caller].
func (c *claim) Admitted(admission rules.Admission) {
	o := &owner{key: c.key, actor: c.actor, id: admission.Owner, fence: admission.Fence}
	o.setDeadline(admission.Deadline)
	c.actor.owner = o
	if admission.HandOff {
		c.granted(o, byHandOff)
	} else {
		c.granted(o, fromRedis)
	}
}

// Reentered implements [rules.Caller].
func (c *claim) Reentered() { c.granted(c.actor.owner, byReentry) }

func (c *claim) granted(o *owner, source source) {
	h := c.hold
	h.locker.telemetry.granted(source)
	h.mu.Lock()
	if h.phase >= held { // given up: the claim's release is on its way
		h.mu.Unlock()
		return
	}
	c.owner = o
	if cause := o.add(&c.stake); cause != nil && h.err == nil {
		h.err = cause
	}
	h.proceed()
}

// Refused implements [rules.Caller].
func (c *claim) Refused(err error) {
	h := c.hold
	h.mu.Lock()
	if h.phase >= held {
		h.mu.Unlock()
		return
	}
	switch {
	case errors.Is(err, rules.ErrNotOwner):
		// An owner that has unlocked starts anew. One that lost the lock must not.
		err = c.owner.lostBy()
		c.owner, c.Owner, c.actor = nil, 0, nil
	case h.sweep == sweeping || h.sweep == balked:
		h.sweep, c.actor, err = balked, nil, nil
	default:
		err = &keyError{c.key, err}
	}
	if h.err == nil {
		h.err = err
	}
	h.proceed()
}

// Released implements [rules.Caller].
func (c *claim) Released(err error) {
	if c.retreating {
		c.retreated()
		return
	}
	if err != nil {
		err = &keyError{c.key, err}
	}
	if c.owner != nil {
		c.leave()
		if lost := c.owner.lostBy(); lost != nil {
			err = lost
		}
	}
	c.hold.released(err)
}

func isDone(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return true
	default:
		return false
	}
}
