package locking

import (
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/lockactor"
)

// Share sends message to a local actor that has the plugin, along with a share
// of the lock. The receiver's handler runs under it, and can Respond to this
// actor; the share ends when the handler returns, unless it calls [Keep]. If
// the lock is lost or the receiver stops first, the message is [Rejected].
//
// Call it from the actor's handler, as you would Send. After an error nothing has been sent.
func (h *Hold) Share(ctx actor.Context, to *actor.PID, message any) error {
	return h.send(ctx, to, message, ctx.Self())
}

// HandOver is Share and then Release, with no gap in the lock, except that the
// message keeps the current one's sender. If the receiver is dead, the hold is
// released all the same; after any other error it is still this actor's.
func (h *Hold) HandOver(ctx actor.Context, to *actor.PID, message any) error {
	err := h.send(ctx, to, message, ctx.Sender())
	if err == nil || errors.Is(err, ErrStopped) {
		h.Release()
	}
	return err
}

// A share is a message on its way with a hold. The hold belongs to the receiver
// from the start, since a message that is queued behind a Stop vanishes.
type share struct {
	hold     Hold
	envelope actor.MessageEnvelope
}

func (*share) IgnoreDeadLetterLogging() {}

func (h *Hold) send(ctx actor.Context, to *actor.PID, message any, sender *actor.PID) error {
	if h == nil {
		return fmt.Errorf("locking: the hold is nil: %w", lockactor.ErrNotHeld)
	}
	if h.released.Load() {
		return h.request.keyError(lockactor.ErrNotHeld)
	}
	receiver, err := pluginAt(ctx.ActorSystem(), to)
	if err != nil {
		return err
	}
	s := &share{envelope: actor.MessageEnvelope{Message: message, Sender: sender}}
	if err := h.request.join(&s.hold, receiver, &s.envelope); err != nil {
		return err
	}
	ctx.Send(to, s)
	receiver.trackShare(s)
	return nil
}

func pluginAt(system *actor.ActorSystem, pid *actor.PID) (*plugin, error) {
	if pid == nil {
		return nil, errors.New("locking: the receiver's PID is nil")
	}
	if !isLocal(system, pid) {
		return nil, fmt.Errorf("%w: %v is remote", ErrRemote, pid)
	}
	process, _ := system.ProcessRegistry.GetLocal(pid.Id)
	if p, ok := plugins.Load(process); ok {
		return p.(*plugin), nil
	}
	// An actor leaves the registry before it leaves plugins.
	if _, alive := system.ProcessRegistry.GetLocal(pid.Id); !alive {
		return nil, fmt.Errorf("%w: %v", ErrStopped, pid)
	}
	return nil, fmt.Errorf("%w: %v", ErrNoPlugin, pid)
}

func isLocal(system *actor.ActorSystem, pid *actor.PID) bool {
	// "nonhost" is the address of actors spawned before remoting starts.
	return pid.Address == system.Address() || pid.Address == "nonhost"
}

func (s *share) deliver() {
	hold, p := &s.hold, s.hold.plugin
	if hold.undelivered == nil {
		return
	}
	hold.undelivered = nil
	hold.use(func() {
		err := hold.request.ended()
		if p.leaving {
			err = ErrStopped
		}
		if err != nil {
			p.reject(&s.envelope, err)
		} else if !p.guard(&s.envelope, hold) {
			p.handle(&s.envelope, hold)
		}
	})
}
