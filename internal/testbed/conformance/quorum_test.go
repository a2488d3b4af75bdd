package conformance

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func newQuorum(t *testing.T, size int) (site, []*redistest.Server) {
	t.Parallel()
	quorum := redistest.NewQuorum(t, size)
	return site{t, quorum}, quorum.Servers()
}

// Neither the clients nor the contended lease time out, so waiting for the minority would fail the test.
func TestQuorumDoesNotWaitForAMinority(t *testing.T) {
	t.Parallel()
	for name, strike := range map[string]func(*redistest.Server, *redistest.Link){
		"Dead":   func(server *redistest.Server, _ *redistest.Link) { server.Kill() },
		"Frozen": func(server *redistest.Server, _ *redistest.Link) { server.Freeze() },
		"Slow":   func(_ *redistest.Server, link *redistest.Link) { link.Delay(never) },
	} {
		t.Run(name, func(t *testing.T) {
			s, servers := newQuorum(t, 3)
			link := redistest.NewLink(t, servers[0].Addr())
			process := func(options ...lockactor.Option) *process {
				return s.processOn(s.clients(patient, redistest.Through(link)), options...)
			}
			a, b, renewing := process(), process(), process(lockactor.WithTTL(shortTTL))
			hold := renewing.lock("held")
			awaitEverywhere(s, "held")
			a.visit("k")

			strike(servers[0], link)
			// go-redis's Close waits for a handshake that is under way, so end those first.
			defer link.Reset()
			defer servers[0].Kill()
			s.contend("k", 3, 10, a, b)
			s.wantKept(shortTTL*5/4, hold)
			s.wantError(a.try("held"), lockactor.ErrBusy)
			equal(s, "locked", a.isLocked("held"), true)
			s.must(b.Close(s.bounded()))
			s.must(a.Close(s.bounded()))
			process().wantKeys("held")
		})
	}
}

// A member that catches up gets each release in the same batch as its acquisition.
func TestQuorumLeavesNothingOnALateMember(t *testing.T) {
	s, servers := newQuorum(t, 3)
	link := redistest.NewLink(t, servers[0].Addr())
	p := s.processOn(s.clients(patient, redistest.Through(link)))
	link.Silence()
	for _, name := range numbered("k", 10) {
		p.visit(name)
		p.visit(name)
	}
	p.lock("last")
	link.Heal()
	awaitEverywhere(s, "last")
	redistest.Eventually(s, "only the last lock is left", func() bool { return len(s.leftovers()) == len(servers) })
}

func awaitEverywhere(s site, name string) {
	s.Helper()
	for _, server := range s.topology.Servers() {
		redistest.Eventually(s, "every member has the lock", func() bool { return has(server, prefix+name) })
	}
}

func has(server *redistest.Server, key string) bool {
	return server.Admin().Exists(background, key).Val() == 1
}

func TestQuorumHoldEndsWithItsMajority(t *testing.T) {
	redistest.Slow(t)
	s, servers := newQuorum(t, 5)
	p := s.process(lockactor.WithTTL(shortTTL))
	overwritten, cutOff := p.lock("overwritten"), p.lock("cut off")
	awaitEverywhere(s, "overwritten")
	s.wantKept(shortTTL, overwritten) // outlasts any renewal that reached a member before the lock did
	for _, server := range servers[:2] {
		s.must(server.Admin().Set(background, prefix+"overwritten", "theirs", 0).Err())
	}
	s.wantKept(shortTTL*5/4, overwritten)
	s.must(servers[2].Admin().Set(background, prefix+"overwritten", "theirs", 0).Err())
	s.awaitEnd(overwritten, lockactor.ErrLost)

	for _, server := range servers[:3] {
		server.Kill()
	}
	s.awaitEnd(cutOff, lockactor.ErrLost)
	s.wantError(p.try("k"), lockactor.ErrUnavailable)

	servers[0].Start()
	s.wantAbove(p.visit("cut off"), cutOff.Fence())
}

func TestQuorumUndoesPartialAcquisitions(t *testing.T) {
	t.Parallel()
	for want, obstruct := range map[error]func(*redistest.Server){
		lockactor.ErrBusy:        func(s *redistest.Server) { s.Admin().Set(background, prefix+"k", "theirs", 0) },
		lockactor.ErrUnavailable: (*redistest.Server).Kill,
	} {
		t.Run(want.Error(), func(t *testing.T) {
			s, servers := newQuorum(t, 3)
			obstruct(servers[0])
			obstruct(servers[1])
			s.wantError(s.process().try("k"), want)
			redistest.Eventually(s, "the third member has granted the lock and is free again", func() bool {
				return mark(servers[2]) > 0 && !has(servers[2], prefix+"k")
			})
		})
	}
}

