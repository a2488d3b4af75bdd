package conformance

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// onEveryClient runs a test on each kind of client, in parallel.
func onEveryClient(t *testing.T, test func(site)) {
	t.Parallel()
	for _, kind := range []redistest.Kind{redistest.KindSingle, redistest.KindSentinel, redistest.KindCluster, redistest.KindQuorum} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, kind)
			s.forbidFailover()
			test(s)
		})
	}
}

// block runs twenty pipelines on each client, which wait for an empty list for the given seconds, or with 0 for ever.
func block(clients []redis.UniversalClient, seconds float64) *sync.WaitGroup {
	var pipelines sync.WaitGroup
	for _, client := range clients {
		for range 20 {
			pipelines.Go(func() {
				pipe := client.Pipeline()
				pipe.Do(background, "blpop", shardTag+"empty", seconds)
				_, _ = pipe.Exec(background)
			})
		}
	}
	return &pipelines
}

func TestSilentlyDroppedConnectionsCostOneTimeout(t *testing.T) {
	redistest.Slow(t)
	onEveryClient(t, func(s site) {
		const readTimeout, ttl = 3 * time.Second, 10 * time.Second
		var servers []string // but no sentinel, whose connections are go-redis's own
		for _, server := range s.topology.Servers() {
			servers = append(servers, server.Addr())
		}
		link := redistest.NewLink(s, servers...)
		clients := s.clients(redistest.Through(link), func(o *redis.UniversalOptions) { o.ReadTimeout = readTimeout })
		p := s.processOn(clients, lockactor.WithTTL(ttl))
		defer link.Reset()

		// The application fills the client's pool, and locks on a slow link open what they can.
		block(clients, 0.2).Wait()
		link.Delay(100 * time.Millisecond)
		l := s.ledger()
		stop := l.stream("busy", 20*time.Millisecond, p)
		time.Sleep(2 * time.Second)
		stop()
		link.Delay(0)
		for _, hold := range l.holds() {
			p.unlock(hold)
		}
		hold := p.lock(shardTag + "held")

		link.Forget()
		dropped := time.Now()
		p.visit(shardTag + "after")
		if took := time.Since(dropped); took > 2*readTimeout {
			s.Errorf("Lock took %v, with a read timeout of %v", took, readTimeout)
		}
		s.wantKept(time.Until(dropped.Add(ttl+time.Second)), hold)
	})
}

func TestHoldSurvivesTheApplicationsBlockingPipelines(t *testing.T) {
	onEveryClient(t, func(s site) {
		clients := s.clients(patient, func(o *redis.UniversalOptions) { o.PoolSize = 4 })
		p := s.processOn(clients, lockactor.WithTTL(healTTL))
		hold := p.lock(shardTag + "held")
		p.settle() // so that no connection is busy, and missed
		block(clients, 0)
		s.wantKept(healTTL*3/2, hold)
		p.visit(shardTag + "other")
	})
}

// Whatever the library reads about a server is out of date by the time it arrives.
func TestSlowLinkServesFromTheFirstCall(t *testing.T) {
	onEveryClient(t, func(s site) {
		p, link := s.linked(lockactor.WithTTL(defaultTTL))
		link.Delay(60 * time.Millisecond)
		p.wantServed(2 * time.Second)
		p.wantPauses(0)
	})
}

func TestDialsThatHang(t *testing.T) {
	redistest.Slow(t)
	onEveryClient(t, func(s site) {
		s.run("CostNothingWhileAConnectionLives", func(s site) {
			p, link := s.linked(lockactor.WithTTL(healTTL))
			p.settle()
			hold := p.lock(shardTag + "held")
			link.HangDials(true)
			p.wantServed(healTTL * 5 / 4)
			s.wantKept(0, hold)
			p.unlock(hold)
		})
		s.run("HoldUpNoCallerAndAreGivenUp", func(s site) {
			const ttl = 12 * time.Second
			p, link := s.linked(lockactor.WithTTL(ttl))
			hold, since := p.lock(shardTag+"kept"), time.Now()
			link.HangDials(true)
			link.Reset()
			ctx, cancel := context.WithTimeout(background, 500*time.Millisecond)
			defer cancel()
			_, err := p.Lock(ctx, shardTag+"given up")
			s.wantError(err, context.DeadlineExceeded)

			link.HangDials(false)
			p.visit(shardTag + "after")
			s.wantKept(time.Until(since.Add(ttl+time.Second)), hold)
		})
	})
}

// A hook calls one function wherever go-redis lets a user in.
type hook func(place string, cmds ...redis.Cmder)

func (h hook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		h("dial")
		return next(ctx, network, addr)
	}
}

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h("command", cmd)
		return next(ctx, cmd)
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h("before", cmds...)
		defer h("after", cmds...)
		return next(ctx, cmds)
	}
}

// hooked returns clients on which h sees every command, which on a cluster takes a hook on each node.
func (s site) hooked(h hook, options ...redistest.ClientOption) []redis.UniversalClient {
	clients := s.clients(options...)
	for _, client := range clients {
		if cluster, ok := client.(*redis.ClusterClient); ok {
			cluster.OnNewNode(func(node *redis.Client) { node.AddHook(h) })
		} else {
			client.AddHook(h)
		}
	}
	return clients
}

func mentions(cmds []redis.Cmder, name string) bool {
	return slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool {
		return slices.ContainsFunc(cmd.Args(), func(arg any) bool { return arg == prefix+name })
	})
}

