package lockactor_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

const (
	prefix   = "redis_lock:"
	key      = "order:42"
	redisKey = prefix + key

	// shortTTL is soon waited out, yet survives the pauses of a busy machine.
	shortTTL = 1500 * time.Millisecond
)

var (
	shortLease = lockactor.WithTTL(shortTTL)
	// Under longLease, no renewal or expiry can come to a test's rescue.
	longLease = lockactor.WithTTL(time.Hour)
)

func TestMain(m *testing.M) {
	// Parallel tests mostly wait for leases; those that keep the cores busy run alone.
	redistest.TestsPerCore(8, 3)
	m.Run()
}

// A process is a Locker with a client and an actor system of its own, as another machine would have.
type process struct {
	*lockactor.Locker
	t      *testing.T
	server *redistest.Server
	admin  *redis.Client
	client redis.UniversalClient
	link   *redistest.Link // nil if the test brought the client
	system *actor.ActorSystem
	logs   *redistest.Logs
}

// start returns the first process on a new server.
func start(t *testing.T, options ...lockactor.Option) *process {
	t.Helper()
	return join(t, redistest.NewServer(t), options...)
}

// startPatient is start with a client that never gives up on a reply.
func startPatient(t *testing.T, options ...lockactor.Option) *process {
	t.Helper()
	return joinTuned(t, redistest.NewServer(t), func(o *redis.UniversalOptions) { o.ReadTimeout = time.Hour }, options...)
}

// peer returns another process on the same server.
func (p *process) peer(options ...lockactor.Option) *process {
	p.t.Helper()
	return join(p.t, p.server, options...)
}

// join returns a process that reaches server over a link of its own.
func join(t *testing.T, server *redistest.Server, options ...lockactor.Option) *process {
	t.Helper()
	return joinTuned(t, server, func(*redis.UniversalOptions) {}, options...)
}

func joinTuned(t *testing.T, server *redistest.Server, tune redistest.ClientOption, options ...lockactor.Option) *process {
	t.Helper()
	link := redistest.NewLink(t)
	p := joinWith(t, server, server.NewClient(tune, redistest.Through(link)), options...)
	p.link = link
	return p
}

func joinWith(t *testing.T, server *redistest.Server, client redis.UniversalClient, options ...lockactor.Option) *process {
	t.Helper()
	system, logs := redistest.NewSystem(t)
	p := joinIn(t, system, server, client, options...)
	p.logs = logs
	return p
}

func joinIn(t *testing.T, system *actor.ActorSystem, server *redistest.Server, client redis.UniversalClient, options ...lockactor.Option) *process {
	t.Helper()
	locks, err := lockactor.New(system, client, slices.Concat([]lockactor.Option{longLease}, options)...)
	must(t, err)
	t.Cleanup(func() { _ = locks.Close(t.Context()) }) // that context has ended, so leftover holds are not awaited
	return &process{Locker: locks, t: t, server: server, admin: server.Admin(), client: client, system: system}
}

// lock takes keys as a new owner.
func (p *process) lock(keys ...string) *lockactor.Hold {
	p.t.Helper()
	return p.lockUnder(p.t.Context(), keys...)
}

func (p *process) lockUnder(ctx context.Context, keys ...string) *lockactor.Hold {
	p.t.Helper()
	return p.ask(ctx, keys...).granted()
}

// try returns TryLock's error, and keeps nothing.
func (p *process) try(ctx context.Context, key string) error {
	hold, err := p.TryLock(ctx, key)
	if err != nil {
		return err
	}
	return hold.Unlock()
}

// warmUp opens the connections and loads the lock script, so that a trap meets a command that will run.
func (p *process) warmUp() {
	p.t.Helper()
	must(p.t, p.lock("warm-up").Unlock())
}

// subscribe gets a new process past the early renewal that follows its subscription.
func (p *process) subscribe() {
	p.t.Helper()
	const name = "subscribe"
	renewals := p.link.Record(renewalOf(prefix + name))
	hold := p.lock(name)
	redistest.Eventually(p.t, "the first hold is renewed", func() bool { return len(renewals.Commands()) > 0 })
	must(p.t, hold.Unlock())
}

// A request is a call of Lock or LockAll on a goroutine of its own.
type request struct {
	t    *testing.T
	done chan struct{}
	hold *lockactor.Hold
	err  error
}

func (p *process) ask(ctx context.Context, keys ...string) *request {
	r := &request{t: p.t, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		if len(keys) == 1 {
			r.hold, r.err = p.Lock(ctx, keys[0])
		} else {
			r.hold, r.err = p.LockAll(ctx, keys...)
		}
	}()
	return r
}

