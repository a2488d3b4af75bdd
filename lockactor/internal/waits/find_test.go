package waits

import (
	"maps"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func victimsOf(found []Deadlock) map[Step]bool {
	victims := map[Step]bool{}
	for _, d := range found {
		victims[d.Cycle[0]] = true
	}
	return victims
}

func TestGeneratedDeadlocksAreThoseOfTheModel(t *testing.T) {
	t.Parallel()
	var free, tangled, queued int
	for seed := range uint64(2000) {
		w := newWorld(rand.New(rand.NewPCG(seed, 0)))
		found, want := Find(w.reports, w.queues), w.victims()
		victims := victimsOf(found)
		if len(found) != len(want) || slices.ContainsFunc(want, func(s Step) bool { return !victims[s] }) {
			t.Fatalf("seed %d: found %v, want the victims %v", seed, found, want)
		}
		if left := w.stuck(slices.DeleteFunc(w.steps(), func(s Step) bool { return victims[s] })); len(left) > 0 {
			t.Fatalf("seed %d: %v stay stuck", seed, left)
		}
		for _, d := range found {
			if len(w.stuck(d.Waits)) != len(d.Waits) {
				t.Fatalf("seed %d: the waits of %v do not keep each other waiting", seed, d)
			}
			for i, s := range d.Cycle {
				if w.taken(s.Key, d.Cycle[(i+1)%len(d.Cycle)]) == 0 || !slices.Contains(d.Waits, s) {
					t.Fatalf("seed %d: %v is no cycle", seed, d)
				}
			}
		}

		// Another process has the reports as bytes, and reads only the queues that it needs.
		reports, queues := Reports{}, Queues{}
		for process, r := range w.reports {
			reports[process] = decode(t, r.Encode())
		}
		for _, key := range QueuesNeeded(reports) {
			queues[key] = w.queues[key]
		}
		if theirs := victimsOf(Find(reports, queues)); !maps.Equal(theirs, victims) {
			t.Fatalf("seed %d: another process picks %v, not %v", seed, theirs, victims)
		}

		switch {
		case len(found) == 0:
			free++
		case !maps.Equal(victimsOf(Find(w.reports, nil)), victims):
			queued++
		case len(found) > 1:
			tangled++
		}
	}
	if min(free, tangled, queued) < 10 {
		t.Errorf("too few cases: %d without a deadlock, %d with several, %d that depend on a queue", free, tangled, queued)
	}
}

func TestMissingReportsMakeNoDeadlockUp(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2000) {
		w := newWorld(rand.New(rand.NewPCG(seed, 1)))
		part := maps.Clone(w.reports)
		delete(part, "p0")
		for _, d := range Find(part, w.queues) {
			if len(w.stuck(d.Waits)) != len(d.Waits) {
				t.Fatalf("seed %d: %v is no deadlock", seed, d)
			}
		}
	}
}

// add has a caller that holds one key, inside the holder outer, wait for another.
func (r *Report) add(outer int, holds, waitsFor string) {
	n := len(r.Holders) + 1
	r.Holders = append(r.Holders, Holder{outer, []Owner{{n, holds, whole}}})
	r.Waits = append(r.Waits, Wait{ID: uint64(n), Key: waitsFor, Since: int64(n), Holder: n})
}

func TestLargeInputsTakeFewStepsForEachWait(t *testing.T) {
	t.Parallel()
	key := strconv.Itoa
	for name, c := range map[string]struct {
		waits, victims int
		add            func(r *Report, i int)
	}{
		"chain":               {100_000, 0, func(r *Report, i int) { r.add(0, key(i), key(i+1)) }},
		"ring":                {10_000, 1, func(r *Report, i int) { r.add(0, key(i), key((i+1)%10_000)) }},
		"pairs":               {100_000, 50_000, func(r *Report, i int) { r.add(0, key(i), key(i^1)) }},
		"crowd behind a pair": {100_000, 1, func(r *Report, i int) { r.add(0, key(i), key(1-min(i, 1))) }},
		"deep nest": {10_000, 1, func(r *Report, i int) {
			if i < 9_999 {
				r.add(i, key(i), key(9_999))
			} else {
				r.add(0, key(i), key(0))
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := new(Report)
			for i := range c.waits {
				c.add(r, i)
			}
			g := newGraph(Reports{"p": r}, func(string, string) int64 { return whole })
			most := 5 * c.waits * bits.Len(uint(c.waits)) // each halving is up to two passes
			if found := g.deadlocks(); len(found) != c.victims || g.work > most {
				t.Errorf("found %d deadlocks in %d steps, want %d in at most %d", len(found), g.work, c.victims, most)
			}
		})
	}
}

func TestManyTangledDeadlocksAreFoundOverSeveralCalls(t *testing.T) {
	t.Parallel()
	const spokes = 1200
	r := new(Report)
	for i := range spokes {
		r.add(min(i, 1), "hub"+strconv.Itoa(i), strconv.Itoa(i)) // all are inside the holder of hub0
	}
	for i := range spokes {
		r.add(0, strconv.Itoa(i), "hub0")
	}
	calls := 0
	for ; len(r.Waits) > spokes; calls++ {
		g := newGraph(Reports{"p": r}, func(string, string) int64 { return whole })
		victims := victimsOf(g.deadlocks())
		if len(victims) == 0 || g.work > 2*maxWork {
			t.Fatalf("found %d deadlocks in %d steps", len(victims), g.work)
		}
		r.Waits = slices.DeleteFunc(r.Waits, func(w Wait) bool { return victims[Step{"p", w.ID, w.Key}] })
	}
	if left := Find(Reports{"p": r}, nil); calls < 2 || len(r.Waits) != spokes || len(left) > 0 {
		t.Errorf("%d waits and %d deadlocks are left after %d calls", len(r.Waits), len(left), calls)
	}
}
