package lockactor_test

import (
	"context"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// startFarAway returns a process whose turns are the longest.
func startFarAway(t *testing.T) *process {
	t.Helper()
	p := start(t)
	p.link.Delay(5 * time.Millisecond)
	return p
}

// reuse locks and releases until a hold has the token of the one before, and returns that hold.
func (p *process) reuse() (hold *lockactor.Hold) {
	p.t.Helper()
	redistest.Eventually(p.t, "a released token serves the next caller", func() bool {
		p.lock(key).Release()
		before := p.lock(key)
		before.Release()
		if hold = p.lock(key); hold.Fence() == before.Fence()+1 {
			return true
		}
		hold.Release()
		return false
	})
	return hold
}

func TestAReusedKeyIsFreedByItself(t *testing.T) {
	t.Parallel()
	a := startFarAway(t)
	hold := a.reuse()
	hold.Release()
	next := a.peer().lock(key)
	wantRising(t, hold.Fence(), next.Fence())
	must(t, next.Unlock())
	a.awaitNothingLeft()
}

func TestAReusedKeyIsGoneAfterUnlockOrClose(t *testing.T) {
	t.Parallel()
	a := startFarAway(t)
	must(t, a.reuse().Unlock())
	wantEqual(t, "the key after Unlock", a.value(key), "")

	a.reuse().Release()
	must(t, a.Close(t.Context()))
	wantEqual(t, "the key after Close", a.value(key), "")
}

func TestAReusedKeyIsNotBusyToALocalTry(t *testing.T) {
	t.Parallel()
	a := startFarAway(t)
	a.reuse().Release()
	must(t, a.try(t.Context(), key))
}

func TestNobodyStarvesBehindAProcessThatReusesAKey(t *testing.T) {
	t.Parallel()
	a := startFarAway(t)
	a.reuse().Release()
	ctx, stop := context.WithCancel(t.Context())
	reusing := inBackground(t, func() error {
		for ctx.Err() == nil {
			hold, err := a.Lock(t.Context(), key)
			if err != nil {
				return err
			}
			hold.Release()
		}
		return nil
	})
	b := a.peer()
	for range 3 {
		must(t, b.ask(t.Context(), key).granted().Unlock())
	}
	stop()
	must(t, reusing())
}
