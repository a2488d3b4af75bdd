package lockactor

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// A Hold is one successful call of Lock or a variant. It is safe for concurrent use.
type Hold struct {
	locker   *Locker
	listener plug.Listener // nil unless the plugin asked
	observed *observation  // nil without telemetry
	claims   []claim       // one for each key, in order; a clone has more after those
	one      [1]claim      // spares most holds an allocation
	site     callSite
	// safeUntil is a clock.Time before which no lease that the hold relies on runs out.
	safeUntil atomic.Int64
	reply     reply
	keys      int32

	// mu is the outermost hold's ownMu. It guards the rest, and what claims know of their owners.
	owners  int32 // claims that stand for a live owner
	mu      *sync.Mutex
	ownMu   sync.Mutex
	request rules.Request

	// See context.go.
	ctx    context.Context // nil until it is asked for
	cancel context.CancelCauseFunc
	values context.Context // the caller's, or nil if ctx derives from that

	// See nest.go.
	outer *Hold
	via   *Hold // the re-entry inside outer that it was asked for under, if any, until it is over
	inner list.List[Hold]
	node  list.Node[Hold] // in outer.inner
}

// Fence returns a number that is higher for each new owner of the key, and
// below 2^53. With several keys it is that of the first of [Hold.Keys]; the
// function [Fence] gives each one's.
func (h *Hold) Fence() int64 { return h.claims[0].owner.fence }

// Keys returns the hold's keys, sorted.
func (h *Hold) Keys() []string {
	keys := make([]string, h.keys)
	for i := range keys {
		keys[i] = h.claims[i].key
	}
	return keys
}

// Err returns nil while the hold can be relied on, and after that [ErrLost],
// [ErrClosed] or, once it is unlocked, [ErrNotHeld].
func (h *Hold) Err() error {
	h.checkDeadlines()
	h.mu.Lock()
	defer h.mu.Unlock()
	if cause := h.request.EndedBy(); cause != nil || h.request.Held() {
		return cause
	}
	return h.keyError(0, ErrNotHeld)
}

// Unlock ends the hold. The lock is free once all of its owner's holds have
// ended, in any order.
//
// It returns [ErrLost] if the lock was lost meanwhile, and [ErrNotHeld] if the
// hold was unlocked before. It waits for Redis a second at most; past that it
// returns [ErrUnavailable], and the release goes on in the background.
func (h *Hold) Unlock() error {
	if !h.release(false) {
		return h.keyError(0, ErrNotHeld)
	}
	if h.reply.await(released, nil, 0); h.claims[0].HandedToCrowd {
		runtime.Gosched() // or the new owner, and all behind it, would wait for this goroutine to block
	}
	return h.request.Err()
}

// Release is Unlock for those who must not wait, such as actors. It returns at
// once, reports nothing, and does nothing the second time.
//
// If the process keeps asking for the key again at once, the key stays with it for
// about two round trips more, so that the next call need not ask Redis.
func (h *Hold) Release() { h.release(true) }

// newHold returns a hold of keys that is ready to begin.
func (l *Locker) newHold(mode rules.Mode, keys []string) (*Hold, error) {
	if l.err != nil {
		return nil, l.err
	}
	if l.terms.Weight > 1 {
		if err := l.checkWeight(); err != nil {
			return nil, err
		}
	}
	if len(keys) > 1 {
		keys = slices.Clone(keys)
		slices.Sort(keys)
		keys = slices.Compact(keys)
	}
	if len(keys) == 0 || len(keys) > MaxKeys {
		return nil, fmt.Errorf("actorlock: %w: a hold takes 1 to %d keys, not %d", ErrInvalidKey, MaxKeys, len(keys))
	}
	h := l.blankHold(mode, len(keys))
	for i, key := range keys {
		if err := checkKey(key); err != nil {
			return nil, err
		}
		h.claims[i].key = key
	}
	return h, nil
}

func (l *Locker) blankHold(mode rules.Mode, keys int) *Hold {
	h := &Hold{locker: l, keys: int32(keys)}
	h.mu = &h.ownMu
	h.request.Init(keys, mode)
	if h.claims = h.one[:]; keys > 1 {
		h.claims = make([]claim, keys)
	}
	for i := range h.claims {
		h.claims[i].hold, h.claims[i].index = h, int32(i)
	}
	return h
}

