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
type Again struct{}

// An unconfirmed renewal is sent again this many times in a TTL, and at least
// once a maxRetryDelay, without waiting for the stuck ones.
const (
	retriesPerTTL = 15
	maxRetryDelay = cluster.MaxRenewalWait
)

// A Job is one lease to renew.
type Job struct {
	Store  *cluster.Store
	Name   string
	Token  cluster.Token
	TTL    time.Duration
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
func Spawn(ctx actor.Context, job Job) *actor.PID {
	r := &renewer{Job: job}
	return r.mailbox.Spawn(ctx, r)
}

func (r *renewer) Receive(ctx actor.Context) {
	switch ctx.Message().(type) {
	case *actor.Started, Again:
		r.Alarms.Set(&r.retry, clock.Now().Add(min(r.TTL/retriesPerTTL, maxRetryDelay)), r)
		call := cluster.NewCall()
		call.Name, call.Renew, call.TTL = r.Name, r.Token, r.TTL
		r.Store.Send(call, r.Parent)
	case *actor.Stopped:
		r.Alarms.Clear(&r.retry)
	}
}

// Ring implements [alarm.Ringer].
func (r *renewer) Ring() { r.mailbox.PostUserMessage(Again{}) }
