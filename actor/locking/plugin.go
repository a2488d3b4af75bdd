// Package locking gives Proto.Actor actors the locks of a [lockactor.Locker]
// without ever blocking their mailbox.
//
// Install [Plugin] in an actor's Props. The actor can then ask for locks by
// message with [Acquire], have its handler run under a lock with [Guard], and
// pass a lock along a workflow with [Hold.Share] and [Hold.HandOver]. When it
// stops or restarts, its waits are cancelled and its holds released.
//
// A message runs under a hold if it is a grant, is guarded, or came with a
// shared hold. An Acquire made while handling it re-enters that hold; any other
// is a new owner, so two orders in one actor exclude each other.
package locking

import (
	"errors"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/ctxext"

	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/lockactor"
)

// Errors to test for with [errors.Is], beside those of package lockactor.
var (
	// ErrNoPlugin says that an actor's Props lack [Plugin], or gave it no Locker.
	ErrNoPlugin = errors.New("locking: the actor's Props need locking.Plugin with a Locker")
	// ErrStopped says that the actor is stopping or restarting, or is dead.
	ErrStopped = errors.New("locking: the actor has stopped or restarted")
	// ErrRemote refuses to pass a hold to another process: send it the fence instead.
	ErrRemote = errors.New("locking: a hold cannot leave its process")
	// ErrBacklogFull says that too many guarded messages wait; see [GuardBacklog].
	ErrBacklogFull = errors.New("locking: too many guarded messages wait")
)

// Plugin installs the plugin on an actor. Give it once, with all of its options.
// It panics if it is given twice or an option is invalid.
//
// Receiver middleware that is given after it sees what the handler sees, and runs
// under the same hold. Middleware before it also sees the plugin's own messages,
// as sender middleware does, and must pass them on. A panic in Stopping or Stopped
// is logged and does not keep the actor from stopping.
func Plugin(locks *lockactor.Locker, options ...Option) actor.PropsOption {
	cfg := newConfig(options)
	return func(props *actor.Props) {
		if !hasMailbox(props) {
			props.Configure(actor.WithMailbox(func() actor.Mailbox { return pluginMailbox{actor.Unbounded()(), cfg.workers} }))
		}
		props.Configure(
			actor.WithOnInit(func(ctx actor.Context) { install(ctx, locks, cfg) }),
			actor.WithReceiverMiddleware(middleware, plug.StopSurely),
			actor.WithContextDecorator(decorator),
		)
	}
}

// A plugin is one actor's locking state. It outlives restarts.
type plugin struct {
	locks   *lockactor.Locker
	cfg     *config
	system  *actor.ActorSystem
	self    *actor.PID
	process actor.Process
	// direct says that sending to the actor can neither block nor run it.
	direct bool

	// These belong to the actor.
	ctx       actor.Context
	next      actor.ReceiverFunc
	leaving   bool // it is stopping or restarting
	requests  list.List[request]
	suspended list.List[suspension]
	backlog   backlog
	current   *Hold // that the message being handled runs under

	mu      sync.Mutex
	holds   list.List[Hold]
	stopped bool
	inbox   inbox
}

// plugins finds the receiver of a shared hold: a *plugin by its actor.Process.
var plugins sync.Map

func install(ctx actor.Context, locks *lockactor.Locker, cfg *config) {
	if pluginOf(ctx) != nil {
		panic("locking: Plugin was given twice")
	}
	p := &plugin{locks: locks, cfg: cfg, system: ctx.ActorSystem(), self: ctx.Self(), ctx: ctx}
	p.process, _ = p.system.ProcessRegistry.GetLocal(p.self.Id)
	ctx.Set(p)
	plugins.Store(p.process, p)
}

var pluginID, paddingID = ctxext.NextContextExtensionID(), ctxext.NextContextExtensionID()

func (*plugin) ExtensionID() ctxext.ContextExtensionID { return pluginID }

type padding struct{}

func (padding) ExtensionID() ctxext.ContextExtensionID { return paddingID }

// pluginOf returns the actor's plugin, or nil.
func pluginOf(ctx actor.Context) *plugin {
	// Get panics on an id beyond the highest that was ever set.
	ctx.Set(padding{})
	p, _ := ctx.Get(pluginID).(*plugin)
	return p
}

func middleware(next actor.ReceiverFunc) actor.ReceiverFunc {
	return func(receiver actor.ReceiverContext, envelope *actor.MessageEnvelope) {
		ctx := receiver.(actor.Context)
		p := pluginOf(ctx)
		p.ctx, p.next = ctx, next
		p.receive(envelope)
	}
}

func (p *plugin) receive(envelope *actor.MessageEnvelope) {
	defer p.ringIfNeeded()
	switch message := envelope.Message.(type) {
	case *doorbell:
		p.collectShares(message)
		p.deliverNext()
	case *share:
		// Otherwise its receiver has stopped, and this actor has taken the name.
		if message.hold.plugin == p {
			message.envelope.Header = envelope.Header
			message.deliver()
		}

	// Children may work under the actor's holds, so these last until the children are gone.
	case *actor.Restarting, *actor.Stopping:
		p.leave()
		p.handle(envelope, nil)
	case *actor.Started:
		p.releaseAll(false)
		p.leaving = false
		p.handle(envelope, nil)
	case *actor.Stopped:
		// After a panic the mailbox is suspended, and would keep its last messages for ever.
		defer p.process.SendSystemMessage(p.self, &actor.ResumeMailbox{})
		defer p.releaseAll(true)
		p.handle(envelope, nil)

	default:
		if p.guard(envelope, nil) {
			// No user code has run, so a flood of guarded messages need not starve the backlog.
			p.deliverNext()
		} else {
			p.handle(envelope, nil)
		}
	}
}

// handle runs the actor's own handler, under hold if that is not nil.
func (p *plugin) handle(envelope *actor.MessageEnvelope, hold *Hold) {
	p.current = hold
	defer func() { p.current = nil }()
	p.next(p.ctx, envelope)
}

// leave cancels the incarnation's waits and continuations.
func (p *plugin) leave() {
	p.leaving = true
	for r := p.requests.First(); r != nil; r = p.requests.First() {
		r.abandon()
	}
	for p.suspended.Len() > 0 {
		if s := p.suspended.Pop(); !s.hold.rejected {
			s.hold.rejected = true
			p.reject(&s.envelope, ErrStopped)
		}
	}
}

// releaseAll releases the holds of an incarnation that is over. After a restart,
// shares that are still in the mailbox stay, for the next one.
func (p *plugin) releaseAll(stopped bool) {
	p.mu.Lock()
	p.stopped = stopped
	var holds []*Hold
	for h := range p.holds.All {
		if stopped || h.undelivered == nil {
			holds = append(holds, h)
		}
	}
	p.mu.Unlock()
	if stopped {
		plugins.Delete(p.process)
	}
	for _, h := range holds {
		h.Release()
		if h.undelivered != nil {
			p.reject(h.undelivered, ErrStopped)
		}
	}
}