// Each process is nearest to another member, so the votes split unless something orders them.
func TestQuorumContendersDoNotLivelock(t *testing.T) {
	s, servers := newQuorum(t, 3)
	var processes []*process
	for i := range 6 {
		link := redistest.NewLink(t, servers[i%3].Addr(), servers[(i+1)%3].Addr())
		link.Delay(2 * time.Millisecond)
		processes = append(processes, s.processOn(s.clients(redistest.Through(link))))
	}
	s.contend("k", 1, 10, processes...)
}

// markKey is where a server outside a Redis Cluster keeps its highest fence.
const markKey = prefix + markStem + "{3560}"

func mark(server *redistest.Server) int64 {
	fence, _ := server.Admin().Get(background, markKey).Int64()
	return fence
}

func (s site) wantFenceOnMajority(fence int64, servers ...*redistest.Server) {
	s.Helper()
	if stored := slices.DeleteFunc(servers, func(s *redistest.Server) bool { return mark(s) < fence }); len(stored) < 2 {
		s.Fatalf("fence %d was granted while %d members had it", fence, len(stored))
	}
}

func TestQuorumStoresTheFenceOnAMajority(t *testing.T) {
	s, servers := newQuorum(t, 3)
	p := s.process()
	for _, name := range numbered("k", 20) {
		s.wantFenceOnMajority(p.lock(name).Fence(), servers[0], servers[1], servers[2])
	}
}

func TestQuorumFenceOutlivesTheMemberThatWasAhead(t *testing.T) {
	s, servers := newQuorum(t, 3)
	ahead := time.Now().Add(24 * time.Hour).UnixMicro()
	s.must(servers[0].Admin().Set(background, markKey, ahead, 0).Err())
	servers[2].Kill()
	first := s.process()
	hold := first.lock("k")
	s.wantAbove(hold.Fence(), ahead)
	s.wantFenceOnMajority(hold.Fence(), servers[0], servers[1])
	first.unlock(hold)
	s.must(first.Close(s.bounded()))

	servers[0].Kill()
	servers[2].Start()
	second := s.process()
	s.wantAbove(second.visit("k"), hold.Fence())
	s.contend("k", 3, 10, second, s.process())
}

func TestQuorumRefusesBadMembers(t *testing.T) {
	s, servers := newQuorum(t, 2)
	system, _ := redistest.NewSystem(t)
	a, b := servers[0].NewClient(), servers[1].NewClient()
	_, port, err := net.SplitHostPort(servers[0].Addr())
	s.must(err)
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()

	for name, c := range map[string]struct {
		clients []redis.UniversalClient
		want    string
	}{
		"none":             {nil, "at least one"},
		"nil":              {[]redis.UniversalClient{a, b, nil}, "nil"},
		"a Ring":           {[]redis.UniversalClient{a, b, ring}, "Ring"},
		"one client twice": {[]redis.UniversalClient{a, b, a}, "duplicate"},
		"one server twice": {[]redis.UniversalClient{a, b, servers[0].NewClient()}, "duplicate"},
		"localhost":        {[]redis.UniversalClient{a, b, servers[0].NewClient(at("localhost:" + port))}, "duplicate"},
	} {
		s.run(name, func(s site) {
			_, err := lockactor.NewQuorum(system, c.clients)
			s.wantRefusal(err, c.want)
		})
	}
}

func at(addr string) redistest.ClientOption {
	return func(o *redis.UniversalOptions) { o.Addrs = []string{addr} }
}

func TestQuorumCountsAServerWithTwoNamesOnce(t *testing.T) {
	redistest.RequireReal(t)
	s, servers := newQuorum(t, 2)
	alias := redistest.NewLink(t).Proxy(servers[0].Addr())
	p := s.processOn(append(s.clients(), servers[0].NewClient(at(alias))))
	servers[1].Kill()
	for i := range 3 {
		s.wantError(p.try(fmt.Sprint("k", i)), nil, "duplicate server")
	}
	equal(s, "warnings", len(p.logs.Lines("duplicate server")), 1)
}