func checkKey(key string) error {
	if err := cluster.CheckName(key); err != nil {
		return &keyError{key, fmt.Errorf("%w: %w", ErrInvalidKey, err)}
	}
	return nil
}

// holdOf returns the hold that ctx comes from, or nil.
func holdOf(ctx context.Context) *Hold {
	h, _ := ctx.Value(plug.HoldKey{}).(pluginHold)
	return h.Hold
}

// begin asks for the keys, inside outer unless that is nil; h must have outer's
// mutex by now. If gaveUp, only re-entry can succeed.
func (h *Hold) begin(outer *Hold, gaveUp bool) {
	h.step(func() rules.Plan {
		if outer != nil {
			if cause := h.nestIn(outer); cause != nil {
				return h.request.Fail(cause)
			}
		}
		if gaveUp {
			h.request.GiveUp()
		}
		return h.request.Begin()
	})
}

// acquire begins, and waits for the answer or the end of ctx.
func (h *Hold) acquire(ctx context.Context, outer *Hold) error {
	done := ctx.Done()
	h.begin(outer, isClosed(done))
	if !h.reply.await(answered, done, h.locker.maxWait) {
		h.step(h.request.GiveUp)
		h.reply.await(answered, nil, 0)
	}
	key, err := h.request.Failure()
	if err != nil && errors.Is(err, rules.ErrGaveUp) && ctx.Err() != nil {
		err = contextError(ctx)
	}
	return h.keyError(key, err)
}

// start tells the lock actors that the work begins, if the terms count from then.
func (h *Hold) start() {
	if terms := &h.locker.terms; terms.MinHold > 0 || terms.MaxHold > 0 {
		for i := range h.keys {
			c := &h.claims[i]
			c.actor.post((*start)(c.owner)) // which may be a reservation that h has re-entered
		}
	}
}

// release reports whether the hold was held.
func (h *Hold) release(mayLinger bool) (held bool) {
	var cancel context.CancelCauseFunc
	var underOthers bool
	plan := h.decide(func() rules.Plan {
		held, cancel, underOthers = h.request.Held(), h.cancel, h.outer != nil && h.underOtherKeys()
		return h.request.Release()
	})
	if !held {
		return false
	}
	if underOthers { // the lock actors check only the hold's own keys
		h.checkDeadlines()
	}
	if cancel != nil {
		cancel(nil) // before the next owner begins
	}
	for _, key := range plan.Release {
		h.claims[key].MayLinger = mayLinger
	}
	h.carryOut(plan)
	if h.observed != nil {
		h.observed.released()
	}
	return true
}

// step gives the request one event and carries out what it decides.
func (h *Hold) step(event func() rules.Plan) {
	plan := h.decide(event)
	for h.carryOut(plan); plan.Then == rules.Continue; h.carryOut(plan) {
		plan = h.decide(h.request.Continue)
	}
}

// decide runs event under the mutex. It picks the lock actor for a key there
// too, so that a release which overtakes the claim goes to the same one.
func (h *Hold) decide(event func() rules.Plan) rules.Plan {
	h.mu.Lock()
	plan := event()
	if plan.Ask != 0 {
		h.claims[plan.Key].prepare(plan.Ask)
	}
	if h.outer != nil {
		h.leaveIfDone()
	}
	h.mu.Unlock()
	return plan
}

// carryOut runs lock actors and listeners, so the mutex must not be held.
func (h *Hold) carryOut(plan rules.Plan) {
	for _, key := range plan.Release {
		h.claims[key].release()
	}
	if plan.Ask != 0 {
		h.claims[plan.Key].ask(plan.Ask)
	}
	switch plan.Then {
	case rules.Granted, rules.Failed:
		h.reply.give(answered)
		if h.listener != nil && plan.Then == rules.Granted {
			h.listener.Answered(nil)
		} else if h.listener != nil {
			h.listener.Answered(h.keyError(h.request.Failure()))
		}
	case rules.Ended:
		if h.listener != nil {
			h.listener.Ended(h.Err())
		}
	case rules.Released:
		h.reply.give(released)
	}
}

func (h *Hold) keyError(key int32, err error) error {
	if err == nil || key == rules.NoKey {
		return err
	}
	return &keyError{h.claims[key].key, err}
}
