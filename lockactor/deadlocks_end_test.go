package lockactor_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// longEnough is how long a wait must last to show that it is not taken for a deadlock.
const longEnough = 4 * time.Second

// A tangle is callers that each hold something, wait for more, and then unlock it all.
type tangle struct {
	t        *testing.T
	callers  int
	outcomes chan error
}

func newTangle(t *testing.T) *tangle { return &tangle{t: t, outcomes: make(chan error, 100)} }

func (g *tangle) wait(locks *lockactor.Locker, under *lockactor.Hold, keys ...string) {
	g.callers++
	go func() {
		err := locks.DoAll(under.Context(), keys, nothing)
		if unlocked := under.Unlock(); unlocked != nil {
			err = fmt.Errorf("the caller's own hold was not left alone: %w", unlocked)
		}
		g.outcomes <- err
	}()
}

// ends waits for every caller, and returns the errors of the victims.
func (g *tangle) ends(victims int) (errs []error) {
	g.t.Helper()
	for range g.callers {
		if err := redistest.Receive(g.t, "a caller to finish", g.outcomes); err != nil {
			wantError(g.t, err, lockactor.ErrDeadlock)
			errs = append(errs, err)
		}
	}
	if len(errs) != victims {
		g.t.Fatalf("%d callers failed, want %d: %v", len(errs), victims, errors.Join(errs...))
	}
	return errs
}

func (g *tangle) lasts() {
	g.t.Helper()
	select {
	case err := <-g.outcomes:
		g.t.Fatalf("a caller returned (error: %v), want it to wait", err)
	case <-time.After(longEnough):
	}
}

func take(t *testing.T, locks *lockactor.Locker, key string) *lockactor.Hold {
	t.Helper()
	hold, err := locks.Lock(timeout(t, redistest.Patience), key)
	must(t, err)
	return hold
}

// awaitLongWaits waits until n processes have published a long wait for key.
func (p *process) awaitLongWaits(key string, n int) {
	p.t.Helper()
	redistest.Eventually(p.t, "the long waits are published", func() bool {
		info, err := p.Inspect(p.t.Context(), key)
		return err == nil && len(info.LongWaits) == n
	})
}

// ring has each of n callers hold a key and wait for the next one's.
func (g *tangle) ring(name string, n int, lockers ...*lockactor.Locker) {
	holds := make([]*lockactor.Hold, n)
	for i := range holds {
		holds[i] = take(g.t, lockers[i%len(lockers)], name+strconv.Itoa(i))
	}
	for i, hold := range holds {
		g.wait(lockers[i%len(lockers)], hold, name+strconv.Itoa((i+1)%n))
	}
}

func TestDeadlocksEndOnEveryTopology(t *testing.T) {
	t.Parallel()
	for _, kind := range []redistest.Kind{redistest.KindSingle, redistest.KindSentinel, redistest.KindCluster, redistest.KindQuorum} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			topology := redistest.NewTopology(t, kind)
			lockers := make([]*lockactor.Locker, 3)
			for i := range lockers {
				system, _ := redistest.NewSystem(t)
				var err error
				if clients, label := topology.NewClients(), lockactor.WithLabel(fmt.Sprint("node", i)); kind == redistest.KindQuorum {
					lockers[i], err = lockactor.NewQuorum(system, clients, label)
				} else {
					lockers[i], err = lockactor.New(system, clients[0], label)
				}
				must(t, err)
				t.Cleanup(func() { _ = lockers[i].Close(t.Context()) })
			}
			if kind == redistest.KindQuorum {
				topology.Servers()[0].Kill()
			}
			pair, local, long := newTangle(t), newTangle(t), newTangle(t)
			pair.ring("pair", 2, lockers...)
			local.ring("local", 2, lockers[2])
			long.ring("long", 40, lockers...)
			began := time.Now()

			err := pair.ends(1)[0]
			t.Logf("after %v: %v", time.Since(began), err)
			wantWithin(t, 8*time.Second, began)
			for i := range 2 {
				wantMention(t, err, fmt.Sprintf(`pid %d ("node%d") holds "pair%d" and waits for "pair%d"`, os.Getpid(), i, i, 1-i))
			}
			local.ends(1)
			wantMention(t, long.ends(1)[0], "and 8 more")
		})
	}
}

