package lockactor_test

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func keysError(ctx context.Context, p *process) (last error) {
	for _, last = range p.Keys(ctx) {
	}
	return last
}

func TestIsLockedSeesEveryHolder(t *testing.T) {
	t.Parallel()
	a, ctx := start(t), t.Context()
	a.lock("ours")
	a.peer().lock("theirs")
	must(t, a.lock("unlocked").Unlock())
	must(t, a.admin.HSet(ctx, prefix+"hash", "holder", 1).Err())
	for key, want := range map[string]bool{"ours": true, "theirs": true, "hash": true, "unlocked": false, "unknown": false} {
		locked, err := a.IsLocked(ctx, key)
		must(t, err)
		wantEqual(t, key+" is locked", locked, want)
	}
}

func TestKeysListsLocksOfAnyNameAndNothingElse(t *testing.T) {
	t.Parallel()
	a := start(t)
	names := []string{key, "a", "{a}", "a{}b", "a}b", "A", "a ", "a*", "訂單", "a\nb", "\x00\xff", strings.Repeat("k", lockactor.MaxKeyLength)}
	for _, name := range names {
		a.lock(name)
	}
	a.peer().ask(t.Context(), key)
	a.awaitProcesses(1)
	must(t, a.admin.Set(t.Context(), "data", 1, 0).Err())
	wantSlice(t, "locked keys", a.lockedKeys(), slices.Sorted(slices.Values(names))...)
}

func TestKeysScansInPagesAndMayBeLeftEarly(t *testing.T) {
	t.Parallel()
	a := start(t)
	foreign := map[string]string{}
	for i := range 2500 {
		foreign[prefix+strconv.Itoa(i)] = "theirs"
	}
	must(t, a.admin.MSet(t.Context(), foreign).Err())
	blocking := a.link.Record(redistest.Named("keys"))
	wantEqual(t, "locked keys", len(a.lockedKeys()), len(foreign))
	wantEqual(t, "KEYS commands", len(blocking.Commands()), 0)
	for _, err := range a.Keys(t.Context()) {
		must(t, err)
		break
	}
}

func TestQueriesEndWithTheirContextOrAnOutage(t *testing.T) {
	t.Parallel()
	a := start(t)
	a.link.Silence()
	began := time.Now()
	_, err := a.IsLocked(timeout(t, 50*time.Millisecond), key)
	wantOnly(t, err, context.DeadlineExceeded)
	wantError(t, keysError(timeout(t, 50*time.Millisecond), a), context.DeadlineExceeded)
	wantWithin(t, 2*time.Second, began) // the client's own timeout is longer

	a.server.Kill()
	wantError(t, keysError(t.Context(), a.peer()), lockactor.ErrUnavailable)
}

func TestInspectShowsTheHolderAndTheWaiters(t *testing.T) {
	t.Parallel()
	host, err := os.Hostname()
	must(t, err)
	labelled := func(label string) lockactor.Process {
		return lockactor.Process{Host: host, PID: os.Getpid(), Label: label}
	}
	a := start(t, lockactor.WithLabel("billing v2"))
	wantEqual(t, "locked", a.inspect().Locked, false)

	began := time.Now().Truncate(time.Millisecond)
	a.lock(key)
	for i, label := range []string{"first", "", "third"} {
		a.peer(lockactor.WithLabel(label)).ask(t.Context(), key)
		a.awaitProcesses(i + 1)
	}
	info := a.peer().inspect()
	wantEqual(t, "the holder", info.Holder, labelled("billing v2"))
	wantSlice(t, "the waiters", info.Waiting, labelled("first"), labelled(""), labelled("third"))
	if info.Key != key || !info.Locked || info.Foreign || info.Since.Before(began) || info.Since.After(time.Now()) ||
		info.LeaseLeft > time.Hour || info.LeaseLeft < 55*time.Minute {
		t.Fatalf("Inspect returned %+v", info)
	}
}

