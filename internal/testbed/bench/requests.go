package main

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/actor/locking"
)

// A server is an actor that works under each request's key and responds. Unlike a job,
// a request comes from outside, and only after the response to the one before.

// A response is the error of a request, or nil.
type response struct{ err error }

func guardedServer(r *rig) driver {
	s := r.stage(locking.Guard(func(c *caller) string { return c.key }))
	return r.serve(s.root, func(ctx actor.Context, c *caller) {
		c.work()
		ctx.Respond(response{})
	}, s.plugin)
}

// server calls the library from the handler. It responds before it unlocks, as a guarded actor does.
func (open library) server(r *rig) driver {
	lock := open(r)
	var unlockErr error // goes into the next response
	return r.serve(r.actorSystem().Root, func(ctx actor.Context, c *caller) {
		held, err := lock(c.ctx, c.key)
		if err != nil {
			ctx.Respond(response{err})
			return
		}
		c.work()
		ctx.Respond(response{unlockErr})
		unlockErr = held.Unlock()
	})
}

// serve spawns a server, and returns the driver that sends it requests.
func (r *rig) serve(root *actor.RootContext, handle func(actor.Context, *caller), options ...actor.PropsOption) driver {
	pid := root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if c, ok := ctx.Message().(*caller); ok {
			handle(ctx, c)
		}
	}, options...))
	r.Cleanup(func() { r.check(root.StopFuture(pid).Wait()) })
	return looping(func(c *caller) error {
		answer, err := root.RequestFuture(pid, c, time.Minute).Result()
		switch answer := answer.(type) {
		case response:
			return answer.err
		case *locking.Rejected:
			return answer
		default:
			return err
		}
	})
}

// An actor may take keys ahead for the messages that it gets to within 100 ms. More would be hoarding.
const (
	slowHandler   = 5 * time.Millisecond
	mostKeysAhead = float64(100 * time.Millisecond / slowHandler)
)

// countKeysAhead slows down the work of drivers that have been running at full speed, and counts their keys in Redis.
func (l load) countKeysAhead(r *rig, drivers []driver) float64 {
	l.held = slowHandler
	counted := make(chan int, 1)
	timer := time.AfterFunc(400*time.Millisecond, func() { counted <- r.count("*slow:*") })
	defer timer.Stop()
	l.run(r, drivers, "slow", 600*time.Millisecond)
	return float64(<-counted)
}
