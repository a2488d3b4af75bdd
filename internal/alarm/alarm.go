// Package alarm runs many timers on one goroutine. With time.AfterFunc, the
// renewals of 100,000 locks would start about as many goroutines.
package alarm

import (
	"container/heap"
	"sync"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

// A Ringer is what an alarm wakes. Ring must not block.
type Ringer interface{ Ring() }

// An Alarm is a place on one Board. The zero value is not set.
type Alarm struct {
	ringer Ringer
	place  int // in the heap, from 1
}

// A Board rings its alarms in order. The zero value is ready, and one with no
// alarm set has no timer or goroutine.
type Board struct {
	mu      sync.Mutex
	alarms  alarms
	timer   *time.Timer
	ringing bool
}

// Set makes a ring once, at the given time instead of any earlier setting.
func (b *Board) Set(a *Alarm, at clock.Time, ringer Ringer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.ringer = ringer; a.place == 0 {
		b.alarms.Push(a)
	}
	b.alarms[a.place-1].at = at
	if heap.Fix(&b.alarms, a.place-1); a.place == 1 && !b.ringing {
		b.wind()
	}
}

// Clear unsets a, though it may be ringing already.
func (b *Board) Clear(a *Alarm) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.place == 0 {
		return
	}
	if heap.Remove(&b.alarms, a.place-1); len(b.alarms) == 0 {
		b.timer.Stop()
	}
}

func (b *Board) wind() {
	wait := b.alarms[0].at.Sub(clock.Now())
	if b.timer == nil {
		b.timer = time.AfterFunc(wait, b.ring)
	} else {
		b.timer.Reset(wait)
	}
}

func (b *Board) ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ringing {
		return
	}
	b.ringing = true
	for len(b.alarms) > 0 && b.alarms[0].at <= clock.Now() {
		ringer := heap.Pop(&b.alarms).(*Alarm).ringer
		b.mu.Unlock()
		ringer.Ring()
		b.mu.Lock()
	}
	if b.ringing = false; len(b.alarms) > 0 {
		b.wind()
	}
}

// alarms implements [heap.Interface].
type alarms []entry

// An entry has the alarm's time, so that comparing many does not miss the CPU's cache for each.
type entry struct {
	*Alarm
	at clock.Time
}

func (h alarms) Len() int           { return len(h) }
func (h alarms) Less(i, j int) bool { return h[i].at < h[j].at }

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *alarms) Push(x any) {
	a := x.(*Alarm)
	*h = append(*h, entry{Alarm: a})
	a.place = len(*h)
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last].Alarm
	(*h)[last], a.place = entry{}, 0
	*h = (*h)[:last]
	return a
}
