package locking_test

import (
	"context"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// cross has the rival hold one key, and returns a function that makes it wait for another under that.
func (r *rig) cross(holds, wants string) (wait func() <-chan error) {
	hold, err := r.rival.Lock(r.Context(), holds)
	r.is(err, nil)
	return func() <-chan error {
		result := make(chan error, 1)
		go func() {
			defer hold.Release()
			result <- r.rival.Do(hold.Context(), wants, func(context.Context) error { return nil })
		}()
		redistest.Eventually(r, "the rival waits", func() bool {
			info, err := r.rival.Inspect(r.Context(), wants)
			return err == nil && len(info.Waiting) > 0
		})
		return result
	}
}

func TestDeadlockOfNestedAcquiresFailsOne(t *testing.T) {
	r := newRig(t)
	first, second := r.spawn(), r.spawnWith(locking.Plugin(r.rival, guardJobs))
	held, both := make(chan struct{}, 2), make(chan struct{})
	nest := func(key string) step {
		return func(ctx actor.Context) {
			held <- struct{}{}
			<-both
			locking.Acquire(ctx, key, key)
		}
	}
	first.send(job{key: "a", run: nest("b")})
	second.send(job{key: "b", run: nest("a")})
	for range 2 {
		redistest.Receive(r, "a handler to start", held)
	}
	close(both)

	failures := 0
	for _, p := range []*puppet{first, second} {
		switch answer := next[any](p).(type) {
		case failed:
			r.is(answer.Err, lockactor.ErrDeadlock)
			failures++
		case granted:
			answer.Hold.Release()
		}
	}
	equal(r, "failures", failures, 1)
	r.awaitFree("a", "b")
}

func TestDeadlockOfGuardsUnderSharesRejectsTheLaterMessage(t *testing.T) {
	r := newRig(t)
	sender, first, second := r.spawn(), r.spawn(), r.spawn()
	a, b := sender.hold("a"), sender.hold("b")
	send := func(hold *locking.Hold, to *puppet, j job) {
		sender.do(func(ctx actor.Context) { r.is(hold.Share(ctx, to.pid, j), nil) })
		r.awaitWaiters(j.key, 1)
		hold.Release() // so that only the share has the key
	}
	send(a, first, job{key: "b", id: 1})
	send(b, second, job{key: "a", id: 2, run: r.forbidden})

	// The first message may be handled before the rejection is sent.
	for range 2 {
		switch mail := next[any](sender).(type) {
		case *locking.Rejected:
			r.is(mail, lockactor.ErrDeadlock)
			equal(r, "the rejected job", mail.Message.(job).id, 2)
		default:
			equal(r, "the response", mail, any(1))
		}
	}
	r.awaitFree("a", "b")
}

func TestDeadlockIsFoundThroughTheOuterKeyOfAShare(t *testing.T) {
	r := newRig(t)
	p, receiver, wait := r.spawn(), r.spawn(), r.cross("theirs", "outer")
	p.nest(nothing)
	r.is(p.handOver(next[granted](p).Hold, receiver.pid, job{key: "theirs", run: nothing}), nil)
	r.awaitWaiters("theirs", 1)
	r.is(redistest.Receive(r, "the rival's answer", wait()), lockactor.ErrDeadlock)
	r.awaitFree("outer", "inner", "theirs")
}

func TestDeadlockIsNotMadeOfAHoldThatWasHandedOver(t *testing.T) {
	r := newRig(t)
	p, receiver, wait := r.spawn(), r.spawn(), r.cross("theirs", "ours")
	hold := p.hold("ours")
	p.ask("theirs", locking.Under(hold))
	r.is(p.handOver(hold, receiver.pid, receiver.keep()), nil)
	share, result := next[*locking.Hold](receiver), wait()
	select {
	case err := <-result:
		t.Fatalf("the rival returned %v, want it to wait", err)
	case <-time.After(4 * time.Second): // twice what a deadlock lasts
	}
	share.Release()
	r.is(redistest.Receive(r, "the rival's answer", result), nil)
	next[granted](p).Hold.Release()
}

func TestSnapshotNamesTheActorThatHasALock(t *testing.T) {
	r := newRig(t, lockactor.WithMaxWait(time.Hour), lockactor.WithWaitWarning(time.Second))
	p, receiver := r.spawn(), r.spawn()
	p.send(job{key: "guarded", run: func(ctx actor.Context) { locking.Keep(ctx) }})
	r.awaitOwner("guarded")
	p.hold("acquired")
	r.is(p.handOver(p.hold("passed"), receiver.pid, receiver.keep()), nil)
	next[*locking.Hold](receiver)

	guard := "actor " + p.pid.Id + ", guarding locking_test.job"
	equal(r, "a guard's place", r.state("guarded").TakenAt, guard)
	equal(r, "an Acquire's place", r.state("acquired").TakenAt, "actor "+p.pid.Id+", by Acquire for string")
	equal(r, "a share's place", r.state("passed").TakenAt, "actor "+receiver.pid.Id+", by a share or Go")

	receiver.ask("guarded")
	redistest.Eventually(r, "the warning names the actor", func() bool { return len(r.logs.Lines("its own process holds", guard)) == 1 })
}
