package transport

import (
	"errors"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

const (
	// A lane is crowded when more than a full pipeline waits, and the first request has for this long.
	crowdedAfter = MaxUrgentWait / 4
	overloadLife = time.Second
)

// Crowded reports whether the urgent lane of key's node is crowded. With late,
// that makes the node [Node.Overloaded] for a second.
func (d *Deployment) Crowded(key string, late bool) bool {
	n := d.knownPrimaryOf(key)
	if n == nil || !n.urgent.crowded() {
		return false
	}
	d.refresh() // the node may have been replaced, which requests that are put off cannot find out
	if late {
		now := clock.Now()
		if before := n.overloadEnds.Swap(int64(now.Add(overloadLife))); clock.Time(before) <= now {
			n.Warn("grants pause", errors.New("renewals are falling behind"))
		}
	}
	return true
}

// Overloaded reports whether the node should get no more work than it has.
func (n *Node) Overloaded() bool {
	ends := clock.Time(n.overloadEnds.Load())
	return ends != 0 && clock.Now() < ends
}

// crowded is for a lane of urgent requests, whose deadlines tell when they came.
func (l *lane) crowded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queue) > maxRequestsPerPipeline && clock.Now() > l.queue[0].Deadline.Add(crowdedAfter-MaxUrgentWait)
}
