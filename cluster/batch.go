package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster/internal/transport"
)

const (
	// maxCallsPerBatch keeps a script from blocking the server for much over a millisecond.
	maxCallsPerBatch = 256
	// A call looks back over this many of its slot's batches for one with its TTL.
	maxOpenBatches = 8
)

// Fences must stay exact as floating-point numbers, hand-offs included.
const maxFence = 1<<53 - 1<<20

// A batch is the calls that share one run of a script.
type batch struct {
	calls    []*Call
	previous *batch // in the same slot
	slotted  bool
	slot     uint16 // of the fence mark
	ttl      time.Duration
	paused   bool // its acquisitions are left out
	placed   bool // some call has a place in a queue

	releaseSteps, acquireSteps, shareSteps int
	issued, reserve                        int64 // the highest of the calls'

	cmd     *redis.IntSliceCmd
	results []int64
	err     error
}

// group divides calls into batches. Calls on one key keep their order.
func (m *member) group(calls []*Call, paused bool) (batches []*batch) {
	slotted := m.slotted.Load()
	latest := map[uint16]*batch{}
	for _, call := range calls {
		var slot uint16
		if slotted {
			slot = call.slot
		}
		b := latest[slot].find(call)
		if b == nil {
			b = &batch{previous: latest[slot], slotted: slotted, slot: slot, paused: paused}
			if !slotted && b.previous == nil {
				b.calls = make([]*Call, 0, min(len(calls), maxCallsPerBatch))
			}
			latest[slot], batches = b, append(batches, b)
		}
		b.add(call)
	}
	return batches
}

// find returns b or an earlier batch that call can join, or nil.
func (b *batch) find(call *Call) *batch {
	for range maxOpenBatches {
		if b == nil || b.admits(call) {
			return b
		}
		if call.Unanswered { // it must not overtake the call before it
			break
		}
		b = b.previous
	}
	return nil
}

func (b *batch) admits(call *Call) bool {
	first := b.calls[0]
	if call.request.Alone() || first.request.Alone() || len(b.calls) == maxCallsPerBatch ||
		(call.Renew != "") != b.renews() || call.restore != first.restore || (call.TTL != 0 && b.ttl != 0 && call.TTL != b.ttl) {
		return false
	}
	// The script releases first, so a release must not join the acquisition that it follows.
	return !call.Unanswered || !slices.ContainsFunc(b.calls, func(earlier *Call) bool {
		return earlier.asks() && earlier.slot == call.slot && earlier.Name == call.Name
	})
}

func (b *batch) add(call *Call) {
	b.calls, b.ttl, b.placed = append(b.calls, call), max(b.ttl, call.TTL), b.placed || call.Place != 0
	b.issued, b.reserve = max(b.issued, call.Issued), max(b.reserve, call.reserve)
	if call.releases() {
		b.releaseSteps++
	}
	if b.acquires(call) {
		b.acquireSteps++
		if call.Share.Limit != 0 {
			b.shareSteps++
		}
	}
}

func (b *batch) renews() bool { return b.calls[0].Renew != "" }

// acquires reports whether the call has a step after the releases.
func (b *batch) acquires(call *Call) bool {
	return call.Adjust != "" || (call.Acquire != "" && !call.revoked && !b.paused)
}

func (b *batch) queue(x *exchange, turn time.Duration) {
	switch first := &b.calls[0].request; {
	case b.renews():
		b.cmd = x.QueueFor(first, renewScript, b.renewArgs())
	case b.releaseSteps+b.acquireSteps > 0:
		b.cmd = x.QueueFor(first, lockScript, b.lockArgs(x.member.store, turn))
	}
}

func (b *batch) renewArgs() []any {
	args := append(make([]any, 0, 5+2*len(b.calls)), nil, nil, len(b.calls))
	for _, call := range b.calls {
		args = append(args, call.request.Key)
	}
	args = append(args, b.ttl.Milliseconds(), int(b.calls[0].restore))
	for _, call := range b.calls {
		args = append(args, string(call.Renew))
	}
	return args
}

// releaseStep returns the verb and the token of the call's release, as lua/lock.lua takes them.
func (b *batch) releaseStep(c *Call) (verb byte, token string) {
	switch {
	case c.revoked:
		return 'l', string(c.Acquire)
	case c.undo:
		return 'u', string(c.Release)
	case c.KeepFor > 0:
		return 'k', fmt.Sprint((c.KeepFor + time.Millisecond - 1).Milliseconds(), " ", c.Release)
	case c.Leave:
		return 'l', string(c.Release)
	case c.Mode == Yield && c.Share.Limit == 0 && b.acquires(c):
		return 'q', string(c.Release)
	}
	return 'r', string(c.Release)
}

