package lockactor

import (
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

// LeaseLeft returns how long the hold lasts if no renewal succeeds from now on,
// or 0 if it has ended. While Redis answers and the process keeps up, that stays
// above half the TTL. So work that is slow to stop can begin stopping early, since
// the hold's context ends only just before another owner can enter.
func (h *Hold) LeaseLeft() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.request.Held() || h.request.EndedBy() != nil {
		return 0
	}
	deadline := clock.Never
	for hold := h; hold != nil; hold = hold.outer {
		for i := range hold.claims {
			if c := &hold.claims[i]; c.deadline != 0 {
				deadline = min(deadline, c.deadline)
			}
		}
	}
	return max(deadline.Sub(clock.Now()), 0)
}
