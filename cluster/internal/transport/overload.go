package transport

// When urgent requests come faster than they can be sent, most would be dropped and
// repeated, which only adds to the work. So those that can wait go to a lane of
// their own, where each stays until its turn comes.

import (
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

// The urgent lane is crowded when more than a full pipeline waits, and the first request has for this long.
const crowdedAfter = MaxUrgentWait / 4

// Crowded reports whether a request for key had better be [Request.Patient].
func (d *Deployment) Crowded(key string) bool {
	n := d.knownPrimaryOf(key)
	if n == nil {
		return false
	}
	if queued, _ := n.patient.backlog(); queued > 0 {
		return true
	}
	queued, waited := n.urgent.backlog()
	return queued > maxRequestsPerPipeline && waited > crowdedAfter
}

// backlog returns how many requests are queued, and how long the first has waited.
func (l *lane) backlog() (queued int, waited time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		return 0, 0
	}
	return len(l.queue), clock.Now().Sub(l.queue[0].queuedAt)
}
