package locktest

import (
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/lockactor"
)

// An outage is a go-redis hook that fails every command while it is true. The
// connections stay open, so nothing has to reconnect afterwards.
type outage struct{ atomic.Bool }

// A stoppedError is also [redis.ErrClosed], which a Locker does not retry.
type stoppedError struct{}

func (stoppedError) Error() string {
	return lockactor.ErrUnavailable.Error() + ": the test has stopped it"
}

func (stoppedError) Unwrap() []error { return []error{lockactor.ErrUnavailable, redis.ErrClosed} }

func (o *outage) DialHook(next redis.DialHook) redis.DialHook { return next }

func (o *outage) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if o.Load() {
			return fail(cmd)
		}
		return next(ctx, cmd)
	}
}

func (o *outage) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if o.Load() {
			return fail(cmds...)
		}
		return next(ctx, cmds)
	}
}

func fail(cmds ...redis.Cmder) error {
	for _, cmd := range cmds {
		cmd.SetErr(stoppedError{})
	}
	return stoppedError{}
}
