package cluster

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

var errOverloaded = errors.New("the process is behind in renewing the locks that it has, so it takes no more for now")

const (
	// A member is overloaded for overloadLife after this many late renewals in half
	// that time. Fewer tell of a pause, and are soon made up for.
	manyLate     = 2048
	overloadLife = 2 * time.Second
)

// An overload counts the renewals that leave late, whether the process or the server has held them up.
type overload struct {
	ends atomic.Int64 // a clock.Time

	mu      sync.Mutex
	late    int
	countTo clock.Time // then the count starts anew
}

// note counts a pipeline's late renewals, and reports whether an overload begins.
func (o *overload) note(late int) (begins bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := clock.Now()
	if now >= o.countTo {
		o.late, o.countTo = 0, now.Add(overloadLife/2)
	}
	if o.late += late; o.late < manyLate {
		return false
	}
	return clock.Time(o.ends.Swap(int64(now.Add(overloadLife)))) <= now
}

func (o *overload) lasts() bool {
	ends := clock.Time(o.ends.Load())
	return ends != 0 && clock.Now() < ends
}

// noteLate counts the late renewals among calls.
func (x *exchange) noteLate(calls []*Call, sent clock.Time) {
	late := 0
	for _, call := range calls {
		if call.LateAt != 0 && sent > call.LateAt {
			late++
		}
	}
	if late > 0 && x.member.overload.note(late) {
		x.node.Warn("grants pause", errOverloaded)
	}
}

// Crowded reports whether so many renewals wait for name's server that another should say how long it may wait.
func (s *Store) Crowded(name string) bool {
	crowded := 0
	for _, m := range s.members {
		if m.redis.Crowded(s.keys.lock(name)) {
			crowded++
		}
	}
	return crowded >= s.majority()
}
