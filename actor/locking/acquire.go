package locking

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/lockactor"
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

// An AcquireOption changes how [Acquire] waits.
type AcquireOption func(*wait)

type wait struct {
	try     bool
	timeout time.Duration
	under   *Hold
	locks   *lockactor.Locker
}

// Try fails with [lockactor.ErrBusy] instead of waiting for another owner.
func Try() AcquireOption { return func(w *wait) { w.try = true } }

// Timeout fails with [context.DeadlineExceeded] after d. By default there is no limit.
func Timeout(d time.Duration) AcquireOption {
	return func(w *wait) { w.timeout = max(d, time.Nanosecond) }
}

// Under re-enters hold, instead of the one that the current message runs under.
// With nil, the request is a new owner in any case.
func Under(hold *Hold) AcquireOption { return func(w *wait) { w.under = hold } }

// Using takes the lock from a view, such as locks.With(lockactor.WithTTL(d)),
// instead of the Plugin's Locker.
func Using(view *lockactor.Locker) AcquireOption { return func(w *wait) { w.locks = view } }

// Acquire asks for key and returns at once. Unless it stops or restarts first,
// the actor then gets exactly one message, *[Granted][T] or *[Failed][T]. That
// carries value, and has the current message's sender, so Respond works.
//
// If the current message runs under a hold that would end with its handler, that
// hold lasts until the new one is released, or until Failed has been handled under it.
// Such an Acquire outlives a restart, and at a stop its message is [Rejected].
//
// Calling cancel before the answer is handled makes it a Failed.
func Acquire[T any](ctx actor.Context, key string, value T, options ...AcquireOption) (cancel context.CancelFunc) {
	return acquire(ctx, oneKey(key), value, options)
}

// AcquireAll is [Acquire] for all the keys or none, as [lockactor.Locker.LockAll] takes them.
func AcquireAll[T any](ctx actor.Context, keys []string, value T, options ...AcquireOption) (cancel context.CancelFunc) {
	return acquire(ctx, severalKeys(keys), value, options)
}

func acquire[T any](ctx actor.Context, keys keys, value T, options []AcquireOption) context.CancelFunc {
	p := pluginOf(ctx)
	if err := p.usable(); errors.Is(err, ErrNoPlugin) {
		ctx.Logger().Error(err.Error(), "actor", fmt.Sprintf("%T", ctx.Actor()))
		// From another goroutine, since the actor's own mailbox may be full.
		go ctx.ActorSystem().Root.RequestWithCustomSender(ctx.Self(), &Failed[T]{value, err}, ctx.Sender())
		return func() {}
	} else if p.phase != running {
		return func() {}
	}
	a := &acquisitionOf[T]{grant: Granted[T]{Value: value}}
	a.answers, a.keys = a, keys
	a.envelope.Message, a.envelope.Sender = ctx.Message(), ctx.Sender()
	a.wait = wait{under: p.current, locks: p.cfg.locks}
	for _, option := range options {
		option(&a.wait)
	}
	a.begin(p)
	return a.cancel
}

// An acquisitionOf is everything that one Acquire needs, in one allocation.
type acquisitionOf[T any] struct {
	acquisition
	grant Granted[T]
}

func (a *acquisitionOf[T]) answer(err error) any {
	if err != nil {
		return &Failed[T]{a.grant.Value, err}
	}
	a.grant.Hold = &a.hold
	return &a.grant
}

// An answerer is the part of an acquisition that depends on its value's type.
type answerer interface {
	answer(error) any
	valueType() reflect.Type
}

// An acquisition is an Acquire whose answer the actor has not got yet.
type acquisition struct {
	answers  answerer
	node     list.Node[acquisition]
	keys     keys
	wait     wait
	timer    *time.Timer
	hold     Hold
	envelope actor.MessageEnvelope // has the message that asked, and then the answer
	direct   bool                  // hold.outer is the very hold that it asked under
	begun    atomic.Bool           // Begin has returned
	reviewed bool                  // by the inbox, under its mutex

	// The first of the Locker, the timer and cancel sets the outcome, but cancel also beats a grant.
	outcome atomic.Pointer[error]
}

// The outcomes that are no errors. Only their addresses count.
var granted, delivered error

