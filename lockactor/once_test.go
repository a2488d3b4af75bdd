package lockactor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

const tickKey = prefix + "~actorlock~tick{43421}" + key

var firstTick = time.Now().Add(-time.Hour).Truncate(time.Second)

func nthTick(n int) time.Time { return firstTick.Add(time.Duration(n) * time.Second) }

func tickRecord(c redistest.Command) bool { return redistest.ScriptOn(tickKey)(c) }

// wantOnce asks for a tick of the usual key, and checks whether its function is called.
func (p *process) wantOnce(ctx context.Context, tick time.Time, want bool) {
	p.t.Helper()
	called := false
	ran, err := p.Once(ctx, key, tick, func(context.Context) error { called = true; return nil })
	must(p.t, err)
	wantEqual(p.t, fmt.Sprint("ran and called at ", tick), [2]bool{ran, called}, [2]bool{want, want})
}

// beginRun starts a run that lasts until finish is called.
func (p *process) beginRun(ctx context.Context, tick time.Time) (run context.Context, finish func() error) {
	p.t.Helper()
	began, end := make(chan context.Context), make(chan struct{})
	result := inBackground(p.t, func() error {
		_, err := p.Once(ctx, key, tick, func(ctx context.Context) error { began <- ctx; <-end; return nil })
		return err
	})
	return redistest.Receive(p.t, "the run to begin", began), func() error { close(end); return result() }
}

func (p *process) refusesOnce(locks *lockactor.Locker, tick time.Time) error {
	p.t.Helper()
	ran, err := locks.Once(p.t.Context(), key, tick, func(context.Context) error { panic("it ran") })
	wantEqual(p.t, "ran", ran, false)
	return err
}

func TestOnceGoesByTheInstantOfATick(t *testing.T) {
	t.Parallel()
	a := start(t)
	b, tick := a.peer(), time.Now()
	a.wantOnce(t.Context(), tick, true)
	for _, same := range []time.Time{tick, tick.Round(0), tick.UTC(), tick.In(time.FixedZone("", 19800)), tick.Truncate(time.Microsecond)} {
		b.wantOnce(t.Context(), same, false)
	}
	b.wantOnce(t.Context(), tick.Add(-time.Hour), false)
	b.wantOnce(t.Context(), tick.Add(time.Microsecond), true)
}

func TestOnceLeavesOneRecordThatOutlivesItsTick(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.wantOnce(t.Context(), nthTick(0), true)
	p.wantOnce(t.Context(), nthTick(1), true)
	wantSlice(t, "keys in Redis", p.redisKeys(), tickKey)
	wantSlice(t, "locked keys", p.lockedKeys())
	if record := p.admin.Get(t.Context(), tickKey).Val(); !strings.HasPrefix(record, fmt.Sprint(nthTick(1).UnixMicro(), " ")) {
		t.Errorf("the record is %q", record)
	}
	spare := p.admin.PTTL(t.Context(), tickKey).Val() - time.Until(nthTick(1).Add(lockactor.MaxTickAge))
	wantEqual(t, "the record's life beyond its tick's", spare.Round(time.Hour), 24*time.Hour)
}

func TestOnceDoesNotRepeatAFailedRun(t *testing.T) {
	t.Parallel()
	p, failure := start(t), errors.New("on purpose")
	ran, err := p.Once(t.Context(), key, nthTick(0), func(context.Context) error { return failure })
	wantError(t, err, failure)
	wantEqual(t, "ran", ran, true)
	p.wantOnce(t.Context(), nthTick(0), false)

	func() {
		defer func() { wantEqual(t, "the panic", fmt.Sprint(recover()), "on purpose") }()
		_, _ = p.Once(t.Context(), key, nthTick(1), func(context.Context) error { panic(failure) })
	}()
	p.wantOnce(t.Context(), nthTick(1), false)
	p.wantOnce(t.Context(), nthTick(2), true)
}

