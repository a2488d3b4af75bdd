package conformance

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/proxies"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// A hosting is a service, and what its user has set.
type hosting struct {
	service     proxies.Service
	prefix      string
	options     []lockactor.Option
	plainClient bool // even if the service claims to be a cluster
}

// A wayOut is what a user does on reading its word in an error.
type wayOut struct {
	word string
	take func(*hosting)
}

var (
	noReplicas = wayOut{"WithReplicas(0)", func(h *hosting) { h.options = append(h.options, lockactor.WithReplicas(0)) }}
	oneShard   = wayOut{"WithPrefix", func(h *hosting) { h.prefix, h.service.Tags = "{locks}:", proxies.FirstBraces }}
	// The proxy may then route by the first key and check nothing.
	noScriptCheck = wayOut{"script_check_enable", func(h *hosting) { h.service.LiteralKeys, h.service.CrossSlot = false, "" }}
)

func varied(service proxies.Service, change func(*proxies.Service)) proxies.Service {
	change(&service)
	return service
}

var (
	redisCloud      = varied(proxies.RedisSoftware(), func(s *proxies.Service) { s.Missing = []string{"wait"} })
	standardHashing = varied(proxies.RedisSoftware(), func(s *proxies.Service) { s.Tags = proxies.LastBraces })
	recentEnvoy     = varied(proxies.Envoy(), func(s *proxies.Service) {
		s.Missing, s.Unknown = []string{"wait", "subscribe", "client"}, "ERR unknown command '%s', with args beginning with: "
	})
)

func TestServiceWorksOrNamesTheWayOut(t *testing.T) {
	t.Parallel()
	unsharded := func(s *proxies.Service) { s.Shards = 1 }
	for name, c := range map[string]struct {
		hosting
		needs []wayOut
	}{
		"Serverless":            {hosting{service: proxies.Serverless()}, []wayOut{noReplicas}},
		"ServerlessPlainClient": {hosting{service: proxies.Serverless(), plainClient: true}, []wayOut{noReplicas}},
		"RedisSoftware":         {hosting{service: proxies.RedisSoftware()}, nil},
		"StandardHashing":       {hosting{service: standardHashing}, nil},
		"StandardHashingTagged": {hosting{service: standardHashing, prefix: "{locks}:"}, nil},
		"RedisCloudWithoutWAIT": {hosting{service: redisCloud}, []wayOut{noReplicas}},
		"Upstash":               {hosting{service: proxies.Upstash()}, nil},
		"Tair":                  {hosting{service: proxies.Tair()}, []wayOut{noScriptCheck, noReplicas, oneShard}},
		"Envoy":                 {hosting{service: proxies.Envoy()}, []wayOut{noReplicas, oneShard}},
		"EnvoyOneShard":         {hosting{service: varied(proxies.Envoy(), unsharded)}, []wayOut{noReplicas}},
		"EnvoyWithINFO":         {hosting{service: recentEnvoy}, []wayOut{oneShard}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for h, left := c.hosting, c.needs; ; {
				s := h.start(t)
				err := s.firstLock()
				if err == nil {
					s.worksAsALock()
					equal(s.site, "ways out that were not needed", len(left), 0)
					return
				}
				i := slices.IndexFunc(left, func(w wayOut) bool { return strings.Contains(err.Error(), w.word) })
				if i < 0 {
					t.Fatalf("the refusal names no way out that is left: %v", err)
				}
				t.Logf("taking %s after: %v", left[i].word, err)
				left[i].take(&h)
				left = slices.Concat(left[:i], left[i+1:])
			}
		})
	}
}

