package waits

import (
	"cmp"
	"slices"
)

// A graph links each wait to its key, each key to its owners, and each owner to the waits inside it.
type graph struct {
	waits []*wait // the oldest first
	work  int     // steps taken so far
}

type wait struct {
	*Wait
	process string
	key     *key
	holder  *holder
	room    int64 // also counting the processes ahead of it
}

type key struct {
	group
	// These are in use only during stuck.
	taken   int64   // the weight of its blocked owners
	waiting []*wait // the one with most room first
}

type holder struct {
	group
	outer *holder
	owns  []*owner
	// blockers counts, during stuck, the blocked waits and holders directly inside it.
	blockers int
}

type owner struct {
	key    *key
	weight int64
	// blockers counts, during stuck, the blocked holders that have it.
	blockers int
}

// newGraph is given the least room among the processes that wait ahead of a process for a key.
func newGraph(reports Reports, roomAhead func(process, key string) int64) *graph {
	g, keys := new(graph), map[string]*key{}
	for _, r := range reports {
		for _, w := range r.Waits {
			if keys[w.Key] == nil {
				keys[w.Key] = new(key)
			}
		}
	}
	for process, r := range reports {
		holders, owners := make([]*holder, 1, 1+len(r.Holders)), map[int]*owner{}
		for _, reported := range r.Holders {
			h := &holder{outer: holders[reported.Outer]}
			for _, o := range reported.Owns {
				if k := keys[o.Key]; k != nil {
					if owners[o.ID] == nil {
						owners[o.ID] = &owner{key: k, weight: o.Weight}
					}
					h.owns = append(h.owns, owners[o.ID])
				}
			}
			if h.owns == nil { // nobody waits for it
				h = h.outer
			}
			holders = append(holders, h)
		}
		for i := range r.Waits {
			if w := &r.Waits[i]; holders[w.Holder] != nil {
				g.waits = append(g.waits, &wait{w, process, keys[w.Key], holders[w.Holder], min(w.Room, roomAhead(process, w.Key))})
			}
		}
	}
	slices.SortFunc(g.waits, func(a, b *wait) int {
		return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.process, b.process), cmp.Compare(a.ID, b.ID))
	})
	return g
}

// stuck returns, in order, those of waits that could never end even if every other caller finished.
// It supposes that they all last, and then ends each one whose key has room for it.
func (g *graph) stuck(waits []*wait) []*wait {
	ended := map[*wait]bool{}
	for todo := g.block(waits); len(todo) > 0; {
		k := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		for ; len(k.waiting) > 0 && k.waiting[0].room >= k.taken; k.waiting = k.waiting[1:] {
			ended[k.waiting[0]] = true
			todo = k.waiting[0].holder.unblock(todo)
		}
	}
	stuck := slices.DeleteFunc(slices.Clone(waits), func(w *wait) bool { return ended[w] })
	for _, w := range stuck {
		w.key.waiting = nil
		w.holder.unblock(nil)
	}
	return stuck
}

// block supposes that waits last, and returns their keys.
func (g *graph) block(waits []*wait) (keys []*key) {
	for _, w := range waits {
		if w.key.waiting = append(w.key.waiting, w); len(w.key.waiting) == 1 {
			keys = append(keys, w.key)
		}
		g.work++
		for h := w.holder; h != nil; h = h.outer {
			if h.blockers++; h.blockers > 1 {
				break
			}
			for _, o := range h.owns {
				if o.blockers++; o.blockers == 1 {
					o.key.taken += o.weight
				}
			}
			g.work += len(h.owns)
		}
	}
	for _, k := range keys {
		slices.SortFunc(k.waiting, func(a, b *wait) int { return cmp.Compare(b.room, a.room) })
	}
	return keys
}

// unblock ends one wait inside h, and appends the keys that lose an owner by it.
func (h *holder) unblock(freed []*key) []*key {
	for ; h != nil; h = h.outer {
		if h.blockers--; h.blockers > 0 {
			break
		}
		for _, o := range h.owns {
			if o.blockers--; o.blockers == 0 {
				o.key.taken -= o.weight
				freed = append(freed, o.key)
			}
		}
	}
	return freed
}

// A group is a set of keys and holders that waits connect, as a union-find forest.
type group struct{ parent *group }

func (g *group) root() *group {
	for ; g.parent != nil; g = g.parent {
		g.parent = cmp.Or(g.parent.parent, g.parent)
	}
	return g
}

func (g *group) join(other *group) {
	if a, b := g.root(), other.root(); a != b {
		a.parent = b
	}
}

// split divides waits into groups that have nothing to do with each other, and keeps their order.
func split(waits []*wait) (groups [][]*wait) {
	seen := map[*holder]bool{}
	for _, w := range waits {
		for h := w.holder; h != nil; h = h.outer {
			if h.join(&w.key.group); seen[h] {
				break
			}
			seen[h] = true
			for _, o := range h.owns {
				h.join(&o.key.group)
			}
		}
	}
	index := map[*group]int{}
	for _, w := range waits {
		i, known := index[w.key.root()]
		if !known {
			i, groups = len(groups), append(groups, nil)
			index[w.key.root()] = i
		}
		groups[i] = append(groups[i], w)
	}
	return groups
}
