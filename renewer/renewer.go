// Package renewer keeps a lock's lease alive: it has the lease's arithmetic and
// the child actor that a lock actor spawns when the first renewal comes due.
//
// Applications need not import it: its API serves package lockactor and changes with it.
package renewer

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/mailbox"
)

// Now tells a renewer to renew ahead of its schedule.
type Now struct{}

// IgnoreDeadLetterLogging implements [actor.IgnoreDeadLetterLogging].
func (Now) IgnoreDeadLetterLogging() {}

type due struct{}

// An unconfirmed renewal is sent again this many times in a TTL, and at least
// once a maxRetryDelay, without waiting for the stuck ones.
const (
	retriesPerTTL = 15
	maxRetryDelay = time.Second
)

type renewer struct {
	store  *cluster.Store
	name   string
	token  cluster.Token
	ttl    time.Duration
	parent cluster.Receiver

	mailbox mailbox.Inline
	timer   *time.Timer
}

// Props describes an actor that renews token at once, and then until it is
// stopped. It hands every finished renewal to parent, which keeps the deadline.
//
// A renewal still in flight after the stop is harmless: it extends only a key
// that holds the token, and never creates one. The Props spawn one actor only.
func Props(store *cluster.Store, name string, token cluster.Token, ttl time.Duration, parent cluster.Receiver) *actor.Props {
	r := &renewer{store: store, name: name, token: token, ttl: ttl, parent: parent}
	return actor.PropsFromProducer(func() actor.Actor { return r },
		actor.WithMailbox(func() actor.Mailbox { return &r.mailbox }))
}

func (r *renewer) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *actor.Started, Now, due:
		r.schedule(min(r.ttl/retriesPerTTL, maxRetryDelay))
		r.store.Send(&cluster.Call{Name: r.name, Renew: r.token}, r)
	case *cluster.Call:
		if message.Reply.Held {
			r.schedule(Lease{Sent: message.Reply.Sent, TTL: r.ttl}.RenewAt().Sub(clock.Now()))
		}
		r.parent.Replied(message)
	case *actor.Stopped:
		r.timer.Stop()
	}
}

// Replied implements [cluster.Receiver].
func (r *renewer) Replied(call *cluster.Call) { r.mailbox.PostUserMessage(call) }

func (r *renewer) schedule(after time.Duration) {
	if r.timer == nil {
		r.timer = time.AfterFunc(after, func() { r.mailbox.PostUserMessage(due{}) })
	} else {
		r.timer.Reset(after)
	}
}
