package locking_test

import (
	"context"
	"testing"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/lockactor"
)

func TestAcquireUnderAHoldReenters(t *testing.T) {
	t.Parallel()
	for name, runUnderHold := range map[string]func(*puppet, step){
		"its grant": func(p *puppet, fn step) {
			p.do(func(ctx actor.Context) { locking.Acquire(ctx, "k", fn) })
		},
		"a guarded message": func(p *puppet, fn step) { p.send(job{key: "k", run: fn}) },
		"a hold handed over": func(p *puppet, fn step) {
			sender := p.spawn()
			hold := sender.hold("k")
			sender.do(func(ctx actor.Context) { p.is(hold.HandOver(ctx, p.pid, fn), nil) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			p := r.spawn()
			runUnderHold(p, func(ctx actor.Context) { locking.Acquire(ctx, "k", locking.Keep(ctx), locking.Try()) })
			grant := next[*locking.Granted[*locking.Hold]](p)
			outer, inner := grant.Value, grant.Hold
			equal(r, "fence", inner.Fence(), outer.Fence())
			outer.Release()
			r.expectHeld("k")
			r.is(inner.Context().Err(), nil)
			inner.Release()
			r.awaitFree("k")
		})
	}
}

func TestReentryOutlivesTheGuardedHandlerThatAskedForIt(t *testing.T) {
	r := newRig(t)
	p := r.spawn()
	p.send(job{key: "k", run: func(ctx actor.Context) { locking.Acquire(ctx, "k", "inner") }})
	p.tell(p, job{key: "k", id: 2})
	inner := next[granted](p).Hold
	r.awaitWaiters("k", 1)
	p.expectNoMail()
	r.is(inner.Context().Err(), nil)
	inner.Release()
	equal(r, "the next job", next[int](p), 2)
}

func TestAcquireGivenAHoldReentersAheadOfWaiters(t *testing.T) {
	r := newRig(t)
	p := r.spawn()
	outer := p.hold("k")
	r.spawn().ask("k")
	equal(r, "fence", p.hold("k", locking.Under(outer)).Fence(), outer.Fence())
}

func TestTwoOrdersInOneActorExcludeEachOther(t *testing.T) {
	r := newRig(t)
	p := r.spawn()
	first := p.hold("k")
	p.ask("k")
	r.awaitWaiters("k", 1)
	p.expectNoMail()
	first.Release()
	equal(r, "the fence rises", next[granted](p).Hold.Fence() > first.Fence(), true)
}

func TestUnderNilIsANewOwner(t *testing.T) {
	r := newRig(t)
	p := r.spawn()
	p.send(job{key: "k", run: func(ctx actor.Context) {
		locking.Keep(ctx)
		locking.Acquire(ctx, "k", "", locking.Try(), locking.Under(nil))
	}})
	r.is(next[failed](p).Err, lockactor.ErrBusy)
}

func TestAcquireAfterReleaseIsANewOwner(t *testing.T) {
	r := newRig(t)
	p := r.spawn()
	p.send(job{key: "k", run: func(ctx actor.Context) {
		hold := locking.Keep(ctx)
		hold.Release()
		locking.Acquire(ctx, "k", hold.Fence())
	}})
	grant := next[*locking.Granted[int64]](p)
	equal(r, "the fence rises", grant.Hold.Fence() > grant.Value, true)
}

func TestReentryOfALostHoldFails(t *testing.T) {
	r := newRig(t)
	p := r.spawn()
	hold := p.hold("k")
	r.lose("k")
	next[*locking.Lost](p)
	p.ask("k", locking.Under(hold))
	r.is(next[failed](p).Err, lockactor.ErrLost)
}

func TestHoldTakenInsideAnotherIsLostWithIt(t *testing.T) {
	r := newRig(t)
	p := r.spawn()
	outer := p.hold("outer")
	inner := p.hold("inner", locking.Under(outer))
	r.lose("outer")
	told := map[*locking.Hold]bool{next[*locking.Lost](p).Hold: true, next[*locking.Lost](p).Hold: true}
	equal(r, "both are told", told[outer] && told[inner], true)
}

func TestPlainCodeReentersThroughTheContext(t *testing.T) {
	r := newRig(t)
	hold := r.spawn().hold("k")
	inner, err := r.locks.TryLock(hold.Context(), "k")
	if err != nil {
		t.Fatal(err)
	}
	defer inner.Unlock()
	equal(r, "fence", inner.Fence(), hold.Fence())
}

func TestMessageUnderNoHoldHasAnEndedContext(t *testing.T) {
	r := newRig(t)
	p := r.spawn()
	p.hold("k")
	p.do(func(ctx actor.Context) {
		r.is(context.Cause(locking.Context(ctx)), lockactor.ErrNotHeld)
		equal(r, "kept", locking.Keep(ctx), nil)
	})
}
