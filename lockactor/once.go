package lockactor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// The range of the ticks that [Locker.Once] accepts, by its own clock and by Redis's.
const (
	// MaxTickAge is 35 days. A job's record leaves Redis a day after its tick has reached that age.
	MaxTickAge = cluster.MaxTickAge
	// MaxTickLead is one minute, for clocks that are ahead.
	MaxTickLead = cluster.MaxTickLead
)

// firstRetry is the first pause between two attempts to record a tick. They grow to pollInterval.
const firstRetry = 20 * time.Millisecond

var errTickTaken = errors.New("the tick has begun elsewhere")

// Once runs fn under key, as [Locker.Do] does, unless this tick or a later one has
// begun in any process. It reports whether it called fn.
//
// A tick is the time for which a run is scheduled, such as time.Now().Truncate(time.Hour),
// and all processes must name the same one. Only its instant counts, to the microsecond.
//
// While an earlier tick runs, Once waits for it, even among goroutines that share a
// hold of key. It returns false and no error as soon as it finds the tick taken.
//
// The tick is recorded before fn is called, so it is not repeated if fn fails or the
// process dies. After Redis has lost data, the ticks that may have run get an error.
func (l *Locker) Once(ctx context.Context, key string, tick time.Time, fn func(context.Context) error) (ran bool, err error) {
	if err := l.checkJob(ctx, "Once", key, fn); err != nil {
		return false, err
	}
	if err := cluster.CheckTick(tick, time.Now()); err != nil {
		return false, &keyError{key, err}
	}
	r := &run{locker: l, key: key, tick: tick, ended: make(chan struct{})}
	r.outer, _ = ctx.Value(runKey{l.shared, key}).(*run)
	ctx, r.cancel = context.WithCancelCause(context.WithValue(ctx, runKey{l.shared, key}, r))
	defer r.cancel(nil)

	err = r.do(ctx, caller(), func(ctx context.Context) error {
		if err := l.runs.begin(ctx, r); err != nil {
			return &keyError{key, err}
		}
		defer l.runs.end(r)
		r.stopWatching() // or it would find its own record
		if err := r.record(ctx); err != nil {
			return &keyError{key, err}
		}
		ran = true
		return fn(ctx)
	})
	if !ran && errors.Is(err, errTickTaken) {
		return false, nil
	}
	return ran, err
}

// checkJob checks the arguments of a method that runs fn in one process at a time.
func (l *Locker) checkJob(ctx context.Context, method, key string, fn func(context.Context) error) error {
	switch {
	case ctx == nil:
		return errors.New("actorlock: the context is nil")
	case fn == nil:
		return errors.New("actorlock: the function to run is nil")
	case l.terms.Limit != 0:
		return fmt.Errorf("actorlock: %s needs the whole key, which a Shared or Semaphore view does not take", method)
	}
	return checkKey(key)
}

// A run is one call of Once.
type run struct {
	locker *Locker
	key    string
	tick   time.Time
	outer  *run // of the same key, if the caller's context comes from one
	cancel context.CancelCauseFunc
	ended  chan struct{}

	unwatch func() // nil unless it watches the job's record
}

// runKey is the key under which a context has its run.
type runKey struct {
	locker *shared
	key    string
}

// do is [Locker.Do], but tries the key first, so that only a run that has to wait polls the job's record.
func (r *run) do(ctx context.Context, site callSite, fn func(context.Context) error) error {
	defer r.stopWatching()
	l, began, entered := r.locker, time.Now(), false
	err := l.do(ctx, site, rules.Try, func(ctx context.Context) error {
		entered = true
		return fn(ctx)
	}, r.key)
	if mustWait := errors.Is(err, ErrBusy) || errors.Is(err, ErrUnavailable); entered || !mustWait {
		return err
	}
	if l.maxWait > 0 {
		l = l.With(WithMaxWait(max(l.maxWait-time.Since(began), 1)))
	}
	r.watch(ctx)
	return l.do(ctx, site, rules.Wait, fn, r.key)
}

// watch cancels a run that has to wait if its tick begins elsewhere, so that it need not wait out that run.
func (r *run) watch(ctx context.Context) {
	if r.unwatch != nil {
		return
	}
	ticks := &r.locker.runs.latest
	watcher := ticks.join(r.key, r.locker.latestTick)
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		defer ticks.leave(r.key, watcher)
		for ctx.Err() == nil {
			select {
			case latest := <-watcher:
				if !r.isAfter(latest) {
					r.cancel(errTickTaken)
				}
			case <-ctx.Done():
			}
		}
	})
	r.unwatch = func() {
		stop()
		watching.Wait()
	}
}

func (r *run) stopWatching() {
	if r.unwatch != nil {
		r.unwatch()
	}
}

func (r *run) isAfter(tick time.Time) bool { return r.tick.UnixMicro() > tick.UnixMicro() }

// latestTick returns the zero time after an error, which the wait for the lock reports.
func (l *Locker) latestTick(ctx context.Context, key string) time.Time {
	latest, _ := l.store.LatestTick(ctx, key)
	return latest
}

// record returns nil if the run has won its tick, and still has the lock that ctx owns.
func (r *run) record(ctx context.Context) error {
	l := r.locker
	tick := cluster.Tick{Name: r.key, Time: r.tick, Attempt: uuid.NewString(), Token: l.tokenOf(r.key), TTL: l.terms.TTL}
	if ctx.Err() != nil { // then the token may be a later owner's
		return contextError(ctx)
	}
	asking, cancel := context.WithTimeout(ctx, l.limits.MaxOutage)
	defer cancel()
	var failure error
	for pause := firstRetry; ; pause = min(2*pause, pollInterval) {
		won, err := l.store.RecordTick(asking, tick)
		switch {
		case ctx.Err() != nil:
			return contextError(ctx)
		case won:
			return nil
		case err == nil:
			return errTickTaken
		case cluster.Misconfigured(err):
			return err
		case errors.Is(err, cluster.ErrTokenGone):
			l.actors.hint(r.key, verifyLease{}) // the hold ends, or a quorum puts the key back
		}
		if failure == nil || asking.Err() == nil {
			failure = err
		}
		if !sleep(asking, pause) {
			return queryError(ctx, failure)
		}
	}
}

// tokenOf returns the token under which this process has key, or "".
func (l *Locker) tokenOf(key string) (token cluster.Token) {
	if a := l.actors.find(key); a != nil {
		a.visit(func() { token = a.rules.Token() })
	}
	return token
}

// runs keeps a key's runs apart where the lock does not: among goroutines that
// share a hold, and after a run has lost its lock.
type runs struct {
	byKey  sync.Map // *run
	latest pollers[time.Time]
}

// begin waits until no other run of r's key is in progress in this process.
func (rs *runs) begin(ctx context.Context, r *run) error {
	var tooLong <-chan time.Time
	if limit := r.locker.maxWait; limit > 0 {
		tooLong = time.After(limit)
	}
	for {
		value, busy := rs.byKey.LoadOrStore(r.key, r)
		if !busy {
			return nil
		}
		other := value.(*run)
		switch {
		case other != r.outer:
		case !r.isAfter(other.tick):
			return errTickTaken
		default:
			return fmt.Errorf("%w: Once was called inside the run of an earlier tick", ErrDeadlock)
		}
		r.watch(ctx)
		select {
		case <-other.ended:
		case <-tooLong:
			return rules.ErrGaveUp
		case <-ctx.Done():
			return contextError(ctx)
		}
	}
}

func (rs *runs) end(r *run) {
	rs.byKey.Delete(r.key)
	close(r.ended)
}
