package lockactor_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func wantMention(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one that mentions %q", err, text)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantSlice[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantRising(t *testing.T, fences ...int64) {
	t.Helper()
	var last int64
	for i, fence := range fences {
		if fence <= last || fence >= 1<<53 {
			t.Fatalf("fence %d of %d is %d, want it above %d and below 2^53", i+1, len(fences), fence, last)
		}
		last = fence
	}
}

// wantWithin is for limits so generous that only waiting for the wrong thing exceeds them.
func wantWithin(t *testing.T, limit time.Duration, since time.Time) {
	t.Helper()
	if took := time.Since(since); took > limit {
		t.Fatalf("it took %v, want at most %v", took, limit)
	}
}

func wantEnded(ctx context.Context, t *testing.T, cause error) {
	t.Helper()
	redistest.Receive(t, "the context to end", ctx.Done())
	wantError(t, context.Cause(ctx), cause)
}

func wantLost(t *testing.T, hold *lockactor.Hold) {
	t.Helper()
	wantEnded(hold.Context(), t, lockactor.ErrLost)
	wantError(t, hold.Err(), lockactor.ErrLost)
}

// wantKept watches a hold for d.
func wantKept(t *testing.T, hold *lockactor.Hold, d time.Duration) {
	t.Helper()
	select {
	case <-hold.Context().Done():
	case <-time.After(d):
	}
	must(t, hold.Err())
}

func timeout(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// inBackground runs fn on a goroutine, and returns a function that waits for its result.
func inBackground(t *testing.T, fn func() error) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return func() error {
		t.Helper()
		return redistest.Receive(t, "the call to return", done)
	}
}

// together runs fn on n goroutines, and fails if any of them does.
func together(t *testing.T, n int, fn func(i int) error) {
	t.Helper()
	errs := make([]error, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { errs[i] = fn(i) })
	}
	group.Wait()
	for _, err := range errs {
		must(t, err)
	}
}

func nothing(context.Context) error { return nil }

func newSystem(handler slog.Handler, options ...actor.ConfigOption) *actor.ActorSystem {
	logger := actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(handler) })
	return actor.NewActorSystem(append(options, logger)...)
}

var unusedSystem = sync.OnceValue(func() *actor.ActorSystem { return newSystem(slog.DiscardHandler) })

// These pick the commands about the usual key.

func acquisition(c redistest.Command) bool { return hasStep(c, "twy") }
func release(c redistest.Command) bool     { return hasStep(c, "rq") }
func departure(c redistest.Command) bool   { return hasStep(c, "l") }

// hasStep looks in the lock script's argument that has a letter for each step.
func hasStep(c redistest.Command, verbs string) bool {
	return redistest.ScriptOn(redisKey)(c) && slices.ContainsFunc(c.Args, func(arg string) bool {
		return strings.Trim(arg, "rqlutwy") == "" && strings.ContainsAny(arg, verbs)
	})
}

var renewal = renewalOf(redisKey)

func renewalOf(redisKey string) redistest.Match {
	return func(c redistest.Command) bool {
		return redistest.ScriptOn(redisKey)(c) && c.Args[3] == redisKey && isToken(c.Args[len(c.Args)-1])
	}
}

func isToken(arg string) bool { return strings.HasPrefix(arg, "al1 ") }