func TestServiceThatCannotWorkSaysWhy(t *testing.T) {
	t.Parallel()
	noTime := varied(proxies.Serverless(), func(s *proxies.Service) { s.NotInScripts = []string{"info", "time"} })
	unreplicated := []lockactor.Option{lockactor.WithReplicas(0)}
	for name, c := range map[string]struct {
		hosting
		word string
	}{
		"Twemproxy":         {hosting{service: proxies.Twemproxy()}, "HELLO"}, // with which go-redis always greets
		"NoTIMEInScripts":   {hosting{service: noTime, options: unreplicated}, "TIME"},
		"HashTagsAreOff":    {hosting{service: proxies.Envoy(), prefix: "{locks}:", options: unreplicated}, "hash tag"},
		"ReplicasButNoWAIT": {hosting{service: redisCloud, options: []lockactor.Option{lockactor.WithReplicas(1)}}, "WAIT"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := c.start(t)
			s.wantRefusal(s.firstLock(), c.word)
		})
	}
}

// Standard hashing may put such a lock and its side keys in different slots.
func TestBracesInANameWorkOrAreRefused(t *testing.T) {
	t.Parallel()
	s := hosting{service: standardHashing}.start(t)
	a, b := s.hosted(), s.hosted()
	for _, name := range []string{"{user}:1", "{a}{b}", "{a}b}", "{}a", "}a{", "a{", "a}"} {
		hold, err := a.Lock(s.bounded(), name)
		if err != nil {
			s.wantRefusal(err, "braces")
			continue
		}
		s.wantExcluded(b, name)
		a.unlock(hold)
	}
	a.visit("plain")
	s.awaitNothingLeft()
}

func TestServiceGrantsNothingThatItsReplicaLacks(t *testing.T) {
	t.Parallel()
	replicated := func(s *proxies.Service) { s.Shards, s.Replicated = 1, true }
	for name, service := range map[string]proxies.Service{
		"RedisSoftware": proxies.RedisSoftware(),
		"Upstash":       proxies.Upstash(),
		"Envoy":         varied(proxies.Envoy(), replicated),
		"EnvoyWithINFO": varied(recentEnvoy, replicated),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := hosting{service: service}.start(t)
			s.proxy.CutReplication()
			for _, p := range []*process{s.hosted(), s.hosted(lockactor.WithReplicas(1))} {
				if err := p.try("k"); err == nil || !strings.Contains(strings.ToLower(err.Error()), "replica") {
					t.Fatalf("got error %v, want one about the replica", err)
				}
				s.must(p.Close(s.bounded()))
			}
		})
	}
}

// The checks before a first Lock take several round trips, and a hosted service may be far away.
func TestFirstLockOnADistantServer(t *testing.T) {
	t.Parallel()
	s, link := site{t, redistest.NewRealServer(t)}, redistest.NewLink(t)
	link.Delay(75 * time.Millisecond)
	s.must(s.processOn(s.clients(redistest.Through(link))).try("k"))
}

func TestCrossSlotInOtherWords(t *testing.T) {
	t.Parallel()
	for _, words := range []string{"ERR eval/evalsha command keys must be in same slot", "ERR 'EVAL' command keys must in same slot"} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			hosting{service: proxies.Service{Shards: 1, Tags: proxies.FirstBraces, CrossSlot: words}}.start(t).worksAsALock()
		})
	}
}

func TestQuorumMembersWithoutARunIDAreDistinct(t *testing.T) {
	t.Parallel()
	var clients []redis.UniversalClient
	for range 3 {
		member := proxies.New(t, proxies.Service{Shards: 1, Info: proxies.ReplaceField("run_id", "0")})
		clients = append(clients, member.NewClients()...)
	}
	s := site{T: t}
	system, _ := redistest.NewSystem(t)
	locks, err := lockactor.NewQuorum(system, clients)
	s.must(err)
	defer locks.Close(s.bounded())
	for _, name := range numbered("k", 20) {
		s.must(locks.Do(s.bounded(), name, func(context.Context) error { return nil }))
	}
}

// A hostedSite is a running hosting.
type hostedSite struct {
	site
	hosting
	proxy *proxies.Proxy
	plain redis.UniversalClient // for commands without a Locker
}

