package lockactor

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// pollInterval is how often a caller that waits for a change asks Redis.
	pollInterval = time.Second / 3
	// minPollInterval lets watchers that start together share their first reading.
	minPollInterval = 20 * time.Millisecond
	// pollTimeout is how long Redis may be silent before watchers hear of an outage.
	pollTimeout = 3 * time.Second
)

// Watch yields who holds key now, as [Locker.Inspect] does but without LongWaits, and
// again whenever that has changed. It never takes the key or waits for it. All of a
// Locker's watchers of a key share three readings a second, so a briefer hold can go
// unseen, and a slow loop skips to the latest.
//
// An outage yields [ErrUnavailable] once, and the present holder when it is over. Any
// other error is the last: that of ctx, [ErrClosed], or one such as a wrong password.
func (l *Locker) Watch(ctx context.Context, key string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		if ctx == nil {
			yield(Info{}, errors.New("actorlock: the context is nil"))
			return
		}
		w := l.watches.join(l, key)
		defer l.watches.leave(key, w)
		for last := (*reading)(nil); ; {
			var next reading
			select {
			case next = <-w:
			case <-l.actors.gone:
				next.err = &keyError{key, ErrClosed}
			case <-ctx.Done():
			}
			if ctx.Err() != nil {
				yield(Info{}, &keyError{key, contextError(ctx)})
				return
			}
			if next.err != nil && !errors.Is(next.err, ErrUnavailable) {
				yield(Info{}, next.err)
				return
			}
			if last == nil || next.differsFrom(last) {
				if last = &next; !yield(next.info.clone(), next.err) {
					return
				}
			}
		}
	}
}

// A reading is one answer of Redis's.
type reading struct {
	info Info
	err  error
}

func (r *reading) differsFrom(last *reading) bool {
	a, b := &r.info, &last.info
	switch {
	case r.err != nil || last.err != nil:
		return r.err == nil || last.err == nil
	case a.Locked != b.Locked || a.Foreign != b.Foreign || a.Limit != b.Limit:
		return true
	case a.Foreign || a.Limit != 0:
		return a.value != b.value
	}
	// Not the value, which also changes when a minimum hold keeps the key.
	return a.Holder != b.Holder || !a.Since.Equal(b.Since)
}

func (i Info) clone() Info {
	i.Shares, i.Waiting = slices.Clone(i.Shares), slices.Clone(i.Waiting)
	return i
}

// watches has a poller for each key that is watched. The zero value is ready.
type watches struct {
	mu      sync.Mutex
	pollers map[string]*poller
}

// A poller reads one key for all of its watchers.
type poller struct {
	watchers map[watcher]struct{}
	joined   chan struct{} // a watcher waits for its first reading
	stop     context.CancelFunc
}

// A watcher holds the latest reading that its loop has not taken.
type watcher chan reading

func (ws *watches) join(l *Locker, key string) watcher {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	p := ws.pollers[key]
	if p == nil {
		if ws.pollers == nil {
			ws.pollers = map[string]*poller{}
		}
		ctx, stop := context.WithCancel(context.Background())
		p = &poller{watchers: map[watcher]struct{}{}, joined: make(chan struct{}, 1), stop: stop}
		ws.pollers[key] = p
		go ws.poll(ctx, l, key, p)
	}
	w := make(watcher, 1)
	p.watchers[w] = struct{}{}
	if len(p.joined) == 0 {
		p.joined <- struct{}{}
	}
	return w
}

func (ws *watches) leave(key string, w watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	p := ws.pollers[key]
	if delete(p.watchers, w); len(p.watchers) == 0 {
		p.stop()
		delete(ws.pollers, key)
	}
}

func (ws *watches) poll(ctx context.Context, l *Locker, key string, p *poller) {
	for ctx.Err() == nil {
		// Those who join from here on get the next reading, since this one may be older than their call.
		ws.mu.Lock()
		watchers := slices.Collect(maps.Keys(p.watchers))
		drain(p.joined)
		ws.mu.Unlock()

		latest := l.read(ctx, key)
		for _, w := range watchers {
			drain(w)
			w <- latest
		}
		sleep(ctx, minPollInterval)
		select {
		case <-time.After(pollInterval - minPollInterval):
		case <-p.joined:
		case <-ctx.Done():
		}
	}
}

func (l *Locker) read(ctx context.Context, key string) reading {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	info, err := l.inspect(ctx, key)
	if err != nil && ctx.Err() != nil {
		err = &keyError{key, fmt.Errorf("%w: no answer in %v", ErrUnavailable, pollTimeout)}
	}
	return reading{info, err}
}

// drain empties a channel that has room for one value.
func drain[T any](c chan T) {
	select {
	case <-c:
	default:
	}
}
