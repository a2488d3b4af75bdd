// Package clock tells monotonic time as a plain number, which a state machine
// can be handed and an atomic can hold.
package clock

import (
	"math"
	"time"
)

// Time is an instant, counted from the start of the process.
type Time int64

// Never is later than every other instant.
const Never Time = math.MaxInt64

var start = time.Now()

// Now returns the current instant. Setting the wall clock does not move it.
func Now() Time { return Time(time.Since(start)) }

// Add returns the instant d after t, or Never if there is none.
func (t Time) Add(d time.Duration) Time {
	if d > 0 && t > Never-Time(d) {
		return Never
	}
	return t + Time(d)
}

// Sub returns how long after u the instant t is.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }
