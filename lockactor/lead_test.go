package lockactor_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// A candidate is a call of Lead whose terms last until the test ends them.
type candidate struct {
	t       *testing.T
	terms   chan context.Context
	returns chan error
	cancel  context.CancelFunc
	result  func() error
}

func stand(t *testing.T, locks *lockactor.Locker) *candidate {
	ctx, cancel := context.WithCancel(t.Context())
	c := &candidate{t: t, terms: make(chan context.Context, 1), returns: make(chan error, 1), cancel: cancel}
	c.result = inBackground(t, func() error {
		return locks.Lead(ctx, key, func(term context.Context) error {
			c.terms <- term
			select {
			case err := <-c.returns:
				return err
			case <-t.Context().Done():
				return nil
			}
		})
	})
	return c
}

func (c *candidate) elected() context.Context {
	c.t.Helper()
	return redistest.Receive(c.t, "a term", c.terms)
}

func termFence(term context.Context) int64 {
	fence, _ := lockactor.Fence(term, key)
	return fence
}

func TestLeadReleasesOnlyAfterItsWorkHasEnded(t *testing.T) {
	t.Parallel()
	a := start(t, shortLease)
	leader := stand(t, a.Locker)
	term := leader.elected()
	fence, standby := termFence(term), stand(t, a.peer().Locker)
	a.awaitProcesses(1)

	leader.cancel()
	wantEnded(term, t, context.Canceled)
	select {
	case <-standby.terms:
		t.Fatal("the successor began beside the leader's work")
	case <-time.After(shortTTL + shortTTL/4):
	}
	leader.returns <- term.Err()
	wantError(t, leader.result(), context.Canceled)
	wantRising(t, fence, termFence(standby.elected()))
}

func TestLeadCampaignsAgainAfterALoss(t *testing.T) {
	t.Parallel()
	p := start(t)
	c := stand(t, p.Locker)
	term := c.elected()
	for _, result := range []error{context.Canceled, nil, errors.New("the driver's own words")} {
		fence := termFence(term)
		must(t, p.Break(t.Context(), p.inspect()))
		wantEnded(term, t, lockactor.ErrLost)
		c.returns <- result
		term = c.elected()
		wantRising(t, fence, termFence(term))
	}
	p.awaitLog("the driver's own words")
}

func TestLeadEndsWhenItsFunctionFails(t *testing.T) {
	t.Parallel()
	p := start(t)
	// The errors of other locks are failures like any other.
	for _, failure := range []error{errors.New("on purpose"), lockactor.ErrLost, lockactor.ErrUnavailable, context.Canceled} {
		c := stand(t, p.Locker)
		c.elected()
		c.returns <- failure
		wantError(t, c.result(), failure)
	}
	p.awaitNothingLeft()
}

func TestLeadStepsDownWithoutSpinning(t *testing.T) {
	t.Parallel()
	p := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	began, terms := time.Now(), 0
	wantError(t, p.Lead(ctx, key, func(context.Context) error {
		if terms++; terms == 3 {
			cancel()
		}
		return nil
	}), context.Canceled)
	if took := time.Since(began); terms != 3 || took < 500*time.Millisecond {
		t.Errorf("%d terms took %v", terms, took)
	}
}

func TestLeadOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	p := start(t, shortLease, lockactor.WithMaxOutage(200*time.Millisecond))
	p.server.Stop()
	c := stand(t, p.Locker)
	p.awaitLog("the campaign failed")
	p.server.Start()
	term := c.elected()
	p.link.Silence()
	wantEnded(term, t, lockactor.ErrLost)
	c.returns <- term.Err()
	p.link.Heal()
	c.elected()
}

func TestLeadIgnoresMaxWaitAndKeepsToMaxHold(t *testing.T) {
	t.Parallel()
	p := start(t, lockactor.WithMaxWait(time.Nanosecond), lockactor.WithMaxHold(300*time.Millisecond))
	hold := p.peer().lock(key)
	c := stand(t, p.Locker)
	p.awaitProcesses(1)
	must(t, hold.Unlock())
	wantEnded(c.elected(), t, lockactor.ErrLost)
	c.returns <- nil
	c.elected()
}

func TestLeadEndsWithItsLocker(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*lockactor.Locker, context.Context) error{
		"Close": (*lockactor.Locker).Close, "Shutdown": (*lockactor.Locker).Shutdown,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t)
			leader := stand(t, p.Locker)
			term, standby := leader.elected(), stand(t, p.Locker)
			p.awaitCallers(key, 1)
			stopped := inBackground(t, func() error { return stop(p.Locker, t.Context()) })
			wantError(t, standby.result(), lockactor.ErrClosed)
			if name == "Close" {
				wantEnded(term, t, lockactor.ErrClosed)
			} else {
				must(t, term.Err())
			}
			wantError(t, p.peer().try(t.Context(), key), lockactor.ErrBusy)
			leader.returns <- term.Err()
			wantError(t, leader.result(), lockactor.ErrClosed)
			must(t, stopped())
			p.awaitNothingLeft()
		})
	}
}

func TestLeadRefusesWhatNoRetryCanMend(t *testing.T) {
	t.Parallel()
	p := join(t, redistest.NewRealServer(t))
	stranger := joinTuned(t, p.server, func(o *redis.UniversalOptions) { o.Username, o.Password = "nobody", "wrong" })
	wantMention(t, stand(t, stranger.Locker).result(), "WRONGPASS")
	wantMention(t, stand(t, p.Shared()).result(), "whole key")
	wantMention(t, stand(t, p.With(lockactor.WithTTL(0))).result(), "WithTTL")
	wantError(t, p.Lead(t.Context(), "", nothing), lockactor.ErrInvalidKey)
	wantMention(t, p.Lead(t.Context(), key, nil), "nil")

	hold := p.lock(key)
	wantError(t, p.Lead(hold.Context(), key, nothing), lockactor.ErrDeadlock)
	p.takeAway(key)
	wantError(t, p.Lead(context.WithoutCancel(hold.Context()), "inner", nothing), lockactor.ErrLost)
}
