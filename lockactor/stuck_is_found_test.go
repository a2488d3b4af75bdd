package lockactor_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

const stuckWarning = "its own process holds"

var warnSoon = lockactor.WithWaitWarning(time.Second)

// at returns the line that calls it.
func at(...any) string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line)
}

func (p *process) takenAt(key string) string {
	p.t.Helper()
	states, err := p.Snapshot(p.t.Context())
	must(p.t, err)
	for _, state := range states {
		if state.Key == key {
			return state.TakenAt
		}
	}
	return ""
}

func TestStuckLockNamesTheLineThatTookIt(t *testing.T) {
	t.Parallel()
	a, ctx := start(t), t.Context()
	lock := a.Lock
	var boxed interface {
		Lock(context.Context, string) (*lockactor.Hold, error)
	} = a // whose method is promoted
	for key, want := range map[string]string{
		"lock":     at(a.Lock(ctx, "lock")),
		"try":      at(a.TryLock(ctx, "try")),
		"all":      at(a.LockAll(ctx, "all", "all2")),
		"try all":  at(a.TryLockAll(ctx, "try all")),
		"view":     at(a.Shared().Lock(ctx, "view")),
		"by value": at(lock(ctx, "by value")),
		"boxed":    at(boxed.Lock(ctx, "boxed")),
	} {
		wantEqual(t, key, a.takenAt(key), want)
	}

	var got string
	look := func(context.Context) error {
		got = a.takenAt(key)
		return nil
	}
	check := func(want string) {
		t.Helper()
		wantEqual(t, "the place", got, want)
	}
	check(at(a.Do(ctx, key, look)))
	check(at(a.TryDo(ctx, key, look)))
	check(at(a.DoAll(ctx, []string{key}, look)))
	check(at(a.Once(ctx, key, time.Now(), look)))
	resign := func(ctx context.Context) error { return errors.Join(look(ctx), context.Canceled) }
	check(at(a.Lead(ctx, key, resign)))
	lead := a.Lead
	check(at(lead(ctx, key, resign)))

	go a.Lock(ctx, "go") //nolint:errcheck // the test waits for the hold
	redistest.Eventually(t, "a hold names its go statement", func() bool { return a.takenAt("go") == "a go statement" })
}

func TestStuckLockNamesTheReentryThatWasNotUnlocked(t *testing.T) {
	t.Parallel()
	a := start(t)
	first := a.lock(key)
	forgotten := at(a.Lock(first.Context(), key))
	must(t, first.Unlock())
	wantEqual(t, "the place", a.takenAt(key), forgotten)
}

func TestStuckCallersGetOneWarning(t *testing.T) {
	t.Parallel()
	a, ctx, began := start(t, warnSoon), t.Context(), time.Now()
	b := a.peer(warnSoon)
	quiet := a.peer(lockactor.WithWaitWarning(0))
	quiet.lock("quiet")
	quiet.queue(ctx, "quiet")
	place := at(a.Lock(ctx, key))
	other := a.lock("other")
	for _, p := range []*process{a, a, a, b} {
		p.queue(ctx, key)
	}
	a.awaitLog("level=WARN", stuckWarning, "key="+key, "taken_at="+place)
	wantKept(t, other, 1500*time.Millisecond)
	wantEqual(t, "warnings", len(a.logs.Lines(stuckWarning)), 1)
	wantSlice(t, "warnings behind another process", b.logs.Lines())
	wantSlice(t, "warnings that are turned off", quiet.logs.Lines())

	states, err := a.Snapshot(ctx)
	must(t, err)
	if s := states[0]; s.LongestWait < 2500*time.Millisecond || s.HeldFor < s.LongestWait || s.HeldFor > time.Since(began) || states[1].LongestWait != 0 {
		t.Errorf("the snapshot is %+v", states)
	}
	waits := b.inspect().LongWaits
	if len(waits) != 2 || waits[0].Callers != 3 || waits[1].Callers != 1 || waits[0].Since.Before(began.Add(-time.Second)) {
		t.Errorf("the long waits are %+v", waits)
	}
}

func TestStuckIsNotSaidOfAKeyThatChangesHands(t *testing.T) {
	t.Parallel()
	a := start(t, lockactor.WithWaitWarning(2*time.Second))
	take(t, a.Semaphore(2), "permits") // for the whole test
	together(t, 60, func(i int) error {
		locks, key := a.Locker, key
		if i%2 == 0 {
			locks, key = a.Semaphore(2), "permits"
		}
		return locks.Do(t.Context(), key, func(context.Context) error {
			time.Sleep(100 * time.Millisecond) // the work
			return nil
		})
	})
	wantSlice(t, "log records", a.logs.Lines())
	redistest.Eventually(t, "the report is withdrawn", func() bool { return len(a.redisKeys()) == 1 })
}
