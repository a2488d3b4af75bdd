package lockactor_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// wantOnly checks that err names the key, and is the wanted kinds of failure and no other.
func wantOnly(t *testing.T, err error, want ...error) {
	t.Helper()
	wantMention(t, err, key)
	var got []error
	for _, kind := range []error{
		lockactor.ErrBusy, lockactor.ErrLost, lockactor.ErrNotHeld, lockactor.ErrClosed, lockactor.ErrUnavailable,
		lockactor.ErrTooManyWaiters, lockactor.ErrInvalidKey, lockactor.ErrDeadlock, lockactor.ErrOtherLimit, context.Canceled, context.DeadlineExceeded,
	} {
		if errors.Is(err, kind) {
			got = append(got, kind)
		}
	}
	wantSlice(t, "the kinds of "+err.Error(), got, want...)
}

func TestFailuresHaveNamesThatTellThemApart(t *testing.T) {
	t.Parallel()
	a, ctx := start(t), t.Context()
	b := a.peer()
	hold := a.lock(key)
	wantOnly(t, a.try(ctx, key), lockactor.ErrBusy)
	wantOnly(t, b.try(ctx, key), lockactor.ErrBusy)
	wantOnly(t, b.Do(timeout(t, 10*time.Millisecond), key, nothing), context.DeadlineExceeded)

	a.takeAway(key)
	wantOnly(t, hold.Unlock(), lockactor.ErrLost)
	wantOnly(t, hold.Unlock(), lockactor.ErrNotHeld)

	a.server.Kill()
	wantOnly(t, b.try(ctx, key), lockactor.ErrUnavailable)
	_, err := b.IsLocked(ctx, key)
	wantOnly(t, err, lockactor.ErrUnavailable)

	_ = b.Close(timeout(t, 0))
	wantOnly(t, b.try(ctx, key), lockactor.ErrClosed)
}

func TestFailuresHaveNamesAndKeepTheCauseOfACancellation(t *testing.T) {
	t.Parallel()
	a := start(t)
	a.lock(key)
	ctx, cancel := context.WithCancelCause(t.Context())
	waiter, cause := a.queue(ctx, key), errors.New("the customer left")
	cancel(cause)
	waiter.failsWith(context.Canceled)
	waiter.failsWith(cause)
}

func TestFailuresHaveNamesAtOnceWhenRedisRefuses(t *testing.T) {
	t.Parallel()
	for name, refusal := range map[string]struct{ rights, password, says string }{
		"wrong password":        {rights: "~* &* +@all", password: "wrong", says: "WRONGPASS"},
		"no right to the key":   {rights: "~other:* &* +@all", says: "NOPERM"},
		"no right to scripts":   {rights: "~* &* +@all -@scripting", says: "NOPERM"},
		"no right to a command": {rights: "~* &* +@all -set", says: "script"},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.NewRealServer(t, redistest.ACL(refusal.rights))
			client := server.NewClient(func(o *redis.UniversalOptions) { o.Password += refusal.password })
			a := joinWith(t, server, client, lockactor.WithMaxOutage(time.Hour))

			err := a.Do(timeout(t, redistest.Patience), key, nothing)
			wantOnly(t, err)
			wantMention(t, err, refusal.says)
			wantOnly(t, a.try(t.Context(), key))
			a.awaitNothingLeft()
		})
	}
}

func TestFailuresHaveNamesWhenTheClientIsClosed(t *testing.T) {
	t.Parallel()
	a := start(t)
	must(t, a.client.Close())
	a.ask(t.Context(), key).failsWith(redis.ErrClosed)
	a.awaitNothingLeft()
}

func TestFailuresHaveNamesButLockRidesOutAnOutage(t *testing.T) {
	t.Parallel()
	a := start(t)
	a.server.Kill()
	waiter := a.queue(t.Context(), key)
	a.awaitLog("level=WARN", "cannot reach Redis")
	waiter.stillWaits()
	a.server.Start()
	must(t, waiter.granted().Unlock())
}

func TestFailuresHaveNamesOnceAnOutageLastsTooLong(t *testing.T) {
	t.Parallel()
	const outage = 500 * time.Millisecond
	for name, fail := range map[string]func(*process){
		"server down": func(p *process) { p.server.Kill() },
		"link silent": func(p *process) { p.link.Silence() },
	} {
		t.Run(name, func(t *testing.T) {
			a := start(t, lockactor.WithMaxOutage(outage))
			fail(a)
			began := time.Now()
			wantOnly(t, a.Do(timeout(t, redistest.Patience), key, nothing), lockactor.ErrUnavailable)
			if took := time.Since(began); took < outage {
				t.Fatalf("Lock gave up after %v, want %v", took, outage)
			}
		})
	}
}

