package main

import (
	"context"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/scheduler"

	"github.com/actorlock/actorlock/actor/singleton"
	"github.com/actorlock/actorlock/examples/internal/demo"
	"github.com/actorlock/actorlock/lockactor"
)

const (
	lockKey  = "scheduler"
	lease    = time.Second
	interval = 50 * time.Millisecond
)

// runNode stands for election until the process is stopped.
func runNode(ctx context.Context, env *demo.Env) error {
	locks, err := env.NewLocker(lockactor.WithTTL(lease))
	if err != nil {
		return err
	}
	props, err := singleton.Props(locks, lockKey, func(term context.Context, fence int64) *actor.Props {
		return actor.PropsFromFunc(leader{env, term, fence}.Receive)
	})
	if err != nil {
		return err
	}
	candidate := env.System.Root.Spawn(props)
	<-ctx.Done()
	return env.System.Root.StopFuture(candidate).Wait()
}

// A leader is the actor that runs the jobs, in one process at a time.
type leader struct {
	env   *demo.Env
	term  context.Context
	fence int64
}

type tick struct{}

func (l leader) Receive(ctx actor.Context) {
	switch ctx.Message().(type) {
	case *actor.Started, tick:
		if err := l.runJob(context.Background()); err != nil {
			ctx.Logger().Warn("the job failed", "error", err)
		}
		scheduler.NewTimerScheduler(ctx.ActorSystem().Root).SendOnce(interval, ctx.Self(), tick{})
	}
}

func (l leader) runJob(ctx context.Context) error {
	if l.term.Err() != nil {
		return nil
	}
	// A process can be paused right here, after any check. Only the fence helps then.
	if err := l.lingerIfAsked(ctx); err != nil {
		return err
	}
	return store{l.env}.write(ctx, l.fence)
}

// lingerIfAsked lets the parent process aim its freeze at the worst moment.
func (l leader) lingerIfAsked(ctx context.Context) error {
	if asked, err := l.env.Redis.Del(ctx, l.env.Key("linger")).Result(); asked == 0 {
		return err
	}
	if err := l.env.Redis.Set(ctx, l.env.Key("lingering"), fmt.Sprint(l.env.Name, " ", l.fence), 0).Err(); err != nil {
		return err
	}
	return demo.Until(ctx, func() (bool, error) {
		left, err := l.env.Redis.Exists(ctx, l.env.Key("lingering")).Result()
		return left == 0, err
	})
}
