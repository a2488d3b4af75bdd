package lockactor

import (
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// A claim is a hold's part in one key. It carries the hold's requests to the
// key's lock actor, and the answers back.
type claim struct {
	rules.Claim
	hold    *Hold
	key     string
	index   int32
	handOff bool      // it became the owner with no call to Redis
	warned  bool      // of waits behind the owner that it stands for; the lock actor guards it
	actor   *keyActor // nil if the Locker is closed
	// owner is the claim that stands for the owner: this one, or the one that it re-enters.
	owner *claim

	// These are set in a claim that stands for an owner.
	fence    int64
	admitted clock.Time
	deadline clock.Time // of the lease, or zero once the owner is gone
}

// prepare needs the hold's mutex.
func (c *claim) prepare(mode rules.Mode) {
	h := c.hold
	c.Claim = rules.Claim{Caller: c}
	if mode == rules.Reenter {
		c.Owner, c.actor, c.AnyMode = &c.owner.Claim, c.owner.actor, c.index >= h.keys
		return
	}
	c.Try, c.Nested = mode == rules.Try, h.outer != nil && h.outer.usesLocker(h.locker)
	c.actor = h.locker.actors.enter(c.key, c.Nested)
}

func (c *claim) ask(mode rules.Mode) {
	switch {
	case c.actor == nil:
		c.Refused(ErrClosed)
	case mode == rules.Reenter && !c.actor.enter():
		c.Refused(rules.ErrNotOwner)
	default:
		c.actor.post((*acquire)(c))
	}
}

func (c *claim) release() {
	if c.actor != nil && c.actor.enter() {
		c.actor.post((*release)(c))
	} else {
		c.Released(nil) // the actor has retired, so the key is lost
	}
}

// The methods below implement [rules.Caller].

func (c *claim) Terms() *rules.Terms { return &c.hold.locker.terms }

func (c *claim) Admitted(admission rules.Admission) {
	h := c.hold
	h.step(func() rules.Plan {
		c.owner, c.fence, c.deadline, c.handOff = c, admission.Fence, admission.Deadline, admission.HandOff
		c.admitted, c.actor.admitted = c.actor.now, c.actor.now
		h.owners++
		return h.request.Granted(c.index)
	})
}

func (c *claim) Reentered() {
	c.hold.step(func() rules.Plan { return c.hold.request.Granted(c.index) })
}

func (c *claim) Refused(err error) {
	c.hold.step(func() rules.Plan { return c.hold.request.Refused(c.index, err) })
}

func (c *claim) Released(err error) {
	if err != nil {
		err = &keyError{c.key, err}
	}
	c.hold.step(func() rules.Plan { return c.hold.request.Released(c.index, err) })
}

func (c *claim) Extended(deadline clock.Time) {
	c.hold.mu.Lock()
	defer c.hold.mu.Unlock()
	c.deadline = deadline
}

func (c *claim) Interrupted() { c.hold.end(&keyError{c.key, ErrClosed}) }

func (c *claim) Dismissed(cause error) {
	h := c.hold
	if cause != nil {
		h.end(&keyError{c.key, cause})
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	c.deadline = 0
	if h.owners--; h.outer != nil {
		h.leaveIfDone()
	}
}
