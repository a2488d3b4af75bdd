package lockactor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// campaignPause keeps a failing campaign, or a term that ends at once, from spinning.
const campaignPause = 250 * time.Millisecond

// Lead makes this process a candidate for key, and calls fn for each term in which it
// is the leader. The term's context owns the lock, and ends with ctx or when the lock
// is lost. The key is released only after fn has returned.
//
// After a loss, whatever fn returns then, Lead campaigns again. If fn returns nil it
// steps down, and campaigns again too. It waits out outages, and ignores [WithMaxWait];
// [WithMaxHold] limits each term.
//
// Lead never returns nil. It returns the error of fn or of ctx, [ErrClosed], or an error
// that trying again cannot mend, such as a wrong password. [Locker.Shutdown] does
// not end a term, so end ctx first.
func (l *Locker) Lead(ctx context.Context, key string, fn func(term context.Context) error) error {
	if err := l.checkJob(ctx, "Lead", key, fn); err != nil {
		return err
	}
	if l.isOwner(ctx, key) { // a re-entry would elect every goroutine that shares the hold
		return &keyError{key, fmt.Errorf("%w: Lead was called under a hold of its own key", ErrDeadlock)}
	}
	candidate := l.With(WithMaxWait(0)).calledAt(caller())
	for ctx.Err() == nil {
		if err := candidate.campaign(ctx, key, fn); err != nil {
			return err
		}
		sleep(ctx, campaignPause)
	}
	return &keyError{key, contextError(ctx)}
}

// campaign waits for one term and runs it. It returns an error if there must be no other.
func (l *Locker) campaign(ctx context.Context, key string, fn func(context.Context) error) error {
	var elected bool
	var failure, endedBy error
	// Keeping fn's error out of Do's tells the loss of this lock from that of one which fn took.
	err := l.Do(ctx, key, func(term context.Context) error {
		if elected = true; term.Err() == nil {
			failure = fn(term)
		}
		endedBy = context.Cause(term)
		return nil
	})
	switch {
	case ctx.Err() != nil:
		if ended := contextError(ctx); failure != nil && !errors.Is(ended, failure) {
			return errors.Join(failure, &keyError{key, ended})
		}
		return nil
	case errors.Is(endedBy, ErrClosed):
		return joinIf(failure, endedBy, ErrClosed)
	case elected && err == nil:
		return failure
	case elected: // the loss has been logged
		if failure != nil && !errors.Is(failure, context.Canceled) && !errors.Is(failure, ErrLost) {
			l.logger.Warn("actorlock: a leader that had lost its lock failed", slog.String("key", key), slog.Any("error", failure))
		}
		return nil
	case errors.Is(err, ErrUnavailable), errors.Is(err, ErrTooManyWaiters), errors.Is(err, ErrLost) && holdOf(ctx) == nil:
		if skipped, allowed := l.throttle.Allow("campaign"); allowed {
			l.logger.Warn("actorlock: the campaign failed, and goes on", slog.String("key", key), slog.Any("error", err), slog.Int("unlogged", skipped))
		}
		return nil
	}
	return err
}

// isOwner reports whether a call with ctx would re-enter key.
func (l *Locker) isOwner(ctx context.Context, key string) bool {
	h := holdOf(ctx)
	if h == nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ownerOf(l, key) != nil
}