func TestDeadlocksEndInEveryShape(t *testing.T) {
	t.Parallel()
	a := start(t)
	b, c := a.peer(), a.peer()
	var shapes []*tangle
	shape := func() *tangle {
		shapes = append(shapes, newTangle(t))
		return shapes[len(shapes)-1]
	}

	g := shape() // LockAll keeps its first key while it waits for the second
	second := b.lock("all:2")
	g.wait(a.Locker, a.lock("all:unrelated"), "all:1", "all:2")
	a.awaitCallers("all:2", 1)
	redistest.Eventually(t, "the first key is taken", func() bool { return a.state("all:1").Count == 1 })
	g.wait(b.Locker, second, "all:1")

	g = shape() // the key is held further out
	outer, other := a.lock("deep:outer"), b.lock("deep:other")
	inner := a.lockUnder(outer.Context(), "deep:inner")
	context.AfterFunc(inner.Context(), outer.Release)
	g.wait(a.Locker, inner, "deep:other")
	g.wait(b.Locker, other, "deep:outer")

	g = shape() // only a re-entry still has the key
	outer, other = a.lock("again"), b.lock("again:x")
	inner = a.lockUnder(outer.Context(), "again")
	must(t, outer.Unlock())
	g.wait(a.Locker, inner, "again:x")
	g.wait(b.Locker, other, "again")

	g = shape() // two workers of one leader
	term := a.lock("leader")
	left, right := a.lockUnder(term.Context(), "job:1"), a.lockUnder(term.Context(), "job:2")
	g.wait(a.Locker, left, "job:2")
	g.wait(a.Locker, right, "job:1")

	g = shape() // a writer waits for every reader, and only one of them is stuck
	idle, reader, writer := take(t, c.Shared(), "read:k"), take(t, a.Shared(), "read:k"), b.lock("read:w")
	context.AfterFunc(reader.Context(), idle.Release)
	context.AfterFunc(writer.Context(), idle.Release)
	g.wait(b.Locker, writer, "read:k")
	g.wait(a.Locker, reader, "read:w")

	for name, writer := range map[string]*process{"near": b, "far": c} { // a reader waits behind a writer that holds nothing
		g = shape()
		first, second := take(t, a.Shared(), name), b.lock(name+":x")
		go writer.Do(t.Context(), name, nothing) //nolint:errcheck // it is granted once the deadlock has ended
		a.awaitLongWaits(name, 1)                // at first a reader may overtake it
		g.wait(b.Shared(), second, name)
		g.wait(a.Locker, first, name+":x")
	}

	g = shape() // both permits are stuck, so two waits are in a cycle with the third
	one, two, x := take(t, a.Semaphore(2), "permits"), take(t, b.Semaphore(2), "permits"), c.lock("permits:x")
	g.wait(c.Semaphore(2), x, "permits")
	c.awaitCallers("permits", 1)
	g.wait(a.Locker, one, "permits:x")
	g.wait(b.Locker, two, "permits:x")

	g = shape() // two cycles share their latest wait
	one, two, x = take(t, a.Shared(), "hub"), take(t, b.Shared(), "hub"), c.lock("hub:x")
	g.wait(a.Locker, one, "hub:x")
	g.wait(b.Locker, two, "hub:x")
	a.awaitCallers("hub:x", 1)
	b.awaitCallers("hub:x", 1)
	g.wait(c.Locker, x, "hub")

	g = shape() // later callers wait behind the cycle
	g.ring("ring", 2, a.Locker, b.Locker)
	for i, p := range []*process{a, b, c} {
		g.wait(p.Locker, p.lock(fmt.Sprint("behind", i)), "ring0")
	}

	for i := range 100 {
		shape().ring(fmt.Sprintf("many%d:", i), 2, a.Locker, b.Locker)
	}

	for _, g := range shapes {
		g.ends(1)
	}
	must(t, term.Unlock())
	a.awaitNothingLeft()
}

func TestDeadlocksDoNotReturnWhenTheVictimTriesAgainAtOnce(t *testing.T) {
	t.Parallel()
	const pairs = 20
	a := start(t)
	processes := []*process{a, a.peer()}
	var bothHold sync.WaitGroup
	bothHold.Add(2 * pairs)
	together(t, 2*pairs, func(i int) error {
		p, meet := processes[i%2], sync.OnceFunc(func() { bothHold.Done(); bothHold.Wait() })
		transfer := func() error {
			return p.Do(t.Context(), strconv.Itoa(i), func(ctx context.Context) error {
				meet()
				return p.Do(ctx, strconv.Itoa(i^1), nothing)
			})
		}
		if err := transfer(); !errors.Is(err, lockactor.ErrDeadlock) {
			return err
		}
		return transfer()
	})
}

