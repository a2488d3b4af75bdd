package conformance

import (
	"errors"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

const (
	longestPause = 20 * time.Second
	longLoad     = 45 * time.Second
)

// replicated starts a deployment, and returns the primary of the locks' shard and its only replica.
func replicated(t *testing.T, kind redistest.Kind) (s site, primary, replica *redistest.Server) {
	s = newSite(t, kind, redistest.Sentinels(3))
	primary, replica = s.shardPrimary(), s.topology.Servers()[1]
	switch topology := s.topology.(type) {
	case *redistest.Sentinel:
		topology.DownAfter(5 * time.Second)
	case *redistest.Cluster:
		replica = topology.Partner(primary)
	}
	return s, primary, replica
}

// wantRenewed watches a hold with the default TTL until it has outlasted a lease that began at since.
func (s site) wantRenewed(hold *lockactor.Hold, since time.Time) {
	s.wantKept(0, hold)
	s.run("HoldOutlastsItsLease", func(s site) {
		redistest.Slow(s)
		s.wantKept(time.Until(since.Add(defaultTTL+time.Second)), hold)
	})
}

func TestHealthyPrimaryGoesOnWithoutItsReplica(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for _, kind := range []redistest.Kind{redistest.KindReplica, redistest.KindSentinel, redistest.KindCluster} {
		for name, strike := range map[string]func(primary, replica *redistest.Server){
			"Frozen": func(_, replica *redistest.Server) { replica.Freeze() },
			"Dead":   func(_, replica *redistest.Server) { replica.Kill() },
			"Reloading": func(primary, replica *redistest.Server) {
				replica.Kill()
				replica.StartLoading(primary, longLoad)
			},
		} {
			t.Run(string(kind)+"/"+name, func(t *testing.T) {
				t.Parallel()
				s, primary, replica := replicated(t, kind)
				a := s.process(lockactor.WithTTL(defaultTTL))
				a.settle()
				hold := a.lock(shardTag + "held")

				struck := time.Now()
				strike(primary, replica)
				s.wantError(a.try(shardTag+"during"), lockactor.ErrUnavailable)
				a.visit(shardTag + "after")
				if pause := time.Since(struck); pause > longestPause {
					t.Fatalf("grants paused for %v", pause)
				}
				fresh := s.process(lockactor.WithTTL(defaultTTL))
				waited := fresh.ask(shardTag + "fresh")
				a.wantServed(5 * time.Second)
				a.wantPauses(1)
				fresh.granted(waited)
				s.wantRenewed(hold, struck)
				a.wantPauses(1)
			})
		}
	}
}

// A process that calls seldom has to ask the witness anew each time, which is no reason to refuse it.
func TestSeldomCallerIsServedWhileAReplicaIsMissing(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for _, kind := range []redistest.Kind{redistest.KindReplica, redistest.KindSentinel, redistest.KindCluster} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s, _, replica := replicated(t, kind)
			a, b := s.acquainted(defaultTTL), s.acquainted(defaultTTL)
			replica.Kill()
			a.visit(shardTag + "after")
			for range 3 {
				b.visit(shardTag + "after")
				time.Sleep(2500 * time.Millisecond)
				s.must(a.try(shardTag + "seldom"))
			}
			a.wantPauses(1)
		})
	}
}

func TestReplicaThatKeepsRestartingCostsNoHold(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for _, kind := range []redistest.Kind{redistest.KindReplica, redistest.KindSentinel, redistest.KindCluster} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s, primary, replica := replicated(t, kind)
			a := s.process(lockactor.WithTTL(9 * time.Second))
			a.settle()
			hold := a.lock(shardTag + "held")
			for end := time.Now().Add(10 * time.Second); time.Now().Before(end); {
				replica.Kill()
				s.wantKept(500*time.Millisecond, hold)
				replica.Start()
				primary.AwaitReplica(replica)
				a.visit(shardTag + "between")
			}
			s.wantKept(0, hold)
			a.wantServed(time.Second)
		})
	}
}

func TestReplicaThatComesBackIsMindedAgain(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s, primary, replica := replicated(t, redistest.KindSentinel)
	a := s.process(lockactor.WithTTL(defaultTTL))
	a.settle()
	replica.Kill()
	a.visit("alone")
	replica.Start()
	primary.AwaitReplica(replica)
	a.wantServed(2 * time.Second)

	replica.Freeze()
	s.wantError(a.try("alone again"), lockactor.ErrUnavailable)
	a.wantPauses(2)
}

func TestOneOfTwoReplicasDies(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	sentinel := redistest.NewSentinel(t, redistest.Sentinels(3), redistest.Replicas(2))
	sentinel.DownAfter(5 * time.Second)
	s := site{t, sentinel}
	a := s.process(lockactor.WithTTL(defaultTTL))
	a.settle()
	hold, struck := a.lock("held"), time.Now()
	sentinel.Servers()[2].Kill()
	if err := a.try("during"); !errors.Is(err, lockactor.ErrUnavailable) {
		t.Fatalf("with one of two replicas just gone, TryLock returned %v", err)
	}
	a.visit("after")
	a.wantServed(3 * time.Second)
	a.wantPauses(1)
	s.wantRenewed(hold, struck)
}

func TestWhatOnlyLooksLikeAReplicaCostsNoPause(t *testing.T) {
	t.Parallel()
	for name, attach := range map[string]func(site, *redistest.Server){
		"LoadingReplica": func(_ site, primary *redistest.Server) { primary.AddLoadingReplica(longLoad) },
		"SYNC":           func(_ site, primary *redistest.Server) { primary.Tap("SYNC") },
		"PSYNC":          func(_ site, primary *redistest.Server) { primary.Tap("PSYNC ? -1") },
		"SYNCThatLeaves": func(s site, primary *redistest.Server) {
			tap := primary.Tap("SYNC")
			time.AfterFunc(time.Second, func() { _ = tap.Close() })
		},
		"RedisCliRDB": func(s site, primary *redistest.Server) { // what redis-cli --rdb sends
			s.configure(primary, "rdb-key-save-delay", "300000")
			primary.Tap("REPLCONF rdb-only 1", "SYNC")
		},
	} {
		for _, kind := range []redistest.Kind{redistest.KindSingle, redistest.KindReplica} {
			t.Run(string(kind)+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := newSite(t, kind)
				const ttl = 3 * time.Second
				a := s.process(lockactor.WithTTL(ttl))
				a.settle()
				hold := a.lock("held")

				attach(s, s.shardPrimary())
				a.wantServed(ttl)
				fresh := s.process(lockactor.WithTTL(ttl))
				fresh.wantServed(ttl / 3)
				s.wantKept(0, hold)
				a.wantPauses(0)
				fresh.wantPauses(0)
			})
		}
	}
}

func TestReplicaIsMindedOnceItHasLoaded(t *testing.T) {
	t.Parallel()
	primary := redistest.NewRealServer(t)
	a := site{t, primary}.process(lockactor.WithTTL(defaultTTL))
	replica := primary.AddLoadingReplica(2 * time.Second)
	a.wantServed(time.Second)
	primary.AwaitReplica(replica)
	a.settle()
	replica.Follow(nil)
	a.site.wantError(a.try("k"), lockactor.ErrUnavailable)
}
