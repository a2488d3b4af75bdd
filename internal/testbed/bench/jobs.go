package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func jobRows() []workload {
	watcherCounts := []int{1, 1000, 10_000}
	return slices.Concat(
		sizes("once", "jobs at a time, a key each", callerCounts, func(n int) trial { return racing(1, n, n) }),
		sizes("once-callers", "goroutines ask for each tick of one job", callerCounts, func(n int) trial { return racing(1, n, 1) }),
		sizes("once-apart", "processes ask for each tick of one job", []int{2, 50, 500}, func(n int) trial { return racing(n, 1, 1) }),
		sizes("lead", "candidates, each resigning to the next", []int{2, 20, 200}, succeeding),
		sizes("watch", "watchers of one key", watcherCounts, watching(oneKey)),
		sizes("watch-keys", "watchers, a key each", []int{1, 100, 1000}, watching(keyEach)),
	)
}

// racing has all callers ask at once for a tick of one of the jobs, until the last has its answer.
func racing(processes, callers, jobs int) trial {
	return func(r *rig) figures {
		fleet, names := r.fleet(processes), numbered("job", jobs)
		race := func() {
			var runs atomic.Int32
			var asking sync.WaitGroup
			tick := time.Now()
			for i := range processes * callers {
				asking.Go(func() {
					_, err := fleet[i%processes].Once(context.Background(), names[i%jobs], tick, func(context.Context) error {
						runs.Add(1)
						return nil
					})
					r.check(err)
				})
			}
			if asking.Wait(); int(runs.Load()) != jobs {
				r.check(fmt.Errorf("%d runs for a tick of %d jobs", runs.Load(), jobs))
			}
		}
		race() // to connect
		const ticks = 5
		return r.timed(ticks*processes*callers, func() {
			for range ticks {
				race()
			}
		})
	}
}

// succeeding times a leader's resignation until its successor's term begins.
func succeeding(n int) trial {
	return func(r *rig) figures {
		var standing sync.WaitGroup
		defer standing.Wait()
		all, end := context.WithCancel(context.Background())
		defer end()
		fleet, elected := r.fleet(n), make(chan context.CancelFunc, n)
		for _, locks := range fleet {
			ctx, resign := context.WithCancel(all)
			standing.Go(func() {
				r.check(ignoring(context.Canceled, locks.Lead(ctx, "leader", func(term context.Context) error {
					elected <- resign
					<-term.Done()
					return nil
				})))
			})
		}
		resign := redistest.Receive(r, "a leader", elected)
		redistest.Eventually(r, "the others wait", func() bool {
			info, err := fleet[0].Inspect(all, "leader")
			r.check(err)
			return len(info.Waiting) == n-1
		})
		return r.timed(n-1, func() {
			for range n - 1 {
				resign()
				resign = redistest.Receive(r, "a successor", elected)
			}
		})
	}
}

// watching counts what n watchers send while nothing changes, and then times a change until all have seen it.
func watching(keys keyspace) func(n int) trial {
	const idle = 2 * time.Second
	return func(n int) trial {
		return func(r *rig) figures {
			fleet, series, names := r.fleet(2), keys("watched"), make([]string, n)
			var started, watchers sync.WaitGroup
			for i := range names {
				names[i], _ = series(i)()
				started.Add(1)
				hasStarted := sync.OnceFunc(started.Done)
				watchers.Go(func() {
					defer hasStarted()
					for info, err := range fleet[0].Watch(context.Background(), names[i]) {
						r.check(err)
						if hasStarted(); info.Locked {
							return
						}
					}
				})
			}
			started.Wait()
			costs := r.meter()
			time.Sleep(idle)
			calls := costs().redisCalls

			var held *lockactor.Hold
			f := r.timed(n, func() {
				var err error
				held, err = fleet[1].LockAll(context.Background(), names...)
				r.check(err)
				watchers.Wait()
			})
			r.check(held.Unlock())
			f[watchCalls] = calls / idle.Seconds()
			return f
		}
	}
}

func (r *rig) fleet(processes int) []*lockactor.Locker {
	fleet := make([]*lockactor.Locker, processes)
	for i := range fleet {
		fleet[i], _ = r.actorlock()
	}
	return fleet
}
