package lockactor_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// A watcher is a loop over Watch of the usual key.
type watcher struct {
	t      *testing.T
	yields chan yielded // closed when the loop ends
}

type yielded struct {
	lockactor.Info
	err error
}

func (p *process) watch(ctx context.Context) watcher {
	w := watcher{p.t, make(chan yielded, 100)}
	go func() {
		defer close(w.yields)
		for info, err := range p.Watch(ctx, key) {
			w.yields <- yielded{info, err}
		}
	}()
	return w
}

func (w watcher) next() yielded {
	w.t.Helper()
	return redistest.Receive(w.t, "the watch to yield", w.yields)
}

// sees checks the next holder's label, which is empty for a free key.
func (w watcher) sees(label string) lockactor.Info {
	w.t.Helper()
	y := w.next()
	must(w.t, y.err)
	wantEqual(w.t, "key", y.Key, key)
	wantEqual(w.t, "holder", y.Holder.Label, label)
	wantEqual(w.t, "locked", y.Locked, label != "")
	return y.Info
}

// ends returns the watch's last error.
func (w watcher) ends() error {
	w.t.Helper()
	err := w.next().err
	if after := w.next(); after.Key != "" || after.err != nil {
		w.t.Fatalf("the watch went on after %v", err)
	}
	return err
}

// awaitReadings waits until the process has asked about the usual key n more times.
func (p *process) awaitReadings(n int) {
	p.t.Helper()
	readings := p.link.Record(redistest.ScriptOn(redisKey))
	redistest.Eventually(p.t, "the key is read", func() bool { return len(readings.Commands()) >= n })
}

func TestWatchYieldsEachHolderOnce(t *testing.T) {
	t.Parallel()
	p := start(t)
	a, b := p.peer(lockactor.WithLabel("a"), shortLease), p.peer(lockactor.WithLabel("b"))
	w := p.watch(t.Context())
	w.sees("")
	first := a.lock(key)
	p.watch(t.Context()).sees("a") // a newcomer gets no reading from before its call
	w.sees("a")

	second := b.queue(t.Context(), key)
	p.awaitReadings(3) // neither a renewal nor a waiter is a change
	wantEqual(t, "waiting processes", len(p.inspect().Waiting), 1)
	must(t, first.Unlock())
	second.granted()
	if y := w.next(); y.Locked {
		wantEqual(t, "holder", y.Holder.Label, "b")
	} else { // it read between the two
		w.sees("b")
	}
	must(t, second.hold.Unlock())
	w.sees("")

	for i, reader := range []*process{a, b} {
		_, err := reader.Shared().Lock(t.Context(), key)
		must(t, err)
		wantEqual(t, "readers", len(w.sees("a").Shares), i+1)
	}
}

func TestWatchSeesAForeignHolderComeAndExpire(t *testing.T) {
	t.Parallel()
	p := start(t)
	must(t, p.admin.Set(t.Context(), redisKey, "theirs", 0).Err())
	w := p.watch(t.Context())
	wantEqual(t, "foreign", w.next().Foreign, true)
	must(t, p.admin.PExpire(t.Context(), redisKey, time.Millisecond).Err())
	w.sees("")
}

func TestWatchersShareOneQuietPollAndWriteNothing(t *testing.T) {
	t.Parallel()
	p := start(t)
	var watchers []watcher
	for range 200 {
		watchers = append(watchers, p.watch(t.Context()))
	}
	for _, w := range watchers {
		w.sees("")
	}
	began, before := time.Now(), p.link.Sent()
	p.awaitReadings(4)
	if sent, took := p.link.Sent()-before, time.Since(began); float64(sent) > 2+3*took.Seconds() {
		t.Errorf("%d commands were sent in %v", sent, took)
	}
	wantEqual(t, "keys in Redis", p.admin.DBSize(t.Context()).Val(), 0)
}

func TestWatchIsNotHeldUpByASlowLoop(t *testing.T) {
	t.Parallel()
	p := start(t)
	holder, loops := p.peer(lockactor.WithLabel("a")), 0
	for info, err := range p.Watch(timeout(t, redistest.Patience), key) {
		must(t, err)
		if loops++; loops == 2 {
			wantEqual(t, "the latest holder", info.Holder.Label, "b")
			break
		}
		w := p.watch(t.Context())
		w.sees("")
		hold := holder.lock(key)
		w.sees("a")
		must(t, hold.Unlock())
		w.sees("")
		p.peer(lockactor.WithLabel("b")).lock(key)
		w.sees("b")
		p.awaitReadings(1)
	}
}

func TestWatchReportsAnOutageOnceAndGoesOn(t *testing.T) {
	t.Parallel()
	p := startPatient(t)
	w := p.watch(t.Context())
	w.sees("")
	p.link.Silence()
	wantError(t, w.next().err, lockactor.ErrUnavailable)
	p.link.Heal()
	w.sees("")
	p.server.Stop()
	wantError(t, w.next().err, lockactor.ErrUnavailable)
	wantError(t, p.watch(t.Context()).next().err, lockactor.ErrUnavailable) // a second failed reading
	p.server.Start()
	w.sees("")
}

func TestWatchEndsAndLeavesNothingBehind(t *testing.T) {
	p := join(t, redistest.NewRealServer(t))
	p.inspect()
	before := goleak.IgnoreCurrent()
	for _, err := range p.Watch(t.Context(), key) {
		must(t, err)
		break
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancelled, closed := p.watch(ctx), p.watch(t.Context())
	cancelled.sees("")
	closed.sees("")
	cancel()
	wantError(t, cancelled.ends(), context.Canceled)
	must(t, p.Close(t.Context()))
	wantError(t, closed.ends(), lockactor.ErrClosed)
	wantError(t, p.watch(t.Context()).ends(), lockactor.ErrClosed)
	goleak.VerifyNone(t, before)

	stranger := joinTuned(t, p.server, func(o *redis.UniversalOptions) { o.Username, o.Password = "nobody", "wrong" })
	wantMention(t, stranger.watch(t.Context()).ends(), "WRONGPASS")
	for _, err := range stranger.Watch(t.Context(), "") {
		wantError(t, err, lockactor.ErrInvalidKey)
	}
}
