package lockactor

import (
	"context"
	"errors"
	"fmt"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// Errors to test for with [errors.Is]. The errors that are returned also name
// the key and wrap their cause. A wrong password or a missing right is none of
// these: it comes back at once, wrapping the server's error.
var (
	// ErrBusy says that TryLock found the lock held, kept for a waiter, or paused
	// after Redis has lost data.
	ErrBusy = rules.ErrBusy
	// ErrLost says that a hold ended before its Unlock, so another owner may have the lock.
	ErrLost = rules.ErrLost
	// ErrNotHeld says that a hold was unlocked already, or that Break found another.
	ErrNotHeld = errors.New("lock is not held")
	// ErrClosed says that the Locker is closed or shutting down.
	ErrClosed = rules.ErrClosed
	// ErrUnavailable says that Redis could not be reached or could not serve, or
	// that the process is too far behind in its renewals to take another lock.
	ErrUnavailable = rules.ErrUnavailable
	// ErrTooManyWaiters says that the key's queue is full; see [WithMaxWaiters].
	ErrTooManyWaiters = rules.ErrTooManyWaiters
	// ErrDeadlock fails one of several callers that wait for each other's keys, after
	// a few seconds. It also refuses an exclusive hold under the caller's own shared
	// hold of that key. The caller keeps its other holds, and should unlock them.
	ErrDeadlock = rules.ErrDeadlock
	// ErrOtherLimit says that the key's present holders have named another limit,
	// or are readers where permits were asked for, or the reverse.
	ErrOtherLimit = rules.ErrOtherLimit
	// ErrInvalidKey says that a key is empty, too long or reserved, or that
	// there are none or too many.
	ErrInvalidKey = errors.New("invalid key")
)

// A keyError builds its message only if asked, since ErrBusy can be very frequent.
type keyError struct {
	key string
	err error
}

// The key is quoted, so that no name can forge a log line or steer a terminal.
func (e *keyError) Error() string { return fmt.Sprintf("actorlock: %.200q: %v", e.key, e.err) }

func (e *keyError) Unwrap() error { return e.err }

// contextError returns why ctx has ended, as both its error and its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if cause == nil || errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// queryError names the failure of a call that went straight to Redis.
func queryError(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return contextError(ctx)
	case cluster.Misconfigured(err):
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
