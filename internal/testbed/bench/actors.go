package main

import (
	"errors"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/actor/locking"
)

// A job is a caller's loop, run by actors alone: a goroutine in the loop would be measured too.
type job struct {
	*caller
	done chan error
}

// again starts the next wait, or ends the job.
func (j *job) again() bool {
	more := j.ask()
	if !more {
		j.done <- nil
	}
	return more
}

// A stage is one process's actor system, with the plugin for its actors.
type stage struct {
	root   *actor.RootContext
	plugin actor.PropsOption
}

func (r *rig) stage(options ...locking.Option) stage {
	locks, system := r.actorlock()
	return stage{system.Root, locking.Plugin(locks, options...)}
}

// spawn starts an actor that ends a job on any failure.
func (s stage) spawn(receive actor.ReceiveFunc) *actor.PID {
	return s.root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch m := ctx.Message().(type) {
		case *locking.Failed[*job]:
			m.Value.done <- m.Err
		case *locking.Rejected:
			m.Message.(*job).done <- m.Err
		default:
			receive(ctx)
		}
	}, s.plugin))
}

// run gives an actor the caller's loop, and waits for its end.
func (s stage) run(c *caller, pid *actor.PID) error {
	j := &job{c, make(chan error, 1)}
	if j.again() {
		s.root.RequestWithCustomSender(pid, j, pid) // a rejection goes to the sender
	}
	return <-j.done
}

// runOnNew is run on an actor of the caller's own.
func (s stage) runOnNew(c *caller, receive actor.ReceiveFunc) error {
	pid := s.spawn(receive)
	return errors.Join(s.run(c, pid), s.root.StopFuture(pid).Wait())
}

func byMessage(r *rig) driver {
	s := r.stage()
	return func(c *caller) error {
		return s.runOnNew(c, func(ctx actor.Context) {
			switch m := ctx.Message().(type) {
			case *job:
				locking.Acquire(ctx, m.key, m)
			case *locking.Granted[*job]:
				m.Value.work()
				m.Hold.Release()
				if m.Value.again() {
					locking.Acquire(ctx, m.Value.key, m.Value)
				}
			}
		})
	}
}

// handingOver has one actor take the lock and another work under it.
func handingOver(r *rig) driver {
	s := r.stage()
	return func(c *caller) error {
		worker := s.spawn(workAndReturn)
		defer s.root.Stop(worker)
		return s.runOnNew(c, func(ctx actor.Context) {
			switch m := ctx.Message().(type) {
			case *job:
				locking.Acquire(ctx, m.key, m)
			case *locking.Granted[*job]:
				if err := m.Hold.HandOver(ctx, worker, m.Value); err != nil {
					m.Value.done <- err
				}
			}
		})
	}
}

func guardedEach(r *rig) driver { return r.stage(locking.Guard(keyOfJob)).actorEach() }

func guardedReaders(r *rig) driver {
	locks, system := r.actorlock()
	return stage{system.Root, locking.Plugin(locks, locking.Guard(keyOfJob).Using(locks.Shared()))}.actorEach()
}

func guardedByOne(r *rig) driver { return r.stage(locking.Guard(keyOfJob)).oneActor(r) }

// guardingAll guards each job with n keys that are named after its own.
func guardingAll(n int) process {
	guard := locking.GuardAll(func(j *job) []string { return numbered(j.key, n) })
	return func(r *rig) driver { return r.stage(guard).oneActor(r) }
}

func (s stage) actorEach() driver {
	return func(c *caller) error { return s.runOnNew(c, workAndReturn) }
}

func (s stage) oneActor(r *rig) driver {
	pid := s.spawn(workAndReturn)
	r.Cleanup(func() { r.check(s.root.StopFuture(pid).Wait()) })
	return func(c *caller) error { return s.run(c, pid) }
}

func keyOfJob(j *job) string { return j.key }

// workAndReturn handles a job under the lock that came with it, and sends it back to where it began.
func workAndReturn(ctx actor.Context) {
	if j, ok := ctx.Message().(*job); ok {
		j.work()
		if j.again() {
			ctx.RequestWithCustomSender(ctx.Sender(), j, ctx.Sender())
		}
	}
}