func TestFailuresHaveNamesAndContentionIsNoOutage(t *testing.T) {
	t.Parallel()
	a := start(t)
	hold, waiter := a.lock(key), a.peer(lockactor.WithMaxOutage(time.Second)).ask(t.Context(), key)
	wantKept(t, hold, 2*time.Second)
	must(t, hold.Unlock())
	waiter.granted()
}

func TestFailuresHaveNamesWhenRedisIsOutOfMemory(t *testing.T) {
	t.Parallel()
	a, ctx := join(t, redistest.NewRealServer(t), shortLease), t.Context()
	hold := a.lock("held")
	must(t, a.admin.ConfigSet(ctx, "maxmemory", "1").Err())

	err := a.try(ctx, key)
	wantOnly(t, err, lockactor.ErrUnavailable)
	wantMention(t, err, "OOM")
	waiter := a.ask(ctx, key)
	wantKept(t, hold, shortTTL)
	waiter.stillWaits()
	must(t, hold.Unlock())
	wantEqual(t, "the value", a.value("held"), "")

	must(t, a.admin.ConfigSet(ctx, "maxmemory", "0").Err())
	next := waiter.granted()
	wantError(t, a.peer().try(ctx, key), lockactor.ErrBusy)
	must(t, next.Unlock())
}

func TestFailuresHaveNamesAndSpareTheOtherKeysOfABatch(t *testing.T) {
	t.Parallel()
	rights := "~" + prefix + "allowed:* ~" + prefix + "~* &* +@all"
	a := join(t, redistest.NewRealServer(t, redistest.ACL(rights)))
	a.link.Delay(time.Millisecond) // so that calls gather
	together(t, 100, func(i int) error {
		if i%10 > 0 {
			return a.Do(t.Context(), "allowed:"+strconv.Itoa(i), nothing)
		}
		if err := a.Do(t.Context(), "denied:"+strconv.Itoa(i), nothing); !redis.IsPermissionError(err) {
			return errors.Join(errors.New("a denied key met no permission error"), err)
		}
		return nil
	})
	a.awaitNothingLeft()
}

func TestFailuresOfAFewFirstConnectionsAreNoRefusal(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"hello", "info"} {
		a := start(t)
		var last *redistest.Trap
		for range 4 {
			last = a.link.DropCommand(redistest.Named(command))
		}
		must(t, a.lock(key).Unlock())
		wantEqual(t, "every "+command+" was dropped", last.Sprung(), true)
	}
}

// A failover client's dialer returns that error when another dial has closed its sentinel's client.
func TestFailuresOfADialerDoNotPassForAClosedClient(t *testing.T) {
	t.Parallel()
	sentinel := redistest.NewSentinel(t)
	primary := sentinel.Servers()[0]
	var failing atomic.Bool
	a := joinWith(t, primary, sentinel.NewClients(func(o *redis.UniversalOptions) {
		dial := o.Dialer
		if dial == nil {
			dial = redis.NewDialer(o.Simple())
		}
		o.MaxRetries, o.DialerRetries = -1, 1
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if failing.Load() && addr == primary.Addr() {
				return nil, redis.ErrClosed
			}
			return dial(ctx, network, addr)
		}
	})[0])
	failing.Store(true)
	wantError(t, a.try(t.Context(), key), lockactor.ErrUnavailable)
	_, err := a.Inspect(t.Context(), key)
	wantError(t, err, lockactor.ErrUnavailable)
	failing.Store(false)
	must(t, a.lock(key).Unlock())
}

func TestFailuresOfANewProcessWhoseSentinelLagsAreNoRefusal(t *testing.T) {
	t.Parallel()
	sentinel := redistest.NewSentinel(t)
	primary, replica := sentinel.Servers()[0], sentinel.Servers()[1]
	var dials atomic.Int32
	a := joinWith(t, primary, sentinel.NewClients(func(o *redis.UniversalOptions) {
		dial := o.Dialer
		if dial == nil {
			dial = redis.NewDialer(o.Simple())
		}
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr == primary.Addr() && dials.Add(1) <= 3 {
				addr = replica.Addr()
			}
			return dial(ctx, network, addr)
		}
	})[0])
	must(t, a.lock(key).Unlock())
}
