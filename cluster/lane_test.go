package cluster

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

// inBubble runs test with an exact clock, and fails if it leaves a goroutine.
func inBubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(clock.Time(1).Sub(clock.Now())) // a bubble begins long before the process did
		test(t)
	})
}

// A runway is a lane whose flights land only when told to.
type runway struct {
	lane
	land chan struct{}

	seen  sync.Mutex
	flown [][]*Call
}

func newRunway(t *testing.T, limit int) *runway {
	r := &runway{land: make(chan struct{})}
	r.limit, r.closed = limit, t.Context().Done()
	r.fly = func(calls []*Call) {
		r.seen.Lock()
		r.flown = append(r.flown, calls)
		r.seen.Unlock()
		<-r.land
	}
	t.Cleanup(func() { close(r.land) })
	return r
}

func (r *runway) send(count int) (calls []*Call) {
	for range count {
		call := new(Call)
		calls = append(calls, call)
		r.add(call)
	}
	synctest.Wait()
	return calls
}

// flyAlone leaves one flight of count calls in the air, as the only one on record.
func (r *runway) flyAlone(count int) {
	r.send(1)
	r.send(1)
	r.send(count)
	for range 2 {
		r.land <- struct{}{}
		synctest.Wait()
	}
	r.seen.Lock()
	defer r.seen.Unlock()
	r.flown = r.flown[2:]
}

func (r *runway) wantFlights(t *testing.T, want ...int) {
	t.Helper()
	synctest.Wait()
	r.seen.Lock()
	defer r.seen.Unlock()
	var sizes []int
	for _, calls := range r.flown {
		sizes = append(sizes, len(calls))
	}
	if !slices.Equal(sizes, want) {
		t.Fatalf("got flights of %v calls, want %v", sizes, want)
	}
}

func TestLaneBatchesWhatQueuedDuringAFlight(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRunway(t, maxFlights)
		r.send(1)
		r.send(1)
		r.send(10)
		r.wantFlights(t, 1, 1)
		r.land <- struct{}{}
		r.wantFlights(t, 1, 1, 10)
	})
}

func TestLaneOpensASecondFlightForAQueueAsLongAsTheFirst(t *testing.T) {
	for load, enough := range map[int]int{2: 2, 10: 10, 2 * worthAFlight: worthAFlight} {
		inBubble(t, func(t *testing.T) {
			r := newRunway(t, maxFlights)
			r.flyAlone(load)
			r.send(enough - 1)
			r.wantFlights(t, load)
			r.send(1)
			r.send(worthAFlight)
			r.wantFlights(t, load, enough)
		})
	}
}

func TestLaneFliesBesideLateFlightsUpToItsLimit(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRunway(t, 3)
		r.flyAlone(3)
		want := []int{3}
		for _, wait := range []time.Duration{firstPatience, 4 * firstPatience} {
			r.send(2)
			time.Sleep(wait - time.Nanosecond)
			r.wantFlights(t, want...)
			time.Sleep(time.Nanosecond)
			want = append(want, 2)
			r.wantFlights(t, want...)
		}
		r.send(7)
		time.Sleep(time.Hour)
		r.wantFlights(t, want...)
		if lag, queued := r.lag(); lag != time.Hour+5*firstPatience || queued != 7 {
			t.Fatalf("got a lag of %v with %d calls queued", lag, queued)
		}
	})
}

func TestLaneOfOneFlightKeepsOrderAndBoundsFlights(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newRunway(t, 1)
		sent := slices.Concat(r.send(1), r.send(maxCallsPerFlight+5))
		time.Sleep(time.Hour)
		for range 3 {
			r.land <- struct{}{}
		}
		r.wantFlights(t, 1, maxCallsPerFlight, 5)
		if !slices.Equal(slices.Concat(r.flown...), sent) {
			t.Fatal("the calls changed order")
		}
		if lag, queued := r.lag(); lag != 0 || queued != 0 {
			t.Fatalf("an idle lane has a lag of %v with %d calls queued", lag, queued)
		}
	})
}

func TestLaneFliesEachCallOnceWhileItCloses(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		for range 200 {
			var flown atomic.Int64
			closed := make(chan struct{})
			l := lane{limit: maxFlights, closed: closed, fly: func(calls []*Call) { flown.Add(int64(len(calls))) }}
			l.add(new(Call))
			synctest.Wait() // a goroutine is parked now
			go close(closed)
			for range 9 {
				go l.add(new(Call))
			}
			synctest.Wait()
			if flown.Load() != 10 {
				t.Fatalf("%d of 10 calls flew", flown.Load())
			}
		}
	})
}
