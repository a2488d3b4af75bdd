// Package plug is what the actor plugin needs of package lockactor and
// applications do not: above all a way to ask for keys without waiting.
package plug

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
)

// A Locker is a lockactor.Locker, or a view of one, as the plugin sees it.
type Locker interface {
	// Begin asks for keys and returns at once. Unless there is an error, the
	// listener gets the answer, and the caller must release the hold whatever
	// that answer is. Every re-entry is queued by the time Begin returns, so
	// r.Under may be released straight away.
	Begin(r Request) (Hold, error)
	// MaxWait returns what WithMaxWait has set, which Begin applies to each request.
	MaxWait() time.Duration
	// Limit returns 0 if holds are exclusive, and else lockactor.Readers or the semaphore's limit.
	Limit() int
	// Logger returns a logger that never blocks or panics.
	Logger() *slog.Logger
	// Meter returns the Locker's meter, which records nothing by default. It is
	// the user's code: do not call it from a Listener or under a mutex.
	Meter() metric.Meter
	// Throttle returns what limits the plugin's log lines, for all of the Locker's actors.
	Throttle() *Throttle

	// Advertise puts the process's remoting address into the locks that it takes
	// from now on. It returns the id by which Holder names this Locker.
	Advertise(address string) (id string)
	// Holder asks Redis who has key. The id is empty if no Locker does.
	Holder(ctx context.Context, key string) (address, id string, err error)
}

// A Request asks for keys.
type Request struct {
	Keys []string
	Try  bool
	// Under, unless nil, is a granted hold to nest in: its keys are re-entered,
	// and its loss ends the new hold. The new hold does not keep it locked.
	Under    Hold
	Listener Listener
}

// A Hold is a lockactor.Hold as the plugin sees it. Its methods are safe for
// concurrent use and never wait for Redis. Before the grant, only Keys, Awaited
// and Release may be called.
type Hold interface {
	Keys() []string
	// Awaited returns the key that the request waits for, or "" if that is not known yet.
	Awaited() string
	Fence() int64
	Context() context.Context
	Err() error
	// Release ends the hold or cancels its wait. It does nothing the second time.
	Release()

	// Start says that the work begins, and returns Err. Until then a hold from
	// Begin is only a reservation, to which no maximum or minimum hold applies.
	Start() error
	// Clone returns another hold of the same keys, which also keeps locked
	// whatever this one was taken under. It has its own Context, Err and Release,
	// and needs no Start. It fails if this hold has ended.
	Clone(EndListener) (Hold, error)
}

// A Listener follows one Request. Its methods may be called on any goroutine,
// even before Begin has returned. They must not block, run the user's code or
// call the Hold.
type Listener interface {
	// Answered is called once, with nil for a grant.
	Answered(err error)
	EndListener
}

// An EndListener is the part of a [Listener] that a clone needs.
type EndListener interface {
	// Ended is called at most once, if a granted hold is lost or its Locker
	// closes before its release. It may overtake Answered.
	Ended(cause error)
}

// A Placer is a listener that can say who took its hold, for someone who looks for a stuck lock.
// Place may be called on any goroutine.
type Placer interface{ Place() string }

// A Retreater is a listener that may itself end a long wait for several keys, and ask again.
// If it does, the keys that it has meanwhile are no part of a deadlock.
type Retreater interface{ Retreats() bool }

// HoldKey is the key under which a hold's context has its [Hold].
type HoldKey struct{}

// HoldOf returns the hold that ctx comes from, or nil.
func HoldOf(ctx context.Context) Hold {
	hold, _ := ctx.Value(HoldKey{}).(Hold)
	return hold
}
