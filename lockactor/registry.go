package lockactor

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/alarm"
	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/internal/mailbox"
)

// A registry finds each key's lock actor. An actor whose key is no longer in use
// stays as a spare for a moment, since spawning one costs as much as a lock.
type registry struct {
	locker *shared
	root   *actor.RootContext
	seed   maphash.Seed
	shards [64]shard

	mu    sync.Mutex
	state atomic.Int32  // written under mu
	live  int           // actors
	gone  chan struct{} // closed once none is left and none can come
}

// A state is how far a Locker is from closed. Lock actors get each change as a message.
type state int32

const (
	draining state = iota + 1
	closed
)

type shard struct {
	mu     sync.Mutex
	actors map[string]*keyActor
	spares list.List[keyActor]

	// Renewers come and go, which is cheaper among their own few alarms.
	alarms, retries alarm.Board
}

func (r *registry) init(l *shared, system *actor.ActorSystem) {
	r.locker, r.root, r.seed, r.gone = l, mailbox.Unmetered(system), maphash.MakeSeed(), make(chan struct{})
}

func (r *registry) reached(s state) bool { return state(r.state.Load()) >= s }

func (r *registry) shardOf(key string) *shard {
	return &r.shards[maphash.String(r.seed, key)%uint64(len(r.shards))]
}

// enter returns key's actor, which will stay for one message, or nil if the
// Locker admits no such caller any more.
func (r *registry) enter(key string, nested bool) *keyActor {
	s := r.shardOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.reached(closed) || (r.reached(draining) && !nested) {
		return nil
	}
	if a := s.actors[key]; a != nil {
		a.enter()
		return a
	}
	a := s.spares.Last() // the likeliest to remember this key
	if a != nil {
		s.spares.Remove(&a.spare)
	} else {
		if !r.count(1) {
			return nil
		}
		a = spawnKeyActor(r.root, r.locker, s)
	}
	if s.actors == nil {
		s.actors = map[string]*keyActor{}
	}
	s.actors[key], a.key = a, key
	a.expected.Store(1)
	return a
}

// find returns key's actor, or nil. It may move on to another key at any time.
func (r *registry) find(key string) *keyActor {
	s := r.shardOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.actors[key]
}

// retire takes an idle actor off its key, unless a message is on its way to it.
// It reports whether the actor must stop, which a spare must if it has expired.
func (r *registry) retire(a *keyActor, expired bool) (stop bool) {
	s := a.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.expected.CompareAndSwap(0, retired) {
		delete(s.actors, a.key)
		s.spares.Push(&a.spare, a)
	}
	if stop = (expired || r.reached(draining)) && s.spares.Remove(&a.spare); stop && len(s.actors) == 0 {
		s.actors = nil // a map never shrinks
	}
	return stop
}

// count changes the number of actors, and reports false if the last has gone for good.
func (r *registry) count(change int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isClosed(r.gone) {
		return false
	}
	if r.live += change; r.live == 0 && r.reached(draining) {
		r.state.Store(int32(closed))
		close(r.gone)
	}
	return !isClosed(r.gone)
}

func (r *registry) stopped() {
	if !r.count(-1) {
		r.locker.store.Close() // in case Close has returned already
	}
}

// stop moves on to the state, and reports whether the last actor goes before ctx ends.
func (r *registry) stop(ctx context.Context, to state) bool {
	r.mu.Lock()
	r.state.Store(max(r.state.Load(), int32(to)))
	r.mu.Unlock()
	r.broadcast(to)
	r.count(0)
	select {
	case <-r.gone:
	case <-ctx.Done():
	}
	return isClosed(r.gone)
}

// all yields every actor, with no mutex held.
func (r *registry) all(yield func(*keyActor) bool) {
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		actors := slices.AppendSeq(slices.Collect(s.spares.All), maps.Values(s.actors))
		s.mu.Unlock()
		for _, a := range actors {
			if !yield(a) {
				return
			}
		}
	}
}

func (r *registry) broadcast(message any) {
	for a := range r.all {
		a.post(message)
	}
}

func (r *registry) hint(key string, message any) {
	if a := r.find(key); a != nil {
		a.post(message)
	}
}

// The methods below implement [cluster.Listener].

func (r *registry) Freed(key string)  { r.hint(key, freed{}) }
func (r *registry) Gone(key string)   { r.hint(key, verifyLease{}) }
func (r *registry) Broken(key string) { r.hint(key, broken{}) }

func (r *registry) Contended(key string) { r.hint(key, contended{}) }
func (r *registry) Interrupted()         { r.broadcast(verifyLease{}) }

func (r *registry) InUse() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.live > 0
}

func (r *registry) Subscribed() {
	r.broadcast(freed{})
	r.broadcast(verifyLease{})
}