func (a *acquisition) begin(p *plugin) {
	a.hold.plugin, a.hold.kept = p, true
	p.acquisitions.Push(&a.node, a)
	request := plug.Request{Keys: a.keys.all(), Try: a.wait.try, Listener: a}
	if outer := a.wait.under; outer != nil {
		a.wait.under = nil // or a chain of holds would stay in memory
		if held, kept := outer.state(); held {
			request.Under = outer.lock
			if kept { // it needs no help to last, but the one around it may
				outer = outer.outer
			}
			if outer != nil && outer.use() {
				a.hold.outer, a.direct = outer, !kept
				p.unfinished++
			}
		}
	}

	var err error
	if a.wait.locks == nil {
		err = ErrNoPlugin
	} else {
		a.hold.lock, err = a.wait.locks.Plug().Begin(request)
	}
	if err != nil {
		a.Answered(err)
		return
	}
	if a.begun.Store(true); a.wait.timeout > 0 {
		a.timer = time.AfterFunc(a.wait.timeout, a.timeOut)
	}
	if p.mailbox.poison != nil {
		a.limitForPoison()
	}
}

func (a *acquisition) timeOut() { a.giveUp(nil, context.DeadlineExceeded) }

// limitForPoison applies GuardTimeout to a nested wait, which the Poison waits for.
func (a *acquisition) limitForPoison() {
	if limit := a.hold.plugin.cfg.timeout; limit > 0 && a.hold.outer != nil {
		time.AfterFunc(limit, a.timeOut)
	}
}

// Answered implements [plug.Listener].
func (a *acquisition) Answered(err error) {
	outcome := &granted
	if err != nil {
		outcome = new(err)
	}
	if a.outcome.CompareAndSwap(nil, outcome) {
		a.hold.plugin.inbox.post(a)
	}
}

// Ended implements [plug.Listener].
func (a *acquisition) Ended(cause error) { a.hold.ended(cause) }

func (a *acquisition) cancel() {
	if a.hold.lock != nil && !a.giveUp(nil, context.Canceled) {
		a.giveUp(&granted, context.Canceled)
	}
}

// giveUp fails the acquisition if its outcome so far is from, and reports whether it was.
func (a *acquisition) giveUp(from *error, reason error) bool {
	if !a.outcome.CompareAndSwap(from, new(keyError(a.keys.all()[0], reason))) {
		return false
	}
	a.hold.lock.Release()
	if from == nil {
		a.hold.plugin.inbox.post(a)
	}
	return true
}

// close ends the wait, and reports false the second time.
func (a *acquisition) close() bool {
	p := a.hold.plugin
	if !p.acquisitions.Remove(&a.node) {
		return false
	}
	if a.timer != nil {
		a.timer.Stop()
	}
	if a.hold.outer != nil {
		p.unfinished--
	}
	return true
}

func (a *acquisition) deliver() {
	p, hold := a.hold.plugin, &a.hold
	if !a.close() {
		return
	}
	err := *a.outcome.Swap(&delivered)
	if err == nil {
		err = hold.lock.Start()
	}
	a.envelope.Message = a.answers.answer(err)
	if err == nil {
		p.adopt(hold)
		p.handle(&a.envelope, hold)
		return
	}
	hold.releaseLock()
	defer hold.outer.finishUse()
	p.handle(&a.envelope, a.outer()) // the handler may try again, or undo something
}

// abandon is for an actor that will not be there for the answer.
func (a *acquisition) abandon() {
	a.close()
	a.outcome.Store(&delivered)
	a.hold.releaseLock()
	if outer := a.outer(); outer != nil {
		a.hold.plugin.rejectOnce(outer, &a.envelope)
	}
	a.hold.outer.finishUse()
}

// outer returns the hold that lasts for this acquisition, if the actor still has it.
func (a *acquisition) outer() *Hold {
	if outer := a.hold.outer; outer != nil && outer.plugin == a.hold.plugin {
		if held, _ := outer.state(); held {
			return outer
		}
	}
	return nil
}

// outlivesRestart reports whether it is part of a message whose hold a restart leaves alone.
func (a *acquisition) outlivesRestart() bool {
	if !a.direct || a.outer() == nil {
		return false
	}
	_, kept := a.hold.outer.state()
	return !kept
}
