package locking

import (
	"reflect"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// hasMailbox reports whether the user has chosen a mailbox, which Props have no method to tell.
func hasMailbox(props *actor.Props) bool {
	return !reflect.ValueOf(props).Elem().FieldByName("mailboxProducer").IsNil()
}

// A pluginMailbox is the default mailbox, wrapped for two things that middleware
// cannot do: see the messages queued behind a Stop, and reuse goroutines.
type pluginMailbox struct {
	actor.Mailbox
	workers workers
}

var defaultDispatcher = actor.NewDefaultDispatcher(300)

func (m pluginMailbox) RegisterHandlers(invoker actor.MessageInvoker, dispatcher actor.Dispatcher) {
	p := pluginOf(invoker.(actor.Context))
	if dispatcher == defaultDispatcher {
		dispatcher = m.workers
		p.mu.Lock()
		p.direct = true
		p.mu.Unlock()
	}
	m.Mailbox.RegisterHandlers(undertaker{invoker, p}, dispatcher)
}

// An undertaker rejects the guarded messages of an actor that has stopped, which
// the runtime would drop without so much as a dead letter.
type undertaker struct {
	actor.MessageInvoker
	plugin *plugin
}

func (u undertaker) InvokeUserMessage(message any) {
	if message == plainDoorbell {
		u.plugin.rung() // here, since other middleware may keep it from the plugin's
	}
	if !u.plugin.stopped { // only the actor writes it
		u.MessageInvoker.InvokeUserMessage(message)
		return
	}
	envelope := actor.WrapEnvelope(message)
	// A panic in the guard's function would have the supervisor revive the actor.
	defer func() {
		if recover() != nil {
			u.plugin.reject(envelope, ErrStopped)
		}
	}()
	if _, guarded := u.plugin.keyOf(envelope); guarded {
		u.plugin.reject(envelope, ErrStopped)
	}
}

// workers is the default dispatcher, except that a goroutine waits a moment for
// more work. A new one's stack is too small for a hand-off, and growing it
// costs several times as much as the hand-off itself.
type workers chan func()

const workerLinger = 10 * time.Millisecond

func (w workers) Throughput() int { return defaultDispatcher.Throughput() }

func (w workers) Schedule(run func()) {
	select {
	case w <- run:
	default:
		go w.work(run)
	}
}

func (w workers) work(run func()) {
	idle := time.NewTimer(workerLinger)
	for {
		run()
		idle.Reset(workerLinger)
		select {
		case run = <-w:
		case <-idle.C:
			return
		}
	}
}
