package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/actorlock/actorlock/cluster/internal/transport"
	"github.com/actorlock/actorlock/internal/clock"
)

// An exchange runs a pipeline's calls on one server, and answers each.
type exchange struct {
	*transport.Exchange
	member   *member
	node     *transport.Node
	again    []*transport.Request
	acquires bool // some call asks for a lock
	// overloaded says that calls may only give back, since the process is behind in its renewals.
	overloaded bool

	// What stands between the scripts' results and a grant.
	unconfirmed error         // the writes may not outlive a failover
	unchecked   error         // the server may have lost data
	pause       time.Duration // it has, and that much of the pause is left
}

// Exchange implements [transport.Handler].
func (m *member) Exchange(node *transport.Node, requests []*transport.Request) []*transport.Request {
	x := exchange{member: m, node: node}
	var err error
	if x.Exchange, err = node.Begin(requests[0].Key); err != nil {
		for _, r := range requests {
			x.recover(r, err, len(requests))
		}
		return x.again
	}
	batches, base := x.run(x.admit(requests))
	x.End()
	for _, b := range batches {
		x.answer(b, base)
	}
	if m.store.quorum != nil && len(x.again) > 0 {
		dropReleased(x.again, requests)
	}
	return x.again
}

// dropReleased keeps a call that is sent again from storing a token that a later
// call has released. A quorum sends that release without waiting for its slowest member.
func dropReleased(again, requests []*transport.Request) {
	released := map[Token]bool{}
	for _, r := range requests {
		released[callOf(r).Release] = true
	}
	for _, r := range again {
		switch call := callOf(r); {
		case call.Renew != "" && released[call.Renew]:
			call.restore = restoreNothing
		case call.Acquire != "" && released[call.Acquire] && !call.revoked:
			call.Acquire = ""
		}
	}
}

// admit returns the calls of the requests, less the acquisitions that this server must not get.
func (x *exchange) admit(requests []*transport.Request) []*Call {
	var unfit error
	calls := make([]*Call, 0, len(requests))
	for _, r := range requests {
		call := callOf(r)
		acquires := call.asks() && !call.revoked
		if acquires && !x.acquires {
			x.acquires, x.overloaded, unfit = true, x.member.overload.lasts(), x.checkServer()
		}
		switch {
		case acquires && unfit != nil:
			x.recover(r, transport.Unsent(unfit), 1)
		case acquires && x.overloaded && !call.releases() && call.Adjust == "":
			x.recover(r, transport.Unsent(errOverloaded), 1)
		default:
			calls = append(calls, call)
		}
	}
	return calls
}

func (x *exchange) checkServer() error {
	m := x.member
	if err := m.store.quorum.checkDistinct(m, x.node, x.Info().RunID); err != nil || m.suitable.Load() {
		return err
	}
	return x.checkSuitable()
}

// run sends the scripts, and returns their batches with what all replies share.
func (x *exchange) run(calls []*Call) ([]*batch, Reply) {
	if len(calls) == 0 {
		return nil, Reply{}
	}
	var shortest, longest time.Duration
	for _, call := range calls {
		if call.TTL > 0 {
			shortest, longest = min(cmp.Or(shortest, call.TTL), call.TTL), max(longest, call.TTL)
		}
	}
	check := x.newHistoryCheck(longest, shortest/4)
	batches := x.member.group(calls, x.overloaded || check.isPaused())
	turn := x.turn()
	for _, b := range batches {
		b.queue(x, turn)
	}
	check.queue() // last, so that it sees any loss from before the scripts

	sent := clock.Now()
	err := x.Exec(shortest / 4)
	if err == nil { // an outage is no overload
		x.noteLate(calls, sent)
	}
	succeeded := false
	for _, b := range batches {
		b.read(err)
		if succeeded = succeeded || b.err == nil; b.err != nil {
			b.err = x.explain(b.err)
		}
	}
	if succeeded {
		x.pause, x.unchecked = check.result(err)
		if x.unconfirmed = x.Confirm(); x.unconfirmed == nil {
			check.confirm()
		}
	}
	base := Reply{Sent: sent, Turn: x.turn()}
	if base.Turn > 0 {
		base.JoinFor = x.pollInterval() // in case the word that someone waits is lost
	}
	return batches, base
}

