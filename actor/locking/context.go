package locking

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/lockactor"
)

// Current returns the hold that the current message runs under, or nil. That of
// a guarded or shared message ends when the handler returns.
func Current(ctx actor.Context) *Hold {
	if p := pluginOf(ctx); p != nil {
		return p.current
	}
	return nil
}

// Keep is [Current], but makes the hold last until it is released.
func Keep(ctx actor.Context) *Hold {
	hold := Current(ctx)
	if hold != nil {
		hold.kept = true
	}
	return hold
}

// Context returns the [Hold.Context] that the current message runs under. If
// there is none, the context has ended, with the cause [lockactor.ErrNotHeld] or
// [ErrNoPlugin], so that no work goes on without a lock.
func Context(ctx actor.Context) context.Context {
	if hold := Current(ctx); hold != nil {
		return hold.Context()
	}
	ended, cancel := context.WithCancelCause(context.Background())
	if pluginOf(ctx) == nil {
		cancel(ErrNoPlugin)
	}
	cancel(lockactor.ErrNotHeld)
	return ended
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
	s := p.suspend(c)
	c.Context.ReenterAfter(future, func(result any, err error) {
		if !p.suspended.Remove(&s.node) { // rejected when its incarnation ended
			return
		}
		defer hold.finishUse()
		if ended := hold.request.ended(); ended != nil {
			result, err = nil, ended
		}
		if !hold.released.Load() {
			p.current = hold
			defer func() { p.current = nil }()
		}
		continuation(result, err)
	})
}

// Stash would replay a grant or a shared message after its hold has gone, so at
// the restart it is rejected instead. A guarded one waits for its lock again.
func (c pluginContext) Stash() {
	if p := pluginOf(c); p.current != nil && !p.current.guarded {
		p.suspend(c)
	} else {
		c.Context.Stash()
	}
}

func (p *plugin) suspend(ctx actor.Context) *suspension {
	s := &suspension{hold: p.current, envelope: actor.MessageEnvelope{Message: ctx.Message(), Sender: ctx.Sender()}}
	p.suspended.Push(&s.node, s)
	return s
}

// A suspension is a message that is rejected if its incarnation ends before it is taken up again.
type suspension struct {
	hold     *Hold
	envelope actor.MessageEnvelope
	node     list.Node[suspension]
}