func TestHookThatPanicsFailsOnlyItsCall(t *testing.T) {
	onEveryClient(t, func(s site) {
		for _, where := range []string{"before", "after"} {
			s.run(where, func(s site) {
				name := shardTag + where
				var armed atomic.Bool
				var panics atomic.Int32
				p := s.processOn(s.hooked(func(place string, cmds ...redis.Cmder) {
					if place == where && armed.Load() && mentions(cmds, name) {
						panics.Add(1)
						panic("the hook is broken")
					}
				}), lockactor.WithTTL(healTTL))
				hold := p.lock(name + " held")

				armed.Store(true)
				err := p.try(name)
				armed.Store(false)
				if panics.Load() == 0 || errors.Is(err, context.DeadlineExceeded) {
					s.Fatalf("TryLock returned %v after %d panics", err, panics.Load())
				}
				p.visit(name)
				s.wantKept(healTTL*5/4, hold)
			})
		}
	})
}

func TestHookThatPanicsInARenewalCostsNoHold(t *testing.T) {
	onEveryClient(t, func(s site) {
		const name = shardTag + "held"
		var armed atomic.Bool
		p := s.processOn(s.hooked(func(place string, cmds ...redis.Cmder) {
			if place == "before" && mentions(cmds, name) && armed.Swap(false) {
				panic("the hook is broken")
			}
		}), lockactor.WithTTL(healTTL))
		hold := p.lock(name)
		armed.Store(true)
		s.wantKept(healTTL*5/4, hold)
		equal(s, "the hook has yet to panic", armed.Load(), false)
	})
}

func TestHookThatBlocksHoldsUpNoOtherLock(t *testing.T) {
	onEveryClient(t, func(s site) {
		const name = shardTag + "stuck"
		var calls atomic.Int32
		servers, unblock := int32(len(s.primaries(name))), make(chan struct{})
		defer close(unblock)
		p := s.processOn(s.hooked(func(place string, cmds ...redis.Cmder) {
			if place == "before" && mentions(cmds, name) && calls.Add(1) <= servers {
				<-unblock
			}
		}), lockactor.WithTTL(healTTL))
		hold := p.lock(shardTag + "held")

		ctx, cancel := context.WithCancel(background)
		answer := make(chan error, 1)
		go func() { answer <- p.Do(ctx, name, func(context.Context) error { return nil }) }()
		redistest.Eventually(s, "the hook blocks", func() bool { return calls.Load() >= servers })
		s.wantKept(healTTL*5/4, hold)
		p.visit(shardTag + "other")
		cancel()
		if err := redistest.Receive(s, "the stuck call", answer); err != nil { // a second attempt may have succeeded
			s.wantError(err, context.Canceled)
		}
	})
}

func TestClusterNodeMetThroughMovedAndThenRemoved(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	cluster := redistest.NewCluster(t)
	s := site{t, cluster}
	var hooked, dials atomic.Int64
	var watched atomic.Pointer[redistest.Server]
	p := s.processOn(s.hooked(func(_ string, cmds ...redis.Cmder) {
		if mentions(cmds, shardTag+"moved") {
			hooked.Add(1)
		}
	}, redistest.Through(redistest.NewLink(t)), func(o *redis.UniversalOptions) {
		dial := o.Dialer
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if node := watched.Load(); node != nil && addr == node.Addr() {
				dials.Add(1)
			}
			return dial(ctx, network, addr)
		}
	}), lockactor.WithTTL(defaultTTL))
	p.settle()
	hold := p.lock(shardTag + "held") // so that the Locker is never idle

	home, node := s.shardPrimary(), cluster.AddPrimary()
	watched.Store(node)
	cluster.BeginMigrationTo(prefix+shardTag, node).Finish()
	redistest.Eventually(s, "the user's hook sees the new node's locks", func() bool {
		p.visit(shardTag + "moved")
		return hooked.Load() > 0
	})

	s.configure(node, "cluster-allow-replica-migration", "no")
	cluster.BeginMigrationTo(prefix+shardTag, home).Finish()
	p.visit(shardTag + "back")
	id, err := node.Admin().Do(background, "cluster", "myid").Text()
	s.must(err)
	node.Kill()
	for _, server := range cluster.Servers() {
		server.Admin().ClusterForget(background, id) // from 7.2 on, one node tells the others
	}
	redistest.Eventually(s, "nothing dials the removed node", func() bool {
		before := dials.Load()
		p.visit(shardTag + "later")
		s.wantKept(3*time.Second, hold)
		return dials.Load() == before
	})
	s.wantKept(0, hold)
}

func TestIdleLockersKeepNoConnections(t *testing.T) {
	redistest.Slow(t)
	onEveryClient(t, func(s site) {
		const lockers = 30
		link := redistest.NewLink(s)
		clients := s.clients(redistest.Through(link))
		busy := s.process(lockactor.WithTTL(defaultTTL))
		hold := busy.lock(shardTag + "held")
		var idle *process
		for range lockers {
			idle = s.processOn(clients, lockactor.WithTTL(defaultTTL))
			idle.visit(shardTag + "k")
		}
		redistest.Eventually(s, "only the client's own connections are left", func() bool {
			return link.Conns() < lockers/2 && s.subscribers(s.shardPrimary()) <= 1
		})
		equal(s, "subscriptions, of the Locker that holds a lock", s.subscribers(s.shardPrimary()), 1)

		next := idle.ask(shardTag + "held")
		redistest.Eventually(s, "the idle Locker listens again", func() bool { return s.subscribers(s.shardPrimary()) == 2 })
		busy.unlock(hold)
		s.wantAbove(idle.granted(next).Fence(), hold.Fence())
		idle.wantPauses(0)
	})
}