// acquireStep is releaseStep for the call's acquisition or adjustment.
func (b *batch) acquireStep(c *Call) (verb byte, token string) {
	share := c.Share
	if share.Limit == 0 {
		return "twy"[c.Mode], string(c.Acquire)
	}
	if b.paused {
		share.Least = share.Keep
	}
	return "TWY"[c.Mode], fmt.Sprintf("%d %d %d %d %d %s", share.Limit, share.Least, share.Most, share.Keep, share.Serial, cmp.Or(c.Acquire, c.Adjust))
}

// lockArgs lays the command out as lua/lock.lua describes.
func (b *batch) lockArgs(s *Store, turn time.Duration) []any {
	n := b.releaseSteps + b.acquireSteps
	locks, queues, header, tokens, fences, places := 4, 4+n, 4+2*n, 8+2*n, 8+3*n, 10+3*n
	size := fences
	if b.placed {
		size = places + n
	} else if b.issued != 0 || b.reserve != 0 {
		size = places
	}
	args, verbs := make([]any, size), make([]byte, n)
	step := func(i int, call *Call, verb byte, token string) {
		verbs[i] = verb
		args[locks+i], args[queues+i], args[tokens+i] = call.request.Key, s.keys.queue(call.slot, call.Name), token
		if b.placed {
			args[places+i] = call.Place
		}
	}

	release, acquire := 0, b.releaseSteps
	for _, call := range b.calls {
		if call.releases() {
			verb, token := b.releaseStep(call)
			step(release, call, verb, token)
			release++
		}
		if b.acquires(call) {
			verb, token := b.acquireStep(call)
			step(acquire, call, verb, token)
			acquire++
		}
	}
	args[2], args[3] = 1+2*n, s.keys.mark(b.slot)
	copy(args[header:], []any{b.ttl.Milliseconds(), s.waiter, turn.Microseconds(), string(verbs)})
	if size > fences {
		args[fences], args[fences+1] = b.issued, b.reserve
	}
	return args
}

// read takes the batch's results or error, given the pipeline's.
func (b *batch) read(pipeline error) {
	if b.cmd == nil {
		b.results = []int64{0, 0}
		return
	}
	want := 2 + b.releaseSteps + b.acquireSteps + 3*b.shareSteps
	if b.renews() {
		want = len(b.calls)
	}
	switch b.results, b.err = transport.Result(b.cmd, pipeline); {
	case b.err != nil:
	case len(b.results) != want:
		b.err = fmt.Errorf("the script returned %d values instead of %d", len(b.results), want)
	case !b.renews() && b.results[0] > maxFence:
		b.err = transport.Refusal(errors.New("the fence mark in Redis has reached 2^53"))
	}
}

// replies yields each call with base and its own results.
func (b *batch) replies(base Reply) iter.Seq2[*Call, Reply] {
	return func(yield func(*Call, Reply) bool) {
		if !b.renews() {
			base.Fence, base.clock = b.results[0], b.results[1]
			base.Ceiling = base.clock + fenceLead
		}
		release, acquire, share := 2, 2+b.releaseSteps, 2+b.releaseSteps+b.acquireSteps
		for i, call := range b.calls {
			reply := base
			if call.Renew != "" {
				reply.Held = b.results[i] == 1
			}
			if call.releases() {
				reply.Missing = call.Reply.Missing || (b.results[release] == 0 && !call.request.MayHaveRun())
				release++
			}
			if b.acquires(call) {
				micros := b.results[acquire]
				reply.Held, reply.RetryAfter = micros < 0, time.Duration(max(micros, 0))*time.Microsecond
				reply.Place = cmp.Or(call.Place, reply.clock)
				acquire++
			}
			if b.acquires(call) && call.Share.Limit != 0 {
				weight, othersWait := b.results[share], b.results[share+2] == 1
				reply.Weight, reply.OtherLimit = max(weight, 0), b.results[share+1]
				reply.Held = reply.Held || (call.Adjust != "" && weight >= 0)
				if othersWait {
					reply.JoinFor = min(reply.JoinFor, reply.Turn)
				}
				share += 3
			}
			if !yield(call, reply) {
				return
			}
		}
	}
}
