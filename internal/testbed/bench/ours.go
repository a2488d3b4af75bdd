package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/actorlock/actorlock/lockactor"
)

// actorlock opens one process: its own connections, actor system and Locker.
func (r *rig) actorlock(extra ...lockactor.Option) (*lockactor.Locker, *actor.ActorSystem) {
	system := r.actorSystem()
	options := append([]lockactor.Option{lockactor.WithTTL(r.ttl)}, extra...)
	var locks *lockactor.Locker
	var err error
	if clients := r.clients(); len(clients) > 1 {
		locks, err = lockactor.NewQuorum(system, clients, options...)
	} else {
		locks, err = lockactor.New(system, clients[0], options...)
	}
	r.check(err)
	r.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		r.check(locks.Close(ctx))
	})
	return locks, system
}

func (r *rig) actorSystem() *actor.ActorSystem {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.NewTextHandler(new(briefLog), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}))
	r.Cleanup(system.Shutdown)
	return system
}

// A briefLog prints only its first lines, because a process can lose a million locks. Its handler serialises the writes.
type briefLog struct{ lines int }

func (l *briefLog) Write(line []byte) (int, error) {
	if l.lines++; l.lines > 5 {
		return len(line), nil
	}
	return os.Stderr.Write(line)
}

func actorlockWith(options ...lockactor.Option) library {
	return func(r *rig) lockFunc {
		locks, _ := r.actorlock(options...)
		return lockOf(locks)
	}
}

func lockOf(locks *lockactor.Locker) lockFunc {
	return func(ctx context.Context, key string) (hold, error) { return locks.Lock(ctx, key) }
}

// releasing ends each hold with Release, which does not wait for Redis.
func releasing(r *rig) driver {
	locks, _ := r.actorlock()
	return looping(func(c *caller) error {
		held, err := locks.Lock(c.ctx, c.key)
		if err == nil {
			c.work()
			held.Release()
		}
		return err
	})
}

func withMetrics(r *rig) driver { return actorlockWith(metered()).process(r) }

func metered() lockactor.Option {
	return lockactor.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())))
}

// withTelemetry records every metric and span, and exports none.
func withTelemetry(r *rig) driver {
	return actorlockWith(
		metered(),
		lockactor.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(tracetest.NewNoopExporter()))),
	).process(r)
}

func tryingFree(r *rig) lockFunc {
	locks, _ := r.actorlock()
	return func(ctx context.Context, key string) (hold, error) { return locks.TryLock(ctx, key) }
}

// tryingBusy counts refusals of a key that another process holds.
func tryingBusy(r *rig) driver {
	locks, _ := r.actorlock()
	holder, _ := r.actorlock()
	return whileHolding(holder, func(c *caller, _ *lockactor.Hold) error {
		if _, err := locks.TryLock(c.ctx, c.key); !errors.Is(err, lockactor.ErrBusy) {
			return errors.Join(errors.New("TryLock of a held key did not say ErrBusy"), err)
		}
		c.work()
		return nil
	})
}

func reentering(r *rig) driver {
	locks, _ := r.actorlock()
	return whileHolding(locks, func(c *caller, outer *lockactor.Hold) error {
		return c.workUnder(locks.Lock(outer.Context(), c.key))
	})
}

// whileHolding keeps the caller's key locked for the whole loop.
func whileHolding(locks *lockactor.Locker, cycle func(*caller, *lockactor.Hold) error) driver {
	return func(c *caller) error {
		key, _ := c.nextKey()
		outer, err := locks.Lock(c.ctx, key)
		if err != nil {
			return err
		}
		err = looping(func(c *caller) error { return cycle(c, outer) })(c)
		return errors.Join(err, outer.Unlock())
	}
}

// doingWith calls Do or TryDo.
func doingWith(do func(*lockactor.Locker, context.Context, string, func(context.Context) error) error) process {
	return func(r *rig) driver {
		locks, _ := r.actorlock()
		return func(c *caller) error {
			work := func(ctx context.Context) error {
				c.work()
				return ctx.Err()
			}
			return looping(func(c *caller) error { return do(locks, c.ctx, c.key, work) })(c)
		}
	}
}

func viewPerCall(r *rig) lockFunc {
	locks, _ := r.actorlock()
	return func(ctx context.Context, key string) (hold, error) {
		return locks.With(lockactor.WithMaxWait(time.Minute)).Lock(ctx, key)
	}
}

func lockingSeveral(n int) process {
	return func(r *rig) driver {
		locks, _ := r.actorlock()
		return func(c *caller) error {
			stem, _ := c.nextKey()
			keys := numbered(stem, n)
			return looping(func(c *caller) error { return c.workUnder(locks.LockAll(c.ctx, keys...)) })(c)
		}
	}
}
