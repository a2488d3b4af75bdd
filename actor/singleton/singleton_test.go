package singleton_test

import (
	"context"
	"errors"
	"log"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/actor/singleton"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func TestMain(m *testing.M) {
	// Proto.Actor keeps a goroutine for a second after a dead letter, which is longer than goleak waits.
	if m.Run() == 0 && redistest.Run(func(t redistest.T) {
		redistest.Eventually(t, "every goroutine has ended", func() bool { return goleak.Find() == nil })
	}) != nil {
		log.Fatal(goleak.Find())
	}
}

const key = "leader"

// A fleet is candidates that share nothing but a server.
type fleet struct {
	*testing.T
	server *redistest.Server
	terms  chan *term
}

type candidate struct {
	system *actor.ActorSystem
	logs   *redistest.Logs
	link   *redistest.Link
	locks  *lockactor.Locker
	pid    *actor.PID
}

// A term is one child. It runs the functions that it is sent.
type term struct {
	*candidate
	ctx               context.Context
	fence             int64
	stopping, stopped chan struct{}
	mayStop           sync.Mutex
	report            func()
}

func (t *term) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *actor.Started:
		t.report()
	case func(actor.Context):
		message(ctx)
	case *actor.Stopping:
		close(t.stopping)
	case *actor.Stopped:
		t.mayStop.Lock()
		defer t.mayStop.Unlock()
		close(t.stopped)
	}
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	return &fleet{t, redistest.NewServer(t), make(chan *term, 100)}
}

func (f *fleet) join(options ...lockactor.Option) *candidate {
	c := &candidate{link: redistest.NewLink(f)}
	c.system, c.logs = redistest.NewSystem(f)
	var err error
	c.locks, err = lockactor.New(c.system, f.server.NewClient(redistest.Through(c.link)), options...)
	f.is(err, nil)
	props, err := singleton.Props(c.locks, key, func(ctx context.Context, fence int64) *actor.Props {
		t := &term{candidate: c, ctx: ctx, fence: fence, stopping: make(chan struct{}), stopped: make(chan struct{})}
		t.report = sync.OnceFunc(func() { f.terms <- t })
		return actor.PropsFromProducer(func() actor.Actor { return t })
	})
	f.is(err, nil)
	c.pid = c.system.Root.Spawn(props)
	f.Cleanup(func() {
		c.link.Heal()
		f.is(c.system.Root.StopFuture(c.pid).Wait(), nil)
		f.is(c.close(), nil)
	})
	return c
}

func (c *candidate) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), redistest.Patience/2)
	defer cancel()
	return c.locks.Close(ctx)
}

// ask has the candidate pass fn to its child, and returns the response.
func (c *candidate) ask(fn func(actor.Context)) (any, error) {
	return c.system.Root.RequestFuture(c.pid, fn, redistest.Patience).Result()
}

func pong(ctx actor.Context) { ctx.Respond("pong") }

func (f *fleet) is(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got the error %v, want %v", err, want)
	}
}

func (f *fleet) elected() *term {
	f.Helper()
	return redistest.Receive(f, "a leader", f.terms)
}

// successor waits for the next term, which must begin after old's has ended, with a higher fence.
func (f *fleet) successor(old *term) *term {
	f.Helper()
	next := f.elected()
	if old.ctx.Err() == nil || next.fence <= old.fence {
		f.Fatalf("term %d began while term %d had the error %v", next.fence, old.fence, old.ctx.Err())
	}
	return next
}

// expectStandby waits until c is campaigning, and checks that nobody new has been elected.
func (f *fleet) expectStandby(c *candidate) {
	f.Helper()
	redistest.Eventually(f, "the candidate waits in Redis", func() bool {
		local, _ := c.locks.Snapshot(f.Context())
		info, _ := c.locks.Inspect(f.Context(), key)
		return len(local) == 1 && local[0].Waiting == 1 && len(info.Waiting) > 0
	})
	if len(f.terms) > 0 {
		f.Fatalf("a second leader was elected")
	}
}

func TestExactlyOneOfAFleetLeadsAndEachTakesOverInTurn(t *testing.T) {
	f := newFleet(t)
	standing := map[*candidate]bool{f.join(): true, f.join(): true, f.join(): true}
	for leader := f.elected(); ; leader = f.successor(leader) {
		if fence, held := lockactor.Fence(leader.ctx, key); !held || fence != leader.fence {
			t.Errorf("the term has the fence %d, and its context %d", leader.fence, fence)
		}
		delete(standing, leader.candidate)
		for c := range standing {
			f.expectStandby(c)
		}
		f.is(leader.system.Root.PoisonFuture(leader.pid).Wait(), nil)
		if lines := leader.logs.Lines("level=WARN"); len(lines) > 0 {
			t.Errorf("normal use logged %q", lines)
		}
		if len(standing) == 0 {
			return
		}
	}
}

func TestLossStopsTheChildAndTheCandidateCampaignsAgain(t *testing.T) {
	f := newFleet(t)
	f.join(lockactor.WithTTL(2 * time.Second))
	first := f.elected()
	f.server.Admin().Del(t.Context(), "redis_lock:"+key)
	redistest.Receive(f, "the child to stop", first.stopped)
	f.is(context.Cause(first.ctx), lockactor.ErrLost)
	_, err := f.successor(first).ask(pong)
	f.is(err, nil)
}