// queue asks for key, and returns once the call has its place among the local waiters.
func (p *process) queue(ctx context.Context, key string) *request {
	p.t.Helper()
	before := p.state(key).Waiting
	r := p.ask(ctx, key)
	p.awaitCallers(key, before+1)
	return r
}

func (r *request) granted() *lockactor.Hold {
	r.t.Helper()
	redistest.Receive(r.t, "the grant", r.done)
	must(r.t, r.err)
	return r.hold
}

func (r *request) failsWith(want error) {
	r.t.Helper()
	redistest.Receive(r.t, "the refusal", r.done)
	wantError(r.t, r.err, want)
}

func (r *request) stillWaits() {
	r.t.Helper()
	select {
	case <-r.done:
		r.t.Fatalf("the call returned (error: %v), want it to wait", r.err)
	default:
	}
}

func (p *process) state(key string) lockactor.KeyState {
	p.t.Helper()
	states, err := p.Snapshot(p.t.Context())
	must(p.t, err)
	for _, state := range states {
		if state.Key == key {
			return counts(state)
		}
	}
	return lockactor.KeyState{}
}

// counts leaves out the ages and the place.
func counts(state lockactor.KeyState) lockactor.KeyState {
	state.HeldFor, state.LongestWait, state.TakenAt = 0, 0, ""
	return state
}

// inspect asks about the usual key.
func (p *process) inspect() lockactor.Info {
	p.t.Helper()
	info, err := p.Inspect(p.t.Context(), key)
	must(p.t, err)
	return info
}

func (p *process) lockedKeys() []string {
	p.t.Helper()
	var keys []string
	for key, err := range p.Keys(p.t.Context()) {
		must(p.t, err)
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// value returns what Redis has under a lock's name, or "" if it has nothing.
func (p *process) value(key string) string {
	p.t.Helper()
	values, err := p.admin.MGet(p.t.Context(), prefix+key).Result()
	must(p.t, err)
	value, _ := values[0].(string)
	return value
}

func (p *process) awaitCallers(key string, n int) {
	p.t.Helper()
	redistest.Eventually(p.t, "the callers wait", func() bool { return p.state(key).Waiting == n })
}

// awaitProcesses waits until n processes are in the queue that Redis keeps for the usual key.
func (p *process) awaitProcesses(n int) {
	p.t.Helper()
	redistest.Eventually(p.t, "the processes wait", func() bool { return len(p.inspect().Waiting) == n })
}

func (p *process) awaitSubscribers(n int) {
	p.t.Helper()
	redistest.Eventually(p.t, "the processes listen for wake-ups", func() bool {
		return len(p.admin.PubSubChannels(p.t.Context(), "*").Val()) == n
	})
}

// awaitLog waits for a record with all the parts, and checks that there is only one.
func (p *process) awaitLog(parts ...string) {
	p.t.Helper()
	redistest.Eventually(p.t, "the process logs", func() bool { return len(p.logs.Lines(parts...)) > 0 })
	wantEqual(p.t, "such log records", len(p.logs.Lines(parts...)), 1)
}

// redisKeys returns every key on the server but the one fence mark and the one history, which stay for good.
func (p *process) redisKeys() []string {
	p.t.Helper()
	keys, err := p.admin.Keys(p.t.Context(), "*").Result()
	must(p.t, err)
	for _, stays := range []string{"~actorlock~fence", "~actorlock~history"} {
		if i := slices.IndexFunc(keys, func(key string) bool { return strings.Contains(key, stays) }); i >= 0 {
			keys = slices.Delete(keys, i, i+1)
		}
	}
	return keys
}

// actors counts the actors in the process's system, less those of an unused system.
func (p *process) actors() int {
	count := func(system *actor.ActorSystem) (n int) {
		for _, shard := range system.ProcessRegistry.LocalPIDs.LocalPIDs {
			n += shard.Count()
		}
		return n
	}
	return count(p.system) - count(unusedSystem())
}

func (p *process) awaitNothingLeft() {
	p.t.Helper()
	redistest.Eventually(p.t, "no actor is left", func() bool { return p.actors() == 0 })
	redistest.Eventually(p.t, "no key is left", func() bool { return len(p.redisKeys()) == 0 })
}

// takeAway frees a held key by force, and its holder hears of it without waiting for a renewal.
func (p *process) takeAway(key string) {
	p.t.Helper()
	must(p.t, p.admin.Del(p.t.Context(), prefix+key).Err())
	redistest.Eventually(p.t, "the holder checks its key", func() bool {
		p.link.ResetSubscribers()
		return len(p.logs.Lines("lost a lock", key)) > 0
	})
}
