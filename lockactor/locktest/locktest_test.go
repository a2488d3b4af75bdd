package locktest_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
	"github.com/actorlock/actorlock/lockactor/locktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// With these, whatever waits for a timer fails the test.
var patient = []lockactor.Option{lockactor.WithTTL(time.Hour), lockactor.WithMaxOutage(time.Hour)}

// A fakeT records failures instead of failing.
type fakeT struct {
	testing.TB
	cleanups []func()
	failures string
}

func (*fakeT) Helper()                             {}
func (t *fakeT) Cleanup(fn func())                 { t.cleanups = append(t.cleanups, fn) }
func (t *fakeT) Errorf(format string, args ...any) { t.failures += fmt.Sprintf(format, args...) }

func (t *fakeT) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}

func (t *fakeT) end() {
	for _, fn := range slices.Backward(t.cleanups) {
		fn()
	}
}

func take(t *testing.T, locks *lockactor.Locker, key string) *lockactor.Hold {
	t.Helper()
	hold, err := locks.TryLock(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	return hold
}

func expect(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// wait has locks wait for key, and returns its answer to come.
func wait(t *testing.T, locks *lockactor.Locker) <-chan error {
	const key = "key"
	t.Helper()
	answer := make(chan error, 1)
	go func() {
		_, err := locks.Lock(t.Context(), key)
		answer <- err
	}()
	redistest.Eventually(t, "the caller waits", func() bool {
		states, _ := locks.Snapshot(t.Context())
		return slices.ContainsFunc(states, func(s lockactor.KeyState) bool { return s.Key == key && s.Waiting > 0 })
	})
	return answer
}

func TestLoseEndsTheHoldAndFreesTheKeyAtOnce(t *testing.T) {
	t.Parallel()
	locks, redis := locktest.New(t, append(patient, lockactor.WithPrefix("app:"))...)
	rival, other := redis.Rival(), take(t, locks, "other")
	for _, view := range slices.Repeat([]*lockactor.Locker{locks, locks.Shared(), locks.Semaphore(2), locks.With(lockactor.WithMinHold(time.Hour))}, 5) {
		hold := take(t, view, "key")
		ctx := hold.Context()
		_, err := rival.TryLock(t.Context(), "key")
		expect(t, err, lockactor.ErrBusy)

		redis.Lose("key")
		expect(t, context.Cause(ctx), lockactor.ErrLost)
		next := take(t, rival, "key")
		if next.Fence() <= hold.Fence() {
			t.Fatalf("fence %d follows %d", next.Fence(), hold.Fence())
		}
		expect(t, hold.Unlock(), lockactor.ErrLost)
		expect(t, next.Unlock(), nil)
	}
	expect(t, other.Err(), nil)
}

func TestLoseEndsEveryReaderAndSparesTheWaiter(t *testing.T) {
	t.Parallel()
	locks, redis := locktest.New(t, patient...)
	readers := []*lockactor.Hold{take(t, locks.Shared(), "key"), take(t, redis.Rival().Shared(), "key")}
	writer := redis.Rival()
	answer := wait(t, writer)

	redis.Lose("key")
	for _, reader := range readers {
		expect(t, reader.Err(), lockactor.ErrLost)
	}
	expect(t, redistest.Receive(t, "the writer's turn", answer), nil)
	_, err := locks.TryLock(t.Context(), "key")
	expect(t, err, lockactor.ErrBusy)
}

func TestStopFailsEverythingAndStartGrantsAtOnce(t *testing.T) {
	t.Parallel()
	locks, redis := locktest.New(t, patient...)
	rival := redis.Rival()
	for range 10 {
		hold := take(t, locks, "key")
		ctx, local, remote := hold.Context(), wait(t, locks), wait(t, rival)

		redis.Stop()
		expect(t, context.Cause(ctx), lockactor.ErrLost)
		expect(t, redistest.Receive(t, "the local waiter's answer", local), lockactor.ErrUnavailable)
		expect(t, redistest.Receive(t, "the rival's answer", remote), lockactor.ErrUnavailable)
		for _, l := range []*lockactor.Locker{locks, redis.Rival()} {
			_, err := l.IsLocked(t.Context(), "key")
			expect(t, err, lockactor.ErrUnavailable)
			_, err = l.Lock(t.Context(), "key")
			expect(t, err, lockactor.ErrUnavailable)
		}

		redis.Start()
		next := take(t, locks, "key")
		if next.Fence() <= hold.Fence() {
			t.Fatalf("fence %d follows %d", next.Fence(), hold.Fence())
		}
		redis.Start() // does nothing now
		expect(t, next.Unlock(), nil)
	}
}

func TestStopAmidCallersThatRetryWithoutPause(t *testing.T) {
	t.Parallel()
	locks, redis := locktest.New(t, patient...)
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer cancel()
	entered := make(chan context.Context)
	for _, l := range []*lockactor.Locker{locks, locks, locks, redis.Rival()} {
		callers.Go(func() {
			for ctx.Err() == nil {
				_ = l.Do(ctx, "key", func(ctx context.Context) error {
					select {
					case entered <- ctx:
					case <-ctx.Done():
					}
					<-ctx.Done()
					return nil
				})
			}
		})
	}
	for range 5 {
		held := redistest.Receive(t, "a holder", entered)
		redis.Stop()
		expect(t, context.Cause(held), lockactor.ErrLost)
		redis.Start()
	}
}

func TestJobsAndLeadersGoOnAfterEachFault(t *testing.T) {
	t.Parallel()
	locks, redis := locktest.New(t, patient...)
	terms, ended := make(chan context.Context), make(chan error, 1)
	ctx, resign := context.WithCancel(t.Context())
	go func() {
		ended <- locks.Lead(ctx, "leader", func(term context.Context) error { terms <- term; <-term.Done(); return nil })
	}()
	next, stop := iter.Pull2(redis.Rival().Watch(t.Context(), "leader"))
	defer stop()
	started := time.Now()
	once := func(age time.Duration, want bool, wantErr error) {
		t.Helper()
		ran, err := locks.Once(t.Context(), "job", started.Add(-age), func(context.Context) error { return nil })
		if expect(t, err, wantErr); ran != want {
			t.Fatalf("ran is %v for the tick of %v ago", ran, age)
		}
	}

	term := redistest.Receive(t, "the first term", terms)
	redis.Lose("leader")
	expect(t, context.Cause(term), lockactor.ErrLost)
	term = redistest.Receive(t, "the second term", terms)
	once(time.Hour, true, nil)

	redis.Stop()
	expect(t, context.Cause(term), lockactor.ErrLost)
	once(time.Minute, false, lockactor.ErrUnavailable)
	_, err, _ := next()
	expect(t, err, lockactor.ErrUnavailable)

	redis.Start()
	once(time.Hour, false, nil)
	once(time.Minute, true, nil)
	redistest.Receive(t, "the third term", terms)
	for info := (lockactor.Info{}); !info.Locked; {
		info, err, _ = next()
		expect(t, err, nil)
	}
	resign()
	expect(t, redistest.Receive(t, "the end of Lead", ended), context.Canceled)
}

func TestGuardsWorkInTheUsersOwnSystem(t *testing.T) {
	t.Parallel()
	locks, redis := locktest.New(t, patient...)
	system, _ := redistest.NewSystem(t)
	pid := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if key, ok := ctx.Message().(string); ok {
			redis.Lose(key)
			ctx.Respond(context.Cause(locking.Context(ctx)))
		}
	}, locking.Plugin(locks, locking.Guard(func(key string) string { return key }))))
	ask := func() error {
		answer, err := system.Root.RequestFuture(pid, "key", redistest.Patience).Result()
		expect(t, err, nil)
		err, _ = answer.(error)
		return err
	}

	expect(t, ask(), lockactor.ErrLost)
	redis.Stop()
	expect(t, ask(), lockactor.ErrUnavailable)
	redis.Start()
	expect(t, ask(), lockactor.ErrLost)
	expect(t, system.Root.StopFuture(pid).Wait(), nil)
}

func TestCleanupEndsWhatTheTestLeft(t *testing.T) {
	t.Parallel()
	fake := new(fakeT)
	locks, redis := locktest.New(fake, patient...)
	hold, answer := take(t, locks, "key"), wait(t, redis.Rival())
	ctx := hold.Context()
	fake.end()
	expect(t, context.Cause(ctx), lockactor.ErrClosed)
	expect(t, redistest.Receive(t, "the waiter's answer", answer), lockactor.ErrClosed)
	if fake.failures != "" {
		t.Error(fake.failures)
	}
}

func TestMisuseFailsTheTest(t *testing.T) {
	t.Parallel()
	for want, misuse := range map[string]func(*fakeT){
		"WithTTL(1ms) is too short": func(t *fakeT) { locktest.New(t, lockactor.WithTTL(time.Millisecond)) },
		`nobody holds "typo"`: func(t *fakeT) {
			_, redis := locktest.New(t)
			redis.Lose("typo")
		},
	} {
		fake := new(fakeT)
		var test sync.WaitGroup
		test.Go(func() {
			defer fake.end()
			misuse(fake)
		})
		if test.Wait(); !strings.Contains(fake.failures, want) {
			t.Errorf("the test failed with %q, want %q", fake.failures, want)
		}
	}
}
