package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

var errOverlap = errors.New("more holders overlapped than the lock allows")

// A load is a closed loop: each caller asks for a key, works, unlocks and asks again.
type load struct {
	processes int
	callers   int // in each process
	keys      keyspace
	held      time.Duration
	stretch   time.Duration // multiplies -duration, for loads with few grants a second

	checkHoarding bool // also measure keysAhead

	limit      int           // how many callers may have a key at once, if more than one
	writeEvery time.Duration // how often a further caller takes the whole key with write
	write      lockFunc
}

// A driver takes one caller through its loop. Each process has its own.
type driver func(*caller) error

// A process opens its own connections and returns its driver.
type process func(*rig) driver

// looping makes a driver of one cycle of lock, work and unlock.
func looping(cycle func(*caller) error) driver {
	return func(c *caller) error {
		for c.ask() {
			if err := cycle(c); err != nil {
				return err
			}
		}
		return nil
	}
}

// of returns the trial that puts this load on processes of one kind.
func (l load) of(open process) trial {
	return func(r *rig) figures {
		drivers := make([]driver, l.processes)
		for i := range drivers {
			drivers[i] = open(r)
		}
		// Besides filling pools and loading scripts, the warm-up holds long enough to expose any overlap.
		warmUp := l
		warmUp.callers, warmUp.held = min(l.callers, 256), max(l.held, 100*time.Microsecond)
		warmUp.run(r, drivers, "warm", 30*time.Millisecond)
		f := l.run(r, drivers, "timed", r.duration*max(l.stretch, 1))
		if l.checkHoarding {
			f[keysAhead] = l.countKeysAhead(r, drivers)
		}
		return f
	}
}

func (l load) run(r *rig, drivers []driver, name string, duration time.Duration) figures {
	var (
		shared         = &round{held: l.held, limit: int32(max(l.limit, 1))}
		keys           = l.keys(name)
		callers        = make([]*caller, l.processes*l.callers)
		errs           = make([]error, len(callers)+1)
		start          = make(chan struct{})
		ready, running sync.WaitGroup
	)
	launch := func(i int, drive driver) *caller {
		c := &caller{round: shared, nextKey: keys(i), weight: 1}
		c.ctx, c.cancel = context.WithCancel(context.Background())
		ready.Add(1)
		c.awaitStart = func() {
			ready.Done()
			<-start
		}
		running.Go(func() {
			err := drive(c)
			c.begin() // if it failed before it asked
			errs[i] = c.finish(err)
		})
		return c
	}
	for i := range callers {
		callers[i] = launch(i, drivers[i%l.processes])
	}
	var writer *caller
	if l.write != nil {
		writer = launch(len(callers), l.writing)
	}
	ready.Wait()
	costs := r.meter()
	shared.end = now() + duration
	close(start)
	time.Sleep(shared.end - now())
	spent := costs()
	for _, c := range callers {
		c.cancel()
	}
	if writer != nil {
		writer.cancel()
	}
	running.Wait()
	r.check(cmp.Or(errs...))

	var waits histogram
	var total float64
	var worked time.Duration
	byProcess := make([]float64, l.processes)
	for i, c := range callers {
		waits.merge(&c.waits)
		byProcess[i%l.processes] += float64(c.grants)
		total += float64(c.grants)
		worked += c.worked
	}
	f := spent.per(total)
	f[rate] = total / duration.Seconds()
	f[waitP50], f[waitP99], f[waitMax] = waits.quantile(0.5).Seconds(), waits.quantile(0.99).Seconds(), waits.max.Seconds()
	if l.processes > 1 {
		f[leastShare] = slices.Min(byProcess) * float64(l.processes) / max(total, 1)
	}
	if writer != nil {
		f[writerP99], f[writes] = writer.waits.quantile(0.99).Seconds(), float64(writer.grants)/duration.Seconds()
	}
	if l.limit > 0 && l.limit != unlimited && l.held > 0 {
		f[permitsUsed] = worked.Seconds() / duration.Seconds() / float64(l.limit)
	}
	return f
}

// A round is what the callers of one run share. They only read it.
type round struct {
	end, held time.Duration
	limit     int32
}

// A caller keeps its own counts, so that measuring adds no contention.
type caller struct {
	*round
	ctx        context.Context // ends with the round
	cancel     context.CancelFunc
	nextKey    series
	weight     int32  // a writer's is the whole limit
	awaitStart func() // nil once the round has started

	key        string
	holders    *atomic.Int32
	asked      time.Duration
	waiting    bool
	overlapped bool
	grants     int
	worked     time.Duration
	waits      histogram
}

// begin waits for the other callers, so that what a driver prepares is not timed.
func (c *caller) begin() {
	if c.awaitStart != nil {
		c.awaitStart()
		c.awaitStart = nil
	}
}

// ask starts a wait for the next key, unless the round is over.
func (c *caller) ask() bool {
	c.begin()
	c.key, c.holders = c.nextKey()
	c.asked = now()
	c.waiting = c.asked < c.end
	return c.waiting
}

// work is the critical section.
func (c *caller) work() {
	fits := c.holders.Add(c.weight) <= c.limit
	// Past the end, contexts are cancelled, and that takes a rueidislock away from its holder.
	if granted := now(); granted < c.end {
		c.overlapped = c.overlapped || !fits
		c.waiting = false
		c.grants++
		c.waits.add(granted - c.asked)
		if c.held > 0 {
			time.Sleep(c.held)
			c.worked += min(now(), c.end) - granted
		}
	}
	c.holders.Add(-c.weight)
}

// workUnder takes what a lock call returned, works and unlocks.
func (c *caller) workUnder(held hold, err error) error {
	if err != nil {
		return err
	}
	c.work()
	return held.Unlock()
}

// finish counts a wait that the end of the round cut short, so that starvation shows.
func (c *caller) finish(err error) error {
	if c.waiting {
		c.waits.add(c.end - c.asked)
	}
	switch {
	case c.overlapped:
		return errOverlap
	case c.ctx.Err() != nil:
		return nil
	default:
		return err
	}
}

var epoch = time.Now()

// now reads only the monotonic clock, at half the cost of time.Now.
func now() time.Duration { return time.Since(epoch) }
