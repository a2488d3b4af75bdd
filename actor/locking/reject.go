package locking

import (
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/actor/internal/protoactor"
	"github.com/actorlock/actorlock/actor/internal/rejection"
)

// Rejected answers a message that is guarded or came with a share, if it was not
// handled, or only up to a ReenterAfter or a [Go]. A message without a sender becomes
// a dead letter instead.
//
// Some senders need another form, from which [AsRejected] recovers it. A generated
// grain client gets a cluster.GrainErrorResponse. Any other caller of a grain, and any
// sender in another process, gets an actor.DeadLetterResponse, which fails a future.
type Rejected struct {
	Message any // nil if AsRejected has recovered it from another form
	Err     error
}

func (r *Rejected) Error() string {
	if r.Message == nil {
		return fmt.Sprintf("the message was not handled: %v", r.Err)
	}
	return fmt.Sprintf("%T was not handled: %v", r.Message, r.Err)
}

// Unwrap returns Err.
func (r *Rejected) Unwrap() error { return r.Err }

// AsRejected returns the rejection that a response or an error stands for, if it is
// one, from whichever process it came. [errors.Is] works on the result as it does locally.
func AsRejected(responseOrError any) (*Rejected, bool) {
	if err, ok := responseOrError.(error); ok {
		if rejected, ok := errors.AsType[*Rejected](err); ok {
			return rejected, true
		}
	}
	if cause := rejection.Decode(responseOrError); cause != nil {
		return &Rejected{Err: cause}, true
	}
	return nil, false
}

// OnRejected has reply choose what the sender of a rejected message gets, such as
// an error response of the application's protocol. If it returns nil, the sender gets
// the usual. It may be called on any goroutine, and after the actor has stopped.
func OnRejected(reply func(*Rejected) (response any)) Option {
	return func(c *config) { c.reply = reply }
}

func (p *plugin) reject(envelope *actor.MessageEnvelope, err error) {
	p.report(envelope.Message, err)
	sender := envelope.Sender
	if sender == nil {
		p.system.DeadLetter.SendUserMessage(p.self, envelope)
		return
	}
	reply := p.customReply(envelope.Message, err)
	if reply == nil {
		reply = p.usualReply(envelope, err)
	}
	if p.mailbox != nil && p.mailbox.bound > 0 && sender.Equal(p.self) {
		go p.system.Root.Send(sender, reply) // its own mailbox may be full
	} else {
		p.system.Root.Send(sender, reply)
	}
}

func (p *plugin) customReply(message any, err error) any {
	if p.cfg.reply == nil {
		return nil
	}
	defer p.contain("the function of OnRejected")
	return p.cfg.reply(&Rejected{message, err})
}

func (p *plugin) usualReply(envelope *actor.MessageEnvelope, err error) any {
	local := protoactor.IsLocal(p.system, envelope.Sender)
	process, _ := p.system.ProcessRegistry.GetLocal(envelope.Sender.Id)
	if _, isActor := process.(*actor.ActorProcess); local && isActor {
		return &Rejected{envelope.Message, err}
	}
	if protoactor.IsGrainRequest(envelope.Message) || envelope.GetHeader(rejection.WantsGrainError) != "" {
		if grainError, ok := rejection.AsGrainError(err); ok {
			return grainError
		}
	}
	if local && !p.isGrain { // cluster.Request would return it with a nil error
		return &Rejected{envelope.Message, err}
	}
	// Without the sender, who would get a second response.
	p.system.DeadLetter.SendUserMessage(p.self, &actor.MessageEnvelope{Message: envelope.Message})
	return rejection.AsDeadLetter(p.self, err)
}

// contain, when deferred, logs a panic in the user's code and goes on.
func (p *plugin) contain(what string) {
	if reason := recover(); reason != nil {
		p.logger().Error("actorlock: "+what+" panicked", "actor", p.self, "reason", reason)
	}
}