func TestOnceDoesNotRepeatTheRunOfAProcessThatDied(t *testing.T) {
	t.Parallel()
	a := start(t, shortLease)
	b := a.peer()
	run, finish := a.beginRun(t.Context(), nthTick(0))
	a.link.Silence()
	b.wantOnce(t.Context(), nthTick(0), false)
	b.wantOnce(t.Context(), nthTick(1), true)
	wantError(t, context.Cause(run), lockactor.ErrLost)
	wantError(t, finish(), lockactor.ErrLost)
}

func TestOnceWaitsForAnEarlierTickButNotForItsOwn(t *testing.T) {
	t.Parallel()
	a := start(t)
	b := a.peer()
	_, finish := a.beginRun(t.Context(), nthTick(1))
	for _, p := range []*process{a, b} {
		p.wantOnce(t.Context(), nthTick(1), false)
		p.wantOnce(t.Context(), nthTick(0), false)
	}
	wantError(t, b.refusesOnce(b.With(lockactor.WithMaxWait(50*time.Millisecond)), nthTick(2)), context.DeadlineExceeded)

	var ran atomic.Bool
	next := inBackground(t, func() error {
		_, err := b.Once(t.Context(), key, nthTick(2), func(context.Context) error { ran.Store(true); return nil })
		return err
	})
	b.awaitCallers(key, 1)
	wantEqual(t, "ran beside the earlier tick", ran.Load(), false)
	must(t, errors.Join(finish(), next()))
	wantEqual(t, "ran after it", ran.Load(), true)
}

func TestOnceCallersThatWaitShareOneQuietPoll(t *testing.T) {
	t.Parallel()
	a := start(t)
	b := a.peer()
	_, finish := a.beginRun(t.Context(), nthTick(0))
	var runs atomic.Int32
	var results []func() error
	for range 200 {
		results = append(results, inBackground(t, func() error {
			_, err := b.Once(t.Context(), key, nthTick(1), func(context.Context) error { runs.Add(1); return nil })
			return err
		}))
	}
	b.awaitCallers(key, len(results))
	began, readings := time.Now(), b.link.Record(func(c redistest.Command) bool { return slices.Contains(c.Args, tickKey) })
	redistest.Eventually(t, "the record is read", func() bool { return len(readings.Commands()) >= 4 })
	if sent, took := len(readings.Commands()), time.Since(began); float64(sent) > 3+3*took.Seconds() {
		t.Errorf("the record was read %d times in %v", sent, took)
	}
	must(t, finish())
	for _, result := range results {
		must(t, result())
	}
	wantEqual(t, "runs", runs.Load(), 1)
}

func TestOnceKeepsApartGoroutinesThatShareAHold(t *testing.T) {
	t.Parallel()
	p := start(t)
	hold := p.lock(key)
	var runs atomic.Int32
	together(t, 20, func(int) error {
		_, err := p.Once(hold.Context(), key, nthTick(0), func(context.Context) error { runs.Add(1); return nil })
		return err
	})
	wantEqual(t, "runs", runs.Load(), 1)

	run, finish := p.beginRun(hold.Context(), nthTick(1))
	_, err := p.With(lockactor.WithMaxWait(50*time.Millisecond)).Once(hold.Context(), key, nthTick(2), nothing)
	wantError(t, err, context.DeadlineExceeded)
	p.wantOnce(run, nthTick(1), false)
	_, err = p.Once(run, key, nthTick(2), nothing)
	wantError(t, err, lockactor.ErrDeadlock)
	must(t, finish())
	p.wantOnce(hold.Context(), nthTick(2), true)
	must(t, hold.Unlock())
}

func TestOnceWaitsForALocalRunThatHasLostItsLock(t *testing.T) {
	t.Parallel()
	p := start(t)
	_, finish := p.beginRun(t.Context(), nthTick(0))
	p.takeAway(key)
	wantError(t, p.refusesOnce(p.With(lockactor.WithMaxWait(300*time.Millisecond)), nthTick(1)), context.DeadlineExceeded)
	wantError(t, finish(), lockactor.ErrLost)
	p.wantOnce(t.Context(), nthTick(1), true)
}

