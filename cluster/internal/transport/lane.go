package transport

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

const (
	maxRequestsPerPipeline = 2048
	maxPipelines           = 5
	maxPatientPipelines    = 3
	// A lane starts another pipeline when the last is this late, and waits four
	// times as long before each further one.
	firstDelay = 5 * time.Millisecond
	// A link has room for as many pipelines at once as fit into its round trip, up to
	// maxWidth. The first localRoundTrip of that is the CPU's, even on loopback.
	pipelineCost   = 100 * time.Microsecond
	localRoundTrip = 200 * time.Microsecond
	maxWidth       = 8
	// A queue as long as the only pipeline, or this long, gets a second one at
	// once, so that Redis works on one while the replies to the other are handed out.
	secondPipelineAt = 48
)

// A lane batches requests with no timer: each pipeline takes whatever queued up
// during the one before. On a slow link several run at once, so that a request
// need not wait for the round trip of another. When a pipeline is late, one more
// starts beside it, so that a dead connection holds up only its own requests.
type lane struct {
	send  func([]*Request)
	limit int // of pipelines at once on a fast link; with 1, requests reach the server in order
	// roundTrip, unless nil, tells how slow the link is.
	roundTrip func() time.Duration
	// A pipeline that has taken this long no longer counts toward the limit.
	stuckAfter time.Duration

	mu        sync.Mutex
	queue     []*Request
	pipelines []*pipeline
	keepSpare bool
	spare     chan *pipeline // set while an idle goroutine waits for work
	timer     *time.Timer
	timerAt   clock.Time // zero while the timer is not set
}

type pipeline struct {
	startedAt clock.Time
	size      int // 0 until it has taken its requests
}

func (l *lane) add(r *Request) {
	now := clock.Now()
	if r.queuedAt = now; r.Urgent { // counted from here, or a slow redirect would use it up every time
		r.Deadline = now.Add(MaxUrgentWait)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pipelines) >= l.limit { // they may all be stuck, so that nothing is taken
		l.dropOverdue(now)
	}
	l.queue = append(l.queue, r)
	if len(l.pipelines) == 1 && l.limit > 1 && len(l.queue) == min(l.pipelines[0].size, secondPipelineAt) {
		l.start(now)
	} else if len(l.queue) == 1 {
		l.schedule(now)
	}
}

// dropOverdue fails the overdue requests at the head of the queue, which would pile up in an outage.
func (l *lane) dropOverdue(now clock.Time) {
	n := 0
	for n < len(l.queue) && l.queue[n].overdue(now) {
		n++
	}
	if n == 0 {
		return
	}
	overdue := slices.Clone(l.queue[:n])
	clear(l.queue[:n])
	l.queue = l.queue[n:]
	go func() {
		for _, r := range overdue {
			r.Fail(ErrBacklog, true)
		}
	}()
}

// schedule starts a pipeline for the queue if one is due, and else sets the timer.
func (l *lane) schedule(now clock.Time) {
	var due clock.Time
	extra := len(l.pipelines) - l.width()
	for _, p := range l.pipelines {
		// With room to spare, wait only for a pipeline that is about to take the queue.
		if extra >= 0 || p.size == 0 {
			due = max(due, p.startedAt.Add(firstDelay<<(2*max(extra, 0))))
		}
	}
	if extra >= l.limit-1 {
		oldest := slices.MinFunc(l.pipelines, func(a, b *pipeline) int { return cmp.Compare(a.startedAt, b.startedAt) })
		if due = oldest.startedAt.Add(l.stuckAfter); now >= due {
			l.end(oldest)
		}
	}
	switch {
	case due == clock.Never:
	case now >= due:
		l.start(now)
	case l.timer == nil:
		l.timer, l.timerAt = time.AfterFunc(due.Sub(now), l.onTimer), due
	case l.timerAt == 0 || due < l.timerAt:
		l.timer.Reset(due.Sub(now))
		l.timerAt = due
	}
}

// width returns how many pipelines may run at once while none is late.
func (l *lane) width() int {
	if l.roundTrip == nil {
		return 1
	}
	return min(max(int((l.roundTrip()-localRoundTrip)/pipelineCost), 1), maxWidth)
}

func (l *lane) onTimer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timerAt = 0
	if len(l.queue) > 0 {
		l.schedule(clock.Now())
	}
}

func (l *lane) start(now clock.Time) {
	p := &pipeline{startedAt: now}
	l.pipelines = append(l.pipelines, p)
	if l.spare == nil {
		go l.run(p)
		return
	}
	l.spare <- p
	l.spare = nil
}

func (l *lane) end(p *pipeline) {
	l.pipelines = slices.DeleteFunc(l.pipelines, func(other *pipeline) bool { return other == p })
}

// run sends until the queue is empty. The goroutine may then stay as the spare.
func (l *lane) run(p *pipeline) {
	next := make(chan *pipeline, 1)
	for p != nil {
		requests, isSpare := l.take(p, next)
		switch {
		case len(requests) > 0:
			l.send(requests)
		case isSpare:
			p = <-next
		default:
			return
		}
	}
}

// take returns p's next requests. With none, p is over, and its goroutine may wait on next.
func (l *lane) take(p *pipeline, next chan *pipeline) (requests []*Request, isSpare bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock.Now()
	l.dropOverdue(now)
	if len(l.queue) == 0 || !slices.Contains(l.pipelines, p) {
		l.end(p)
		if isSpare = l.keepSpare && l.spare == nil; isSpare {
			l.spare = next
		}
		return nil, isSpare
	}
	p.startedAt = now
	requests, l.queue = l.queue, nil
	if len(requests) > maxRequestsPerPipeline {
		requests, l.queue = requests[:maxRequestsPerPipeline:maxRequestsPerPipeline], requests[maxRequestsPerPipeline:]
		l.schedule(now)
	}
	p.size = len(requests)
	return requests, false
}

// setKeepSpare says whether one idle goroutine stays. A new one has to grow its stack all over again.
func (l *lane) setKeepSpare(keep bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keepSpare = keep; !keep && l.spare != nil {
		l.spare <- nil
		l.spare = nil
	}
}

// lag returns how long the lane has had unanswered requests, and how many are queued.
func (l *lane) lag() (time.Duration, int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock.Now()
	since := now
	if len(l.queue) > 0 {
		since = l.queue[0].queuedAt
	}
	for _, p := range l.pipelines {
		since = min(since, p.startedAt)
	}
	return now.Sub(since), len(l.queue)
}
