package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// The trials here do one large thing once, instead of a small thing in a loop.

// holding keeps n locks through three renewals, on a short lease so that this takes seconds.
func holding(n int, open library) trial {
	return func(r *rig) figures {
		r.ttl = 6 * time.Second
		lock, keys := open(r), numbered("held", n)
		bytesBefore, goroutinesBefore := footprint()
		holds := r.lockEach(lock, keys)
		costs := r.meter()
		time.Sleep(r.ttl + r.ttl/12)
		f := figures{redisCPU: costs().redisCPU / float64(n)}

		f[lost] = r.countLost(holds)
		bytesAfter, goroutinesAfter := footprint()
		f[bytesEach], f[goroutines] = (bytesAfter-bytesBefore)/float64(n), max(goroutinesAfter-goroutinesBefore, 0)/float64(n)
		runtime.KeepAlive(keys)
		r.check(inParallel(n, func(i int) error { return ignoring(lockactor.ErrLost, holds[i].Unlock()) }))
		return f
	}
}

// keeping takes n locks, keeps them through six renewals of the lease, and says what that cost.
func keeping(n int, ttl time.Duration) trial {
	return func(r *rig) figures {
		r.ttl = ttl
		lock, holds := actorlockWith()(r), make([]hold, n)
		debug.FreeOSMemory() // what earlier trials have left
		r.check(resetPeakResident())
		refusal := inParallel(n, func(i int) error {
			held, err := lock(context.Background(), "held:"+strconv.Itoa(i))
			if err == nil {
				holds[i] = held
			}
			return err
		})
		holds = slices.DeleteFunc(holds, func(h hold) bool { return h == nil })
		if len(holds) == 0 {
			r.check(refusal)
		}
		span, cpuBefore := 2*ttl+ttl/12, r.read(ownCPU)
		time.Sleep(span)
		cores := (r.read(ownCPU) - cpuBefore) / span.Seconds()
		f := figures{resident: r.read(peakResident), refused: float64(n - len(holds))}
		f[lost] = r.countLost(holds)
		f[holdsPerCore] = (float64(len(holds)) - f[lost]) / cores
		_ = inParallel(len(holds), func(i int) error { return holds[i].Unlock() }) // losses are counted above
		return f
	}
}

func (r *rig) read(gauge func() (float64, error)) float64 {
	value, err := gauge()
	r.check(err)
	return value
}

// countLost counts a lock if its holder says that it is lost, or if Redis no longer has it.
func (r *rig) countLost(holds []hold) float64 {
	kept := slices.DeleteFunc(slices.Clone(holds), func(h hold) bool { return contextOf(h).Err() != nil })
	return float64(len(holds) - min(len(kept), r.count("*held:*")))
}

func footprint() (bytes, goroutines float64) {
	runtime.GC()
	runtime.GC() // the second one empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapInuse + stats.StackInuse), float64(runtime.NumGoroutine())
}

// cancelling ends n waits for a held key at once, and lasts until the lock has forgotten them.
func cancelling(n int) trial {
	return func(r *rig) figures {
		locks, _ := r.actorlock()
		held, err := locks.Lock(context.Background(), "key")
		r.check(err)
		defer func() { r.check(held.Unlock()) }()
		cancel := park(n, func(ctx context.Context) {
			if _, err := locks.Lock(ctx, "key"); !errors.Is(err, context.Canceled) {
				r.check(errors.Join(errors.New("a cancelled wait did not say so"), err))
			}
		})
		r.awaitWaiters(locks, n)
		return r.timed(n, func() {
			cancel()
			r.awaitWaiters(locks, 0)
		})
	}
}

// park starts n waits, and returns a function that cancels them and sees them return.
func park(n int, wait func(context.Context)) func() {
	ctx, cancel := context.WithCancel(context.Background())
	var started, waiting sync.WaitGroup
	started.Add(n)
	for range n {
		waiting.Go(func() {
			started.Done()
			wait(ctx)
		})
	}
	started.Wait()
	return func() {
		cancel()
		waiting.Wait()
	}
}

func (r *rig) awaitWaiters(locks *lockactor.Locker, n int) {
	redistest.Eventually(r, fmt.Sprint(n, " callers wait"), func() bool {
		states, err := locks.Snapshot(context.Background())
		r.check(err)
		return len(states) == 1 && states[0].Waiting == n
	})
}

