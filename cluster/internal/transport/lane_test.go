package transport

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

const day = 24 * time.Hour

// inBubble runs test with an exact clock, and fails if it leaves a goroutine.
func inBubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(clock.Time(1).Sub(clock.Now())) // a bubble begins long before the process did
		test(t)
	})
}

// A slowLane is a lane whose pipelines end only when told to.
type slowLane struct {
	lane
	finish chan struct{}

	seen sync.Mutex
	sent [][]*Request
}

func newSlowLane(t *testing.T, limit int) *slowLane {
	r := &slowLane{finish: make(chan struct{})}
	r.limit, r.keepSpare, r.stuckAfter = limit, true, day
	r.send = func(requests []*Request) {
		r.seen.Lock()
		r.sent = append(r.sent, requests)
		r.seen.Unlock()
		<-r.finish
	}
	t.Cleanup(func() {
		r.setKeepSpare(false)
		close(r.finish)
	})
	return r
}

func (r *slowLane) queueUp(count int) (requests []*Request) {
	for range count {
		request := new(Request)
		requests = append(requests, request)
		r.add(request)
	}
	synctest.Wait()
	return requests
}

// sendAlone leaves one pipeline of count requests under way, as the only one on record.
func (r *slowLane) sendAlone(count int) {
	r.queueUp(1)
	r.queueUp(1)
	r.queueUp(count)
	for range 2 {
		r.finish <- struct{}{}
		synctest.Wait()
	}
	r.seen.Lock()
	defer r.seen.Unlock()
	r.sent = r.sent[2:]
}

func (r *slowLane) wantPipelines(t *testing.T, want ...int) {
	t.Helper()
	synctest.Wait()
	r.seen.Lock()
	defer r.seen.Unlock()
	var sizes []int
	for _, requests := range r.sent {
		sizes = append(sizes, len(requests))
	}
	if !slices.Equal(sizes, want) {
		t.Fatalf("got pipelines of %v requests, want %v", sizes, want)
	}
}

func TestLaneBatchesWhatQueuedDuringAPipeline(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newSlowLane(t, maxPipelines)
		r.queueUp(1)
		r.queueUp(1)
		r.queueUp(10)
		r.wantPipelines(t, 1, 1)
		r.finish <- struct{}{}
		r.wantPipelines(t, 1, 1, 10)
	})
}

func TestLaneOpensASecondPipelineForAQueueAsLongAsTheFirst(t *testing.T) {
	for load, enough := range map[int]int{2: 2, 10: 10, 2 * secondPipelineAt: secondPipelineAt} {
		inBubble(t, func(t *testing.T) {
			r := newSlowLane(t, maxPipelines)
			r.sendAlone(load)
			r.queueUp(enough - 1)
			r.wantPipelines(t, load)
			r.queueUp(1)
			r.queueUp(secondPipelineAt)
			r.wantPipelines(t, load, enough)
		})
	}
}

func TestLaneSendsBesideLatePipelinesUpToItsLimit(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newSlowLane(t, 3)
		r.sendAlone(3)
		want := []int{3}
		for _, wait := range []time.Duration{firstDelay, 4 * firstDelay} {
			r.queueUp(2)
			time.Sleep(wait - time.Nanosecond)
			r.wantPipelines(t, want...)
			time.Sleep(time.Nanosecond)
			want = append(want, 2)
			r.wantPipelines(t, want...)
		}
		r.queueUp(7)
		time.Sleep(time.Hour)
		r.wantPipelines(t, want...)
		if lag, queued := r.lag(); lag != time.Hour+5*firstDelay || queued != 7 {
			t.Fatalf("got a lag of %v with %d requests queued", lag, queued)
		}
	})
}

