package locking

import (
	"context"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// Granted answers an [Acquire] whose value was a T. The lock is held until
// Hold is released, or the actor stops or restarts.
type Granted[T any] struct {
	Value T
	Hold  *Hold
}

// Failed answers an [Acquire] whose value was a T. Err is one of package
// lockactor's errors or this package's, or a context error after a timeout or a
// cancellation.
type Failed[T any] struct {
	Value T
	Err   error
}

// A failure is a Failed of any type.
type failure interface{ failure() }

func (*Failed[T]) failure() {}

// An AcquireOption changes how [Acquire] waits.
type AcquireOption func(*wait)

// Try fails with [lockactor.ErrBusy] instead of waiting for another owner.
func Try() AcquireOption { return func(w *wait) { w.try = true } }

// Timeout fails with [context.DeadlineExceeded] after d. By default there is no limit.
func Timeout(d time.Duration) AcquireOption {
	return func(w *wait) { w.timeout = max(d, time.Nanosecond) }
}

// Under re-enters hold, instead of the one that the current message runs under.
// With nil, the request is a new owner in any case.
func Under(hold *Hold) AcquireOption { return func(w *wait) { w.under = hold } }

// Acquire asks for key and returns at once. Unless it stops or restarts first,
// the actor then gets exactly one message, *[Granted][T] or *[Failed][T]. That
// carries value, and has the current message's sender, so Respond works.
//
// Calling cancel before the answer is handled makes it a Failed.
func Acquire[T any](ctx actor.Context, key string, value T, options ...AcquireOption) (cancel context.CancelFunc) {
	return AcquireAll(ctx, []string{key}, value, options...)
}

// AcquireAll is [Acquire] for all the keys or none, as [lockactor.Locker.LockAll] takes them.
func AcquireAll[T any](ctx actor.Context, keys []string, value T, options ...AcquireOption) (cancel context.CancelFunc) {
	p := pluginOf(ctx)
	if err := p.usable(); err != nil {
		if p == nil || p.locks == nil {
			ctx.Logger().Error(err.Error(), "actor", fmt.Sprintf("%T", ctx.Actor()))
			// From another goroutine, since the actor's own mailbox may be full.
			go ctx.ActorSystem().Root.RequestWithCustomSender(ctx.Self(), &Failed[T]{value, err}, ctx.Sender())
		}
		return func() {}
	}
	a := &acquisition[T]{wait: wait{under: p.current}}
	a.grant.Value, a.envelope.Sender = value, ctx.Sender()
	for _, option := range options {
		option(&a.wait)
	}
	p.ask(&a.request, a, keys, a.wait)
	return a.request.cancel
}

// usable says why the actor cannot ask for locks, or returns nil.
func (p *plugin) usable() error {
	switch {
	case p == nil || p.locks == nil:
		return ErrNoPlugin
	case p.leaving:
		return ErrStopped
	}
	return nil
}

// An acquisition is everything that one Acquire needs, in one allocation.
type acquisition[T any] struct {
	request  request
	wait     wait
	grant    Granted[T]
	envelope actor.MessageEnvelope
}

func (a *acquisition[T]) granted(hold *Hold) {
	a.grant.Hold, a.envelope.Message, a.wait.under = hold, &a.grant, nil
	hold.kept = true
	hold.plugin.handle(&a.envelope, hold)
}

func (a *acquisition[T]) failed(p *plugin, err error) {
	a.envelope.Message = &Failed[T]{a.grant.Value, err}
	p.handle(&a.envelope, nil)
}

func (a *acquisition[T]) abandoned(*plugin) {}
