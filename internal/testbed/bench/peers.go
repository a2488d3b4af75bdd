package main

import (
	"context"
	"crypto/tls"
	"math"
	"net"
	"sync"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

// A library opens one process's lock. All get the same lease, unlimited tries and their client's default pool.
type library func(*rig) lockFunc

type lockFunc func(ctx context.Context, key string) (hold, error)

type hold interface{ Unlock() error }

type unlockFunc func() error

func (f unlockFunc) Unlock() error { return f() }

// process drives the library in the plainest way.
func (open library) process(r *rig) driver {
	lock := open(r)
	return looping(func(c *caller) error { return c.workUnder(lock(c.ctx, c.key)) })
}

var peers = map[string]library{
	"redsync":        redsyncWith(),
	"redsync-1ms":    redsyncWith(redsync.WithRetryDelay(time.Millisecond)),
	"redislock-1ms":  redislockEvery(time.Millisecond),
	"redislock-16ms": redislockEvery(16 * time.Millisecond),
	"mutex":          behindMutex(redislockEvery(time.Millisecond)),
	"rueidislock":    openRueidislock,
}

func redsyncWith(extra ...redsync.Option) library {
	return func(r *rig) lockFunc {
		var pools []redsyncredis.Pool
		for _, client := range r.clients() {
			pools = append(pools, goredis.NewPool(client))
		}
		locks := redsync.New(pools...)
		options := append([]redsync.Option{redsync.WithExpiry(r.ttl), redsync.WithTries(math.MaxInt)}, extra...)
		return func(ctx context.Context, key string) (hold, error) {
			mutex := locks.NewMutex(key, options...)
			return redsyncHold{mutex}, mutex.LockContext(ctx)
		}
	}
}

type redsyncHold struct{ mutex *redsync.Mutex }

func (h redsyncHold) Unlock() error {
	_, err := h.mutex.Unlock()
	return err
}

func redislockEvery(retry time.Duration) library {
	return func(r *rig) lockFunc {
		locks := redislock.New(r.clients()[0])
		options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(retry)}
		return func(ctx context.Context, key string) (hold, error) {
			lock, err := locks.Obtain(ctx, key, r.ttl, options)
			return redislockHold{lock}, err
		}
	}
}

type redislockHold struct{ lock *redislock.Lock }

func (h redislockHold) Unlock() error { return h.lock.Release(context.Background()) }

// behindMutex lets one goroutine a key through to Redis: the fan-in that a careful user writes.
func behindMutex(open library) library {
	return func(r *rig) lockFunc {
		lock, table := open(r), &mutexTable{gates: map[string]*gate{}}
		return func(ctx context.Context, key string) (hold, error) {
			g := table.enter(key)
			var err error
			if g.held, err = lock(ctx, key); err != nil {
				g.leave()
			}
			return g, err
		}
	}
}

type mutexTable struct {
	mu    sync.Mutex
	gates map[string]*gate
}

type gate struct {
	table *mutexTable
	key   string
	users int // guarded by table.mu
	mu    sync.Mutex
	held  hold
}

func (t *mutexTable) enter(key string) *gate {
	t.mu.Lock()
	g := t.gates[key]
	if g == nil {
		g = &gate{table: t, key: key}
		t.gates[key] = g
	}
	g.users++
	t.mu.Unlock()
	g.mu.Lock()
	return g
}

func (g *gate) leave() {
	g.mu.Unlock()
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	if g.users--; g.users == 0 {
		delete(g.table.gates, g.key)
	}
}

func (g *gate) Unlock() error {
	defer g.leave()
	return g.held.Unlock()
}

func openRueidislock(r *rig) lockFunc {
	client := rueidis.ClientOption{InitAddress: r.endpoint.Addrs}
	if r.dial != nil {
		client.DialCtxFn = func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return r.dial(ctx, "tcp", addr)
		}
	}
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   client,
		KeyMajority:    1,
		NoLoopTracking: true,
		KeyValidity:    r.ttl,
		ExtendInterval: r.ttl / 3,
		TryNextAfter:   r.ttl, // its default gives up on a reply after 20 ms, which a busy machine exceeds
	})
	r.check(err)
	r.Cleanup(locks.Close)
	return func(ctx context.Context, key string) (hold, error) {
		ctx, cancel, err := locks.WithContext(ctx, key)
		return &rueidisHold{ctx, cancel}, err
	}
}

type rueidisHold struct {
	ctx    context.Context
	cancel context.CancelFunc
}

func (h *rueidisHold) Context() context.Context { return h.ctx }

func (h *rueidisHold) Unlock() error {
	h.cancel()
	return nil
}