func (x *exchange) answer(b *batch, base Reply) {
	if b.err != nil {
		if transport.CrossSlot(b.err) {
			x.regroup(b)
			return
		}
		for _, call := range b.calls {
			x.recover(&call.request, b.err, len(b.calls))
		}
		return
	}
	for call, reply := range b.replies(base) {
		r := &call.request
		switch {
		case x.unconfirmed != nil && x.needsConfirming(call, reply):
			r.Fail(x.unconfirmed, false)
		case !call.asks() || (call.Adjust != "" && !reply.Held):
			call.finish(reply)
		case x.overloaded:
			x.recover(r, transport.Unsent(errOverloaded), 1)
		case x.unchecked != nil:
			r.Fail(x.unchecked, false)
		case x.pause > 0 || (b.paused && call.Adjust != ""):
			x.answerInPause(call, reply)
		case !b.acquires(call) && r.Resend(true): // the pause has just ended
			x.resend(call, reply, false)
		default:
			reply.RetryAfter = min(reply.RetryAfter, x.pollInterval())
			call.finish(reply)
		}
	}
}

// answerInPause answers a call that asks for something while nobody may enter.
func (x *exchange) answerInPause(call *Call, reply Reply) {
	reply.RetryAfter = min(x.pause, pollInterval)
	switch r := &call.request; {
	case call.Adjust != "":
		reply.Weight = call.Share.Keep
		call.finish(reply)
	case reply.Held && r.Resend(true):
		x.resend(call, reply, true)
	case reply.Held:
		r.Fail(errDataLost, false)
	case x.Info().MayEvict && x.Info().Full:
		call.finish(Reply{Err: errEvicting, Clean: !r.MayHaveRun() || call.revoked})
	default:
		call.finish(reply)
	}
}

// resend runs a call again whose release is done: to release its grant if that is revoked, and else to acquire.
func (x *exchange) resend(call *Call, reply Reply, revoked bool) {
	call.revoked, call.Reply.Missing = revoked, reply.Missing
	x.again = append(x.again, &call.request)
}

// needsConfirming reports whether a reply is void if the exchange is unconfirmed.
func (x *exchange) needsConfirming(call *Call, reply Reply) bool {
	// A release that a replaced primary has carried out must be repeated on the new one.
	releases := call.Release != "" || call.revoked
	return reply.Held || errors.Is(x.unconfirmed, transport.ErrWasReplaced) || (call.Acquire != "" && Misconfigured(x.unconfirmed)) ||
		(releases && !reply.Missing && errors.Is(x.unconfirmed, transport.ErrMayBeReplaced))
}

func (x *exchange) recover(r *transport.Request, err error, batchSize int) {
	if x.node.Recover(r, err, batchSize) {
		x.again = append(x.again, r)
	}
}

// regroup follows a batch whose keys are in different slots.
func (x *exchange) regroup(b *batch) {
	x.member.slotted.Store(true)
	for _, call := range b.calls {
		switch r := &call.request; {
		case !b.slotted && r.Resend(false):
			x.again = append(x.again, r)
		case len(b.calls) > 1:
			x.recover(r, b.err, len(b.calls))
		default:
			r.Fail(transport.Refusal(fmt.Errorf("the server does not hash keys as Redis Cluster does: leave braces out of the lock's name: %w", b.err)), true)
		}
	}
}

func (x *exchange) turn() time.Duration {
	if x.member.store.cfg.Fair {
		return 0
	}
	return min(max(roundTripsPerTurn*x.node.RoundTrip(), minTurn), maxTurn)
}

func (x *exchange) pollInterval() time.Duration {
	if x.node.Listening() {
		return pollInterval
	}
	return deafPollInterval
}
