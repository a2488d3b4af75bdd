package lockactor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// Plug serves package locking and changes with it. Applications have no use for it.
func (l *Locker) Plug() plug.Locker { return pluginLocker{l} }

// A pluginLocker implements [plug.Locker].
type pluginLocker struct{ *Locker }

func (l pluginLocker) Begin(r plug.Request) (plug.Hold, error) {
	mode := rules.Wait
	if r.Try {
		mode = rules.Try
	}
	h, err := l.newHold(mode, r.Keys)
	if err != nil {
		return nil, err
	}
	h.listener, h.values = r.Listener, context.Background()
	under, _ := r.Under.(pluginHold)
	if under.Hold != nil {
		h.mu, h.values = under.mu, under.contextValues()
	}
	if l.telemetry != nil {
		h.observed = l.telemetry.observe(h.values, h)
	}
	if l.maxWait > 0 {
		h.listener = timedListener{r.Listener, time.AfterFunc(l.maxWait, func() { h.step(h.request.GiveUp) })}
	}
	h.begin(under.Hold, false)
	return pluginHold{h}, nil
}

func (l pluginLocker) MaxWait() time.Duration { return l.maxWait }

func (l pluginLocker) Limit() int { return int(l.terms.Limit) }

func (l pluginLocker) Logger() *slog.Logger { return l.logger }

func (l pluginLocker) Throttle() *plug.Throttle { return &l.throttle }

func (l pluginLocker) Meter() metric.Meter {
	if l.telemetry == nil {
		return noop.Meter{}
	}
	return l.telemetry.meter
}

// A timedListener stops the timer of WithMaxWait.
type timedListener struct {
	plug.Listener
	timer *time.Timer
}

func (l timedListener) Answered(err error) {
	l.timer.Stop()
	l.Listener.Answered(err)
}

// A pluginHold implements [plug.Hold].
type pluginHold struct{ *Hold }

func (h pluginHold) Awaited() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if key := h.request.Awaited(); key != rules.NoKey {
		return h.claims[key].key
	}
	return ""
}

func (h pluginHold) Start() error {
	err := h.Err()
	if err == nil {
		h.start()
	}
	if h.observed != nil && !errors.Is(err, ErrNotHeld) {
		h.observed.answered(h.Hold, err)
	}
	return err
}

func (h pluginHold) Release() {
	if h.observed != nil {
		h.mu.Lock()
		_, failure := h.request.Failure()
		h.mu.Unlock()
		h.observed.answered(h.Hold, cmp.Or(failure, errWithdrawn))
	}
	if h.release(true) {
		return
	}
	h.step(func() rules.Plan { return h.request.Fail(h.keyError(0, context.Canceled)) })
	h.release(false) // in case the grant came in between
}

func (h pluginHold) Clone(listener plug.EndListener) (plug.Hold, error) {
	if err := h.Err(); err != nil {
		return nil, err
	}
	var room [4]*claim
	owners := h.appendOwners(room[:0])
	clone := h.locker.blankHold(rules.Reenter, len(owners))
	clone.mu, clone.keys, clone.listener, clone.values = h.mu, h.keys, cloneListener{listener}, h.contextValues()
	for i, owner := range owners {
		clone.claims[i].key, clone.claims[i].owner = owner.key, owner
	}
	if err := clone.acquire(context.Background(), h.Hold); err != nil {
		return nil, err
	}
	if !clone.hasKeys() { // h has ended meanwhile
		clone.Release()
		return nil, cmp.Or(h.Err(), h.keyError(0, ErrNotHeld))
	}
	return pluginHold{clone}, nil
}

// appendOwners appends the owners of h's keys, and then the live ones around it.
func (h *Hold) appendOwners(owners []*claim) []*claim {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range h.keys {
		owners = append(owners, h.claims[i].owner)
	}
	for outer := h.outer; outer != nil; outer = outer.outer {
		for i := range outer.claims {
			if c := &outer.claims[i]; c.deadline != 0 {
				if own := h.claimOf(c.key); own == nil || own.owner != c {
					owners = append(owners, c)
				}
			}
		}
	}
	return owners
}

func (h *Hold) hasKeys() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := range h.keys {
		if !h.request.Has(key) {
			return false
		}
	}
	return true
}

// A cloneListener needs no answer, since Clone waits for that.
type cloneListener struct{ plug.EndListener }

func (cloneListener) Answered(error) {}
