package conformance

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// failoverTTL leaves a failover of a few seconds room on a busy machine.
const failoverTTL = 18 * time.Second

func TestClusterFailover(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	cluster := redistest.NewCluster(t)
	s := site{t, cluster}
	holder, waiter := s.process(lockactor.WithTTL(failoverTTL)), s.process()
	s.surviveFailover(cluster, append(sharedStandoffs(shardTag, holder, waiter), newStandoff(shardTag, holder, waiter))...)
}

func TestSentinelFailover(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	sentinel := redistest.NewSentinel(t)
	s := site{t, sentinel}
	ttl := lockactor.WithTTL(failoverTTL)
	routed := func(o *redis.FailoverOptions) { o.RouteRandomly = true }
	s.surviveFailover(sentinel, append(sharedStandoffs("k", s.process(ttl), s.process()),
		newStandoff("FailoverClient", s.process(ttl), s.process()),
		newStandoff("FailoverClusterClient", s.processOn(s.failoverCluster(), ttl), s.processOn(s.failoverCluster())),
		newStandoff("RouteRandomly", s.processOn(s.failoverCluster(routed), ttl), s.processOn(s.failoverCluster(routed))))...)
}

// surviveFailover kills the locks' primary, and waits until every lease that it gave has run out.
func (s site) surviveFailover(topology redistest.Failoverer, standoffs ...standoff) {
	killed := time.Now()
	topology.Failover(prefix + standoffs[0].name)
	for _, o := range standoffs {
		s.wantKept(time.Until(killed.Add(failoverTTL+time.Second)), o.hold)
	}
	for _, o := range standoffs {
		o.resolve()
		s.contend(o.name, 3, 5, o.holder, o.waiter)
	}
}

// After a failover the old primary returns as an empty replica, and a client may
// reach it before it hears of the new one. What that server lacks is not lost.
func TestEmptyReplicaDoesNotEndAHold(t *testing.T) {
	t.Parallel()
	primary, replication, link := redistest.NewRealServer(t), redistest.NewLink(t), redistest.NewLink(t)
	replication.Silence()
	empty := redistest.NewRealServer(t, redistest.Config("replicaof "+strings.Replace(replication.Proxy(primary.Addr()), ":", " ", 1)))
	s := site{t, primary}

	var target atomic.Pointer[redistest.Server]
	divert := func(to *redistest.Server) {
		target.Store(to)
		link.Reset()
	}
	divert(primary)
	p := s.processOn(s.clients(func(o *redis.UniversalOptions) {
		dial := link.Dialer(o.TLSConfig)
		o.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return dial(ctx, network, target.Load().Addr())
		}
	}), lockactor.WithTTL(failoverTTL))
	hold := p.lock("k")

	renewals := link.Record(func(c redistest.Command) bool { return c.Addr == empty.Addr() && c.Is("evalsha") })
	divert(empty)
	redistest.Eventually(s, "renewals have gone to the replica for a while", func() bool {
		s.wantKept(0, hold)
		return len(renewals.Commands()) > 3
	})

	// Nor does that server's word settle a release.
	if err := hold.Unlock(); !errors.Is(err, lockactor.ErrUnavailable) {
		t.Fatalf("Unlock on the replica returned %v", err)
	}
	divert(primary)
	s.must(p.Close(s.bounded()))
	equal(s, "keys left", len(s.leftovers()), 0)
}

// failoverCluster returns the other kind of Sentinel client.
func (s site) failoverCluster(changes ...func(*redis.FailoverOptions)) []redis.UniversalClient {
	var options *redis.FailoverOptions
	s.clients(func(o *redis.UniversalOptions) { options = o.Failover() })
	options.MasterName = redistest.MasterName
	options.SentinelUsername, options.SentinelPassword = options.Username, options.Password
	for _, change := range changes {
		change(options)
	}
	client := redis.NewFailoverClusterClient(options)
	s.Cleanup(func() { _ = client.Close() })
	return []redis.UniversalClient{client}
}

func TestReplicaOnlyClientsAreRefused(t *testing.T) {
	t.Parallel()
	s := site{t, redistest.NewSentinel(t)}

	s.run("FailoverClusterClient", func(s site) {
		system, _ := redistest.NewSystem(s)
		_, err := lockactor.New(system, s.failoverCluster(func(o *redis.FailoverOptions) { o.ReplicaOnly = true })[0])
		s.wantRefusal(err, "replica-only")
	})
	// These two look like any other Client until the server answers.
	for name, clients := range map[string][]redis.UniversalClient{
		"FailoverClient": s.clients(func(o *redis.UniversalOptions) { o.ReadOnly = true }),
		"Client":         s.topology.Servers()[1].NewClients(),
	} {
		s.run(name, func(s site) {
			_, err := s.processOn(clients).Lock(s.bounded(), "k")
			s.wantRefusal(err, "replica-only")
		})
	}
}
