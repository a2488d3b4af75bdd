package conformance

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// pastEveryPause is longer than a primary waits before it may go on without a replica.
const pastEveryPause = 14 * time.Second

// quickToDrop makes a primary give up on a silent replica after 4 s instead of a minute.
var quickToDrop = redistest.Config("repl-timeout 4", "repl-ping-replica-period 1")

// A split is a deployment whose primary is about to be cut off, together with some clients.
type split struct {
	site
	network *redistest.Network
	old     *redistest.Server
	side    []redistest.Host // who else stays with it
	promote func()           // returns once the other side has a primary

	nearClients func(redistest.Host) []redis.UniversalClient
}

func newSplit(t *testing.T, kind redistest.Kind, options ...redistest.Option) *split {
	network := redistest.NewNetwork(t)
	s := newSite(t, kind, append(options, redistest.In(network), redistest.Sentinels(3), quickToDrop)...)
	c := &split{site: s, network: network, old: s.shardPrimary()}
	c.nearClients = func(host redistest.Host) []redis.UniversalClient { return s.clients(redistest.On(host)) }
	switch topology := s.topology.(type) {
	case *redistest.Sentinel:
		topology.DownAfter(never) // so that a busy machine starts no failover of its own
		c.promote = func() { topology.Replace(c.old) }
	case *redistest.Cluster:
		c.promote = func() { redistest.Eventually(s, "the replica takes over", topology.Partner(c.old).IsPrimary) }
	}
	return c
}

// withSentinel leaves one of the three sentinels with the old primary, which it goes on naming.
func (c *split) withSentinel() *split {
	c.side = append(c.side, c.topology.(*redistest.Sentinel).Monitor().Host())
	return c
}

func (c *split) withFailoverClusterClients() *split {
	c.nearClients = func(host redistest.Host) []redis.UniversalClient {
		return c.failoverCluster(func(o *redis.FailoverOptions) {
			from := &redis.UniversalOptions{TLSConfig: o.TLSConfig}
			redistest.On(host)(from)
			o.Dialer = from.Dialer
		})
	}
	return c
}

func (c *split) near(ttl time.Duration) *process {
	host := c.network.NewHost()
	c.side = append(c.side, host)
	p := c.processOn(c.nearClients(host), lockactor.WithTTL(ttl))
	c.Cleanup(c.network.Heal)
	return p
}

func (c *split) cut() { c.network.Partition(append(c.side, c.old.Host())...) }

// far returns a process that knows only of servers on the other side.
func (c *split) far() *process {
	return c.processOn(c.clients(func(o *redis.UniversalOptions) {
		o.Addrs = slices.DeleteFunc(o.Addrs, c.isNear)
	}), lockactor.WithTTL(defaultTTL))
}

func (c *split) isNear(addr string) bool {
	members := c.topology.Servers()
	if sentinel, ok := c.topology.(*redistest.Sentinel); ok {
		members = sentinel.Monitors()
	}
	return slices.ContainsFunc(members, func(m *redistest.Server) bool {
		return m.Addr() == addr && (m == c.old || slices.Contains(c.side, m.Host()))
	})
}

func TestPartitionedPrimaryGrantsAndRenewsNothing(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for name, prepare := range map[string]func(*testing.T) *split{
		"Sentinel": func(t *testing.T) *split { return newSplit(t, redistest.KindSentinel) },
		"SentinelWithOneOnItsSide": func(t *testing.T) *split {
			return newSplit(t, redistest.KindSentinel).withSentinel()
		},
		"SentinelWithAReplicaOnItsSide": func(t *testing.T) *split {
			c := newSplit(t, redistest.KindSentinel, redistest.Replicas(2)).withSentinel()
			c.side = append(c.side, c.topology.Servers()[2].Host())
			return c
		},
		"FailoverClusterClient": func(t *testing.T) *split {
			return newSplit(t, redistest.KindSentinel).withSentinel().withFailoverClusterClients()
		},
		"Cluster": func(t *testing.T) *split { return newSplit(t, redistest.KindCluster) },
		"ClusterWithAReplicaOnItsSide": func(t *testing.T) *split {
			c := newSplit(t, redistest.KindCluster)
			c.side = append(c.side, c.topology.(*redistest.Cluster).AddReplica(c.old).Host())
			return c
		},
		"ClusterNodeThatIsSlowToNotice": func(t *testing.T) *split {
			c := newSplit(t, redistest.KindCluster)
			c.configure(c.old, "cluster-node-timeout", "60000")
			return c
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := prepare(t)
			l := c.ledger()
			a, newcomer := c.near(8*time.Second), c.near(defaultTTL)
			a.settle()
			held := l.lock(a, shardTag+"held")

			c.cut()
			end := time.Now().Add(pastEveryPause)
			l.stream("apart", 200*time.Millisecond, a)
			c.promote()
			rival := c.far()
			next := rival.ask(shardTag + "held")
			c.awaitDropped(c.old)
			l.stream("apart and new", 200*time.Millisecond, newcomer)

			l.add(shardTag+"held", rival.granted(next))
			c.awaitEnd(held, lockactor.ErrLost)
			l.challenge(rival, end)
			l.wantNoneApart()

			c.network.Heal()
			a.visit(shardTag + "together")
			c.wantError(a.firstAnswer(shardTag+"held"), lockactor.ErrBusy)
		})
	}
}