func TestLaneSendsAtOnceWhileASlowLinkHasRoom(t *testing.T) {
	for roundTrip, width := range map[time.Duration]int{localRoundTrip + 4*pipelineCost: 4, time.Second: maxWidth} {
		inBubble(t, func(t *testing.T) {
			r := newSlowLane(t, maxPipelines)
			r.roundTrip = func() time.Duration { return roundTrip }
			for range width + 3 {
				r.queueUp(1)
			}
			want := slices.Repeat([]int{1}, width)
			r.wantPipelines(t, want...)
			time.Sleep(firstDelay) // they are late now
			r.wantPipelines(t, append(want, 3)...)
		})
	}
}

func TestLaneOfOnePipelineKeepsOrderAndBoundsPipelines(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newSlowLane(t, 1)
		queued := slices.Concat(r.queueUp(1), r.queueUp(maxRequestsPerPipeline+5))
		time.Sleep(time.Hour)
		for range 3 {
			r.finish <- struct{}{}
		}
		r.wantPipelines(t, 1, maxRequestsPerPipeline, 5)
		if !slices.Equal(slices.Concat(r.sent...), queued) {
			t.Fatal("the requests changed order")
		}
		if lag, queued := r.lag(); lag != 0 || queued != 0 {
			t.Fatalf("an idle lane has a lag of %v with %d requests queued", lag, queued)
		}
	})
}

func TestLaneGoesOnWithoutAStuckPipeline(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newSlowLane(t, 1)
		r.queueUp(1)
		r.queueUp(2)
		time.Sleep(day)
		r.wantPipelines(t, 1, 2)

		r.queueUp(3)
		r.finish <- struct{}{} // the stuck one returns, and takes no more
		r.wantPipelines(t, 1, 2)
	})
}

func TestLaneSendsEachRequestOnceWhileItCloses(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		for range 200 {
			var sent atomic.Int64
			l := lane{limit: maxPipelines, keepSpare: true, stuckAfter: day, send: func(requests []*Request) { sent.Add(int64(len(requests))) }}
			l.add(new(Request))
			synctest.Wait() // a goroutine is spare now
			go l.setKeepSpare(false)
			for range 9 {
				go l.add(new(Request))
			}
			synctest.Wait()
			if sent.Load() != 10 {
				t.Fatalf("%d of 10 requests went out", sent.Load())
			}
		}
	})
}

type failures chan error

func (f failures) Failed(err error, neverRan bool) {
	if !neverRan {
		err = errors.New("it may have run")
	}
	f <- err
}

func TestLaneDropsOverdueRequests(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r, dropped := newSlowLane(t, 1), make(failures, 3)
		r.queueUp(1)
		for _, life := range []time.Duration{time.Second, 2 * time.Second, time.Hour} {
			r.add(&Request{Deadline: clock.Now().Add(life), Sender: dropped})
		}
		wantOneDropped := func(when string) {
			t.Helper()
			synctest.Wait()
			if len(dropped) != 1 {
				t.Fatalf("%d requests were dropped %s", len(dropped), when)
			}
			if err := <-dropped; !errors.Is(err, ErrBacklog) {
				t.Fatalf("got %v %s", err, when)
			}
		}
		time.Sleep(time.Second)
		r.queueUp(1)
		wantOneDropped("behind a stuck pipeline")

		time.Sleep(time.Second)
		r.finish <- struct{}{}
		wantOneDropped("at the next pipeline")
		r.wantPipelines(t, 1, 2)
	})
}

func TestLaneDropsAnUrgentRequestOnlyForItsOwnDelay(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r, dropped := newSlowLane(t, 1), make(failures, 2)
		r.add(&Request{Urgent: true, Key: "redirected", Deadline: clock.Now(), Sender: dropped})
		r.wantPipelines(t, 1)

		r.add(&Request{Urgent: true, Key: "superseded", Sender: dropped})
		time.Sleep(MaxUrgentWait)
		r.add(&Request{Urgent: true, Key: "repeated", Sender: dropped})
		r.finish <- struct{}{}
		r.wantPipelines(t, 1, 1)
		if sent := r.sent[1][0].Key; sent != "repeated" || len(dropped) != 1 {
			t.Fatalf("%q went out, and %d renewals were dropped", sent, len(dropped))
		}
	})
}
