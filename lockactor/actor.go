package lockactor

import (
	"fmt"
	"log/slog"
	"math"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/alarm"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/internal/mailbox"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
	"github.com/actorlock/actorlock/renewer"
)

// The lock actor's messages, beside a finished *cluster.Call.
type (
	// These must be answered, so their senders call enter first.
	acquire claim
	release claim
	visit   func()

	start       claim
	tick        struct{}
	freed       struct{}
	contended   struct{}
	verifyLease struct{}
	broken      struct{}
)

// A keyActor is the lock actor of one key. It feeds messages to the key's rules
// and carries out their effects. It runs on its senders' goroutines, so it never
// blocks and calls nothing of the user's.
type keyActor struct {
	locker  *shared
	mailbox mailbox.Inline
	// expected counts the messages that are entered but not yet received.
	// It is far below zero while the actor has no key.
	expected atomic.Int64

	// The shard's mutex guards these. The key changes only while the actor is idle.
	shard *shard
	key   string
	spare list.Node[keyActor]

	ctx      actor.Context
	now      clock.Time // when the latest message came
	admitted clock.Time // when the latest owner was
	watched  bool       // by the sweeper
	rules    rules.Key
	served   string // the key that the rules last dealt with
	renewer  *actor.PID
	children int // renewers that have not terminated yet
	alarm    alarm.Alarm
	due      clock.Time // when the alarm rings
}

const retired = math.MinInt64 / 2

// maxSpareTime is the longest that an actor without a key stays for the next one.
const maxSpareTime = 250 * time.Millisecond

func spawnKeyActor(root *actor.RootContext, l *shared, s *shard) *keyActor {
	a := &keyActor{locker: l, shard: s, due: clock.Never}
	a.rules.Init(&l.limits, a)
	a.mailbox.Spawn(root, a)
	return a
}

// enter keeps the actor from retiring before it has received one more message.
// It reports false if that is too late.
func (a *keyActor) enter() bool { return a.expected.Add(1) > 0 }

// post goes straight to the mailbox, since a hint or a timer that comes after
// the actor has retired is no dead letter worth publishing.
func (a *keyActor) post(message any) { a.mailbox.PostUserMessage(message) }

// visit runs look on the actor and waits for that, unless the actor has no key.
func (a *keyActor) visit(look func()) {
	if a.enter() {
		done := make(chan struct{})
		a.post(visit(func() {
			defer close(done)
			look()
		}))
		<-done
	}
}

// Replied implements [cluster.Receiver].
func (a *keyActor) Replied(call *cluster.Call) { a.post(call) }

func (a *keyActor) Receive(ctx actor.Context) {
	a.ctx = ctx
	defer a.survivePanic()

	now, ticked := clock.Now(), false
	a.now = now
	switch message := ctx.Message().(type) {
	case *acquire:
		a.expected.Add(-1)
		if a.served != a.key {
			a.served = a.key
			a.rules.Forget()
		}
		a.rules.Acquire(now, &message.Claim)
	case *release:
		a.expected.Add(-1)
		a.rules.Release(now, &message.Claim)
	case visit:
		a.expected.Add(-1)
		message()
	case *start:
		a.rules.Start(now, &message.Claim)
	case *cluster.Call:
		a.receiveCall(now, message)
	case tick:
		a.due, ticked = clock.Never, true
		a.rules.Tick(now)
	case freed:
		a.rules.Wake(now)
	case contended:
		a.rules.Contended(now)
	case verifyLease:
		a.rules.VerifyLease(now)
	case broken:
		a.rules.Broken(now)
	case state:
		if message == draining {
			a.rules.Drain(now)
		} else {
			a.rules.Close(now)
		}
	case *actor.Terminated:
		a.children--
	case *actor.Stopped:
		a.shard.alarms.Clear(&a.alarm)
		a.locker.actors.stopped()
		return
	default:
		return
	}
	a.afterMessage(now, ticked)
}

func (a *keyActor) receiveCall(now clock.Time, call *cluster.Call) {
	if call.Renew == "" {
		a.rules.Replied(now, call)
	} else {
		a.rules.Renewed(now, call)
		if t := a.locker.telemetry; t != nil && call.Reply.Err != nil {
			t.renewalFailures.add(1)
		}
	}
	call.Free()
}

// survivePanic fails the key's callers. A restart by the runtime would forget them instead.
func (a *keyActor) survivePanic() {
	if reason := recover(); reason != nil {
		a.rules.Abort(clock.Now(), fmt.Errorf("the lock actor panicked: %v", reason))
		a.locker.logger.Error("actorlock: a lock actor panicked",
			slog.String("key", a.key), slog.Any("reason", reason), slog.String("stack", string(debug.Stack())))
		a.afterMessage(clock.Now(), false)
	}
}

// afterMessage retires the actor if it is idle, and makes sure that its alarm will ring.
func (a *keyActor) afterMessage(now clock.Time, ticked bool) {
	due := min(a.rules.Alarm(), a.watchWaits(now))
	idle := a.rules.Idle() && a.children == 0
	if idle {
		due = now.Add(maxSpareTime)
	}
	// An early tick is harmless, so the alarm is never put off, and seldom moves.
	if due < a.due {
		a.due = due
		a.shard.alarms.Set(&a.alarm, due, a)
	}
	if idle && a.locker.actors.retire(a, ticked) {
		a.ctx.Stop(a.ctx.Self())
	}
}

// watchWaits has the sweeper watch the key while it has a long wait, and returns when it may next have one.
func (a *keyActor) watchWaits(now clock.Time) clock.Time {
	longAt := a.rules.WaitingSince().Add(longWait)
	if long := now >= longAt; long != a.watched {
		a.watched = long
		a.locker.sweeper.watch(a, long)
	}
	if a.watched {
		return clock.Never
	}
	return longAt
}

// Ring implements [alarm.Ringer].
func (a *keyActor) Ring() { a.post(tick{}) }

// The methods below implement [rules.Effects].

func (a *keyActor) ReportLoss(cause error, owners int) {
	if t := a.locker.telemetry; t != nil {
		t.losses.add(int64(owners))
	}
	a.locker.logger.Warn("actorlock: lost a lock", slog.String("key", a.key), slog.Any("error", cause))
}

func (a *keyActor) NewToken() cluster.Token { return a.locker.store.NewToken() }

func (a *keyActor) Send(call *cluster.Call) {
	call.Name = a.key
	a.locker.store.Send(call, a)
}

func (a *keyActor) Renew(token cluster.Token, ttl time.Duration, lateAt, latest clock.Time) {
	if a.renewer == nil {
		a.children++
		a.renewer = renewer.Spawn(a.ctx, renewer.Job{
			Store: a.locker.store, Name: a.key, Token: token, TTL: ttl,
			LateAt: lateAt, Latest: latest, Alarms: &a.shard.retries, Parent: a,
		})
	} else {
		a.ctx.Send(a.renewer, renewer.Again{Latest: latest})
	}
}

func (a *keyActor) StopRenewing() {
	a.ctx.Stop(a.renewer)
	a.renewer = nil
}