func listing(n int) trial {
	return func(r *rig) figures {
		locks, holds := r.lockerHolding(n)
		defer func() { r.check(inParallel(n, func(i int) error { return holds[i].Unlock() })) }()
		return r.timed(n, func() {
			listed := 0
			for _, err := range locks.Keys(context.Background()) {
				r.check(err)
				listed++
			}
			if listed < n {
				r.check(fmt.Errorf("listed %d of %d keys", listed, n))
			}
		})
	}
}

// closing has holders that unlock as soon as Close tells them to.
func closing(n int) trial {
	return func(r *rig) figures {
		locks, holds := r.lockerHolding(n)
		for _, held := range holds {
			context.AfterFunc(contextOf(held), held.(*lockactor.Hold).Release)
		}
		return r.timedEnd(n, func() error { return locks.Close(context.Background()) })
	}
}

// shuttingDown has holders that finish one after another while Shutdown waits for them.
func shuttingDown(n int) trial {
	return func(r *rig) figures {
		locks, holds := r.lockerHolding(n)
		return r.timedEnd(n, func() error {
			go func() {
				for _, held := range holds {
					held.(*lockactor.Hold).Release()
				}
			}()
			return locks.Shutdown(context.Background())
		})
	}
}

// timedEnd times the end of a Locker with n holds, and checks that it leaves no key.
func (r *rig) timedEnd(n int, end func() error) figures {
	f := r.timed(n, func() { r.check(end()) })
	if left := r.count("*held:*"); left > 0 {
		r.check(fmt.Errorf("%d keys outlived the Locker", left))
	}
	return f
}

// nesting takes n holds, each under the one before, and unlocks them from the inside out.
func nesting(keys keyspace) func(n int) trial {
	return func(n int) trial {
		return func(r *rig) figures {
			locks, _ := r.actorlock()
			ctx, nextKey, holds := context.Background(), keys("nested")(0), make([]*lockactor.Hold, n)
			return r.timed(n, func() {
				for i := range holds {
					key, _ := nextKey()
					held, err := locks.Lock(ctx, key)
					r.check(err)
					holds[i], ctx = held, held.Context()
				}
				for _, held := range slices.Backward(holds) {
					r.check(held.Unlock())
				}
			})
		}
	}
}

// readingAtOnce has n read holds of one key at the same time.
func readingAtOnce(n int) trial {
	return func(r *rig) figures {
		read, _ := actorlockSharing(r, unlimited)
		return r.timed(n, func() {
			for _, held := range r.lockEach(read, slices.Repeat([]string{"key"}, n)) {
				r.check(held.Unlock())
			}
		})
	}
}

// queueing lets n processes wait for a held key, counts what they send meanwhile, and times their turns.
func queueing(n int) trial {
	const idle = 2 * time.Second
	return func(r *rig) figures {
		holder, _ := r.actorlock()
		held, err := holder.Lock(context.Background(), "key")
		r.check(err)
		var waiting sync.WaitGroup
		shared, keys := &round{end: now() + time.Hour, limit: 1}, oneKey("key")
		for i := range n {
			lock, c := actorlockWith()(r), &caller{round: shared, ctx: context.Background(), nextKey: keys(i), weight: 1}
			waiting.Go(func() {
				c.ask()
				r.check(c.finish(c.workUnder(lock(c.ctx, c.key))))
			})
		}
		redistest.Eventually(r, fmt.Sprint(n, " processes wait"), func() bool {
			info, err := holder.Inspect(context.Background(), "key")
			r.check(err)
			return len(info.Waiting) == n
		})
		costs := r.meter()
		time.Sleep(idle)
		calls := costs().redisCalls
		f := r.timed(n, func() {
			r.check(held.Unlock())
			waiting.Wait()
		})
		f[idleCalls] = calls / float64(n) / idle.Seconds()
		return f
	}
}

func (r *rig) timed(operations int, do func()) figures {
	costs, start := r.meter(), now()
	do()
	took := now() - start
	f := costs().per(float64(operations))
	f[elapsed], f[timeEach] = took.Seconds(), took.Seconds()/float64(operations)
	return f
}

func (r *rig) lockerHolding(n int) (*lockactor.Locker, []hold) {
	locks, _ := r.actorlock()
	return locks, r.lockEach(lockOf(locks), numbered("held", n))
}

func (r *rig) lockEach(lock lockFunc, keys []string) []hold {
	holds := make([]hold, len(keys))
	r.check(inParallel(len(keys), func(i int) (err error) {
		holds[i], err = lock(context.Background(), keys[i])
		return err
	}))
	return holds
}

func contextOf(h hold) context.Context {
	return h.(interface{ Context() context.Context }).Context()
}

func inParallel(n int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(256)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

func ignoring(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
