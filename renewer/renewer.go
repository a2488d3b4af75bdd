// Package renewer keeps a lock's lease alive: it has the lease's arithmetic, and
// the child actor that a lock actor runs whenever a renewal is due.
//
// Applications need not import it: its API serves package lockactor and changes with it.
package renewer

import (
	"math/rand/v2"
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

// While the server is crowded with renewals, one is put off for up to this long,
// and for four times as long at each further try.
const firstPostponement = 250 * time.Millisecond

// A Store is what a renewer needs of a [cluster.Store].
type Store interface {
	Send(call *cluster.Call, receiver cluster.Receiver)
	Crowded(name string, late bool) bool
}

// A Job is one lease to renew.
type Job struct {
	Store Store
	Name  string
	Token cluster.Token
	TTL   time.Duration
	// Latest is how long the renewal may be put off if too many others wait.
	Latest clock.Time
	Alarms *alarm.Board
	// Parent gets the replies. It keeps the deadline, and stops the renewer
	// when a reply confirms the lease.
	Parent cluster.Receiver
}

type renewer struct {
	Job
	mailbox mailbox.Inline
	retry   alarm.Alarm

	lateAt       clock.Time // halfway to Latest, but never at the first try
	postponement time.Duration
}

type due struct{}

// Spawn starts a child of ctx's actor that renews at once, and again and again
// until the parent stops it. A renewal still in flight after that is harmless: it
// extends only a key that holds the token, and never creates one.
func Spawn(ctx actor.SpawnerContext, job Job) *actor.PID {
	now := clock.Now()
	r := &renewer{Job: job, lateAt: now.Add(max(job.Latest.Sub(now)/2, firstPostponement)), postponement: firstPostponement}
	return r.mailbox.Spawn(ctx, r)
}

func (r *renewer) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *actor.Started, due:
		if !r.postpone() {
			r.send()
		}
	case Again:
		r.Latest = min(r.Latest, message.Latest)
		r.send()
	case *actor.Stopped:
		r.Alarms.Clear(&r.retry)
	}
}

// postpone reports whether it has put the renewal off. An overloaded process
// then renews less often, and keeps every lease with less than half the work.
func (r *renewer) postpone() bool {
	now := clock.Now()
	if !r.Store.Crowded(r.Name, now >= r.lateAt) || now >= r.Latest {
		return false
	}
	r.postponement = min(r.postponement, r.Latest.Sub(now))
	r.Alarms.Set(&r.retry, now.Add(r.postponement-rand.N(r.postponement)/2), r)
	r.postponement *= 4
	return true
}

func (r *renewer) send() {
	r.Alarms.Set(&r.retry, clock.Now().Add(min(r.TTL/retriesPerTTL, maxRetryDelay)), r)
	call := cluster.NewCall()
	call.Name, call.Renew, call.TTL = r.Name, r.Token, r.TTL
	r.Store.Send(call, r.Parent)
}

// Ring implements [alarm.Ringer].
func (r *renewer) Ring() { r.mailbox.PostUserMessage(due{}) }
