// Package plug is what the actor plugin needs and users must not have: above all
// a way to ask for keys whose callbacks run on the lock actor.
package plug

// Begin returns a hold at once, before it is granted; releasing it by then cancels
// the wait. Package lockactor imports this one, so the type cannot be spelled here:
//
//	func(*lockactor.Locker, context.Context, Request) (*lockactor.Hold, error)
var Begin any

// A Request asks for keys.
type Request struct {
	Keys     []string
	Try      bool
	Listener Listener
}

// A Listener follows one Request. Its methods must not block, and may be called
// on any goroutine, even before the request has been handed back.
type Listener interface {
	// Answered is called once, with nil for a grant.
	Answered(err error)
	// Ended is called at most once, if a granted hold ends before its release.
	// It may overtake Answered.
	Ended(cause error)
}
