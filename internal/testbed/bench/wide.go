package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/actorlock/actorlock/lockactor"
)

// Each interface is timed at a small size, a large one and ten times that. Anything quadratic
// shows as a rate that falls, or a "time each" that rises, with the size.
var (
	callerCounts = []int{2, 1000, 10_000}
	bulkSizes    = []int{1000, 10_000, 100_000}
	keyCounts    = []int{2, 100, 1000}
)

func wideRows() []workload {
	return slices.Concat(goroutineRows(), sharingRows(), actorRows(), jobRows())
}

func goroutineRows() []workload {
	apart := load{processes: 1, keys: keyEach}
	contended := load{processes: 4, callers: 4, keys: oneKey}
	return slices.Concat(
		sizes("try-free", "at a time, TryLock of free keys", callerCounts, fresh.crowd(library(tryingFree).process), pipelineLimit),
		sizes("try-do", "at a time, TryDo of free keys", callerCounts, fresh.crowd(doingWith((*lockactor.Locker).TryDo)), pipelineLimit),
		sizes("try-busy", "at a time, TryLock of keys that another process holds", callerCounts, apart.crowd(tryingBusy), refusalLimit),
		sizes("re-entry", "at a time, re-entry of a key each", callerCounts, apart.crowd(reentering)),
		sizes("do", "goroutines that call Do, one key", callerCounts, fanIn.crowd(doingWith((*lockactor.Locker).Do))),
		sizes("view", "goroutines that call With for each Lock, one key", callerCounts, fanIn.crowd(library(viewPerCall).process)),
		sizes("telemetry", "goroutines, one key, with metrics and traces", callerCounts, fanIn.crowd(withTelemetry), telemetryOff),
		sizes("several", "keys at once, one goroutine", keyCounts, func(n int) trial { return solo.of(lockingSeveral(n)) }),
		sizes("several-contended", "keys at once, 4 processes of 4", keyCounts, func(n int) trial { return contended.of(lockingSeveral(n)) }),
		sizes("nest", "keys, each locked under the one before", []int{10, 1000, 10_000}, nesting(freshKeys)),
		sizes("nest-same", "re-entries, each under the one before", bulkSizes, nesting(oneKey)),
		sizes("fair", "fair processes of 8, one key", []int{2, 20}, func(n int) trial {
			return load{processes: n, callers: 8, keys: oneKey}.of(actorlockWith(lockactor.WithFair()).process)
		}),
		sizes("cancel", "waits cancelled at once", bulkSizes, cancelling, cancelLimit),
		sizes("keys", "keys listed", bulkSizes, listing, scanLimit),
		sizes("close", "holds ended by Close", bulkSizes, closing, deleteLimit),
		sizes("shutdown", "holds released during Shutdown", bulkSizes, shuttingDown, deleteLimit),
		allWant(noWorseThan(idleCalls, 5),
			sizes("waiting", "processes wait for one key, then take it in turn", []int{10, 200}, queueing, turnsLimit)),
	)
}

func sharingRows() []workload {
	sharers := func(processes, callers, limit int, held time.Duration) trial {
		return load{processes: processes, keys: oneKey, limit: limit, held: held}.sized(callers).sharedBy(actorlockSharing)
	}
	processCounts := []int{2, 5, 50}
	return slices.Concat(
		sizes("readers", "readers, one key", callerCounts, func(n int) trial { return sharers(1, n, unlimited, 0) }),
		sizes("readers-at-once", "read holds of one key, taken and then released", bulkSizes, readingAtOnce),
		sizes("readers-apart", "processes of 8 readers", processCounts, func(n int) trial { return sharers(n, 8, unlimited, 0) }),
		sizes("semaphore", "callers, 8 permits", callerCounts, func(n int) trial { return sharers(1, n, 8, 0) }),
		sizes("semaphore-wide", "callers, half as many permits, held 1 ms", callerCounts,
			func(n int) trial { return sharers(1, n, n/2, time.Millisecond) }),
		sizes("semaphore-apart", "processes of 8, 8 permits", processCounts, func(n int) trial { return sharers(n, 8, 8, 0) }),
	)
}

func actorRows() []workload {
	readers := load{processes: 1, keys: oneKey, limit: unlimited}
	return slices.Concat(
		sizes("message", "actors that ask by message, one key", callerCounts, fanIn.crowd(byMessage)),
		sizes("hand-over", "actors that hand each hold to another, one key", callerCounts, fanIn.crowd(handingOver)),
		sizes("guard", "guarded actors, one key", callerCounts, fanIn.crowd(guardedEach)),
		sizes("guard-readers", "actors with a reader's guard, one key", callerCounts, readers.crowd(guardedReaders)),
		sizes("backlog", "messages for one guarded actor, one key", callerCounts, fanIn.crowd(guardedByOne)),
		sizes("guard-all", "keys for each message of one actor", keyCounts, func(n int) trial { return solo.of(guardingAll(n)) }),
		sizes("guard-all-backlog", "messages for one actor, 2 keys each, a Zipf mix", callerCounts,
			load{processes: 1, keys: skewedKeys}.crowd(guardingAll(2))),
	)
}

func telemetryOff(callers int) contender {
	return contender{name: "off", run: fanIn.sized(callers).of(actorlockWith().process)}
}

// sizes returns a row for each size.
func sizes(name, about string, ns []int, run func(n int) trial, others ...func(n int) contender) (rows []workload) {
	for _, n := range ns {
		w := define(fmt.Sprint(name, "-", n), count(n, about), ours(run(n)))
		for _, other := range others {
			w.contenders = append(w.contenders, other(n))
		}
		rows = append(rows, w)
	}
	return rows
}

// crowd runs the load with any number of callers.
func (l load) crowd(open process) func(callers int) trial {
	return func(callers int) trial { return l.sized(callers).of(open) }
}

func allWant(t target, rows []workload) []workload {
	for i := range rows {
		rows[i] = rows[i].wants(t)
	}
	return rows
}