func (h hosting) start(t *testing.T) hostedSite {
	if h.prefix == "" {
		h.prefix = prefix
	}
	proxy := proxies.New(t, h.service)
	return hostedSite{site{t, proxy}, h, proxy, proxy.NewClients()[0]}
}

func (s hostedSite) hosted(options ...lockactor.Option) *process {
	s.Helper()
	endpoint := s.proxy.Endpoint()
	if s.plainClient {
		endpoint.Kind = redistest.KindSingle
	}
	options = slices.Concat(s.options, options, []lockactor.Option{lockactor.WithPrefix(s.prefix)})
	return s.processOn(endpoint.NewClients(s), options...)
}

// firstLock returns what the first Lock of a process does, which must not depend on the shard of its key.
func (s hostedSite) firstLock() (err error) {
	s.Helper()
	for i, name := range numbered("first ", 4) {
		p := s.hosted(lockactor.WithMaxOutage(redistest.Patience / 3))
		got := p.Do(s.bounded(), name, func(context.Context) error { return nil })
		if i > 0 && (got == nil) != (err == nil) {
			s.Fatalf("the first Lock of one key gave %v, and of another %v", err, got)
		}
		if err = got; err != nil {
			s.wantRefusal(err)
		}
		s.must(p.Close(s.bounded()))
	}
	s.awaitNothingLeft()
	return err
}

func (s hostedSite) worksAsALock() {
	s.Helper()
	a, b := s.hosted(), s.hosted()

	// These are renewed together while the rest goes on.
	const ttl = 3 * shortTTL
	renewer, many := s.hosted(lockactor.WithTTL(ttl)), numbered("many ", 16)
	kept := renewer.lock(many...)
	firstLease := time.Now().Add(ttl)

	for _, name := range numbered("one ", 4) {
		hold := a.lock(name)
		s.wantExcluded(b, name)
		a.unlock(hold)
		s.wantAbove(b.visit(name), hold.Fence())

		redistest.Eventually(s, "SET NX gets the free lock", func() bool { return s.plain.SetNX(background, s.prefix+name, "plain", never).Val() })
		s.wantError(a.try(name), lockactor.ErrBusy)
		equal(s.site, "IsLocked under SET NX", a.isLocked(name), true)
		s.must(s.plain.Del(background, s.prefix+name).Err())
		equal(s.site, "IsLocked when free", a.isLocked(name), false)
	}
	newStandoff("standoff", a, b).resolve()
	s.contend("contended", 3, 10, a, b)
	s.deadlockEnds(a, b)

	broken := renewer.lock("broken")
	s.must(b.Break(s.bounded(), b.inspect("broken")))
	s.awaitEnd(broken, lockactor.ErrLost)
	s.wantAbove(b.visit("broken"), broken.Fence())
	broken.Release()

	s.wantKept(time.Until(firstLease), kept)
	for _, name := range many {
		s.wantExcluded(b, name)
	}
	switch {
	case slices.Contains(s.service.Missing, "scan"):
		var last error
		for _, err := range b.Keys(s.bounded()) {
			last = err
		}
		s.wantRefusal(last, "scan")
	case s.service.Shards == 1: // the stand-in scans only its first shard
		b.wantKeys(many...)
	}
	renewer.unlock(kept)
	s.awaitNothingLeft()
}

// wantExcluded checks that a held lock shows, and keeps out both a rival and SET NX.
func (s hostedSite) wantExcluded(rival *process, name string) {
	s.Helper()
	s.wantError(rival.try(name), lockactor.ErrBusy)
	equal(s.site, "IsLocked of "+name, rival.isLocked(name), true)
	entered, err := s.plain.SetNX(background, s.prefix+name, "plain", never).Result()
	s.must(err)
	equal(s.site, "SET NX of "+name, entered, false)
}

func (s site) awaitNothingLeft() {
	s.Helper()
	var left []string
	defer func() {
		if len(left) > 0 {
			s.Logf("left: %q", left)
		}
	}()
	redistest.Eventually(s, "nothing is left", func() bool {
		left = s.leftovers()
		return len(left) == 0
	})
}
