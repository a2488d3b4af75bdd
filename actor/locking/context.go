package locking

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/lockactor"
)

// Current returns the hold that the current message runs under, or nil. That of a
// message that is guarded, or came with a share, ends when the handler returns.
func Current(ctx actor.Context) *Hold {
	if p := pluginOf(ctx); p != nil {
		return p.current
	}
	return nil
}

// Keep is [Current], but makes the hold last until it is released, or the actor stops or restarts.
func Keep(ctx actor.Context) *Hold {
	hold := Current(ctx)
	if hold != nil {
		hold.keep()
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

// A pluginContext is the context that the actor's handler gets. F is Proto.Actor's
// future, which is a pointer in some of its versions and an interface in others.
type pluginContext[F any] struct {
	actor.Context
	reenterAfter func(actor.Context, F, func(any, error))
}

func decorator(next actor.ContextDecoratorFunc) actor.ContextDecoratorFunc {
	return func(ctx actor.Context) actor.Context {
		return next(newPluginContext(ctx, actor.Context.ReenterAfter))
	}
}

func newPluginContext[F any](ctx actor.Context, reenterAfter func(actor.Context, F, func(any, error))) *pluginContext[F] {
	return &pluginContext[F]{ctx, reenterAfter}
}

// ReenterAfter keeps the current message's hold for the continuation, which runs
// under it too. If the lock ends first, the continuation gets that as its error.
// If a stop or a restart releases the hold, it does not run and the message is rejected.
func (c *pluginContext[F]) ReenterAfter(future F, continuation func(result any, err error)) {
	p := pluginOf(c.Context)
	hold := p.current
	if hold == nil || !hold.use() {
		c.reenterAfter(c.Context, future, continuation)
		return
	}
	s := p.suspend(c.Context)
	if _, kept := hold.state(); !kept {
		s.awaited = true
		p.unfinished++
	}
	c.reenterAfter(c.Context, future, func(result any, err error) {
		if !p.resume(s) {
			return
		}
		defer hold.finishUse()
		if ended := hold.Err(); ended != nil && !errors.Is(ended, lockactor.ErrNotHeld) {
			result, err = nil, ended
		}
		if held, _ := hold.state(); held {
			p.current = hold
			defer func() { p.current = nil }()
		}
		continuation(result, err)
	})
}

// Stash would replay a grant or a shared message after its hold has gone, so at
// the restart it is rejected instead. A guarded one waits for its lock again.
func (c *pluginContext[F]) Stash() {
	if p := pluginOf(c.Context); p.current != nil && !p.current.guarded {
		p.suspend(c.Context).stashed = true
	} else {
		c.Context.Stash()
	}
}

func (c *pluginContext[F]) SetReceiveTimeout(d time.Duration) {
	c.Context.SetReceiveTimeout(d)
	c.noteTimeout(d)
}

func (c *pluginContext[F]) CancelReceiveTimeout() {
	c.Context.CancelReceiveTimeout()
	c.noteTimeout(0)
}

func (c *pluginContext[F]) noteTimeout(d time.Duration) {
	if p := pluginOf(c.Context); p != nil && p.mailbox != nil {
		p.mailbox.timeout = receiveTimeout{after: d}
	}
}

// A suspension is a message under a hold that the actor has put aside.
type suspension struct {
	hold     *Hold
	envelope actor.MessageEnvelope
	node     list.Node[suspension]
	awaited  bool // by a Poison
	stashed  bool
}

func (p *plugin) suspend(ctx actor.Context) *suspension {
	s := &suspension{hold: p.current, envelope: envelopeOf(ctx)}
	p.suspensions.Push(&s.node, s)
	return s
}

func envelopeOf(ctx actor.Context) actor.MessageEnvelope {
	envelope := actor.MessageEnvelope{Message: ctx.Message(), Sender: ctx.Sender()}
	if header := ctx.MessageHeader(); header != nil && header.Length() > 0 {
		envelope.Header = header.ToMap()
	}
	return envelope
}

// resume reports false if the message was rejected meanwhile.
func (p *plugin) resume(s *suspension) bool {
	if !p.suspensions.Remove(&s.node) {
		return false
	}
	if s.awaited {
		p.unfinished--
	}
	return true
}

// rejectSuspended rejects the messages whose holds end with the incarnation.
func (p *plugin) rejectSuspended() {
	for _, s := range slices.Collect(p.suspensions.All) {
		if _, kept := s.hold.state(); p.phase == restarting && !kept && !s.stashed {
			continue // its continuation runs after the restart, as any other does
		}
		p.resume(s)
		p.rejectOnce(s.hold, &s.envelope)
	}
}

// rejectOnce rejects a message that has begun under hold, however many parts of it are cut short.
func (p *plugin) rejectOnce(hold *Hold, envelope *actor.MessageEnvelope) {
	if !hold.rejected {
		hold.rejected = true
		p.reject(envelope, ErrStopped)
	}
}
