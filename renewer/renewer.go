// Package renewer keeps a lock's lease alive: it has the lease's arithmetic, and
// the child actor that a lock actor runs whenever a renewal is due.
//
// Applications need not import it: its API serves package lockactor and changes with it.
package renewer

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/alarm"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/mailbox"
)

// Again tells a renewer to send its renewal once more, at once.
type Again struct {
	Latest clock.Time // replaces the Job's, if it is earlier
}

// An unconfirmed renewal is sent again this many times in a TTL, and at least
// once a maxRetryDelay, without waiting for the stuck ones.
const (
	retriesPerTTL = 15
	maxRetryDelay = cluster.MaxRenewalWait
)

// maxPatience bounds a renewal's wait behind others, during which a failed one is not repeated.
const maxPatience = 30 * time.Second

// A Store is what a renewer needs of a [cluster.Store].
type Store interface {
	Send(call *cluster.Call, receiver cluster.Receiver)
	Crowded(name string) bool
}

// A Job is one lease to renew.
type Job struct {
	Store Store
	Name  string
	Token cluster.Token
	TTL   time.Duration
	// Latest is until when the renewal may queue behind others, if there are too many.
	Latest clock.Time
	LateAt clock.Time // see [Lease.LateAt]
	Alarms *alarm.Board
	// Parent gets the replies. It keeps the deadline, and stops the renewer
	// when a reply confirms the lease.
	Parent cluster.Receiver
}

type renewer struct {
	Job
	mailbox mailbox.Inline
	retry   alarm.Alarm
}

// Spawn starts a child of ctx's actor that renews at once, and again and again
// until the parent stops it. A renewal still in flight after that is harmless: it
// extends only a key that holds the token, and never creates one.
func Spawn(ctx actor.SpawnerContext, job Job) *actor.PID {
	r := &renewer{Job: job}
	return r.mailbox.Spawn(ctx, r)
}

func (r *renewer) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *actor.Started:
		r.send()
	case Again:
		r.Latest = min(r.Latest, message.Latest)
		r.send()
	case *actor.Stopped:
		r.Alarms.Clear(&r.retry)
	}
}

func (r *renewer) send() {
	call, now := cluster.NewCall(), clock.Now()
	call.Name, call.Renew, call.TTL, call.LateAt = r.Name, r.Token, r.TTL, r.LateAt
	retryAt := now.Add(min(r.TTL/retriesPerTTL, maxRetryDelay))
	// An overloaded process then renews as often as it can, and wastes nothing on repeats.
	if retryAt < r.Latest && r.Store.Crowded(r.Name) {
		retryAt = min(r.Latest, now.Add(maxPatience))
		call.MayWaitUntil = retryAt
	}
	r.Alarms.Set(&r.retry, retryAt, r)
	r.Store.Send(call, r.Parent)
}

// Ring implements [alarm.Ringer].
func (r *renewer) Ring() { r.mailbox.PostUserMessage(Again{Latest: clock.Never}) }
