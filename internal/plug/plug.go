// Package plug is how the actor plugin asks a Locker for keys without waiting.
// It is internal because its callbacks run on the lock actor, which users' code must not.
package plug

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
