// Package lockactor is a reentrant Redis lock for goroutines and actors.
//
// Each key in use has a lock actor, which queues the process's callers like a
// mutex and asks Redis for all of them. Create one [Locker] per process, and
// take locks with [Locker.Do] or [Locker.Lock]. Actors use package locking,
// which never blocks their mailbox.
//
// # Ownership
//
// A hold's context names its owner. A call with that context, or one derived
// from it, re-enters the lock while the owner has it. Any other call waits, even
// on the same goroutine. Goroutines that share a hold's context are one owner;
// [WithoutOwnership] separates them.
//
// # Loss
//
// A lock is a lease in Redis, which the Locker renews; see [WithTTL]. If it runs
// out all the same, the hold's context ends with the cause [ErrLost] before anyone
// else can get the lock. A paused process, or a loss of data that goes unnoticed,
// can still let two holders overlap: pass [Hold.Fence] to whatever you protect,
// and have it reject a fence lower than the highest it has seen.
package lockactor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/internal/safelog"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// A Locker takes locks for one process: callers queue together and re-enter only
// within one Locker and its views. It is safe for concurrent use.
type Locker struct {
	*shared
	viewTerms
	err error // of a view with bad options
}

// shared is what a Locker has in common with its views.
type shared struct {
	limits    rules.Limits
	isQuorum  bool
	store     *cluster.Store
	actors    registry
	sweeper   sweeper
	inspected atomic.Pointer[reportSet] // what Inspect read last
	log       *safelog.Queue
	logger    *slog.Logger
	throttle  plug.Throttle
	telemetry *telemetry // nil when off
	runs      runs
	watches   pollers[reading]
}

// New returns a Locker on one server, Sentinel or Redis Cluster. It does no I/O.
// It refuses clients that break exclusion, such as a Ring.
func New(system *actor.ActorSystem, client redis.UniversalClient, options ...Option) (*Locker, error) {
	return newLocker(system, options, func(cfg cluster.Config) (*cluster.Store, error) {
		return cluster.Open(client, cfg)
	})
}

// NewQuorum returns a Locker that holds each lock on a majority of independent
// servers (Redlock), usually three or five. It does no I/O. It refuses [WithFair]
// and duplicate servers, and has no semaphores.
func NewQuorum(system *actor.ActorSystem, clients []redis.UniversalClient, options ...Option) (*Locker, error) {
	l, err := newLocker(system, options, func(cfg cluster.Config) (*cluster.Store, error) {
		return cluster.OpenQuorum(clients, cfg)
	})
	if err == nil {
		l.isQuorum = true
	}
	return l, err
}

func newLocker(system *actor.ActorSystem, options []Option, open func(cluster.Config) (*cluster.Store, error)) (*Locker, error) {
	if system == nil {
		return nil, errors.New("actorlock: the actor system is nil")
	}
	cfg := defaults()
	err := cfg.apply(options)
	if err != nil {
		return nil, fmt.Errorf("actorlock: %w", err)
	}
	log := safelog.New(system.Logger().Handler())
	s := &shared{limits: cfg.limits, log: log, logger: log.Logger()}
	s.actors.init(s, system)
	if s.telemetry, err = newTelemetry(cfg.meters, cfg.tracers, s.logger); err != nil {
		return nil, fmt.Errorf("actorlock: %w", err)
	}
	cfg.store.Logger, cfg.store.Listener = s.logger, &s.actors
	if s.store, err = open(cfg.store); err != nil {
		return nil, fmt.Errorf("actorlock: %w", err)
	}
	s.sweeper.locker, s.sweeper.reporter, s.sweeper.warnAfter = s, s.store.NewReporter(), cfg.warnAfter
	return &Locker{shared: s, viewTerms: cfg.viewTerms}, nil
}

// Lock waits for key. The context bounds the wait, not the hold, which lasts
// until [Hold.Unlock]. A re-entry has nothing to wait for, so it succeeds even
// if ctx has ended, unless its owner has lost the lock.
func (l *Locker) Lock(ctx context.Context, key string) (*Hold, error) {
	return l.lock(ctx, caller(), rules.Wait, key)
}

// TryLock is Lock, but returns [ErrBusy] instead of waiting for another owner.
func (l *Locker) TryLock(ctx context.Context, key string) (*Hold, error) {
	return l.lock(ctx, caller(), rules.Try, key)
}

// LockAll waits for all the keys, or takes none. Their order and duplicates do
// not matter, and LockAll calls cannot deadlock each other. The hold is lost if
// any key is, and [Fence] gives each key's fence.
func (l *Locker) LockAll(ctx context.Context, keys ...string) (*Hold, error) {
	return l.lock(ctx, caller(), rules.Wait, keys...)
}

// TryLockAll is LockAll, but returns [ErrBusy] instead of waiting for another owner.
func (l *Locker) TryLockAll(ctx context.Context, keys ...string) (*Hold, error) {
	return l.lock(ctx, caller(), rules.Try, keys...)
}

// Do runs fn under key. The context that fn gets carries the ownership, and ends
// with ctx or when the lock is lost. The lock is kept until fn returns or panics.
//
// Do returns fn's result, joined with [ErrLost] if a loss was detected, and with
// [ErrClosed] if fn fails after Close has ended its context. A slow release goes
// on in the background and is no error.
func (l *Locker) Do(ctx context.Context, key string, fn func(context.Context) error) error {
	return l.do(ctx, caller(), rules.Wait, fn, key)
}

// TryDo is Do, but returns [ErrBusy] instead of waiting for another owner.
func (l *Locker) TryDo(ctx context.Context, key string, fn func(context.Context) error) error {
	return l.do(ctx, caller(), rules.Try, fn, key)
}

// DoAll is Do under all the keys, as [Locker.LockAll] takes them.
func (l *Locker) DoAll(ctx context.Context, keys []string, fn func(context.Context) error) error {
	return l.do(ctx, caller(), rules.Wait, fn, keys...)
}

func (l *Locker) do(ctx context.Context, site callSite, mode rules.Mode, fn func(context.Context) error, keys ...string) (err error) {
	if fn == nil {
		return errors.New("actorlock: the function to run is nil")
	}
	hold, err := l.lock(ctx, site, mode, keys...)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = joinIf(err, context.Cause(hold.Context()), ErrClosed)
		}
		err = joinIf(err, hold.Unlock(), ErrLost)
	}()
	return fn(hold.contextUnder(ctx))
}

// joinIf adds cause to err if it is of that kind, and not in err already.
func joinIf(err, cause, kind error) error {
	if errors.Is(cause, kind) && !errors.Is(err, cause) {
		return errors.Join(err, cause)
	}
	return err
}

func (l *Locker) lock(ctx context.Context, site callSite, mode rules.Mode, keys ...string) (*Hold, error) {
	if ctx == nil {
		return nil, errors.New("actorlock: the context is nil")
	}
	h, err := l.newHold(mode, keys)
	if err != nil {
		return nil, err
	}
	h.site = site
	// Skip a hold's context, or taking each lock under the one before would keep them all in memory.
	if outer, ok := ctx.(*holdContext); ok {
		h.values = (*Hold)(outer).contextValues()
	} else {
		h.values = ctx
	}
	outer := holdOf(ctx)
	if outer != nil {
		h.mu = outer.mu
	}
	if l.telemetry != nil {
		h.observed = l.telemetry.observe(ctx, h)
	}
	if err = h.acquire(ctx, outer); err == nil {
		h.start()
	}
	if h.observed != nil {
		h.observed.answered(h, err)
	}
	if err != nil {
		return nil, err
	}
	return h, nil
}
