package waits

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/actorlock/actorlock/cluster"
)

// A world is a fleet at one moment. Its methods are the reference: slow, and plainly right.
type world struct {
	reports Reports
	queues  Queues
}

// newWorld makes a few processes whose holds, re-entries and waits are tangled at random.
func newWorld(random *rand.Rand) world {
	w := world{Reports{}, Queues{}}
	limits := make([]int64, 2+random.IntN(6))
	for i := range limits {
		limits[i] = []int64{0, 0, cluster.Readers, 2, 3}[random.IntN(5)]
	}
	pick := func() (key string, limit, weight int64) {
		i := random.IntN(len(limits))
		if limit, weight = limits[i], 1; limit > 0 && limit != cluster.Readers {
			weight += random.Int64N(limit)
		}
		if random.IntN(4) == 0 {
			limit = 0 // a writer
		}
		return fmt.Sprint("k", i), limit, weight
	}
	for p := range 1 + random.IntN(4) {
		r, process := new(Report), fmt.Sprint("p", p)
		var owners []Owner
		for i := range 1 + random.IntN(4) {
			h := Holder{Outer: random.IntN(i+1) * random.IntN(2)}
			for range 1 + random.IntN(2) {
				if len(owners) > 0 && random.IntN(4) == 0 {
					h.Owns = append(h.Owns, owners[random.IntN(len(owners))])
					continue
				}
				key, limit, weight := pick()
				owners = append(owners, Owner{len(owners), key, Weight(limit, weight)})
				h.Owns = append(h.Owns, owners[len(owners)-1])
			}
			r.Holders = append(r.Holders, h)
		}
		first := map[string]int64{}
		for id := range uint64(random.IntN(4)) {
			key, limit, weight := pick()
			room := Room(limit, weight)
			if _, waits := first[key]; !waits {
				first[key] = room
			}
			if random.IntN(5) > 0 { // or else it holds nothing
				r.Waits = append(r.Waits, Wait{id, key, random.Int64N(5), min(room, first[key]), 1 + random.IntN(len(r.Holders))})
			}
		}
		for _, key := range slices.Sorted(maps.Keys(first)) {
			r.Keys = append(r.Keys, Key{Name: key, Callers: 1, Room: first[key]})
			w.queues[key] = slices.Insert(w.queues[key], random.IntN(len(w.queues[key])+1), process)
		}
		w.reports[process] = r
	}
	return w
}

func (w world) wait(s Step) Wait {
	all := w.reports[s.Process].Waits
	return all[slices.IndexFunc(all, func(w Wait) bool { return w.ID == s.ID })]
}

// steps returns every wait, the oldest first.
func (w world) steps() (all []Step) {
	for process, r := range w.reports {
		for _, wait := range r.Waits {
			all = append(all, Step{process, wait.ID, wait.Key})
		}
	}
	slices.SortFunc(all, func(a, b Step) int {
		return cmp.Or(cmp.Compare(w.wait(a).Since, w.wait(b).Since), cmp.Compare(a.Process, b.Process), cmp.Compare(a.ID, b.ID))
	})
	return all
}

// taken returns how much of key cannot come free while the waits last.
func (w world) taken(key string, waits ...Step) (sum int64) {
	counted := map[string]bool{}
	for _, s := range waits {
		holders := w.reports[s.Process].Holders
		for h := w.wait(s).Holder; h != 0; h = holders[h-1].Outer {
			for _, o := range holders[h-1].Owns {
				if id := fmt.Sprint(s.Process, "/", o.ID); o.Key == key && !counted[id] {
					counted[id], sum = true, sum+o.Weight
				}
			}
		}
	}
	return sum
}

func (w world) room(s Step) int64 {
	room, queue := w.wait(s).Room, w.queues[s.Key]
	for _, ahead := range queue[:slices.Index(queue, s.Process)] {
		k, _ := w.reports[ahead].Key(s.Key)
		room = min(room, k.Room)
	}
	return room
}

// stuck lets one caller after another finish, and returns the waits that are left.
func (w world) stuck(waits []Step) []Step {
	for i, s := range waits {
		if w.taken(s.Key, waits...) <= w.room(s) {
			return w.stuck(slices.Concat(waits[:i], waits[i+1:]))
		}
	}
	return waits
}

// victims replays the waits in order, and fails each one that would leave anyone stuck.
func (w world) victims() (victims []Step) {
	var kept []Step
	for _, s := range w.steps() {
		if len(w.stuck(append(kept, s))) > 0 {
			victims = append(victims, s)
		} else {
			kept = append(kept, s)
		}
	}
	return victims
}
