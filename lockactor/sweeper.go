package lockactor

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/actorlock/actorlock/cluster"
)

const (
	// longWait is how long a caller waits before the sweeper looks at it.
	longWait      = time.Second
	sweepInterval = 500 * time.Millisecond
	// maxSweepCall is how long the sweeper waits for Redis at each step.
	maxSweepCall = 2 * time.Second
)

// A sweeper looks after a Locker's long waits: it publishes them, warns of those
// behind a local holder, and ends deadlocks. Its goroutine runs only while there are some.
type sweeper struct {
	locker    *shared
	warnAfter time.Duration

	mu     sync.Mutex
	actors map[*keyActor]struct{} // that have a long wait
	done   chan struct{}          // closed when the goroutine ends; nil while there is none

	// These belong to the goroutine.
	reporter *cluster.Reporter
	lastID   uint64 // of a wait
}

// watch says whether a has a long wait.
func (s *sweeper) watch(a *keyActor, long bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !long {
		delete(s.actors, a)
		return
	}
	if s.done == nil {
		s.actors, s.done = map[*keyActor]struct{}{}, make(chan struct{})
		go s.run()
	}
	s.actors[a] = struct{}{}
}

func (s *sweeper) watched() []*keyActor {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.actors))
}

func (s *sweeper) run() {
	for again := true; again; again = !s.finish() {
		s.sweepWhileNeeded()
		ctx, cancel := context.WithTimeout(context.Background(), maxSweepCall)
		s.reporter.Withdraw(ctx)
		cancel()
	}
}

func (s *sweeper) sweepWhileNeeded() {
	d := detector{sweeper: s, origin: clockOrigin()}
	for actors := s.watched(); len(actors) > 0; actors = s.watched() {
		d.sweep(actors)
		select {
		case <-time.After(sweepInterval):
		case <-s.locker.actors.gone:
			return
		}
	}
}

// finish reports whether the goroutine may end.
func (s *sweeper) finish() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.actors) > 0 {
		return false
	}
	close(s.done)
	s.actors, s.done = nil, nil
	return true
}

// await waits, once the lock actors are gone, for the goroutine to end or for ctx.
func (s *sweeper) await(ctx context.Context) {
	s.mu.Lock()
	done := s.done
	s.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}
