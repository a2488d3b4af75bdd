package lockactor

import (
	"context"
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
	// pollTimeout is how long Redis may be silent before a reading fails.
	pollTimeout = 3 * time.Second
)

// pollers lets all who wait for a change to a key share one series of readings. The zero value is ready.
type pollers[T any] struct {
	mu    sync.Mutex
	byKey map[string]*poller[T]
}

// A poller reads one key for all of its watchers.
type poller[T any] struct {
	watchers map[chan T]struct{}
	joined   chan struct{} // a watcher waits for its first reading
	stop     context.CancelFunc
}

// join returns a watcher: a channel with the latest reading that it has not taken.
func (ps *pollers[T]) join(key string, read func(ctx context.Context, key string) T) chan T {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byKey[key]
	if p == nil {
		if ps.byKey == nil {
			ps.byKey = map[string]*poller[T]{}
		}
		ctx, stop := context.WithCancel(context.Background())
		p = &poller[T]{watchers: map[chan T]struct{}{}, joined: make(chan struct{}, 1), stop: stop}
		ps.byKey[key] = p
		go ps.poll(ctx, p, key, read)
	}
	watcher := make(chan T, 1)
	p.watchers[watcher] = struct{}{}
	drain(p.joined)
	p.joined <- struct{}{}
	return watcher
}

func (ps *pollers[T]) leave(key string, watcher chan T) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byKey[key]
	if delete(p.watchers, watcher); len(p.watchers) == 0 {
		p.stop()
		delete(ps.byKey, key)
	}
}

func (ps *pollers[T]) poll(ctx context.Context, p *poller[T], key string, read func(context.Context, string) T) {
	for ctx.Err() == nil {
		// Those who join from here on get the next reading, since this one may be older than their call.
		ps.mu.Lock()
		watchers := slices.Collect(maps.Keys(p.watchers))
		drain(p.joined)
		ps.mu.Unlock()

		reading, cancel := context.WithTimeout(ctx, pollTimeout)
		latest := read(reading, key)
		cancel()
		for _, watcher := range watchers {
			drain(watcher)
			watcher <- latest
		}
		sleep(ctx, minPollInterval)
		select {
		case <-time.After(pollInterval - minPollInterval):
		case <-p.joined:
		case <-ctx.Done():
		}
	}
}

// drain empties a channel that has room for one value.
func drain[T any](c chan T) {
	select {
	case <-c:
	default:
	}
}

// sleep reports whether d passes before ctx ends.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
