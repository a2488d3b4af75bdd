//go:build unix

package worker

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/campaign/history"
	"github.com/actorlock/actorlock/lockactor"
)

// Hot keys change hands locally, cool ones through Redis, and slow ones are renewed.
var (
	hotKeys  = []string{"hot-1", "hot-2"}
	coolKeys = []string{"cool-1", "cool-2", "{cool}-3", "{cool}-4", "cool-5", "cool-6"}
	slowKeys = []string{"slow-1", "slow-2", "slow-3", "slow-4", "slow-5", "slow-6"}
	// A reused key has one caller in each process, so it is handed on only if its lease lingers.
	reusedKeys = []string{"reused"}

	// ContendedKeys are those that every worker asks for all the time.
	ContendedKeys = slices.Concat(hotKeys, coolKeys, slowKeys, reusedKeys, readKeys, permitKeys)
	// Keys are all that more than one worker asks for.
	Keys = slices.Concat(ContendedKeys, []string{leaderKey})
)

const (
	leaderKey = "leader"

	callersPerHotKey = 8
	coolCallers      = 3
	burst            = 20 // the mean number of calls between rests
)

// A way is one of the lock's interfaces.
type way struct {
	name    string
	several bool // it takes more than one key
	use     func(context.Context, *call)
}

var (
	lock = way{"Lock", false, func(ctx context.Context, c *call) { c.hold(c.worker.locks.Lock(ctx, c.keys[0])) }}

	// These block their caller, so they can hold for long.
	goroutineWays = []way{
		lock,
		{"TryLock", false, func(ctx context.Context, c *call) { c.hold(c.worker.locks.TryLock(ctx, c.keys[0])) }},
		{"Do", false, func(ctx context.Context, c *call) {
			c.do(func(fn work) error { return c.worker.locks.Do(ctx, c.keys[0], fn) })
		}},
		{"re-entry", false, reenter},
	}
	oneKeyWays = slices.Concat(goroutineWays, []way{
		{"Acquire", false, throughActors(acquire)},
		{"Guard", false, throughActors(guard)},
		{"Share", false, throughActors(share)},
		{"HandOver", false, throughActors(handOver)},
		{"RequestFuture", false, throughActors(request)},
		{"Go", false, throughActors(guardAndGo)},
		{"nested Acquire", false, throughActors(guardAndNest)},
		{"Ask", false, askWithHold},
	})
	allWays = slices.Concat(oneKeyWays, []way{
		{"LockAll", true, func(ctx context.Context, c *call) { c.hold(c.worker.locks.LockAll(ctx, c.keys...)) }},
		{"TryLockAll", true, func(ctx context.Context, c *call) { c.hold(c.worker.locks.TryLockAll(ctx, c.keys...)) }},
		{"DoAll", true, func(ctx context.Context, c *call) {
			c.do(func(fn work) error { return c.worker.locks.DoAll(ctx, c.keys, fn) })
		}},
		{"AcquireAll", true, throughActors(acquire)},
		{"GuardAll", true, throughActors(guardAll)},
	})
)

func (w *worker) start() error {
	w.working, w.stop = context.WithCancel(context.Background())
	w.addViews()
	for _, view := range w.views() {
		view.hire()
	}
	if err := w.standForLeader(); err != nil {
		return err
	}
	callers := 0
	add := func(n int, views []*worker, keys []string, ways []way, plan func(*rand.Rand) plan) {
		for range n {
			callers++
			random := w.random(callers)
			w.callers.Go(func() { w.keepCalling(random, views, slices.Clone(keys), ways, plan) })
		}
	}
	writer := []*worker{w}
	for _, key := range hotKeys {
		add(callersPerHotKey, writer, []string{key}, oneKeyWays, briefPlan)
	}
	for i, key := range slowKeys {
		add(1+i%2, writer, []string{key}, goroutineWays, longPlan)
	}
	add(coolCallers, writer, coolKeys, allWays, briefPlan)
	add(1, writer, reusedKeys, []way{{"Release", false, lockAndRelease}, {"Guard", false, throughActors(guard)}}, briefPlan)

	addSharers := func(views []*worker, keys []string) {
		add(callersPerSharedKey, views, keys[:1], oneKeyWays, sharedPlan)
		add(1, views, keys[:3], allWays, briefPlan)
		add(2, views, keys[3:], goroutineWays, longPlan)
	}
	addSharers(w.mostlyReaders(), readKeys)
	add(1, writer, readKeys[:2], []way{{"downgrade", false, downgrade}}, sharedPlan)
	if len(w.permits) > 0 {
		addSharers(w.mostlyPermits(), permitKeys)
	}
	w.callers.Go(w.probeServers)
	return nil
}

func (w *worker) keepCalling(random *rand.Rand, views []*worker, keys []string, ways []way, plan func(*rand.Rand) plan) {
	w.rest(between(random, 0, 1+burst*w.Pace/4)) // or every start would be a rush
	for w.working.Err() == nil {
		way, count := ways[random.IntN(len(ways))], 1
		if way.several {
			count = 2 + random.IntN(2)
		}
		random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		c := views[random.IntN(len(views))].newCall(plan(random), slices.Clone(keys[:count])...)
		c.through(way)
		if rest := between(random, 0, 1+2*burst*w.Pace); random.IntN(burst) == 0 {
			w.rest(rest)
		} else if !c.live { // a closed Locker refuses at once
			w.rest(w.Pace)
		}
	}
}

func (p *process) rest(d time.Duration) {
	select {
	case <-time.After(d):
	case <-p.working.Done():
	}
}

func (c *call) through(way way) {
	ctx, cancel := context.WithTimeout(c.worker.working, c.patience)
	defer cancel()
	c.record(history.Event{Kind: history.Ask, Name: way.name})
	way.use(ctx, c)
}

func (c *call) hold(hold *lockactor.Hold, err error) {
	if err != nil {
		c.refused(err)
		return
	}
	c.granted(hold.Context())
	c.finish(hold)
}

func (c *call) finish(hold *lockactor.Hold) {
	c.perform(hold.Context())
	c.worker.faintIfTold()
	at := history.Now()
	c.unlocked(at, hold.Unlock())
}

func lockAndRelease(ctx context.Context, c *call) {
	hold, err := c.worker.locks.Lock(ctx, c.keys[0])
	if err != nil {
		c.refused(err)
		return
	}
	c.granted(hold.Context())
	c.perform(hold.Context())
	c.releasing(hold.Context())
	hold.Release()
}

type work = func(context.Context) error

func (c *call) do(do func(work) error) {
	var returned history.Time
	err := do(func(held context.Context) error {
		c.granted(held)
		c.perform(held)
		returned = history.Now()
		return nil
	})
	if returned == 0 {
		c.refused(err)
	} else {
		c.unlocked(returned, err)
	}
}

// reenter works under the inner hold alone, which must keep the lock by itself.
func reenter(ctx context.Context, c *call) {
	outer, err := c.worker.locks.Lock(ctx, c.keys[0])
	if err != nil {
		c.refused(err)
		return
	}
	c.granted(outer.Context())
	inner, err := c.worker.locks.Lock(outer.Context(), c.keys[0])
	if err != nil {
		c.finish(outer)
		return
	}
	c.reentered(inner.Context())
	outer.Release()
	c.finish(inner)
}
