package cluster

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster/internal/transport"
)

var (
	//go:embed lua/tick.lua
	tickSource string
	tickScript = transport.NewScript(tickSource)
)

// A dispatcher is a member as the transport knows it. Ticks share the lanes
// with the calls about locks, and have an exchange of their own after those.
type dispatcher struct{ *member }

func (d dispatcher) Exchange(node *transport.Node, requests []*transport.Request) (again []*transport.Request) {
	if !slices.ContainsFunc(requests, isTick) {
		return d.member.Exchange(node, requests)
	}
	var ticks []*tickRequest
	for _, r := range requests {
		if t, ok := r.Sender.(*tickRequest); ok {
			ticks = append(ticks, t)
		}
	}
	if calls := slices.DeleteFunc(requests, isTick); len(calls) > 0 {
		again = d.member.Exchange(node, calls)
	}
	return append(again, d.exchangeTicks(node, ticks)...)
}

func isTick(r *transport.Request) bool {
	_, ok := r.Sender.(*tickRequest)
	return ok
}

func (m *member) exchangeTicks(node *transport.Node, ticks []*tickRequest) []*transport.Request {
	x := exchange{member: m, node: node}
	var err error
	if x.Exchange, err = node.Begin(ticks[0].request.Key); err == nil {
		err = x.runTicks(ticks)
		x.End()
	}
	if err != nil {
		for _, t := range ticks {
			x.recover(&t.request, err, 1)
		}
	}
	return x.again
}

// runTicks answers each tick, unless it returns an error for all. A record counts
// as a grant does: once it is confirmed, on a server that has lost no data.
func (x *exchange) runTicks(ticks []*tickRequest) error {
	forgotten, err := x.forgottenUntil()
	if err != nil {
		return err
	}
	keys, cmds := x.member.store.keys, make([]*redis.IntSliceCmd, len(ticks))
	shortest := ticks[0].TTL
	for i, t := range ticks {
		lock := t.request.Key
		cmds[i] = x.QueueFor(&t.request, tickScript, []any{
			nil, nil, 2, lock, keys.tick(transport.SlotOf(lock), t.Name),
			string(t.Token), t.Time.UnixMicro(), t.Attempt, MaxTickAge.Microseconds(), MaxTickLead.Microseconds(), forgotten,
		})
		shortest = min(shortest, t.TTL)
	}
	check := x.newHistoryCheck(shortest, shortest/4)
	check.queue()
	pipeline := x.Exec(shortest / 4)

	var answered []*tickRequest
	for i, t := range ticks {
		values, err := transport.Result(cmds[i], pipeline)
		if err == nil && (len(values) != 2 || values[0] < tickRecorded || values[0] > tickNotHeld) {
			err = fmt.Errorf("the script returned %v instead of an outcome and the clock", values)
		}
		if err != nil {
			x.recover(&t.request, x.explain(err), 1)
			continue
		}
		t.reply, answered = tickReply{values[0], time.UnixMicro(values[1])}, append(answered, t)
	}
	if len(answered) == 0 {
		return nil
	}
	pause, unchecked := check.result(pipeline)
	unconfirmed := x.Confirm()
	if unconfirmed == nil {
		check.confirm()
	}
	for _, t := range answered {
		err := cmp.Or(unconfirmed, unchecked)
		if err == nil && pause > 0 && t.reply.outcome == tickRecorded {
			err = errDataLost
		}
		t.done <- err
	}
	return nil
}

// forgottenUntil returns the latest tick whose record the server may have lost, in microseconds, or 0.
// The loss came before the end of its pause, and a recorded tick may have been ahead of the clock.
func (x *exchange) forgottenUntil() (int64, error) {
	s := x.member.store
	if s.cfg.AcceptDataLoss {
		return 0, nil
	}
	note := x.Do("zscore", s.keys.history(x.Home()), "pause")
	if err := x.Ask(); err != nil {
		return 0, err
	}
	score, err := note.Float64()
	switch {
	case errors.Is(err, redis.Nil):
		return 0, nil
	case transport.Redirects(err): // it says nothing about where the ticks belong
		return 0, errors.New("the server's history is moving to another node")
	}
	return int64(-score) + MaxTickLead.Microseconds(), err
}
