package rules

import (
	"context"
	"errors"
	"fmt"

	"github.com/actorlock/actorlock/cluster"
)

// The reasons for which a claim fails. Package lockactor exports and documents them.
var (
	ErrBusy           = errors.New("lock is busy")
	ErrLost           = errors.New("lock was lost")
	ErrClosed         = errors.New("locker is closed")
	ErrUnavailable    = errors.New("redis is unavailable")
	ErrDeadlock       = errors.New("deadlock")
	ErrOtherLimit     = errors.New("the lock is shared under another limit")
	ErrTooManyWaiters = errors.New("too many callers wait for the lock (see WithMaxWaiters)")
)

var errUpgrade = fmt.Errorf("%w: the caller shares the lock, so it would wait for itself to get all of it", ErrDeadlock)

// ErrNotOwner refuses a re-entry whose owner has released or lost the key.
var ErrNotOwner = errors.New("the owner is gone")

// ErrGaveUp ends a wait. Unless the caller's context has ended, WithMaxWait is why.
var ErrGaveUp = fmt.Errorf("%w: the wait took longer than WithMaxWait allows", context.DeadlineExceeded)

// ErrExpired is the cause of a loss that the clock revealed.
var ErrExpired = lost(errors.New("its lease ran out"))

var (
	errTakenAway   = lost(errors.New("its key was deleted or overwritten"))
	errBroken      = lost(errors.New("someone broke it with Locker.Break or lockctl break"))
	errHeldTooLong = lost(errors.New("it was held for longer than WithMaxHold allows"))

	errNoAnswer   = errors.New("no answer in time")
	errNotRenewed = errors.New("the lease of the local holders is not being renewed")
	errLateAnswer = errors.New("the answer took most of the lease")
)

func lost(cause error) error { return fmt.Errorf("%w: %w", ErrLost, cause) }

func unavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }

func otherLimit(theirs, ours int64) error {
	describe := func(limit int64) string {
		if limit == cluster.Readers {
			return "Shared()"
		}
		return fmt.Sprintf("Semaphore(%d)", limit)
	}
	return fmt.Errorf("%w: its holders use %s, and this call %s", ErrOtherLimit, describe(theirs), describe(ours))
}
