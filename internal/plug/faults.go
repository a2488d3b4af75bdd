package plug

import "context"

// Faults is what package locktest needs of a lockactor.Locker.
type Faults interface {
	// Revoke ends the process's holds of key with a loss, and returns once Redis has freed what they had.
	Revoke(ctx context.Context, key string) error
	// RevokeAll is for when Redis refuses all calls. It ends every hold with a loss,
	// has every waiter ask Redis, and waits for the calls that are out to fail.
	RevokeAll()
}