func TestOnceSurvivesLostAndRepeatedCommands(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.wantOnce(t.Context(), nthTick(0), true)
	records := p.link.Record(tickRecord)
	for i, drop := range []func(redistest.Match) *redistest.Trap{p.link.DropReply, p.link.DropCommand} {
		trap := drop(tickRecord)
		p.wantOnce(t.Context(), nthTick(i+1), true)
		wantEqual(t, "the fault struck", trap.Sprung(), true)
	}
	must(t, records.Commands()[0].Replay(t.Context(), p.admin).Err())
	p.wantOnce(t.Context(), nthTick(2), false)
}

func TestOnceLeavesTheTickToOthersIfItHasLostTheLock(t *testing.T) {
	t.Parallel()
	a := startPatient(t)
	b := a.peer()
	a.wantOnce(t.Context(), nthTick(0), true)
	trap := a.link.HoldCommand(tickRecord)
	result := inBackground(t, func() error { return a.refusesOnce(a.Locker, nthTick(1)) })
	trap.Wait()
	must(t, a.admin.Del(t.Context(), redisKey).Err())
	trap.Deliver()
	wantError(t, result(), lockactor.ErrLost)
	b.wantOnce(t.Context(), nthTick(1), true)
}

func TestOnceWaitsOutAnOutage(t *testing.T) {
	t.Parallel()
	p := join(t, redistest.NewRealServer(t))
	p.server.Stop()
	result := inBackground(t, func() error {
		ran, err := p.Once(t.Context(), key, firstTick, nothing)
		if err == nil && !ran {
			err = errors.New("it did not run")
		}
		return err
	})
	p.awaitCallers(key, 1)
	_, err := p.TryLock(t.Context(), key)
	wantError(t, err, lockactor.ErrUnavailable)
	p.server.Start()
	must(t, result())
}

func TestOnceGivesUpInAnOutageUnderItsLock(t *testing.T) {
	t.Parallel()
	p := start(t, lockactor.WithMaxOutage(2*time.Second))
	hold := p.lock(key)
	p.server.Stop()
	ran, err := p.Once(hold.Context(), key, nthTick(0), nothing)
	wantError(t, err, lockactor.ErrUnavailable)
	wantEqual(t, "ran", ran, false)
}

func TestOnceRefusesTicksThatRedisMayHaveForgotten(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*redistest.Server){
		"empty": (*redistest.Server).RestartEmpty, "stale": (*redistest.Server).RestartStale,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := join(t, redistest.NewRealServer(t), shortLease)
			a.wantOnce(t.Context(), nthTick(0), true)
			a.server.Save()
			tick := time.Now()
			a.wantOnce(t.Context(), tick, true)
			lose(a.server)
			wantMention(t, a.refusesOnce(a.Locker, tick), "whether this tick has run")
			b := a.peer(shortLease)
			wantMention(t, b.refusesOnce(b.Locker, tick), "whether this tick has run")
			a.peer(lockactor.WithDataLossAccepted()).wantOnce(t.Context(), tick, true)
			b.wantOnce(t.Context(), time.Now().Add(lockactor.MaxTickLead), true)
		})
	}
}

func TestOnceDoesNotRepeatAForgottenTickThatWasAheadOfTheServer(t *testing.T) {
	t.Parallel()
	p := join(t, redistest.NewRealServer(t), shortLease)
	tick := time.Now().Add(lockactor.MaxTickLead)
	p.wantOnce(t.Context(), tick, true)
	p.server.RestartEmpty()
	wantMention(t, p.refusesOnce(p.Locker, tick), "whether this tick has run")
}