func TestDeadlocksEndInOneProcessWithoutRedis(t *testing.T) {
	t.Parallel()
	a := startPatient(t)
	first, second := a.lock("a"), a.lock("b")
	a.link.Silence()
	earlier, later := a.queue(first.Context(), "b"), a.queue(second.Context(), "a")
	later.failsWith(lockactor.ErrDeadlock)
	earlier.stillWaits()
	must(t, errors.Join(first.Err(), second.Err()))
}

func TestDeadlocksAreNotMadeUp(t *testing.T) {
	t.Parallel()
	a, g := start(t), newTangle(t)
	b, c := a.peer(), a.peer()
	var busy []*lockactor.Hold // their callers work, and will unlock
	work := func(locks *lockactor.Locker, key string) { busy = append(busy, take(t, locks, key)) }

	work(c.Locker, "chain:2")
	first, second := a.lock("chain:0"), b.lock("chain:1")
	g.wait(a.Locker, first, "chain:1")
	g.wait(b.Locker, second, "chain:2")

	// The processes wait for each other, but different callers hold and wait.
	work(a.Locker, "cross:a")
	work(b.Locker, "cross:b")
	g.wait(a.Locker, a.lock("cross:1"), "cross:b")
	g.wait(b.Locker, b.lock("cross:2"), "cross:a")

	// One permit will come back, and its waiter is ahead of one that wants both.
	work(c.Semaphore(2), "permits")
	permit, x := take(t, a.Semaphore(2), "permits"), b.lock("permits:x")
	g.wait(b.Semaphore(2), x, "permits")
	a.awaitLongWaits("permits", 1)
	heavy := a.peer()
	g.wait(heavy.Semaphore(2).With(lockactor.WithWeight(2)), heavy.lock("permits:y"), "permits")
	g.wait(a.Locker, permit, "permits:x")

	// A holder that reports nothing, as one of the first version, has a key that its last holder still believes in.
	stale, other := a.lock("foreign"), b.lock("foreign:x")
	must(t, a.admin.Set(t.Context(), prefix+"foreign", "theirs", 0).Err())
	believer := a.ask(stale.Context(), "foreign:x")
	g.wait(b.Locker, other, "foreign")

	g.lasts()
	select {
	case <-believer.done: // it may have noticed
		wantError(t, believer.err, lockactor.ErrLost)
	default:
	}
	must(t, a.admin.Del(t.Context(), prefix+"foreign").Err())
	for _, hold := range busy {
		must(t, hold.Unlock())
	}
	g.ends(0)
}

func TestDeadlocksAreNotMadeOfHoldsThatCanEndWithoutTheWait(t *testing.T) {
	t.Parallel()
	a, g := start(t), newTangle(t)
	b := a.peer()
	var busy []*lockactor.Hold // their callers work, and will unlock
	ask := func(ctx context.Context, key string) {
		g.callers++
		go func() { g.outcomes <- a.Do(ctx, key, nothing) }()
		a.awaitCallers(key, 1)
	}

	// The caller has unlocked its hold, and another goroutine's re-entry keeps the key.
	first, theirs := a.lock("left"), b.lock("left:x")
	busy = append(busy, a.lockUnder(first.Context(), "left"))
	ask(context.WithoutCancel(first.Context()), "left:x")
	must(t, first.Unlock())
	g.wait(b.Locker, theirs, "left")

	// The wait is no part of the hold's work.
	first, theirs = a.lock("apart"), b.lock("apart:x")
	busy = append(busy, first)
	ask(lockactor.WithoutOwnership(context.WithoutCancel(first.Context())), "apart:x")
	g.wait(b.Locker, theirs, "apart")

	// Two re-entries have one permit between them, and the other will come back.
	permit, theirs := take(t, a.Semaphore(2), "permits"), b.lock("permits:x")
	busy = append(busy, take(t, b.Semaphore(2), "permits"))
	for range 2 {
		again, err := a.Semaphore(2).Lock(permit.Context(), "permits")
		must(t, err)
		g.wait(a.Locker, again, "permits:x")
	}
	must(t, permit.Unlock())
	g.wait(b.Semaphore(2), theirs, "permits")

	// A leader's workers wait for each other and for a rival, which also stands for the leader's key.
	term := a.lock("leader")
	busy = append(busy, a.lockUnder(term.Context(), "job:0"), b.lock("job:rival"))
	g.wait(a.Locker, a.lockUnder(term.Context(), "job:1"), "job:0")
	g.wait(a.Locker, a.lockUnder(term.Context(), "job:2"), "job:1")
	g.wait(a.Locker, a.lockUnder(term.Context(), "job:3"), "job:rival")
	g.wait(b.Locker, b.lock("candidate"), "leader")

	// A guard for several keys will let go of the one that it has.
	theirs = b.lock("guard:2")
	guard, err := a.Plug().Begin(plug.Request{Keys: []string{"guard:1", "guard:2"}, Listener: retreater{t}})
	must(t, err)
	redistest.Eventually(t, "the guard has its first key", func() bool { return guard.Awaited() == "guard:2" })
	g.wait(b.Locker, theirs, "guard:1")

	g.lasts()
	guard.Release()
	for _, hold := range busy {
		must(t, hold.Unlock())
	}
	redistest.Eventually(t, "only the candidate is left", func() bool { return len(g.outcomes) == g.callers-1 })
	must(t, term.Unlock())
	g.ends(0)
}

