package main

import (
	"fmt"
	"slices"
	"time"
)

type workload struct {
	table, name, about string
	topology           topology
	contenders         []contender
	targets            []target
	slow               bool // runs only if -run names it
}

// A contender is "ours", the "limit", or something to compare ours with.
type contender struct {
	name, note string
	run        trial
}

// A trial measures one contender once.
type trial func(*rig) figures

const leadTable, targetTable = "At a glance", "Other targets"

var (
	everyPeer    = []string{"redsync", "redsync-1ms", "redislock-1ms", "redislock-16ms", "mutex", "rueidislock"}
	replicaPeers = []string{"mutex", "rueidislock"}
	quorumPeers  = []string{"redsync", "redsync-1ms"}

	fanIn     = load{processes: 1, callers: 256, keys: oneKey}
	fresh     = load{processes: 1, callers: 256, keys: freshKeys}
	solo      = load{processes: 1, callers: 1, keys: oneKey}
	fairShare = noWorseThan(leastShare, 0.8)
)

func workloads() []workload {
	return slices.Concat(in(leadTable, leadRows()), in(targetTable, targetRows()), in("Shared holds", sharedRows()),
		in("Other sizes", sizeRows()), in("Topologies", topologyRows()), in("Every interface", wideRows()))
}

// leadRows are the few that help someone choose a library.
func leadRows() []workload {
	service := load{processes: 3, callers: 12, keys: freshKeys, held: time.Millisecond, stretch: 2}
	fleet := load{processes: 4, callers: 64, keys: oneKey}
	atWork := load{processes: 4, callers: 16, keys: oneKey, held: time.Millisecond, stretch: 3}
	return []workload{
		define("service", "3 processes of 12, new keys held 1 ms, 1 ms link", service.against(everyPeer, linkLimit(service))...).
			on(distant).wants(timesPeer(waitP50, 1.1), timesPeer(rate, 1), fairShare),
		define("conversation", "a guarded actor, one request at a time, one key, 1 ms link", solo.asRequests()...).
			on(distant).wants(timesPeer(rate, 100)),
		define("fan-in", "256 goroutines, one key", fanIn.against(everyPeer, channelLimit(fanIn))...).
			wants(timesPeer(rate, 100), timesPeer(waitP99, 0.1)),
		define("fleet", "4 processes of 64, one key", fleet.against(everyPeer, channelLimit(fleet))...).
			wants(timesPeer(rate, 100), timesPeer(waitP99, 0.5), fairShare),
		define("fleet-at-work", "4 processes of 16, one key held 1 ms, 1 ms link", atWork.against(everyPeer, channelLimit(atWork))...).
			on(distant).wants(timesPeer(rate, 2.5), fairShare),
		define("fresh-200", "200 goroutines, a new key each time", fresh.sized(200).against(everyPeer, pipelineLimit(200))...).
			wants(timesPeer(rate, 3)),
		define("solo", "one goroutine, one key", solo.against(everyPeer, roundTripLimit())...).
			wants(timesPeer(rate, 0.75)),
	}
}

func targetRows() []workload {
	six := load{processes: 6, callers: 1, keys: oneKey, stretch: 2}
	eight := load{processes: 8, callers: 1, keys: oneKey, stretch: 2}
	backlog := load{processes: 1, callers: 500, keys: freshKeys, stretch: 5, checkHoarding: true}
	return []workload{
		define("release", "one goroutine, one key, Lock and Release", solo.compare(releasing, library.process, everyPeer)...).
			wants(timesPeer(rate, 20)),
		define("release-6", "6 processes of 1, one key, Lock and Release", six.compare(releasing, library.process, everyPeer)...).
			wants(timesPeer(rate, 10), fairShare),
		define("conversation-fresh", "a guarded actor, one request at a time, new keys, 1 ms link", fresh.sized(1).asRequests()...).
			on(distant).wants(timesPeer(rate, 1.8)),
		define("backlog-fresh", "a guarded actor with 500 waiting, new keys, 1 ms link", backlog.asRequests()...).
			on(distant).wants(timesPeer(rate, 100), noWorseThan(keysAhead, mostKeysAhead)),
		define("fresh-12", "12 goroutines, a new key each time", fresh.sized(12).against(everyPeer, pipelineLimit(12))...).
			wants(timesPeer(rate, 1.5)),
		define("solo-link", "one goroutine, one key, 1 ms link", solo.against(everyPeer, linkLimit(solo))...).
			on(distant).wants(timesPeer(rate, 0.97)),
		define("singles", "8 processes of 1, one key", eight.against(everyPeer, roundTripLimit())...).
			wants(timesPeer(rate, 0.7), noWorseThan(waitMax, 0.050), fairShare),
		define("cluster-fresh", "256 goroutines, new keys, Redis Cluster", fresh.against(replicaPeers, pipelineLimit(256))...).
			on(sharded).wants(timesPeer(rate, 1.5)),
		define("message", "256 actors that ask by message, one key", fanIn.beside("goroutines", byMessage)...).
			wants(timesPeer(rate, 0.6)),
		define("guard", "256 guarded actors, one key", fanIn.beside("goroutines", guardedEach)...).
			wants(timesPeer(rate, 0.6)),
		define("metrics", "256 goroutines, one key, with metrics", fanIn.beside("metrics off", withMetrics)...).
			wants(timesPeer(rate, 0.6)),
		define("re-entry", "one goroutine, under its own hold", ours(solo.of(reentering)), channelLimit(solo)).
			wants(noWorseThan(rate, 500_000), noWorseThan(redisCalls, 0.001)),
		define("holding", "100,000 locks through three renewals of a 6 s lease",
			ours(holding(100_000, actorlockWith())), contender{name: "rueidislock", run: holding(100_000, openRueidislock)}, renewalLimit(100_000)).
			wants(noWorseThan(bytesEach, 3000), noWorseThan(goroutines, 0.01), timesPeer(redisCPU, 0.5), noWorseThan(lost, 0)),
		define("million", "1,000,000 holds through six renewals of the default lease", ours(keeping(1_000_000, lease))).
			onlyIfNamed().wants(noWorseThan(lost, 0), noWorseThan(refused, 0), noWorseThan(resident, 3e9)),
		define("million-quick", "200,000 holds on a 6 s lease: as many renewals a second", ours(keeping(200_000, lease/5))).
			onlyIfNamed().wants(noWorseThan(lost, 0), noWorseThan(refused, 0)),
	}
}

