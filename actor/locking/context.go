package locking

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/lockactor"
)

// Context returns the [Hold.Context] that the current message runs under. If
// there is none, the context has ended, with the cause [lockactor.ErrNotHeld] or
// [ErrNoPlugin], so that no work goes on without a lock.
func Context(ctx actor.Context) context.Context {
	p, cause := pluginOf(ctx), ErrNoPlugin
	if p != nil {
		if p.current != nil {
			return p.current.Context()
		}
		cause = lockactor.ErrNotHeld
	}
	ended, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return ended
}

// Keep returns the hold that the current message runs under, and makes it last
// until it is released instead of until the handler returns. It returns nil if
// there is none.
func Keep(ctx actor.Context) *Hold {
	p := pluginOf(ctx)
	if p == nil || p.current == nil {
		return nil
	}
	p.current.kept = true
	return p.current
}

// A pluginContext is the context that the actor's handler gets.
type pluginContext struct{ actor.Context }

func decorator(next actor.ContextDecoratorFunc) actor.ContextDecoratorFunc {
	return func(ctx actor.Context) actor.Context { return next(pluginContext{ctx}) }
}

// ReenterAfter keeps the current message's hold for the continuation, which runs
// under it too. If the lock ends first, the continuation gets that as its error.
// If the actor stops or restarts first, it does not run and the message is rejected.
func (c pluginContext) ReenterAfter(future *actor.Future, continuation func(result any, err error)) {
	p := pluginOf(c)
	hold := p.current
	if hold == nil || hold.released.Load() {
		c.Context.ReenterAfter(future, continuation)
		return
	}
	hold.uses++
	incarnation := p.incarnation
	envelope := &actor.MessageEnvelope{Message: c.Message(), Sender: c.Sender()}
	c.Context.ReenterAfter(future, func(result any, err error) {
		defer hold.finishUse()
		if p.incarnation != incarnation {
			p.reject(envelope, ErrStopped)
			return
		}
		if !hold.released.Load() {
			if ended := hold.request.ended(); ended != nil {
				result, err = nil, ended
			}
			p.current = hold
			defer func() { p.current = nil }()
		}
		continuation(result, err)
	})
}
