package transport

import (
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

func TestANodeIsCrowdedByManyThatHaveWaitedUntilTheLastHasGone(t *testing.T) {
	const many = maxRequestsPerPipeline + 1
	for name, c := range map[string]struct {
		patient bool
		queued  int
		waited  time.Duration
		crowded bool
	}{
		"a burst":            {false, many, crowdedAfter, false},
		"few that are stuck": {false, many - 1, time.Minute, false},
		"many that wait":     {false, many, 2 * crowdedAfter, true},
		"one patient one":    {true, 1, 0, true},
	} {
		inBubble(t, func(t *testing.T) {
			d := &Deployment{only: new(Node)}
			l := &d.only.urgent
			if c.patient {
				l = &d.only.patient
			}
			for range c.queued {
				l.queue = append(l.queue, &Request{queuedAt: clock.Now().Add(-c.waited)})
			}
			if crowded := d.Crowded("key"); crowded != c.crowded {
				t.Errorf("%s: crowded is %v", name, crowded)
			}
		})
	}
}
