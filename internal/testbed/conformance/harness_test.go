package conformance

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

const (
	prefix   = "redis_lock:"
	markStem = "~actorlock~fence"

	// never outlasts every wait. As the usual lease and timeout, it lets no test
	// pass because something ran out.
	never    = 4 * redistest.Patience
	shortTTL = 2 * time.Second
)

var (
	background   = context.Background()
	permanentKey = regexp.MustCompile(`~actorlock~(fence|history|replicas)\{`)
)

func TestMain(m *testing.M) {
	redistest.TestsPerCore(12, 6)
	// A go-redis pool that cannot dial sleeps for a second between tries, even once it is closed.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// A site is a topology as one test uses it.
type site struct {
	*testing.T
	topology redistest.Topology
}

func (s site) isQuorum() bool { return s.topology.Endpoint().Kind == redistest.KindQuorum }

func (s site) run(name string, test func(site)) {
	s.Run(name, func(t *testing.T) { test(site{t, s.topology}) })
}

// clients stay open as long as the topology, since a quorum's slowest member may get its releases after Close.
func (s site) clients(options ...redistest.ClientOption) []redis.UniversalClient {
	return s.topology.NewClients(options...)
}

// patient keeps a client from giving up on a server that does not answer.
func patient(o *redis.UniversalOptions) { o.ReadTimeout, o.DialTimeout = never, never }

// primaries returns the servers that have a say in a lock.
func (s site) primaries(name string) []*redistest.Server {
	if s.isQuorum() {
		return s.topology.Servers()
	}
	return []*redistest.Server{s.topology.Primary(prefix + name)}
}

// leftovers returns every key on every server, except those that are meant to stay.
func (s site) leftovers() (keys []string) {
	for _, server := range s.topology.Servers() {
		found, err := server.Admin().Keys(background, "*").Result()
		s.must(err)
		keys = append(keys, found...)
	}
	return slices.DeleteFunc(keys, permanentKey.MatchString)
}

func (s site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// wantError checks that err wraps target, unless that is nil, and has all the parts.
func (s site) wantError(err, target error, parts ...string) {
	s.Helper()
	lacks := func(part string) bool { return !strings.Contains(err.Error(), part) }
	if err == nil || (target != nil && !errors.Is(err, target)) || slices.ContainsFunc(parts, lacks) {
		s.Fatalf("got error %v, want %v with %q", err, target, parts)
	}
}

// wantRefusal checks for an error of configuration, as opposed to an outage.
func (s site) wantRefusal(err error, parts ...string) {
	s.Helper()
	s.wantError(err, nil, parts...)
	if errors.Is(err, lockactor.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) {
		s.Fatalf("got an outage, want a refusal: %v", err)
	}
}

func (s site) wantAbove(later, earlier int64) {
	s.Helper()
	if later <= earlier {
		s.Fatalf("fence %d came after %d", later, earlier)
	}
}

// wantKept watches holds for a while, and fails as soon as one ends.
func (s site) wantKept(duration time.Duration, holds ...*lockactor.Hold) {
	s.Helper()
	for end, over := time.Now().Add(duration), false; !over; time.Sleep(10 * time.Millisecond) {
		over = time.Now().After(end)
		for _, hold := range holds {
			if err := context.Cause(hold.Context()); err != nil {
				s.Fatalf("the hold ended: %v", err)
			}
		}
	}
}

func (s site) awaitEnd(hold *lockactor.Hold, cause error) {
	s.Helper()
	redistest.Receive(s, "the hold to end", hold.Context().Done())
	s.wantError(context.Cause(hold.Context()), cause)
}

func equal[V comparable](s site, what string, got, want V) {
	s.Helper()
	if got != want {
		s.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// bounded returns a context that only a failing test uses up.
func (s site) bounded() context.Context {
	ctx, cancel := context.WithTimeout(background, redistest.Patience)
	s.Cleanup(cancel)
	return ctx
}

// A process has its own actor system, clients and Locker, so it shares only Redis with the others.
type process struct {
	*lockactor.Locker
	site   site
	system *actor.ActorSystem
	logs   *redistest.Logs
}

func (s site) process(options ...lockactor.Option) *process {
	s.Helper()
	return s.processOn(s.clients(), options...)
}

func (s site) processOn(clients []redis.UniversalClient, options ...lockactor.Option) *process {
	s.Helper()
	p := &process{site: s}
	p.system, p.logs = redistest.NewSystem(s)
	options = append([]lockactor.Option{lockactor.WithTTL(never)}, options...)
	var err error
	if s.isQuorum() {
		p.Locker, err = lockactor.NewQuorum(p.system, clients, options...)
	} else {
		p.Locker, err = lockactor.New(p.system, clients[0], options...)
	}
	s.must(err)
	s.Cleanup(func() {
		patience := redistest.Patience
		if s.Failed() || slices.ContainsFunc(s.topology.Servers(), isDown) {
			patience = 100 * time.Millisecond // the last releases may never finish
		}
		ctx, cancel := context.WithTimeout(background, patience)
		defer cancel()
		_ = p.Close(ctx)
	})
	return p
}

func isDown(server *redistest.Server) bool { return !server.IsUp() }

func (p *process) lock(names ...string) *lockactor.Hold {
	p.site.Helper()
	return p.granted(p.ask(names...))
}

// unlock lets a slow release go on in the background. Whoever locks next shows that it arrived.
func (p *process) unlock(hold *lockactor.Hold) {
	p.site.Helper()
	if err := hold.Unlock(); !errors.Is(err, lockactor.ErrUnavailable) {
		p.site.must(err)
	}
}

// visit locks and unlocks, and returns the fence.
func (p *process) visit(names ...string) int64 {
	p.site.Helper()
	hold := p.lock(names...)
	p.unlock(hold)
	return hold.Fence()
}

// try returns TryLockAll's error, and keeps nothing.
func (p *process) try(names ...string) error {
	hold, err := p.TryLockAll(p.site.bounded(), names...)
	if err == nil {
		p.unlock(hold)
	}
	return err
}

type answer struct {
	hold *lockactor.Hold
	err  error
}

// ask starts to wait for locks.
func (p *process) ask(names ...string) <-chan answer {
	answers := make(chan answer, 1)
	go func() {
		hold, err := p.LockAll(background, names...)
		answers <- answer{hold, err}
	}()
	return answers
}

func (p *process) granted(answers <-chan answer) *lockactor.Hold {
	p.site.Helper()
	a := redistest.Receive(p.site, "a grant", answers)
	p.site.must(a.err)
	p.site.Cleanup(a.hold.Release)
	return a.hold
}

func (p *process) inspect(name string) lockactor.Info {
	p.site.Helper()
	info, err := p.Inspect(p.site.bounded(), name)
	p.site.must(err)
	return info
}

func (p *process) isLocked(name string) bool {
	p.site.Helper()
	locked, err := p.IsLocked(p.site.bounded(), name)
	p.site.must(err)
	return locked
}

func (p *process) awaitQueue(name string, processes int) {
	p.site.Helper()
	redistest.Eventually(p.site, fmt.Sprintf("%d processes wait for %q", processes, name), func() bool {
		return len(p.inspect(name).Waiting) == processes
	})
}

func (p *process) awaitLocalWaiters(keys int) {
	p.site.Helper()
	redistest.Eventually(p.site, fmt.Sprintf("callers wait for %d keys", keys), func() bool {
		states, err := p.Snapshot(background)
		p.site.must(err)
		return len(slices.DeleteFunc(states, func(k lockactor.KeyState) bool { return k.Waiting == 0 })) == keys
	})
}

func (p *process) wantKeys(want ...string) {
	p.site.Helper()
	var got []string
	for name, err := range p.Keys(p.site.bounded()) {
		p.site.must(err)
		got = append(got, name)
	}
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		p.site.Fatalf("Keys: got %.40q, want %.40q", got, want)
	}
}

func numbered(stem string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(stem, i)
	}
	return names
}
