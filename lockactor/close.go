package lockactor

import (
	"context"
	"fmt"
	"time"
)

// maxLogWait is how long a Locker that closes waits for its last log records.
const maxLogWait = 100 * time.Millisecond

// Shutdown lets the work in flight finish, and then closes the Locker. Holders
// keep their locks, and may re-enter them and take others under them. All other
// calls fail with [ErrClosed], also those that wait already.
//
// If ctx ends first it returns that error, and the holders go on; [Locker.Close]
// then tells them to stop.
func (l *Locker) Shutdown(ctx context.Context) error {
	if !l.actors.stop(ctx, draining) {
		return fmt.Errorf("actorlock: shutting down with locks still in use: %w", contextError(ctx))
	}
	return l.Close(ctx)
}

// Close fails the waiters, ends the holds' contexts with the cause [ErrClosed]
// and stops renewing. Each key is freed when its holder unlocks, never before.
//
// Close returns when all keys are free or their leases have run out. If ctx ends
// first it returns that error, and a later Unlock still frees its key. The Redis
// client and the actor system stay open.
func (l *Locker) Close(ctx context.Context) error {
	defer l.log.Flush(maxLogWait)
	defer l.store.Close()
	if !l.actors.stop(ctx, closed) {
		return fmt.Errorf("actorlock: closed with locks still in use: %w", contextError(ctx))
	}
	l.store.Flush(ctx)
	l.sweeper.await(ctx)
	return nil
}
