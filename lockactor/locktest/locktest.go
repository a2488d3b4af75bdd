// Package locktest gives a test a real [lockactor.Locker] on a Redis that runs
// inside the test's process, and causes the faults that code under a lock must
// survive. Each fault has taken effect when its call returns, so tests need no
// sleep and no short TTL.
//
//	locks, redis := locktest.New(t)
package locktest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/asynkron/protoactor-go/actor"
	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/lockactor"
)

// patience bounds steps that take a few milliseconds.
const patience = 10 * time.Second

// A Server is one test's Redis. Its methods may be called from any goroutine,
// also under a lock or in an actor, until the test ends.
type Server struct {
	t       testing.TB
	options []lockactor.Option
	redis   *miniredis.Miniredis
	client  *redis.Client
	system  *actor.ActorSystem
	outage  outage

	mu      sync.Mutex
	lockers []*lockactor.Locker
}

// New starts an empty Redis, and returns a Locker on it with the options. Both
// are closed when the test ends, even if locks are still held. The Locker logs
// nothing, and works with package locking in any actor system.
func New(t testing.TB, options ...lockactor.Option) (*lockactor.Locker, *Server) {
	t.Helper()
	s := &Server{t: t, options: slices.Clone(options), redis: miniredis.NewMiniRedis()}
	s.redis.ClockTTL(true)
	if err := s.redis.Start(); err != nil {
		t.Fatalf("locktest: starting Redis: %v", err)
	}
	s.client = redis.NewClient(&redis.Options{Addr: s.redis.Addr()})
	s.client.AddHook(&s.outage)
	s.system = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
	t.Cleanup(s.close)
	return s.Rival(), s
}

// Rival returns another Locker, which competes for locks as another process
// would. It has the options that [New] got, and then these.
func (s *Server) Rival(options ...lockactor.Option) *lockactor.Locker {
	s.t.Helper()
	locks, err := lockactor.New(s.system, s.client, slices.Concat(s.options, options)...)
	if err != nil {
		s.t.Fatalf("locktest: %v", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lockers = append(s.lockers, locks)
	return locks
}

// Lose takes key away from all who hold it. When it returns, their contexts have
// ended with [lockactor.ErrLost], and the key is free or has gone to a waiter.
// It fails the test if nobody holds key.
func (s *Server) Lose(key string) {
	s.t.Helper()
	s.step("Lose", func(ctx context.Context) error {
		// Find them all first, or a waiter that takes over would lose the key too.
		var holders []*lockactor.Locker
		for _, locks := range s.lockers {
			states, err := locks.Snapshot(ctx)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(states, func(state lockactor.KeyState) bool { return state.Key == key && state.Count > 0 }) {
				holders = append(holders, locks)
			}
		}
		if len(holders) == 0 {
			return fmt.Errorf("nobody holds %q", key)
		}
		for _, locks := range holders {
			if err := faultsOf(locks).Revoke(ctx, key); err != nil {
				return err
			}
		}
		return nil
	})
}

// Stop takes Redis away, as if it had been gone for longer than any lease or
// [lockactor.WithMaxOutage]. When it returns, every hold has ended with
// [lockactor.ErrLost]. Waiting calls, and new ones until [Server.Start], fail at
// once with [lockactor.ErrUnavailable].
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
}

// Start brings Redis back after [Server.Stop], with every lock free and fences still rising.
func (s *Server) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.outage.Load() {
		return
	}
	s.stop() // a call that is still failing would fail the next caller of its key
	for _, key := range s.redis.Keys() {
		if expiresInAnOutage(key) {
			s.redis.Del(key)
		}
	}
	s.outage.Store(false)
}

// expiresInAnOutage reports whether key is a lock or the queue for one.
func expiresInAnOutage(key string) bool {
	_, kind, isSideKey := strings.Cut(key, "~actorlock~")
	return !isSideKey || strings.HasPrefix(kind, "queue")
}

func (s *Server) stop() {
	s.outage.Store(true)
	for _, locks := range s.lockers {
		faultsOf(locks).RevokeAll()
	}
}

func (s *Server) close() {
	s.step("closing", func(ctx context.Context) error {
		// Close would wait for the holds that the test has left.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		for _, locks := range s.lockers {
			_ = locks.Close(ended) // so that no caller comes after stop
		}
		s.stop()
		var err error
		for _, locks := range s.lockers {
			err = errors.Join(err, locks.Close(ctx))
		}
		err = errors.Join(err, s.client.Close())
		s.system.Shutdown()
		s.redis.Close()
		return err
	})
}

// step runs fn beside no other step, and fails the test if fn fails.
func (s *Server) step(name string, fn func(context.Context) error) {
	s.t.Helper()
	s.mu.Lock()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	err := fn(ctx)
	cancel()
	s.mu.Unlock()
	if err != nil {
		s.t.Errorf("locktest: %s: %v", name, err)
	}
}

func faultsOf(locks *lockactor.Locker) plug.Faults { return locks.Plug().(plug.Faults) }