func TestCutOffLeaderIsToldBeforeAnotherIsElected(t *testing.T) {
	f := newFleet(t)
	cutOff := f.join(lockactor.WithTTL(time.Second))
	first := f.elected()
	cutOff.link.Silence()
	other := f.join()
	if f.successor(first).candidate != other {
		t.Error("the silent candidate was elected")
	}
	redistest.Receive(f, "the child to stop", first.stopped)
	cutOff.link.Heal()
	f.expectStandby(cutOff)
}

func TestShutdownStopsTheChildBeforeReleasing(t *testing.T) {
	t.Parallel()
	for name, shutDown := range map[string]func(*candidate){
		"stop":   func(c *candidate) { c.system.Root.Stop(c.pid) },
		"poison": func(c *candidate) { c.system.Root.Poison(c.pid) },
		"close":  func(c *candidate) { _ = c.close() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			leader, first := f.join(), f.elected()
			first.mayStop.Lock()
			letStop := sync.OnceFunc(first.mayStop.Unlock)
			defer letStop()
			go shutDown(leader)
			redistest.Receive(f, "the child to be stopping", first.stopping)

			other := f.join()
			f.expectStandby(other)
			letStop()
			if f.successor(first).candidate != other {
				t.Error("the retired candidate was elected")
			}
		})
	}
}

func TestChildThatStopsEndsItsTerm(t *testing.T) {
	f := newFleet(t)
	c, first := f.join(), f.elected()
	c.system.Root.Send(c.pid, func(ctx actor.Context) { ctx.Stop(ctx.Self()) })
	f.successor(first)
}

func TestChildThatPanicsRestartsWithinItsTerm(t *testing.T) {
	f := newFleet(t)
	c, first := f.join(), f.elected()
	c.system.Root.Send(c.pid, func(actor.Context) { panic("on purpose") })
	_, err := c.ask(pong)
	f.is(err, nil)
	f.is(first.ctx.Err(), nil)
}

func TestMessagesReachTheChildOrDeadLetters(t *testing.T) {
	f := newFleet(t)
	leader := f.join()
	f.elected()
	if response, err := leader.ask(pong); response != "pong" {
		t.Errorf("the leader answered %v, %v", response, err)
	}
	_, err := f.join().ask(pong)
	f.is(err, actor.ErrDeadLetter)
}

func TestCampaignOutlastsAnOutage(t *testing.T) {
	f := newFleet(t)
	f.server.Stop()
	c := f.join(lockactor.WithMaxOutage(100 * time.Millisecond))
	redistest.Eventually(f, "the campaign fails", func() bool { return len(c.logs.Lines("the campaign failed")) > 0 })
	f.server.Start()
	f.elected()
}

func TestActorsAndGoroutinesStandForTheSameKey(t *testing.T) {
	f := newFleet(t)
	c, first := f.join(lockactor.WithMaxWait(time.Nanosecond)), f.elected()
	done, led := errors.New("done"), make(chan error, 1)
	go func() {
		led <- c.locks.Lead(t.Context(), key, func(context.Context) error {
			select {
			case <-first.stopped:
				return done
			default:
				return errors.New("it led beside the actor")
			}
		})
	}()
	redistest.Eventually(f, "the goroutine waits", func() bool {
		local, _ := c.locks.Snapshot(t.Context())
		return len(local) == 1 && local[0].Waiting == 1
	})
	c.system.Root.Send(c.pid, func(ctx actor.Context) { ctx.Stop(ctx.Self()) })
	f.is(redistest.Receive(f, "the goroutine's term", led), done)
	f.successor(first)
}

func TestCampaignOutlastsAMissingRight(t *testing.T) {
	t.Parallel()
	f := &fleet{t, redistest.NewRealServer(t, redistest.ACL("~* &* +@all -@scripting")), make(chan *term, 1)}
	c := f.join()
	redistest.Eventually(f, "the campaign fails", func() bool { return len(c.logs.Lines("singleton: the campaign failed")) > 0 })
	f.is(f.server.Admin().ACLSetUser(t.Context(), f.server.Endpoint().Username, "+@all").Err(), nil)
	f.elected()
}

func TestStoppedStandbyLeavesTheQueue(t *testing.T) {
	f := newFleet(t)
	leader := f.join()
	f.elected()
	standby := f.join()
	f.expectStandby(standby)
	standby.system.Root.Stop(standby.pid)
	redistest.Eventually(f, "nobody waits", func() bool {
		info, err := leader.locks.Inspect(t.Context(), key)
		return err == nil && len(info.Waiting) == 0
	})
}

func TestBadInputIsRefused(t *testing.T) {
	f := newFleet(t)
	locks, child := f.join().locks, func(context.Context, int64) *actor.Props { return nil }
	_, err := singleton.Props(locks, "", child)
	f.is(err, lockactor.ErrInvalidKey)
	for _, view := range []*lockactor.Locker{locks.Shared(), locks.Semaphore(2)} {
		if _, err := singleton.Props(view, key, child); err == nil {
			t.Error("a shared view was accepted")
		}
	}
	if _, err := singleton.Props(nil, key, child); err == nil {
		t.Error("a nil Locker was accepted")
	}
	if _, err := singleton.Props(locks, key, nil); err == nil {
		t.Error("a nil function was accepted")
	}
}
