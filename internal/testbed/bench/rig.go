package main

import (
	"cmp"
	"context"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

// lease is actorlock's default, given to every contender.
const lease = 30 * time.Second

type topology int

const (
	single  topology = iota
	distant          // one server, a round trip of 1 ms away
	replicated
	sharded
	quorum
)

// A site is the running servers of one workload.
type site struct {
	servers  []*redistest.Server
	endpoint redistest.Endpoint
	dial     redistest.Dialer // nil for a client's own
}

func (kind topology) start(t redistest.T) site {
	redistest.RequireReal(t)
	kinds := map[topology]redistest.Kind{sharded: redistest.KindCluster, quorum: redistest.KindQuorum}
	running := redistest.NewTopology(t, cmp.Or(kinds[kind], redistest.KindSingle))
	s := site{servers: running.Servers(), endpoint: running.Endpoint()}
	switch addr := s.endpoint.Addrs[0]; kind {
	case distant:
		s.dial = dialOverLink
	case replicated:
		// Not a redistest.Pair, whose replication would run through this program and use its CPU.
		s.servers = append(s.servers, redistest.NewRealServer(t, redistest.Config("replicaof "+strings.Replace(addr, ":", " ", 1))))
		redistest.Eventually(t, "the replica is online", func() bool {
			return strings.Contains(s.admin().Info(context.Background(), "replication").Val(), "state=online")
		})
	}
	return s
}

func (s site) admin() *redis.Client { return s.servers[0].Admin() }

// A rig is what one trial works with. All that it opens is closed when the trial ends.
type rig struct {
	redistest.T
	site
	ttl, duration time.Duration
}

// measure runs a trial on empty servers.
func (s site) measure(run trial, duration time.Duration) (f figures, err error) {
	err = redistest.Run(func(t redistest.T) {
		r := &rig{t, s, lease, duration}
		for _, server := range s.servers {
			if err := server.Admin().FlushAll(context.Background()).Err(); !redis.IsReadOnlyError(err) {
				r.check(err)
			}
		}
		f = run(r)
	})
	return f, err
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("%v", err)
	}
}

// clients returns one process's connections: a client for each server of a quorum, otherwise one.
func (r *rig) clients() []redis.UniversalClient {
	return r.endpoint.NewClients(r, func(o *redis.UniversalOptions) { o.Dialer = r.dial })
}

func (r *rig) count(pattern string) int {
	ctx, seen := context.Background(), map[string]bool{} // SCAN may repeat a key
	keys := r.admin().Scan(ctx, 0, pattern, 1000).Iterator()
	for key := range keys.Vals(ctx) {
		seen[key] = true
	}
	r.check(keys.Err())
	return len(seen)
}

// meter returns a function that says what has been spent since.
func (r *rig) meter() func() cost {
	runtime.GC()
	cpuBefore, callsBefore := r.serverTotals()
	allocsBefore := allocations()
	return func() cost {
		allocs := allocations() - allocsBefore
		cpu, calls := r.serverTotals()
		ownCalls := float64(len(r.servers))
		return cost{cpu - cpuBefore, calls - callsBefore - ownCalls, allocs}
	}
}

// serverTotals counts reads from sockets as calls, because Redis's count of commands includes those inside scripts.
func (r *rig) serverTotals() (cpu, calls float64) {
	for _, server := range r.servers {
		info := server.Admin().InfoMap(context.Background())
		r.check(info.Err())
		field := func(section, name string) float64 {
			value, err := strconv.ParseFloat(info.Item(section, name), 64)
			r.check(err)
			return value
		}
		cpu += field("CPU", "used_cpu_sys") + field("CPU", "used_cpu_user")
		calls += field("Stats", "total_reads_processed")
	}
	return cpu, calls
}

func allocations() float64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.Mallocs)
}
