package cluster

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lua/lock.lua
	lockSource string
	//go:embed lua/renew.lua
	renewSource string

	lockHash  = redis.NewScript(lockSource).Hash()
	renewHash = redis.NewScript(renewSource).Hash()
)

// maxCallsPerBatch keeps a script from blocking the server for much over a millisecond.
const maxCallsPerBatch = 256

// Fences must stay exact as floating-point numbers, hand-offs included.
const maxFence = 1<<53 - 1<<20

// A batch is the calls that share one run of a script.
type batch struct {
	calls []*Call
	slot  uint16 // of the fence mark
	steps int
	cmd   *redis.IntSliceCmd
}

// group divides calls into batches. Calls on one key keep their order.
func (n *node) group(calls []*Call) []*batch {
	slotted := n.deployment.slotted.Load()
	var batches []*batch
	filling := map[uint16]*batch{}
	for _, call := range calls {
		var slot uint16
		if slotted {
			slot = slotOf(call.lock)
		}
		b := filling[slot]
		if b == nil || call.alone || b.calls[0].alone || len(b.calls) == maxCallsPerBatch {
			b = &batch{slot: slot}
			filling[slot] = b
			batches = append(batches, b)
		}
		b.calls = append(b.calls, call)
	}
	return batches
}

// sentOnce turns off go-redis's retries for a pipeline. They would hide that a
// script ran twice, and make every key in it wait out one key's error.
type sentOnce struct{ *redis.IntSliceCmd }

func (sentOnce) NoRetry() bool { return true }

func (b *batch) renews() bool { return b.calls[0].Renew != "" }

func (b *batch) appendTo(ctx context.Context, pipe redis.Pipeliner, s *Store, turn time.Duration) {
	var args []any
	source := lockSource
	if b.renews() {
		args, source = b.renewArgs(s), renewSource
	} else {
		args = b.lockArgs(s, turn)
	}
	first := b.calls[0]
	if first.withSource {
		args[0], args[1] = "eval", source
	}
	if first.asking {
		pipe.Do(ctx, "asking")
	}
	b.cmd = redis.NewIntSliceCmd(ctx, args...)
	_ = pipe.Process(ctx, sentOnce{b.cmd}) // it only queues the command
}

func (b *batch) renewArgs(s *Store) []any {
	b.steps = len(b.calls)
	args := append(make([]any, 0, 4+2*b.steps), "evalsha", renewHash, b.steps)
	for _, call := range b.calls {
		args = append(args, call.lock)
	}
	args = append(args, s.cfg.TTL.Milliseconds())
	for _, call := range b.calls {
		args = append(args, string(call.Renew))
	}
	return args
}

var acquireVerbs = [...]any{Try: "try", Wait: "wait", Yield: "yield"}

func releaseVerb(call *Call) any {
	switch {
	case call.undo:
		return "undo"
	case call.Leave:
		return "leave"
	}
	return "release"
}

func (b *batch) lockArgs(s *Store, turn time.Duration) []any {
	var issued, reserve int64
	for _, call := range b.calls {
		issued, reserve = max(issued, call.Issued), max(reserve, call.reserve)
		if call.releases() {
			b.steps++
		}
		if call.Acquire != "" {
			b.steps++
		}
	}

	// The two lists of keys come before the steps' arguments, and all three fill up side by side.
	args := append(make([]any, 0, 10+5*b.steps), "evalsha", lockHash, 1+2*b.steps, s.keys.mark(b.slot))
	locks, queues := args[4:4], args[4+b.steps:4+b.steps]
	args = append(args[:4+2*b.steps],
		s.cfg.TTL.Milliseconds(), s.process, s.keys.channelPrefix(), turn.Microseconds(), issued, reserve)
	for _, call := range b.calls {
		queue := s.keys.queue(slotOf(call.lock), call.Name)
		step := func(verb any, token Token) {
			locks, queues = append(locks, call.lock), append(queues, queue)
			args = append(args, verb, string(token), call.Place)
		}
		if call.releases() {
			step(releaseVerb(call), call.Release)
		}
		if call.Acquire != "" {
			step(acquireVerbs[call.Mode], call.Acquire)
		}
	}
	return args
}

// check returns the batch's error, given the pipeline's.
func (b *batch) check(pipeline error) error {
	results, err := b.cmd.Result()
	want := b.steps
	if !b.renews() {
		want += 2
	}
	switch {
	case err != nil:
		return err
	case len(results) == 0 && pipeline != nil: // a hook stopped the pipeline
		return pipeline
	case len(results) != want:
		return fmt.Errorf("the script returned %d values instead of %d", len(results), want)
	case !b.renews() && results[0] > maxFence:
		return refusal{errors.New("the fence mark in Redis has reached 2^53")}
	}
	return nil
}

// replies yields each call with base and its own results.
func (b *batch) replies(base Reply) iter.Seq2[*Call, Reply] {
	return func(yield func(*Call, Reply) bool) {
		results := b.cmd.Val()
		next := func() int64 {
			result := results[0]
			results = results[1:]
			return result
		}
		if !b.renews() {
			base.Fence, base.clock = next(), next()
			base.Ceiling = base.clock + fenceLead
		}
		for _, call := range b.calls {
			reply := base
			if call.Renew != "" {
				reply.Held = next() == 1
			}
			if call.releases() {
				reply.Missing = next() == 0 && !call.mayHaveRun
			}
			if call.Acquire != "" {
				micros := next()
				reply.Held, reply.RetryAfter = micros < 0, time.Duration(max(micros, 0))*time.Microsecond
			}
			if !yield(call, reply) {
				return
			}
		}
	}
}
