package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster/internal/transport"
	"github.com/actorlock/actorlock/internal/clock"
)

// A quorum runs each call on every member and goes by the majority (Redlock).
type quorum struct {
	store   *Store
	servers sync.Map // *member by run_id
	healer  healer

	mu        sync.Mutex
	offset    int64 // of the fastest member's clock from ours, in microseconds
	roundTrip time.Duration
	reserved  int64
}

// OpenQuorum returns a Store on independent servers. It does no I/O.
func OpenQuorum(clients []redis.UniversalClient, cfg Config) (*Store, error) {
	switch {
	case len(clients) == 0:
		return nil, errors.New("a quorum needs at least one Redis client")
	case cfg.Fair:
		return nil, errors.New("a quorum has no single order of arrival, so it cannot be fair: leave out WithFair")
	}
	s, err := open(clients, cfg, true)
	if err != nil {
		return nil, err
	}
	seen := map[string]*member{}
	for _, m := range s.members {
		for _, addr := range m.redis.Addresses() {
			if other := seen[addr]; other != nil && other != m {
				return nil, duplicateServer(addr)
			}
			seen[addr] = m
		}
	}
	return s, nil
}

func duplicateServer(name string) error {
	return transport.Refusal(fmt.Errorf("duplicate server %s: the members of a quorum must be independent", name))
}

// checkDistinct finds a server that two members reach under different names.
// Without a quorum there is nothing to check.
func (q *quorum) checkDistinct(m *member, node *transport.Node, runID string) error {
	if q == nil || runID == "" {
		return nil
	}
	first, known := q.servers.Load(runID)
	if !known {
		first, _ = q.servers.LoadOrStore(runID, m)
	}
	if first == m {
		return nil
	}
	err := duplicateServer("with run_id " + runID)
	if !m.duplicate.Swap(true) {
		node.Warn("a member of the quorum is not used", err)
	}
	return err
}

func (s *Store) majority() int { return len(s.members)/2 + 1 }

func (q *quorum) send(call *Call) {
	if call.Release != "" {
		q.healer.forget(call.Release)
	} else if call.Adjust != "" {
		q.healer.downgrade(call.Adjust)
	}
	ask := *call
	// A slow member must still get its releases, and must not undo its part in a live lease.
	ask.Deadline = 0
	// Where we were in the minority, we are still in the queue.
	ask.Leave, ask.Unanswered = call.releases(), true
	if call.Acquire != "" {
		ask.reserve = q.reserve()
	}
	// One number for all members puts their queues in one order, so
	// contenders cannot split the vote for ever.
	if call.asks() && call.Place == 0 {
		ask.Place = q.place()
	}
	q.vote(&ask, func(v *vote) { q.conclude(call, &ask, v) })
}

// conclude finishes call by the vote on ask.
func (q *quorum) conclude(call, ask *Call, v *vote) {
	reply := v.result
	reply.Place = ask.Place
	switch {
	case call.Acquire == "":
	case !reply.Held:
		q.undo(ask, v)
	case reply.Fence > ask.reserve:
		// The members have not all stored the fence that won. Ask again: they
		// find our token and raise their marks.
		confirm := *ask
		confirm.Release, confirm.KeepFor, confirm.Leave, confirm.reserve = "", 0, false, reply.Fence
		q.vote(&confirm, func(second *vote) {
			if second.result.Clean = false; second.result.Held {
				second.result = reply
			}
			q.conclude(call, &confirm, second)
		})
		return
	default:
		q.healer.remember(call)
	}
	call.finish(reply)
}

// undo releases a failed acquisition on every member that may have granted it.
func (q *quorum) undo(ask *Call, v *vote) {
	for i, m := range q.store.members {
		if !v.denied[i] {
			waits := ask.Mode != Try && v.result.Err == nil
			m.sendOwn(ask, &Call{Release: ask.Acquire, Place: ask.Place, undo: waits, Leave: !waits}, unawaited{})
		}
	}
}

// reserve guesses a number just above the fences that the members will offer,
// for them to store along with the lock. A good guess saves a round trip, and
// a bad one costs nothing else.
func (q *quorum) reserve() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	lead := min(3*q.roundTrip, minTurn)
	q.reserved = max(q.reserved+1, micros(clock.Now().Add(lead))+q.offset)
	return q.reserved
}

// place returns the members' time. Until one has told it, our own clock stands
// in, which never reaches a fence.
func (q *quorum) place() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.offset == 0 {
		return time.Now().UnixMicro()
	}
	return micros(clock.Now()) + q.offset
}

// learn notes the members' fastest clock, as read by a call that took roundTrip.
func (q *quorum) learn(fastest int64, roundTrip time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.offset, q.roundTrip = fastest-micros(clock.Now()), roundTrip
}

func micros(t clock.Time) int64 { return time.Duration(t).Microseconds() }

// Flush gives a quorum's slower members a moment to finish the releases that
// the majority has confirmed, before the process exits.
func (s *Store) Flush(ctx context.Context) {
	if s.quorum == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	for _, m := range s.members {
		for m.redis.Lag() > 0 && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
	}
}
