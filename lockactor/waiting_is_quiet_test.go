package lockactor_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

const pollInterval = 400 * time.Millisecond

// wantBeforeThePoll repeats a wait until one ends sooner than polling could end it.
// A busy machine can slow any one of them.
func wantBeforeThePoll(t *testing.T, wait func()) {
	t.Helper()
	redistest.Eventually(t, "a waiter enters before its first poll", func() bool {
		began := time.Now()
		wait()
		return time.Since(began) < pollInterval
	})
}

func TestWaitingIsQuietUntilAMessageWakesTheWaiter(t *testing.T) {
	t.Parallel()
	a := start(t)
	b := a.peer()
	b.warmUp()
	a.awaitSubscribers(1)
	wantBeforeThePoll(t, func() {
		hold, waiter := a.lock(key), b.ask(t.Context(), key)
		a.awaitProcesses(1)
		must(t, hold.Unlock())
		must(t, waiter.granted().Unlock())
	})
}

func TestWaitingIsQuietUntilTheKeyExpires(t *testing.T) {
	t.Parallel()
	a := start(t)
	a.warmUp()
	a.awaitSubscribers(1)
	wantBeforeThePoll(t, func() {
		must(t, a.admin.Set(t.Context(), redisKey, "theirs", pollInterval/4).Err())
		must(t, a.lock(key).Unlock())
	})
}

func TestWaitingIsQuietAsAReleaseWakesOneProcess(t *testing.T) {
	t.Parallel()
	a, ctx := start(t), t.Context()
	hold := a.lock(key)
	var waiters []*request
	for i := range 4 {
		waiters = append(waiters, a.peer(lockactor.WithFair()).ask(ctx, key))
		a.awaitProcesses(i + 1)
	}
	tap := a.admin.PSubscribe(ctx, "*")
	defer tap.Close()
	_, err := tap.Receive(ctx)
	must(t, err)

	must(t, hold.Unlock())
	waiters[0].granted()
	must(t, a.admin.Publish(ctx, "end", "").Err())
	var woken []*redis.Message
	for messages := tap.Channel(); ; {
		message := redistest.Receive(t, "a message", messages)
		if message.Channel == "end" {
			break
		}
		woken = append(woken, message)
	}
	wantEqual(t, "wake-ups", len(woken), 1)
}

func TestWaitingIsQuietHoweverManyCallersWait(t *testing.T) {
	t.Parallel()
	a := start(t)
	b := a.peer()
	hold := a.lock(key)
	b.inspect() // opens the connection on which a long wait is reported
	for range 200 {
		b.ask(t.Context(), key)
	}
	b.awaitCallers(key, 200)
	a.awaitProcesses(1)
	a.awaitSubscribers(2)

	began, before := time.Now(), b.link.Sent()
	wantKept(t, hold, 2*time.Second)
	if rate := float64(b.link.Sent()-before) / time.Since(began).Seconds(); rate > 12 {
		t.Fatalf("a waiting process sent %.1f commands a second", rate)
	}
}

func TestWaitingIsQuietOnAFewConnections(t *testing.T) {
	a := start(t)
	b := a.peer()
	var keys []string
	for i := range 200 {
		keys = append(keys, strconv.Itoa(i))
		must(t, a.admin.Set(t.Context(), prefix+keys[i], "theirs", 0).Err())
		b.ask(t.Context(), keys[i])
		b.ask(t.Context(), keys[i])
	}
	redistest.Eventually(t, "every key has a queue", func() bool { return len(a.redisKeys()) == 2*len(keys) })
	if conns := b.link.Conns(); conns > 12 {
		t.Fatalf("waiting for %d keys takes %d connections", len(keys), conns)
	}
}

func TestWaitingIsQuietYetSurvivesALostSubscription(t *testing.T) {
	t.Parallel()
	a := start(t)
	b := a.peer()
	hold, waiter := a.lock(key), b.ask(t.Context(), key)
	a.awaitProcesses(1)
	a.awaitSubscribers(2)
	resubscription := b.link.HoldCommand(redistest.Named("subscribe"))
	b.link.ResetSubscribers()
	resubscription.Wait()

	must(t, hold.Unlock())
	began := time.Now()
	waiter.granted()
	wantWithin(t, 5*pollInterval, began)
}

// Each new subscription renews every hold, so one that keeps breaking must not be retried at full speed.
func TestWaitingIsQuietWhenEverySubscriptionBreaksAtOnce(t *testing.T) {
	t.Parallel()
	a := join(t, redistest.NewRealServer(t))
	hold := a.lock(key)
	began := time.Now()
	for range 14 { // six waits at least, as go-redis may add a brief subscription to each of ours
		a.awaitSubscribers(1)
		must(t, a.admin.ClientKillByFilter(t.Context(), "TYPE", "pubsub").Err())
	}
	if took := time.Since(began); took < 500*time.Millisecond {
		t.Fatalf("subscribed 14 times in %v", took)
	}
	must(t, hold.Unlock())
}

func TestWaitingIsQuietForAUserWithoutChannels(t *testing.T) {
	t.Parallel()
	a := join(t, redistest.NewRealServer(t, redistest.ACL("~"+prefix+"* +@all")))
	b := a.peer()
	for range 3 {
		hold, waiter := a.lock(key), b.ask(t.Context(), key)
		a.awaitProcesses(1)
		must(t, hold.Unlock())
		must(t, waiter.granted().Unlock())
	}
	for _, p := range []*process{a, b} {
		p.awaitLog("level=WARN", "poll")
		wantEqual(t, "log records", len(p.logs.Lines()), 1)
	}
}

func TestWaitingIsQuietInTheLogLikeAllNormalUse(t *testing.T) {
	t.Parallel()
	a, ctx := start(t, shortLease), t.Context()
	b := a.peer()
	new(ledger).contend(t, 50, a, b)
	hold := a.lock(key, "other")
	wantError(t, b.try(ctx, key), lockactor.ErrBusy)
	b.ask(timeout(t, shortTTL/2), key).failsWith(context.DeadlineExceeded) // a renews meanwhile
	must(t, a.Do(hold.Context(), key, nothing))
	must(t, hold.Unlock())
	for _, p := range []*process{a, b} {
		must(t, p.Close(ctx))
		wantSlice(t, "log records", p.logs.Lines())
	}
}