func TestInspectShowsAForeignHolderAsSuch(t *testing.T) {
	t.Parallel()
	a := start(t)
	for _, command := range [][]any{{"set", redisKey, "theirs"}, {"set", redisKey, ""}, {"set", redisKey, "al1 not our token"}, {"hset", redisKey, "holder", 1}} {
		must(t, a.admin.Do(t.Context(), command...).Err())
		if info := a.inspect(); !info.Locked || !info.Foreign || info.Holder != (lockactor.Process{}) || info.LeaseLeft >= 0 {
			t.Fatalf("after %v, Inspect returned %+v", command, info)
		}
		must(t, a.admin.Del(t.Context(), redisKey).Err())
	}
}

func TestBreakTellsTheHolderAndAdmitsTheWaiter(t *testing.T) {
	t.Parallel()
	a := start(t)
	a.subscribe()
	operator := a.peer()
	hold, waiter := a.lock(key), a.peer().ask(t.Context(), key)
	a.awaitProcesses(1)
	a.awaitSubscribers(2)

	must(t, operator.Break(t.Context(), operator.inspect()))
	wantLost(t, hold)
	next := waiter.granted()
	wantRising(t, hold.Fence(), next.Fence())
	wantError(t, hold.Unlock(), lockactor.ErrLost)
	must(t, next.Unlock())
}

func TestABrokenHolderIsToldThatItWas(t *testing.T) {
	t.Parallel()
	a := start(t)
	a.subscribe()
	operator := a.peer()
	for _, view := range []*lockactor.Locker{a.Locker, a.Shared(), a.Semaphore(2)} {
		hold, err := view.Lock(t.Context(), key)
		must(t, err)
		must(t, operator.Break(t.Context(), operator.inspect()))
		wantLost(t, hold)
		wantMention(t, hold.Unlock(), "someone broke it")
	}
}

func TestBreakReachesAHolderThatHadNotSubscribedYet(t *testing.T) {
	t.Parallel()
	a := start(t)
	operator := a.peer()
	subscription := a.link.HoldCommand(redistest.Named("subscribe"))
	hold := a.lock(key)
	subscription.Wait()

	must(t, operator.Break(t.Context(), operator.inspect()))
	subscription.Release()
	wantLost(t, hold)
}

func TestBreakSparesAnyHoldButTheInspectedOne(t *testing.T) {
	t.Parallel()
	a, ctx := start(t), t.Context()
	free := a.inspect()
	first := a.lock(key)
	inspected := a.inspect()
	must(t, first.Unlock())
	wantOnly(t, a.Break(ctx, inspected), lockactor.ErrNotHeld)

	second := a.lock(key)
	for _, info := range []lockactor.Info{inspected, free, {Key: key, Locked: true}} {
		wantOnly(t, a.Break(ctx, info), lockactor.ErrNotHeld)
	}
	must(t, second.Unlock())
}

func TestBreakFreesAForeignLockButLeavesDataAlone(t *testing.T) {
	t.Parallel()
	a, ctx := start(t), t.Context()
	must(t, a.admin.Set(ctx, redisKey, "theirs", 0).Err())
	must(t, a.Break(ctx, a.inspect()))
	must(t, a.lock(key).Unlock())

	must(t, a.admin.HSet(ctx, redisKey, "field", "data").Err())
	wantMention(t, a.Break(ctx, a.inspect()), "not a string")
	wantEqual(t, "the field", a.admin.HGet(ctx, redisKey, "field").Val(), "data")
}

func TestSnapshotShowsOwnersCountsAndQueuesWithoutRedis(t *testing.T) {
	t.Parallel()
	a, ctx := start(t), t.Context()
	a.peer().lock("c")
	first, second := a.lock("a"), a.lock("b")
	a.lockUnder(second.Context(), "b")
	must(t, a.lock("unlocked").Unlock())
	for _, key := range []string{"b", "c", "c"} {
		a.queue(ctx, key)
	}
	a.link.Silence()

	states, err := a.Snapshot(ctx)
	must(t, err)
	for i := range states {
		states[i] = counts(states[i])
	}
	wantSlice(t, "the snapshot", states,
		lockactor.KeyState{Key: "a", Fence: first.Fence(), Count: 1},
		lockactor.KeyState{Key: "b", Fence: second.Fence(), Count: 2, Waiting: 1},
		lockactor.KeyState{Key: "c", Waiting: 2})
}
