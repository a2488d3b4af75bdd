package lockactor

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
	"github.com/actorlock/actorlock/lockactor/internal/waits"
)

// maxSteps is how much of a cycle is checked against Redis, and named in an error.
const maxSteps = 32

// A detector is what a sweeper remembers from one sweep to the next. Each sweep surveys
// the local waits, exchanges reports with the other processes, and looks for cycles in them all.
type detector struct {
	*sweeper
	origin   time.Time
	round    uint64
	ids      map[*claim]uint64 // a claim waits only once
	others   reportSet
	suspects waits.Suspects
}

func (d *detector) sweep(actors []*keyActor) {
	s := d.survey(actors)
	s.warn()
	d.exchange(&s.report)

	d.round++
	self := d.reporter.Process().ID
	reports, rounds := waits.Reports{}, map[string]uint64{}
	for id, other := range d.others {
		reports[id], rounds[id] = other.Report, other.Round
	}
	reports[self], rounds[self] = &s.report, d.round

	// Each process fails only its own callers.
	found := slices.DeleteFunc(waits.Find(reports, d.queues(reports)),
		func(found waits.Deadlock) bool { return found.Cycle[0].Process != self })
	claims := map[uint64]*claim{}
	for _, w := range s.nested {
		claims[w.ID] = w.claim
	}
	began := time.Now()
	for _, deadlock := range d.suspects.Confirm(found, rounds) {
		if time.Since(began) < maxSweepCall && d.redisAgrees(deadlock.Cycle) {
			claims[deadlock.Cycle[0].ID].fail(d.describe(deadlock.Cycle))
		}
	}
}

func (d *detector) survey(actors []*keyActor) *survey {
	s := &survey{locker: d.locker, origin: d.origin}
	for _, a := range actors {
		a.visit(func() {
			s.addKey(a)
			s.addIfStuck(a, d.warnAfter)
		})
	}
	known := d.ids
	d.ids = make(map[*claim]uint64, len(s.nested))
	s.addWaits(func(c *claim) uint64 {
		if d.ids[c] = known[c]; known[c] == 0 {
			d.lastID++
			d.ids[c] = d.lastID
		}
		return d.ids[c]
	})
	return s
}

// exchange publishes report, and reads the others' if a local caller could be in a cycle.
// Without Redis, only cycles within the process are found.
func (d *detector) exchange(report *waits.Report) {
	ctx, cancel := context.WithTimeout(context.Background(), maxSweepCall)
	defer cancel()
	known := d.others
	d.others = nil
	encoded := report.Encode()
	if len(report.Waits) == 0 && d.reporter.Fresh(encoded) { // nobody needs its rounds
		return
	}
	err := d.reporter.Publish(ctx, encoded)
	if err == nil && len(report.Waits) > 0 {
		d.others, err = readReports(ctx, d.locker.store, known, d.reporter.Process().ID)
	}
	if cluster.Misconfigured(err) { // the waiters themselves hear of an outage
		if _, allowed := d.locker.throttle.Allow("reports"); allowed {
			d.locker.logger.Warn("actorlock: cannot find deadlocks between processes", slog.Any("error", err))
		}
	}
}

// queues reads as many of the queues that matter as it can in good time.
func (d *detector) queues(reports waits.Reports) waits.Queues {
	if len(d.others) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), maxSweepCall)
	defer cancel()
	queues := waits.Queues{}
	for _, key := range waits.QueuesNeeded(reports) {
		state, err := d.locker.store.Inspect(ctx, key)
		if err != nil {
			break
		}
		for _, process := range state.Waiting {
			queues[key] = append(queues[key], process.ID)
		}
	}
	return queues
}

// redisAgrees reports whether the processes have the keys that others wait
// for. A holder whose key was deleted believes in it until its next renewal.
func (d *detector) redisAgrees(cycle []waits.Step) bool {
	for i, step := range cycle[:min(len(cycle), maxSteps)] {
		holder := cycle[(i+1)%len(cycle)].Process
		if holder == step.Process {
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), maxSweepCall)
		state, err := d.locker.store.Inspect(ctx, step.Key)
		cancel()
		if err != nil || !slices.ContainsFunc(state.Holders, func(h cluster.Holder) bool { return h.ID == holder }) {
			return false
		}
	}
	return true
}

func (d *detector) describe(cycle []waits.Step) error {
	name := func(id string) string {
		p := d.reporter.Process()
		if id != p.ID {
			p = d.others[id].Process
		}
		if p.Label == "" {
			return fmt.Sprintf("%q pid %d", p.Host, p.PID)
		}
		return fmt.Sprintf("%q pid %d (%q)", p.Host, p.PID, p.Label)
	}
	var steps []string
	for i, step := range cycle[:min(len(cycle), maxSteps)] {
		held := cycle[(i+len(cycle)-1)%len(cycle)].Key
		steps = append(steps, fmt.Sprintf("%s holds %.200q and waits for %.200q", name(step.Process), held, step.Key))
	}
	if len(cycle) > maxSteps {
		steps = append(steps, fmt.Sprintf("and %d more", len(cycle)-maxSteps))
	}
	return fmt.Errorf("%w: %s", ErrDeadlock, strings.Join(steps, "; "))
}

// fail ends c's wait with err, unless it has ended.
func (c *claim) fail(err error) {
	h := c.hold
	h.step(func() rules.Plan {
		if h.request.Awaited() != c.index {
			return rules.Plan{}
		}
		return h.request.Fail(h.keyError(c.index, err))
	})
}
