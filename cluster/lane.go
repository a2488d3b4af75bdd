package cluster

import (
	"slices"
	"sync"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

const (
	maxCallsPerFlight = 2048
	// A lane opens a second flight when the first is this late, and waits four
	// times as long before each further one.
	firstPatience = 5 * time.Millisecond
	// Two lanes of a node stay within go-redis's ten pipeline connections.
	maxFlights = 5
	// A queue as long as the only flight's load, or this long, gets a second flight
	// at once, so that Redis works on one while the replies to the other are handed out.
	worthAFlight = 48
)

// A lane batches calls with no timer: each flight takes whatever queued up
// during the one before. When a flight is late, another starts beside it, so
// that a dead connection holds up only its own calls.
type lane struct {
	fly    func([]*Call)
	limit  int // of flights; with 1, calls reach the server in order
	closed <-chan struct{}

	mu       sync.Mutex
	queue    []*Call
	queuedAt clock.Time // when the queue last had nothing from before
	flights  []*flight
	parked   chan *flight // set while a goroutine waits for work
	timer    *time.Timer
	timerAt  clock.Time // zero while the timer is not set
}

type flight struct {
	takeoff clock.Time
	load    int // of calls; 0 until it has taken them
}

func (l *lane) add(call *Call) {
	if call.Renew != "" { // counted from here, or a slow redirect would use it up every time
		call.Deadline = clock.Now().Add(MaxRenewalWait)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.flights) == l.limit { // they may all be stuck, so that nothing is taken
		l.shed(clock.Now())
	}
	l.queue = append(l.queue, call)
	if len(l.queue) == 1 {
		l.queuedAt = clock.Now()
	}
	if len(l.flights) == 1 && l.limit > 1 && len(l.queue) == min(l.flights[0].load, worthAFlight) {
		l.launch(clock.Now())
	} else if len(l.queue) == 1 {
		l.dispatch(l.queuedAt)
	}
}

// shed fails the overdue calls at the head of the queue, which would pile up in an outage.
func (l *lane) shed(now clock.Time) {
	for len(l.queue) > 0 && l.queue[0].overdue(now) {
		go l.queue[0].fail(errBacklog, true)
		l.queue[0] = nil
		l.queue = l.queue[1:]
	}
}

// dispatch starts a flight for the queue if one is due, and else sets the timer.
func (l *lane) dispatch(now clock.Time) {
	var due clock.Time
	for _, f := range l.flights {
		due = max(due, f.takeoff.Add(firstPatience<<(2*(len(l.flights)-1))))
	}
	switch {
	case len(l.flights) == l.limit:
	case now >= due:
		l.launch(now)
	case l.timer == nil:
		l.timer, l.timerAt = time.AfterFunc(due.Sub(now), l.onTimer), due
	case l.timerAt == 0 || due < l.timerAt:
		l.timer.Reset(due.Sub(now))
		l.timerAt = due
	}
}

func (l *lane) onTimer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timerAt = 0
	if len(l.queue) > 0 {
		l.dispatch(clock.Now())
	}
}

func (l *lane) launch(now clock.Time) {
	f := &flight{takeoff: now}
	l.flights = append(l.flights, f)
	if l.parked == nil {
		go l.run(f)
		return
	}
	l.parked <- f
	l.parked = nil
}

// run flies until the queue is empty. One goroutine then stays, because a new
// one would have to grow its stack all over again.
func (l *lane) run(f *flight) {
	next := make(chan *flight, 1)
	for f != nil {
		calls, parked := l.take(f, next)
		switch {
		case len(calls) > 0:
			l.fly(calls)
		case parked:
			f = l.await(next)
		default:
			return
		}
	}
}

// take returns f's next calls. With none, f has landed, and its goroutine may park on next.
func (l *lane) take(f *flight, next chan *flight) (calls []*Call, parked bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock.Now()
	l.shed(now)
	if len(l.queue) == 0 {
		l.flights = slices.DeleteFunc(l.flights, func(other *flight) bool { return other == f })
		if parked = l.parked == nil; parked {
			l.parked = next
		}
		return nil, parked
	}
	f.takeoff = now
	calls, l.queue = l.queue, nil
	if len(calls) > maxCallsPerFlight {
		calls, l.queue = calls[:maxCallsPerFlight:maxCallsPerFlight], calls[maxCallsPerFlight:]
		l.dispatch(now)
	}
	f.load = len(calls)
	return calls, false
}

// await returns the parked goroutine's next flight, or nil once the Store is closed.
func (l *lane) await(next chan *flight) *flight {
	select {
	case f := <-next:
		return f
	case <-l.closed:
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.parked != next {
		return <-next
	}
	l.parked = nil
	return nil
}

// lag returns how long the lane has had unanswered calls, and how many are queued.
func (l *lane) lag() (time.Duration, int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock.Now()
	since := now
	if len(l.queue) > 0 {
		since = l.queuedAt
	}
	for _, f := range l.flights {
		since = min(since, f.takeoff)
	}
	return now.Sub(since), len(l.queue)
}
