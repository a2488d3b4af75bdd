package lockactor_test

import (
	"context"
	"testing"
	"time"

	"github.com/actorlock/actorlock/lockactor"
)

type tenant struct{}

func TestReentryKeepsTheFenceAndNeedsNoRedisCall(t *testing.T) {
	t.Parallel()
	a := start(t)
	outer := a.lock(key)
	a.link.Silence()
	derived, cancel := context.WithCancel(context.WithValue(outer.Context(), tenant{}, "acme"))
	defer cancel()

	inner := a.lockUnder(derived, key)
	tried, err := a.TryLock(inner.Context(), key)
	must(t, err)
	wantEqual(t, "the state", a.state(key), lockactor.KeyState{Key: key, Fence: outer.Fence(), Count: 3})
	wantSlice(t, "fences", []int64{inner.Fence(), tried.Fence()}, outer.Fence(), outer.Fence())
	must(t, tried.Unlock())
	must(t, inner.Unlock())
}

func TestReentryIsReleasedInAnyOrderAndEachHoldOnce(t *testing.T) {
	t.Parallel()
	a := start(t)
	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		holds := []*lockactor.Hold{a.lock(key)}
		for i := range 2 {
			holds = append(holds, a.lockUnder(holds[i].Context(), key))
		}
		for released, i := range order {
			must(t, holds[i].Context().Err())
			wantSlice(t, "locked keys", a.lockedKeys(), key)
			must(t, holds[i].Unlock())
			wantError(t, holds[i].Unlock(), lockactor.ErrNotHeld)
			wantEqual(t, "the count", a.state(key).Count, 2-released)
		}
		wantSlice(t, "locked keys", a.lockedKeys())
	}
}

func TestReentryLastsWhileTheOwnersCountIsAboveZero(t *testing.T) {
	t.Parallel()
	a := start(t)
	first := a.lock(key)
	second := a.lockUnder(first.Context(), key)
	must(t, first.Unlock())
	third := a.lockUnder(first.Context(), key)
	wantEqual(t, "the fence", third.Fence(), first.Fence())
	must(t, second.Unlock())
	must(t, third.Unlock())

	stranger, stale := a.lock(key), context.WithoutCancel(first.Context())
	wantError(t, a.try(stale, key), lockactor.ErrBusy)
	wantServedInOrder(t, stranger, a.queue(stale, key))
}

func TestReentryGoesAheadOfWaitersAndThroughOtherKeys(t *testing.T) {
	t.Parallel()
	a := start(t)
	outer, waiter := a.lock(key), a.queue(t.Context(), key)
	middle := a.lockUnder(outer.Context(), "other")
	inner := a.lockUnder(middle.Context(), key)
	wantEqual(t, "the fence", inner.Fence(), outer.Fence())
	must(t, outer.Unlock())
	waiter.stillWaits()
	wantServedInOrder(t, inner, waiter)
}

func TestReentryAfterALossFailsInsteadOfStartingAnew(t *testing.T) {
	t.Parallel()
	a := start(t)
	hold := a.lock(key)
	a.takeAway(key)
	for range 2 { // before and after its Unlock
		for _, ctx := range []context.Context{hold.Context(), context.WithoutCancel(hold.Context())} {
			a.ask(ctx, key).failsWith(lockactor.ErrLost)
			a.ask(ctx, "other").failsWith(lockactor.ErrLost)
			wantError(t, a.try(ctx, key), lockactor.ErrLost)
		}
		hold.Release()
		a.awaitNothingLeft()
	}
}

func TestOwnershipIsSharedByGoroutinesWithTheHoldsContext(t *testing.T) {
	t.Parallel()
	a := start(t)
	hold := a.lock(key)
	together(t, 50, func(int) error { return a.try(hold.Context(), key) })
	wantEqual(t, "the count", a.state(key).Count, 1)
}

func TestOwnershipEndsAtWithoutOwnership(t *testing.T) {
	t.Parallel()
	a := start(t)
	hold := a.lock(key)
	ctx := lockactor.WithoutOwnership(hold.Context())
	wantError(t, a.try(ctx, key), lockactor.ErrBusy)
	_, owned := lockactor.Fence(ctx, key)
	wantEqual(t, "owned", owned, false)
	wantServedInOrder(t, hold, a.queue(context.WithoutCancel(ctx), key))
	wantError(t, ctx.Err(), context.Canceled)
}

