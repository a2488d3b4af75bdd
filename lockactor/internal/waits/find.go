package waits

import (
	"maps"
	"math"
	"slices"
)

// Reports has each process's report, by the process's id.
type Reports map[string]*Report

// Queues has the ids of the processes that wait in Redis for some keys, the next one first.
type Queues map[string][]string

// A Step is one wait of a deadlock.
type Step struct {
	Process string
	ID      uint64
	Key     string
}

// A Deadlock is a set of waits that cannot end until one of them fails.
type Deadlock struct {
	// Cycle begins with the wait to fail. The caller of each next step has the
	// key of the one before, and the first caller has the last key.
	Cycle []Step
	// Waits has those of Cycle, and all others that keep them waiting.
	Waits []Step
}

// maxWork bounds the steps that Find spends on further deadlocks in a group in which it has found one.
const maxWork = 1_000_000

// Find returns the deadlocks. It goes through the waits from the oldest on, and
// picks each one that closes a cycle, so every process picks the same. Among very
// many that are tangled, it leaves the later ones for the next call.
func Find(reports Reports, queues Queues) []Deadlock {
	type place struct{ process, key string }
	ahead := map[place]int64{}
	for name, queue := range queues {
		room := int64(math.MaxInt64)
		for _, process := range queue {
			ahead[place{process, name}] = room
			if r := reports[process]; r != nil {
				if k, waits := r.Key(name); waits {
					room = min(room, k.Room)
				}
			}
		}
	}
	return newGraph(reports, func(process, key string) int64 {
		if room, known := ahead[place{process, key}]; known {
			return room
		}
		return math.MaxInt64
	}).deadlocks()
}

func (g *graph) deadlocks() (found []Deadlock) {
	for _, group := range split(g.stuck(g.waits)) {
		s := search{graph: g, limit: g.work + maxWork}
		s.add(group)
		found = append(found, s.found...)
	}
	return found
}

// QueuesNeeded returns the keys whose queues Find needs, which is seldom any:
// those at which a reader or a permit may be stuck behind another process that wants more.
func QueuesNeeded(reports Reports) []string {
	least := map[string]int64{}
	for _, r := range reports {
		for _, w := range r.Waits {
			if w.Room > 0 {
				least[w.Key] = math.MaxInt64
			}
		}
	}
	if len(least) == 0 {
		return nil
	}
	for _, r := range reports {
		for _, k := range r.Keys {
			if room, wanted := least[k.Name]; wanted {
				least[k.Name] = min(room, k.Room)
			}
		}
	}
	needed := map[string]bool{}
	g := newGraph(reports, func(_, key string) int64 { return least[key] })
	for _, w := range g.stuck(g.waits) {
		if w.room < w.Room {
			needed[w.Key] = true
		}
	}
	return slices.Sorted(maps.Keys(needed))
}

type search struct {
	*graph
	limit int     // of work
	kept  []*wait // none of them is stuck
	found []Deadlock
}

// add keeps those of waits that close no cycle. Halving them finds the others in few passes.
func (s *search) add(waits []*wait) {
	if len(s.found) > 0 && s.work > s.limit {
		return
	}
	all := append(s.kept, waits...)
	switch stuck := s.stuck(all); {
	case len(stuck) == 0:
		s.kept = all
	case len(waits) == 1:
		s.found = append(s.found, describe(waits[0], stuck))
	default:
		s.add(waits[:len(waits)/2])
		s.add(waits[len(waits)/2:])
	}
}

// describe searches breadth first from victim, without which none of stuck would be stuck.
func describe(victim *wait, stuck []*wait) (d Deadlock) {
	owners, waitsIn, holdersIn := map[*key][]*holder{}, map[*holder][]*wait{}, map[*holder][]*holder{}
	linked := map[*holder]bool{}
	for _, w := range stuck {
		waitsIn[w.holder] = append(waitsIn[w.holder], w)
		for h := w.holder; h != nil && !linked[h]; h = h.outer {
			linked[h], holdersIn[h.outer] = true, append(holdersIn[h.outer], h)
			for _, o := range h.owns {
				owners[o.key] = append(owners[o.key], h)
			}
		}
	}

	before := map[*wait]*wait{} // the wait that first led to each
	for reached := []*wait{victim}; len(reached) > 0; reached = reached[1:] {
		w := reached[0]
		d.Waits = append(d.Waits, w.step())
		for holders := owners[w.key]; len(holders) > 0; holders = holders[1:] {
			h := holders[0]
			for _, next := range waitsIn[h] {
				if before[next] = w; next != victim {
					reached = append(reached, next)
				}
			}
			holders = append(holders, holdersIn[h]...)
			delete(waitsIn, h)
			delete(holdersIn, h)
		}
		delete(owners, w.key)
	}
	for w := before[victim]; w != victim; w = before[w] {
		d.Cycle = append(d.Cycle, w.step())
	}
	d.Cycle = append(d.Cycle, victim.step())
	slices.Reverse(d.Cycle)
	return d
}

func (w *wait) step() Step { return Step{w.process, w.ID, w.Key} }
