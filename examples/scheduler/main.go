// Scheduler runs a singleton actor in three OS processes. It freezes the leader in the middle of a
// job until another has taken over, and exits with status 0 only if the store then rejects the old
// leader's write for its stale fence. The singleton is in node.go. Freezing needs Unix signals.
//
//	go run ./examples/scheduler
//	go run ./examples/scheduler -redis host:port
package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/examples/internal/demo"
	"github.com/actorlock/actorlock/lockactor"
)

var nodes = []string{"node-1", "node-2", "node-3"}

func main() { demo.Main(run, runNode) }

func run(ctx context.Context, env *demo.Env) error {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("the nodes made no progress"))
	defer cancel()
	locks, err := env.NewLocker()
	if err != nil {
		return err
	}
	processes := map[string]*demo.Child{}
	for _, name := range nodes {
		if processes[name], err = env.Start(name); err != nil {
			return err
		}
	}
	if err := awaitStandbys(ctx, locks); err != nil {
		return err
	}
	old, err := catchLeaderInAJob(ctx, env)
	if err != nil {
		return err
	}
	fmt.Printf("%s leads with fence %d. Freezing it in the middle of a job.\n", old.by, old.fence)
	if err := processes[old.by].Freeze(); err != nil {
		return fmt.Errorf("freezing %s: %w", old.by, err)
	}

	successor, at, err := awaitWrite(ctx, env, 0, func(w write) bool { return w.fence > old.fence })
	if err != nil {
		return err
	}
	fmt.Printf("%s leads with fence %d, since the lease of %v has run out. Resuming %s.\n", successor.by, successor.fence, lease, old.by)
	if err := errors.Join(env.Redis.Del(ctx, env.Key("lingering")).Err(), processes[old.by].Thaw()); err != nil {
		return err
	}

	late, _, err := awaitWrite(ctx, env, at, func(w write) bool { return w.fence == old.fence })
	if err != nil {
		return err
	}
	if late.accepted || !successor.accepted {
		return fmt.Errorf("the store logged %+v and then %+v", successor, late)
	}
	fmt.Printf("%s finishes its job, and the store rejects its stale fence.\n", old.by)
	if err := awaitStandbys(ctx, locks); err != nil {
		return err
	}
	fmt.Println("One node leads and the others stand by again.")
	return nil
}

// awaitStandbys waits until every node but one is waiting for the lock.
func awaitStandbys(ctx context.Context, locks *lockactor.Locker) error {
	return demo.Until(ctx, func() (bool, error) {
		info, err := locks.Inspect(ctx, lockKey)
		return info.Locked && len(info.Waiting) == len(nodes)-1, err
	})
}

// catchLeaderInAJob returns the write that the leader is about to make.
func catchLeaderInAJob(ctx context.Context, env *demo.Env) (pending write, err error) {
	if err := env.Redis.Set(ctx, env.Key("linger"), 1, 0).Err(); err != nil {
		return pending, err
	}
	err = demo.Until(ctx, func() (bool, error) {
		who, err := env.Redis.Get(ctx, env.Key("lingering")).Result()
		if errors.Is(err, redis.Nil) {
			return false, nil
		}
		if err == nil {
			_, err = fmt.Sscan(who, &pending.by, &pending.fence)
		}
		return true, err
	})
	return pending, err
}

// awaitWrite returns the first write that matches from a position in the store's log, and its position.
func awaitWrite(ctx context.Context, env *demo.Env, from int, matches func(write) bool) (found write, at int, err error) {
	err = demo.Until(ctx, func() (bool, error) {
		log, err := store{env}.log(ctx)
		if err != nil {
			return false, err
		}
		i := slices.IndexFunc(log[from:], matches)
		if i >= 0 {
			found, at = log[from+i], from+i
		}
		return i >= 0, nil
	})
	return found, at, err
}
