package lockactor

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// An owner is the holders' view of one fence's tenure of a key. The lock actor
// decides when it ends; the owner passes that on to the holds that depend on it.
type owner struct {
	key      string
	actor    *keyActor
	id       rules.OwnerID
	fence    int64
	deadline atomic.Int64 // a clock.Time; Never once released

	mu     sync.Mutex
	stakes list.List[stake]
	cause  error // why its holds must stop: a loss replaces ErrClosed
}

// A stake makes a hold end with an owner: its own, or that of an enclosing hold.
type stake struct {
	hold  *Hold
	owner *owner
	node  list.Node[stake]
}

func (o *owner) setDeadline(deadline clock.Time) { o.deadline.Store(int64(deadline)) }

func (o *owner) released() bool { return clock.Time(o.deadline.Load()) == clock.Never }

// expiry returns the owner's loss if its deadline has passed, ending it if nobody has yet.
func (o *owner) expiry(now clock.Time) error {
	if now < clock.Time(o.deadline.Load()) {
		return nil
	}
	if o.lostBy() == nil {
		o.end(rules.ErrExpired)
	}
	return o.lostBy()
}

// add registers s, unless the owner has ended, in which case it says why.
func (o *owner) add(s *stake) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.cause == nil {
		o.stakes.Push(&s.node, s)
	}
	return o.cause
}

func (s *stake) join() {
	if cause := s.owner.add(s); cause != nil {
		s.hold.end(cause)
	}
}

func (s *stake) leave() {
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	s.owner.stakes.Remove(&s.node)
}

// end returns once the context of every hold that depends on the owner has ended.
func (o *owner) end(cause error) {
	o.mu.Lock()
	if !isLoss(o.cause) {
		o.cause = &keyError{o.key, cause}
	}
	cause = o.cause
	stakes := slices.Collect(o.stakes.All)
	o.mu.Unlock()
	for _, s := range stakes {
		s.hold.end(cause)
	}
}

// lostBy returns the owner's loss, if it has had one.
func (o *owner) lostBy() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if isLoss(o.cause) {
		return o.cause
	}
	return nil
}

func isLoss(err error) bool { return err != nil && errors.Is(err, ErrLost) }