func TestOnceDoesNotRepeatAForgottenTickIfTheLossIsNoticedLate(t *testing.T) {
	t.Parallel()
	a := join(t, redistest.NewRealServer(t), shortLease)
	a.wantOnce(t.Context(), firstTick, true)
	a.server.RestartEmpty()

	// A new process cannot know of the loss. By the time that a returns, there is nothing to pause for.
	must(t, a.peer(shortLease).lock("other").Unlock())
	time.Sleep(shortTTL)
	wantMention(t, a.refusesOnce(a.Locker, firstTick), "whether this tick has run")
}

func TestOnceGoesOnAfterARestartThatKeptTheData(t *testing.T) {
	t.Parallel()
	a := join(t, redistest.NewRealServer(t))
	a.wantOnce(t.Context(), nthTick(0), true)
	a.server.Restart()
	a.wantOnce(t.Context(), nthTick(0), false)
	a.wantOnce(t.Context(), nthTick(1), true)
	a.peer().wantOnce(t.Context(), nthTick(2), true)
}

func TestOnceRefusesBadInput(t *testing.T) {
	t.Parallel()
	p := start(t)
	hold := p.peer().lock(key) // no refusal waits for it
	for tick, mention := range map[time.Time]string{
		{}:                                    "zero time",
		time.Unix(0, 0):                       "35 days old",
		time.Now().Add(time.Hour):             "ahead",
		time.Unix(time.Now().UnixMilli(), 0):  "ahead",
		time.Unix(time.Now().UnixNano(), 0):   "ahead",
		time.Now().Add(-lockactor.MaxTickAge): "35 days old",
	} {
		wantMention(t, p.refusesOnce(p.Locker, tick), mention)
	}
	wantMention(t, p.refusesOnce(p.Shared(), firstTick), "whole key")
	wantMention(t, p.refusesOnce(p.Semaphore(2), firstTick), "whole key")
	wantMention(t, p.refusesOnce(p.With(lockactor.WithFair()), firstTick), "WithFair")
	_, err := p.Once(t.Context(), "", firstTick, nothing)
	wantError(t, err, lockactor.ErrInvalidKey)
	_, err = p.Once(t.Context(), key, firstTick, nil)
	wantMention(t, err, "nil")
	must(t, hold.Unlock())

	must(t, p.admin.Set(t.Context(), tickKey, "someone's data", 0).Err())
	wantMention(t, p.refusesOnce(p.Locker, firstTick), "record of the latest tick")
	must(t, p.admin.Del(t.Context(), tickKey).Err())
	p.wantOnce(t.Context(), firstTick, true)
}

// Only miniredis has a clock that a test can set.
func TestOnceGoesByTheServersClockToo(t *testing.T) {
	t.Parallel()
	server := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()
	system, _ := redistest.NewSystem(t)
	locks, err := lockactor.New(system, client)
	must(t, err)
	defer locks.Close(t.Context())
	p := &process{Locker: locks, t: t}

	server.SetTime(firstTick.Add(-2 * lockactor.MaxTickLead))
	wantMention(t, p.refusesOnce(locks, firstTick), "by the server's clock")
	server.SetTime(firstTick)
	p.wantOnce(t.Context(), firstTick, true)

	const later = lockactor.MaxTickAge + 25*time.Hour
	server.SetTime(firstTick.Add(later))
	server.FastForward(later)
	wantEqual(t, "the record exists", server.Exists(tickKey), false)
	wantMention(t, p.refusesOnce(locks, firstTick), "35 days old")
}

func TestOnceOnManyKeysNeedsFewConnections(t *testing.T) {
	p := start(t)
	together(t, 300, func(i int) error {
		ran, err := p.Once(t.Context(), fmt.Sprint("job", i), firstTick, nothing)
		if err == nil && !ran {
			err = errors.New("it did not run")
		}
		return err
	})
	if conns, most := p.link.Conns(), 11+p.server.NewClient().Options().PoolSize; conns > most {
		t.Errorf("%d connections are open, want at most %d", conns, most)
	}
}
