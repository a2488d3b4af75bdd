// Package singleton runs an actor on one process at a time of a fleet.
//
// Every process spawns the same [Props]. The one that gets the lock runs the
// actor as a child, and the others wait to take over. The election is that of
// [lockactor.Locker.Lead], so actors and goroutines can stand for the same key.
package singleton

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/actor/internal/protoactor"
	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/lockactor"
)

// Props describes a candidate for key. Each time it is elected, it spawns the
// Props that child returns for that term. The context owns the lock and ends with
// the term; writes should carry the fence, since a paused leader may act late.
//
// When the lock is lost or the child stops, the candidate campaigns again. When
// the candidate is stopped, it stops the child before releasing the lock. Once
// the Locker is closed, it campaigns no more.
//
// Any candidate forwards other messages to the leader's child, with their sender.
// To reach another process, remoting must have started in both before they spawn
// their candidates, and the message must be a protobuf one. While there is no leader,
// up to [MaxBuffered] messages wait. What cannot be delivered becomes a dead letter.
func Props(locks *lockactor.Locker, key string, child func(term context.Context, fence int64) *actor.Props) (*actor.Props, error) {
	if locks == nil || child == nil {
		return nil, errors.New("singleton: the Locker and the child function must not be nil")
	}
	if locks.Plug().Limit() != 0 {
		return nil, errors.New("singleton: a Shared or Semaphore view would elect several leaders")
	}
	if err := cluster.CheckName(key); err != nil {
		return nil, fmt.Errorf("singleton: %w %.200q: %w", lockactor.ErrInvalidKey, key, err)
	}
	return actor.PropsFromProducer(func() actor.Actor {
		return &candidate{key: key, locks: locks, childProps: child}
	}), nil
}

type candidate struct {
	key        string
	locks      *lockactor.Locker
	childProps func(context.Context, int64) *actor.Props
	forwarder

	endCampaign context.CancelFunc
	term        *term
	child       *actor.PID
	retiring    bool
}

func (c *candidate) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *actor.Started:
		c.advertise(ctx)
		c.beginCampaign(ctx)
	case elected:
		if message.accept() {
			c.lead(ctx, message.term)
		}
	case deposed:
		if message.term == c.term {
			c.closeEntrance(ctx)
			ctx.Stop(c.child)
		}
	case *actor.Terminated:
		if c.child != nil && c.child.Equal(message.Who) {
			c.stepDown(ctx)
		}
	case *actor.Stopping, *actor.Restarting:
		c.retire(ctx)
	case *search:
		c.found(ctx, message)
	case noLeader:
		c.foundNone(ctx, message.search)
	case *actor.Stopped, *actor.Touch:
	case actor.MessageBatch: // its messages have come one by one
	default:
		c.forward(ctx)
	}
}

func (c *candidate) lead(ctx actor.Context, t *term) {
	c.term = t
	defer func() {
		// The child's producer runs here, and must not use up the candidate's own restarts.
		if reason := recover(); reason != nil {
			ctx.Logger().Error("singleton: the child could not be spawned", slog.Any("reason", reason))
			c.stepDown(ctx)
		}
	}()
	c.child = ctx.Spawn(c.childProps(t.ctx, t.fence).Clone(actor.WithReceiverMiddleware(protoactor.StopSurely)))
	c.openEntrance(ctx)
	c.flush(ctx, len(c.buffer), c.child)
}

func (c *candidate) leads() bool { return c.term != nil && c.term.ctx.Err() == nil }

// HandleFailure implements [actor.SupervisorStrategy]. A restart would cancel the
// stop of a deposed child, which would then run on without the lock.
func (c *candidate) HandleFailure(system *actor.ActorSystem, supervisor actor.Supervisor, child *actor.PID, stats *actor.RestartStatistics, reason, message any) {
	if c.leads() {
		actor.DefaultSupervisorStrategy().HandleFailure(system, supervisor, child, stats, reason, message)
	} else {
		supervisor.StopChildren(child)
	}
}

func (c *candidate) stepDown(ctx actor.Context) {
	c.closeEntrance(ctx)
	close(c.term.over)
	c.term, c.child = nil, nil
}

// retire leaves stopping the child to the runtime.
func (c *candidate) retire(ctx actor.Context) {
	c.retiring = true
	c.closeEntrance(ctx)
	if c.endCampaign != nil {
		c.endCampaign()
	}
	c.flushLast(ctx)
}
