package cluster

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/actorlock/actorlock/cluster/internal/transport"
	"github.com/actorlock/actorlock/internal/clock"
)

// grace is how far a member may lag and still be waited for when the majority
// that has answered is divided.
const grace = 50 * time.Millisecond

// A vote gathers the members' replies to one call until the outcome is clear.
type vote struct {
	quorum  *quorum
	ballots []Call
	began   clock.Time
	decided func(*vote)

	mu       sync.Mutex
	lacking  []*Call // a renewal's ballots that found no key, until they are healed
	done     bool    // from then on nothing below changes
	answered []bool
	denied   []bool // the member has said that the lock is not ours
	result   Reply

	held, notHeld, missing int
	open                   int // members that let readers join
	failures               []error
	fastest, slowest       int64 // clocks: of all members, and of those that granted
	tiebreak               *time.Timer
}

func (q *quorum) vote(ask *Call, decided func(*vote)) {
	members := q.store.members
	flags := make([]bool, 2*len(members))
	v := &vote{
		quorum: q, began: clock.Now(), decided: decided,
		ballots: make([]Call, len(members)), answered: flags[:len(members)], denied: flags[len(members):],
		result: Reply{Sent: clock.Never, RetryAfter: pollInterval, JoinFor: pollInterval, Clean: true}, slowest: math.MaxInt64,
	}
	for i := range members {
		v.ballots[i] = *ask
		v.ballots[i].receiver = v
	}
	for i, m := range members {
		m.send(&v.ballots[i])
	}
}

// Replied counts one member's reply.
func (v *vote) Replied(ballot *Call) {
	if ballot.checks() != "" {
		v.quorum.healer.discount(ballot, v.indexOf(ballot))
	}
	v.decideIf(func() bool {
		v.count(ballot)
		return v.clear(ballot)
	})
	if ballot.checks() != "" {
		v.heal(ballot)
	}
}

func (v *vote) decideIf(clear func() bool) {
	v.mu.Lock()
	decided := !v.done && clear()
	if decided {
		v.done = true
		v.summarise()
	}
	v.mu.Unlock()
	if decided {
		v.decided(v)
	}
}

func (v *vote) count(ballot *Call) {
	reply, result := &ballot.Reply, &v.result
	i := v.indexOf(ballot)
	v.answered[i], v.denied[i] = true, reply.Err == nil && !reply.Held
	v.fastest = max(v.fastest, reply.clock)
	if reply.Missing {
		v.missing++
	}
	switch {
	case reply.Err != nil:
		v.failures = append(v.failures, reply.Err)
		result.Clean = result.Clean && reply.Clean
	case reply.Held:
		v.held++
		result.Sent = min(result.Sent, reply.Sent)
		result.Fence, result.Turn = max(result.Fence, reply.Fence), max(result.Turn, reply.Turn)
		v.slowest, result.JoinFor = min(v.slowest, reply.clock), min(result.JoinFor, reply.JoinFor)
		if reply.Weight > 0 {
			v.open++
		} else if ballot.Adjust != "" {
			result.RetryAfter = min(result.RetryAfter, reply.RetryAfter)
		}
	default:
		v.notHeld++
		if ballot.Adjust == "" {
			result.RetryAfter = min(result.RetryAfter, reply.RetryAfter)
		}
	}
}

func (v *vote) indexOf(ballot *Call) (i int) {
	for ballot != &v.ballots[i] {
		i++
	}
	return i
}

// clear reports whether further replies need not be waited for.
func (v *vote) clear(ask *Call) bool {
	majority := v.quorum.store.majority()
	minority := len(v.ballots) - majority
	replies := v.held + v.notHeld
	pending := len(v.ballots) - replies - len(v.failures)
	switch {
	case len(v.failures) > minority, pending == 0:
		return true
	case ask.checks() != "":
		return v.held >= majority || v.notHeld > minority
	case replies < majority:
		return false
	}
	mayWin := ask.Acquire != "" && v.held < majority && v.held+pending >= majority
	mayBeLost := ask.Release != "" && v.missing <= minority && v.missing+pending > minority
	if !mayWin && !mayBeLost {
		return true
	}
	// The rest could still change the outcome. Wait for them, unless they are known to lag.
	var wait time.Duration
	for i, m := range v.quorum.store.members {
		if !v.answered[i] {
			wait = max(wait, grace+2*clock.Now().Sub(v.began)-m.redis.Lag())
		}
	}
	if wait > 0 && v.tiebreak == nil {
		v.tiebreak = time.AfterFunc(wait, func() { v.decideIf(func() bool { return true }) })
	}
	return wait <= 0
}

func (v *vote) summarise() {
	if v.tiebreak != nil {
		v.tiebreak.Stop()
	}
	store, result := v.quorum.store, &v.result
	minority := len(v.ballots) - store.majority()
	renews := v.ballots[0].checks() != ""
	result.Missing = v.missing > minority
	if v.fastest > 0 {
		v.quorum.learn(v.fastest, clock.Now().Sub(v.began))
	}
	switch {
	case v.held >= store.majority():
		if result.Held = true; v.open >= store.majority() {
			result.Weight = 1 // a quorum has readers, but no semaphores
		}
		if !renews {
			// A member's key lasts until its own clock has passed these fences.
			result.Ceiling = min(v.fastest, result.Fence, v.slowest+v.ballots[0].TTL.Microseconds()/4) + fenceLead
		}
	case renews && v.notHeld <= minority && v.notHeld > 0:
		result.Err = store.noMajority(append(v.failures, errors.New("a member lacks the key")))
	case renews && v.notHeld <= minority, !renews && len(v.failures) > minority:
		result.Err = store.noMajority(v.failures)
	}
}

// noMajority joins the members' failures. They are a refusal only if refusals alone leave no majority.
func (s *Store) noMajority(failures []error) error {
	if len(s.members) == 1 {
		return failures[0]
	}
	causes, refusals := make([]error, len(failures)), 0
	for i, err := range failures {
		var refused bool
		if refused, causes[i] = transport.AsRefusal(err); refused {
			refusals++
		}
	}
	err := fmt.Errorf("no majority of the %d servers: %w", len(s.members), errors.Join(causes...))
	if refusals > len(s.members)-s.majority() {
		return transport.Refusal(err)
	}
	return err
}