func TestOwnershipIsPerLocker(t *testing.T) {
	t.Parallel()
	a := start(t)
	wantError(t, a.peer().try(a.lock(key).Context(), key), lockactor.ErrBusy)
}

func TestNestedHoldEndsWhenAnOuterOneIsLost(t *testing.T) {
	t.Parallel()
	a := start(t)
	outer := a.lock(key)
	middle := a.lockUnder(outer.Context(), "middle")
	inner := a.lockUnder(middle.Context(), "inner")
	waiter := a.queue(context.WithoutCancel(inner.Context()), a.lock("busy").Keys()[0])
	a.takeAway(key)

	waiter.failsWith(lockactor.ErrLost)
	for _, hold := range []*lockactor.Hold{inner, middle} {
		wantLost(t, hold)
		wantMention(t, hold.Err(), key)
		wantError(t, a.try(t.Context(), hold.Keys()[0]), lockactor.ErrBusy)
		wantError(t, hold.Unlock(), lockactor.ErrLost)
	}
	wantSlice(t, "locked keys", a.lockedKeys(), "busy")
}

func TestNestedHoldsLossSparesTheOuterOne(t *testing.T) {
	t.Parallel()
	a := start(t)
	outer := a.lock(key)
	inner := a.lockUnder(outer.Context(), "inner")
	a.takeAway("inner")
	wantLost(t, inner)
	must(t, outer.Err())
	must(t, outer.Unlock())
}

func TestNestedHoldOutlivesAnOuterOnesUnlock(t *testing.T) {
	t.Parallel()
	a := start(t)
	outer := a.lock(key)
	inner := a.lockUnder(outer.Context(), "inner")
	fence, _ := lockactor.Fence(inner.Context(), key)
	wantEqual(t, "the outer fence", fence, outer.Fence())

	must(t, outer.Unlock())
	must(t, inner.Context().Err())
	_, owned := lockactor.Fence(inner.Context(), key)
	wantEqual(t, "the outer key is owned", owned, false)
	must(t, inner.Unlock())
}

func TestHoldHasTheValuesOfItsContextButNotItsEnd(t *testing.T) {
	t.Parallel()
	a := start(t)
	ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), tenant{}, "acme"), time.Hour)
	hold, waiter := a.lockUnder(ctx, key), a.peer().ask(t.Context(), key)
	cancel()

	must(t, hold.Context().Err())
	must(t, hold.Err())
	_, bounded := hold.Context().Deadline()
	wantEqual(t, "the hold has a deadline", bounded, false)
	wantEqual(t, "the tenant", hold.Context().Value(tenant{}), "acme")
	wantServedInOrder(t, hold, waiter)
	wantEnded(hold.Context(), t, context.Canceled)
	wantError(t, hold.Err(), lockactor.ErrNotHeld)
}

func TestUnlockSucceedsOnceAmongManyCallers(t *testing.T) {
	t.Parallel()
	a := start(t)
	hold, waiter := a.lock(key), a.queue(t.Context(), key)
	succeeded := make(chan int, 20)
	together(t, cap(succeeded), func(i int) error {
		if hold.Unlock() == nil {
			succeeded <- i
		}
		return nil
	})
	wantEqual(t, "successes", len(succeeded), 1)
	must(t, waiter.granted().Unlock())
}

func TestUnlockWaitsASecondAtMostAndThenGoesOnInTheBackground(t *testing.T) {
	t.Parallel()
	a := start(t)
	hold := a.lock(key)
	a.link.Silence()
	began := time.Now()
	wantOnly(t, hold.Unlock(), lockactor.ErrUnavailable)
	wantWithin(t, 2900*time.Millisecond, began) // the client's own timeout is longer
	a.link.Reset()
	a.link.Heal()
	a.awaitNothingLeft()
}

func TestReleaseDoesNotWaitForRedis(t *testing.T) {
	t.Parallel()
	a := start(t)
	hold := a.lock(key)
	a.link.Silence()
	began := time.Now()
	hold.Release()
	hold.Release()
	wantWithin(t, 900*time.Millisecond, began) // Unlock would take a second
	wantEnded(hold.Context(), t, context.Canceled)
	wantError(t, hold.Unlock(), lockactor.ErrNotHeld)
	a.link.Heal()
	a.awaitNothingLeft()
}