// wantNoneApart checks that no lock was granted to the streams named "apart", which ran on the old primary's side.
func (l *ledger) wantNoneApart() {
	l.site.Helper()
	for name := range l.holds() {
		if strings.Contains(name, "apart") {
			l.site.Fatalf("the old primary granted %q", name)
		}
	}
}

// awaitDropped waits until a primary no longer lists a replica that has fallen silent.
func (s site) awaitDropped(primary *redistest.Server) {
	s.Helper()
	listed := func() int {
		return strings.Count(primary.Admin().Info(background, "replication").Val(), "state=online")
	}
	before, since := listed(), time.Now()
	redistest.Eventually(s, "the primary drops its replica", func() bool {
		return listed() < max(before, 1) || time.Since(since) > 5*time.Second // it had dropped it already
	})
}

// No process has left a record of the replica, but a Sentinel client can still tell.
func TestFirstProcessEverGetsNothingFromAPartitionedPrimary(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	c := newSplit(t, redistest.KindSentinel).withSentinel()
	l, first := c.ledger(), c.near(defaultTTL)
	c.cut()
	c.promote()
	c.awaitDropped(c.old)
	l.stream("apart", 200*time.Millisecond, first)
	l.challenge(c.far(), time.Now().Add(8*time.Second))
	l.wantNoneApart()
}

func TestPrimaryWithoutItsReplicaStopsWhenTheSentinelsFallSilent(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	c := newSplit(t, redistest.KindSentinel).withSentinel()
	a := c.near(defaultTTL)
	a.settle()
	c.topology.Servers()[1].Kill()
	a.visit(shardTag + "alone")

	c.cut()
	redistest.Eventually(c, "grants stop", func() bool { return errors.Is(a.try(shardTag+"apart"), lockactor.ErrUnavailable) })
	l := c.ledger()
	stop := l.stream("apart", 200*time.Millisecond, a)
	time.Sleep(7 * time.Second)
	stop()
	l.wantNoneApart()

	c.network.Heal()
	a.visit(shardTag + "together")
}

// Its clients have not heard of the failover, and it takes itself for the primary still.
func TestPrimaryThatComesBackAfterAFailoverGrantsNothing(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for _, kind := range []string{"Sentinel", "FailoverClusterClient", "Cluster"} {
		for name, fault := range map[string]struct{ begin, end func(*redistest.Server) }{
			"Thawed":         {(*redistest.Server).Freeze, (*redistest.Server).Thaw},
			"Restarted":      {(*redistest.Server).Stop, (*redistest.Server).Start},
			"RestartedEmpty": {(*redistest.Server).Kill, (*redistest.Server).Start},
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				t.Parallel()
				var c *split
				if kind == "Cluster" {
					c = newSplit(t, redistest.KindCluster)
				} else if c = newSplit(t, redistest.KindSentinel).withSentinel(); kind != "Sentinel" {
					c.withFailoverClusterClients()
				}
				l, a := c.ledger(), c.near(defaultTTL)
				a.settle()
				l.lock(a, shardTag+"held")

				fault.begin(c.old)
				c.cut()
				c.promote()
				fault.end(c.old)
				l.stream("apart", 200*time.Millisecond, a)
				l.challenge(c.far(), time.Now().Add(8*time.Second))
				l.wantNoneApart()
			})
		}
	}
}

// The old primary lives on and keeps its connections, as behind a DNS name or a load balancer.
func TestAddressThatMoves(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for name, prepare := range map[string]func(old, replica *redistest.Server, move func(*redistest.Server), a *process){
		"OneReplica": func(_, _ *redistest.Server, _ func(*redistest.Server), _ *process) {},
		"ASecondReplicaStays": func(old, _ *redistest.Server, _ func(*redistest.Server), _ *process) {
			old.AddReplica()
		},
		"AfterAFailoverAndBack": func(old, replica *redistest.Server, move func(*redistest.Server), a *process) {
			for _, pair := range [][2]*redistest.Server{{old, replica}, {replica, old}} {
				from, to := pair[0], pair[1]
				a.settle()
				to.Follow(nil)
				move(to)
				from.Follow(to)
				to.AwaitReplica(from)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old := redistest.NewRealServer(t)
			replica, s := old.AddReplica(), site{t, old}
			l := s.ledger()
			a, link := s.linked(lockactor.WithTTL(defaultTTL))
			move := func(to *redistest.Server) { link.Redirect(old.Addr(), to) }
			prepare(old, replica, move, a)
			a.settle()
			held := l.lock(a, "held")

			l.stream("during", 200*time.Millisecond, a)
			move(replica)
			replica.Follow(nil)
			l.challenge(site{t, replica}.process(lockactor.WithTTL(defaultTTL)), time.Now().Add(pastEveryPause))

			a.lock("after")
			equal(s, "a later lock is on the new primary", has(replica, prefix+"after"), true)
			s.wantKept(0, held)
			redistest.Eventually(s, "the subscription has followed", func() bool { return s.subscribers(old) == 0 })
		})
	}
}

func TestPlannedFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		replicas, failovers int
		failoverCluster     bool
	}{
		"OneReplica":            {1, 1, false},
		"TwoReplicas":           {2, 1, false},
		"FailoverClusterClient": {1, 1, true},
		"AndBack":               {1, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.failovers > 1 {
				redistest.Slow(t)
			}
			sentinel := redistest.NewSentinel(t, redistest.Sentinels(3), redistest.Replicas(c.replicas))
			sentinel.DownAfter(10 * time.Second)
			s := site{t, sentinel}
			start := func() *process {
				if c.failoverCluster {
					return s.processOn(s.failoverCluster(), lockactor.WithTTL(defaultTTL))
				}
				return s.process(lockactor.WithTTL(defaultTTL))
			}
			a := start()
			a.settle()
			o := newStandoff("held", a, start())
			for _, round := range numbered("round ", c.failovers) {
				l, old := s.ledger(), s.shardPrimary()
				var newcomers []*process
				for range 8 {
					newcomers = append(newcomers, start())
				}
				// The sentinels would demote it after ten seconds, and a slow test would pass by that.
				sentinel.Settle()
				s.must(old.Admin().ACLSetUser(background, "default", "-slaveof", "-replicaof").Err())
				stop := l.stream(round, 20*time.Millisecond, a)
				stopNewcomers := l.stream(round+" new", 400*time.Millisecond, newcomers...)
				promoted := sentinel.Switchover()
				time.Sleep(time.Second) // until every sentinel has heard
				stop()
				stopNewcomers()
				rival := start()
				l.challenge(rival, time.Now())

				for _, p := range newcomers { // one that makes no call hears of it at its next renewal
					p.visit(round + " later")
				}
				a.lock(round + " after")
				equal(s, "a later lock is on the new primary", has(promoted, prefix+round+" after"), true)
				redistest.Eventually(s, "the subscriptions have followed", func() bool { return s.subscribers(old) == 0 })
				equal(s, "the old primary has yet to step down", old.IsPrimary(), true)

				s.must(old.Admin().ACLSetUser(background, "default", "+@all").Err())
				old.Follow(promoted)
				promoted.AwaitReplica(old)
				l.challenge(rival, time.Now())
				for _, hold := range l.holds() {
					s.wantKept(0, hold)
					hold.Release()
				}
			}
			o.resolve()
		})
	}
}

func TestClusterSwitchoverAndBackUnderLoad(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	cluster := redistest.NewCluster(t)
	s := site{t, cluster}
	l, a := s.ledger(), s.process(lockactor.WithTTL(defaultTTL))
	a.settle()
	stop := l.stream("during", 50*time.Millisecond, a)
	for range 2 {
		cluster.Switchover(prefix + shardTag)
		l.challenge(s.process(lockactor.WithTTL(defaultTTL)), time.Now().Add(time.Second))
	}
	stop()
	for _, hold := range l.holds() {
		s.wantKept(0, hold)
	}
	a.wantServed(time.Second)
}

// The old primary stays dead, so the new one has no replica.
func TestNewPrimaryServesAtOnce(t *testing.T) {
	t.Parallel()
	for _, kind := range []redistest.Kind{redistest.KindReplica, redistest.KindSentinel, redistest.KindCluster} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, kind)
			a, link := s.linked(lockactor.WithTTL(defaultTTL))
			a.settle()
			hold, old := a.lock(shardTag+"held"), s.shardPrimary()

			old.Kill()
			if pair, ok := s.topology.(*redistest.Pair); ok {
				pair.Promote()
				link.Redirect(old.Addr(), pair.Replica())
			}
			redistest.Eventually(s, "the replica takes over", func() bool { return s.shardPrimary() != old })
			fresh := s.process(lockactor.WithTTL(defaultTTL))
			fresh.wantServed(time.Second)
			s.wantError(fresh.try(shardTag+"held"), lockactor.ErrBusy)
			a.visit(shardTag + "after")
			s.wantKept(0, hold)
			a.wantPauses(0)
			fresh.wantPauses(0)
		})
	}
}
