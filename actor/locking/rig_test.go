package locking_test

import (
	"context"
	"errors"
	"log"
	"slices"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/goleak"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func TestMain(m *testing.M) {
	redistest.TestsPerCore(3, 1)
	// Proto.Actor keeps a goroutine for a second after a dead letter, which is longer than goleak waits.
	if m.Run() == 0 && redistest.Run(func(t redistest.T) {
		redistest.Eventually(t, "every goroutine has ended", func() bool { return goleak.Find() == nil })
	}) != nil {
		log.Fatal(goleak.Find())
	}
}

// A rig is the process under test and a rival one, on a server of their own.
// Every test ends with a check that stopping its actors leaves no lock behind.
type rig struct {
	*testing.T
	server       *redistest.Server
	link         *redistest.Link // between locks and the server
	system       *actor.ActorSystem
	logs         *redistest.Logs
	locks, rival *lockactor.Locker
	deadLetters  chan any
}

func newRig(t *testing.T, options ...lockactor.Option) *rig {
	t.Parallel()
	r := &rig{T: t, server: redistest.NewServer(t), link: redistest.NewLink(t), deadLetters: make(chan any, 10_000)}
	r.system, r.logs = redistest.NewSystem(t)
	r.system.EventStream.Subscribe(func(event any) {
		if letter, ok := event.(*actor.DeadLetterEvent); ok {
			if _, ours := letter.Message.(job); ours {
				r.deadLetters <- letter.Message
			}
		}
	})
	var err error
	r.locks, err = lockactor.New(r.system, r.server.NewClient(redistest.Through(r.link)), options...)
	r.is(err, nil)
	r.rival, err = lockactor.New(r.system, r.server.NewClient())
	r.is(err, nil)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), redistest.Patience/2)
		defer cancel()
		r.is(errors.Join(r.locks.Close(ctx), r.rival.Close(ctx)), nil)
	})
	return r
}

func (r *rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Errorf("got the error %v, want %v", err, want)
	}
}

func equal[V comparable](r *rig, what string, got, want V) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// occupy has the rival hold key until free is called or the test ends.
func (r *rig) occupy(key string) (free func()) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), redistest.Patience/2)
	defer cancel()
	hold, err := r.rival.Lock(ctx, key)
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(hold.Release)
	return hold.Release
}

// lose takes key from its holder by force.
func (r *rig) lose(key string) {
	r.Helper()
	info, err := r.rival.Inspect(r.Context(), key)
	r.is(err, nil)
	r.is(r.rival.Break(r.Context(), info), nil)
}

func (r *rig) state(key string) lockactor.KeyState {
	states, err := r.locks.Snapshot(r.Context())
	r.is(err, nil)
	if i := slices.IndexFunc(states, func(s lockactor.KeyState) bool { return s.Key == key }); i >= 0 {
		return states[i]
	}
	return lockactor.KeyState{}
}

func (r *rig) awaitWaiters(key string, n int) {
	r.Helper()
	redistest.Eventually(r, "the right number wait for "+key, func() bool { return r.state(key).Waiting == n })
}

func (r *rig) awaitOwner(key string) {
	r.Helper()
	redistest.Eventually(r, key+" is granted", func() bool { return r.state(key).Count > 0 })
}

// expectHeld asks the lock actor too, whose mailbox puts the question behind any release.
func (r *rig) expectHeld(key string) {
	r.Helper()
	equal(r, "a local owner has "+key, r.state(key).Count > 0, true)
	hold, err := r.rival.TryLock(r.Context(), key)
	if r.is(err, lockactor.ErrBusy); err == nil {
		hold.Release()
	}
}

// awaitFree waits until the process has no part in the keys, and the rival can take them.
func (r *rig) awaitFree(keys ...string) {
	r.Helper()
	for _, key := range keys {
		redistest.Eventually(r, key+" is given up", func() bool {
			state := r.state(key)
			return state.Count+state.Waiting == 0
		})
		r.occupy(key)()
	}
}