type retreater struct{ t *testing.T }

func (retreater) Retreats() bool { return true }
func (retreater) Ended(error)    {}

func (r retreater) Answered(err error) {
	if errors.Is(err, lockactor.ErrDeadlock) {
		r.t.Error(err)
	}
}

func TestDeadlocksAreNotMadeOfWhatACutOffProcessLastSaid(t *testing.T) {
	t.Parallel()
	a, g := start(t), newTangle(t)
	b := a.peer()
	ours, theirs := a.lock("x"), b.lock(key)
	ctx, giveUp := context.WithCancel(theirs.Context())
	wait := b.ask(ctx, "x")
	a.awaitLongWaits("x", 1)
	b.link.Silence()
	giveUp()
	wait.failsWith(context.Canceled)

	g.wait(a.Locker, ours, key)
	g.lasts()
	a.awaitLongWaits("x", 0) // its report expires
	b.link.Heal()
	theirs.Release()
	g.ends(0)
}

func isReport(c redistest.Command) bool {
	return len(c.Args) > 3 && strings.Contains(c.Args[3], "~actorlock~waits")
}

func TestDeadlocksCostAShortWaitNothing(t *testing.T) {
	t.Parallel()
	a := start(t)
	reports := a.link.Record(isReport)
	// A busy machine can make any one wait long.
	redistest.Eventually(t, "a short wait goes unreported", func() bool {
		before, hold := len(reports.Commands()), a.lock(key)
		a.ask(timeout(t, 600*time.Millisecond), key).failsWith(context.DeadlineExceeded)
		wantKept(t, hold, 600*time.Millisecond)
		must(t, hold.Unlock())
		return len(reports.Commands()) == before
	})
}

func TestDeadlocksCostAFewCallsHoweverManyWaitAndNothingAfterClose(t *testing.T) {
	const keys = 1000
	a := start(t)
	observer, outer := a.peer(), a.lock(key)
	holds := []*lockactor.Hold{outer}
	for i := range keys {
		holds = append(holds, a.lock(strconv.Itoa(i)))
		a.ask(outer.Context(), strconv.Itoa(i))
	}
	for i := range keys {
		observer.awaitLongWaits(strconv.Itoa(i), 1)
	}
	reports, began := a.link.Record(isReport), time.Now()
	redistest.Eventually(t, "the report is kept alive", func() bool { return len(reports.Commands()) >= 6 })
	if took := time.Since(began); took < 900*time.Millisecond {
		t.Errorf("six calls in %v", took)
	}
	for _, c := range reports.Commands() {
		if size := len(strings.Join(c.Args, "")); size > 1000 {
			t.Errorf("%d bytes were sent though nothing had changed", size)
		}
	}

	for _, hold := range holds {
		context.AfterFunc(hold.Context(), hold.Release)
	}
	must(t, a.Close(t.Context()))
	wantSlice(t, "keys in Redis", a.redisKeys())
}
