package lockactor

import (
	"cmp"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
	"github.com/actorlock/actorlock/lockactor/internal/waits"
)

// A survey is one look at the process's long waits.
type survey struct {
	locker *shared
	origin time.Time // the wall clock's time at clock.Time zero
	report waits.Report

	nested  []nestedWait
	holders map[*Hold]int // their numbers in the report
	owners  map[*claim]waits.Owner
	stuck   []stuckKey
}

// A nestedWait is a long wait whose caller may hold other keys.
type nestedWait struct {
	claim *claim
	waits.Wait
}

// A stuckKey has been kept from its local waiters by the same local owners for too long.
type stuckKey struct {
	key     string
	owner   *claim // the oldest
	heldFor time.Duration
	waiting int
}

func clockOrigin() time.Time { return time.Now().Add(-time.Duration(clock.Now())) }

func (s *survey) unixMicro(t clock.Time) int64 { return s.origin.Add(time.Duration(t)).UnixMicro() }

// addKey runs on the lock actor.
func (s *survey) addKey(a *keyActor) {
	room := int64(math.MaxInt64)
	for waiter := range a.rules.Waiters {
		if a.now.Sub(waiter.Arrived()) < longWait {
			break
		}
		c, first := waiter.Caller.(*claim), room == math.MaxInt64
		room = min(room, waits.Room(c.Terms().Limit, c.Terms().Weight))
		if first {
			s.report.Keys = append(s.report.Keys, waits.Key{Name: a.key, Callers: a.rules.Waiting(), Since: s.unixMicro(c.Arrived()), Room: room})
		}
		if c.Nested || c.index > 0 {
			s.nested = append(s.nested, nestedWait{c, waits.Wait{Key: a.key, Since: s.unixMicro(c.Arrived()), Room: room}})
		}
	}
}

// addIfStuck runs on the lock actor. It adds each owner once.
func (s *survey) addIfStuck(a *keyActor, after time.Duration) {
	oldest := a.oldestOwner()
	if after == 0 || oldest == nil || oldest.warned || a.now.Sub(a.rules.WaitingSince()) < after {
		return
	}
	if a.now.Sub(a.admitted) < after { // the key is changing hands
		return
	}
	oldest.warned = true
	s.stuck = append(s.stuck, stuckKey{a.key, oldest, a.now.Sub(oldest.admitted), a.rules.Waiting()})
}

// warn logs one line for each place, however many keys were taken there.
func (s *survey) warn() {
	byPlace := map[string][]stuckKey{}
	for _, k := range s.stuck {
		place := k.owner.place().String()
		byPlace[place] = append(byPlace[place], k)
	}
	for place, keys := range byPlace {
		k := keys[0]
		s.locker.logger.Warn("actorlock: a caller has waited long for a lock that its own process holds; is an Unlock missing, or was the hold's context not passed on?",
			slog.String("key", k.key), slog.String("taken_at", place), slog.Duration("held_for", k.heldFor.Round(time.Millisecond)),
			slog.Int("waiting", k.waiting), slog.Int("other_keys", len(keys)-1))
	}
}

// addWaits completes the report, in an order that stays the same from one survey to the next.
func (s *survey) addWaits(idOf func(*claim) uint64) {
	slices.SortFunc(s.report.Keys, func(a, b waits.Key) int { return cmp.Compare(a.Name, b.Name) })
	for i := range s.nested {
		s.nested[i].ID = idOf(s.nested[i].claim)
	}
	slices.SortFunc(s.nested, func(a, b nestedWait) int { return cmp.Compare(a.ID, b.ID) })
	s.holders, s.owners = map[*Hold]int{}, map[*claim]waits.Owner{}
	for _, w := range s.nested {
		if w.Holder = s.addHolders(w.claim); w.Holder != 0 {
			s.report.Waits = append(s.report.Waits, w.Wait)
		}
	}
}

// addHolders adds the holds that c's wait blocks, and returns the number of the innermost, or 0.
// Those are its own and the ones that it was asked for under. A hold beside them, such as one
// that was handed over to another actor, can end without it.
func (s *survey) addHolders(c *claim) (number int) {
	type unlisted struct {
		hold   *Hold
		owners []*claim
	}
	var chain []unlisted
	c.hold.mu.Lock()
	if c.hold.request.Awaited() == c.index {
		for h := c.hold; h != nil; h = cmp.Or(h.via, h.outer) {
			var listed bool
			if number, listed = s.holders[h]; listed {
				break
			}
			chain = append(chain, unlisted{h, h.keptOwners(s.locker)})
		}
	}
	c.hold.mu.Unlock()

	for _, u := range slices.Backward(chain) {
		if len(u.owners) > 0 {
			holder := waits.Holder{Outer: number}
			for _, owner := range u.owners {
				if _, listed := s.owners[owner]; !listed {
					s.owners[owner] = waits.Owner{ID: len(s.owners), Key: owner.key, Weight: owner.weight()}
				}
				holder.Owns = append(holder.Owns, s.owners[owner])
			}
			s.report.Holders = append(s.report.Holders, holder)
			number = len(s.report.Holders)
		}
		s.holders[u.hold] = number
	}
	return number
}

// keptOwners returns the owners of l's keys that cannot end before h does. It needs the mutex.
func (h *Hold) keptOwners(l *shared) (owners []*claim) {
	taken := int32(len(h.claims))
	if !h.request.Held() {
		// A hold that waits has given back the keys after the one that it waits for.
		if taken = h.request.Awaited(); taken == rules.NoKey {
			return nil
		}
		if r, ok := h.pluginListener().(plug.Retreater); ok && r.Retreats() {
			taken = 0
		}
	}
	for i := range h.claims {
		c := &h.claims[i]
		if o := c.owner; o != nil && o.deadline != 0 && o.hold.locker.shared == l && (o != c || c.index < taken) {
			owners = append(owners, o)
		}
	}
	return owners
}

// weight returns how much of its key the owner c has. It asks the lock actor, since a writer may have become a reader.
func (c *claim) weight() (weight int64) {
	c.actor.visit(func() {
		if key := &c.actor.rules; key.Owns(&c.Claim) {
			weight = waits.Weight(key.Limit(), c.Terms().Weight)
		}
	})
	return weight
}