func sizeRows() (rows []workload) {
	// The peers that poll every millisecond are left out: in a crowd they only get in their own way.
	peers := []string{"redsync", "redislock-16ms", "mutex", "rueidislock"}
	for _, n := range []int{2, 20, 10_000} {
		fanIn, fresh := fanIn.sized(n), fresh.sized(n)
		processes := min(n, 4)
		fleet := load{processes: processes, callers: n / processes, keys: oneKey, stretch: fanIn.stretch}
		rows = append(rows,
			define(fmt.Sprint("fan-in-", n), count(n, "goroutines, one key"), fanIn.against(peers, channelLimit(fanIn))...).
				wants(timesPeer(rate, 40)),
			define(fmt.Sprint("fresh-", n), count(n, "goroutines, a new key each time"), fresh.against(peers, pipelineLimit(n))...))
		if n > 1000 { // "fresh-12" has the target for a few callers
			rows[len(rows)-1].targets = []target{timesPeer(rate, 2)}
		}
		if fleet.callers > 1 { // with one caller in each process, this would be "singles"
			rows = append(rows,
				define(fmt.Sprint("fleet-", n), count(n, "goroutines in 4 processes, one key"), fleet.against(peers, channelLimit(fleet))...).
					wants(timesPeer(rate, 25), fairShare))
		}
	}
	skewed := load{processes: 4, callers: 64, keys: skewedKeys}
	return append(rows,
		define("fresh", "256 goroutines, a new key each time", fresh.against(everyPeer, pipelineLimit(256))...).
			wants(timesPeer(rate, 2)),
		define("skewed", "4 processes of 64, a Zipf mix of 1,000 keys", skewed.against(everyPeer, channelLimit(skewed))...).
			wants(timesPeer(rate, 2), fairShare))
}

func topologyRows() []workload {
	const replicaNote, clusterNote = "with a replica, which only actorlock waits for", "on Redis Cluster, likewise with replicas"
	return []workload{
		define("replica-fan-in", replicaNote, fanIn.against(replicaPeers, channelLimit(fanIn))...).on(replicated),
		define("replica-fresh", replicaNote, fresh.against(replicaPeers, pipelineLimit(256))...).on(replicated),
		define("cluster-fan-in", clusterNote, fanIn.against(replicaPeers, channelLimit(fanIn))...).on(sharded),
		define("quorum-fan-in", "on three servers", fanIn.against(quorumPeers, channelLimit(fanIn))...).on(quorum).wants(timesPeer(rate, 20)),
		define("quorum-fresh", "on three servers", fresh.against(quorumPeers, pipelineLimit(256))...).on(quorum),
		define("quorum-solo", "on three servers", solo.against(quorumPeers, roundTripLimit())...).on(quorum).wants(timesPeer(rate, 1)),
	}
}

func define(name, about string, contenders ...contender) workload {
	return workload{name: name, about: about, contenders: contenders}
}

func (w workload) on(t topology) workload {
	w.topology = t
	return w
}

func (w workload) onlyIfNamed() workload {
	w.slow = true
	return w
}

func (w workload) wants(targets ...target) workload {
	w.targets = targets
	return w
}

func in(table string, rows []workload) []workload {
	for i := range rows {
		rows[i].table = table
	}
	return rows
}

func ours(run trial) contender { return contender{name: "ours", run: run} }

func count(n int, what string) string { return number(float64(n)) + " " + what }

func (l load) sized(callers int) load {
	l.callers = callers
	if callers > 1000 { // a crowd needs time to go round more than once
		l.stretch = 2
	}
	return l
}

// compare puts the load on our process, and on each named peer as drive calls it.
func (l load) compare(own process, drive func(library, *rig) driver, names []string) []contender {
	field := []contender{ours(l.of(own))}
	for _, name := range names {
		field = append(field, contender{name: name, run: l.of(func(r *rig) driver { return drive(peers[name], r) })})
	}
	return field
}

func (l load) against(names []string, limit contender) []contender {
	return append(l.compare(actorlockWith().process, library.process, names), limit)
}

// asRequests has the callers ask one actor, which takes the lock.
func (l load) asRequests() []contender { return l.compare(guardedServer, library.server, everyPeer) }

// beside compares one way of using actorlock with the plainest, under the given name.
func (l load) beside(plain string, own process) []contender {
	return []contender{ours(l.of(own)), {name: plain, run: l.of(actorlockWith().process)}, channelLimit(l)}
}

func (w workload) names() (names []string) {
	for _, c := range w.contenders {
		names = append(names, c.name)
	}
	return names
}
