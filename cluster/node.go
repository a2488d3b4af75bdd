package cluster

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/clock"
)

// A node is one Redis server. It sends calls as pipelines, which go-redis gives
// a pool of their own, so an application that uses up the main pool starves no lock.
type node struct {
	deployment *deployment
	store      *Store
	client     redis.UniversalClient
	options    *redis.Options
	ownsClient bool

	locks    lane
	renewals lane // apart, so that no burst of other calls delays them
	replicas replicaWatch

	open      context.Context
	stop      context.CancelFunc
	subscribe sync.Once
	listening atomic.Bool
	failing   atomic.Bool
	roundTrip atomic.Int64 // nanoseconds, near the least of recent ones
}

func newNode(d *deployment, client redis.UniversalClient, options *redis.Options) *node {
	n := &node{deployment: d, store: d.store, client: client, options: options}
	n.open, n.stop = context.WithCancel(d.store.open)
	n.locks = lane{fly: n.fly, limit: maxFlights, closed: n.open.Done()}
	n.renewals = lane{fly: n.fly, limit: maxFlights, closed: n.open.Done()}
	if d.store.quorum != nil {
		// A quorum moves on without its slowest server, whose calls must not overtake each other.
		n.locks.limit = 1
	}
	return n
}

func (n *node) close() {
	n.stop()
	if n.ownsClient {
		_ = n.client.Close() // nothing more is asked of it
	}
}

// A quorum gives up on a server that is this far behind, to bound its backlog.
const (
	maxLag     = 2 * time.Second
	maxBacklog = 10_000
)

// A primary that keeps calls waiting for this long may have been replaced.
const suspiciousLag = 200 * time.Millisecond

func (n *node) send(call *Call) {
	n.subscribe.Do(func() { go n.listen() })
	lane := &n.locks
	if call.Renew != "" {
		lane = &n.renewals
	}
	if n.store.quorum != nil || n.deployment.shards != nil {
		lag, backlog := lane.lag()
		if lag > suspiciousLag {
			n.deployment.refresh()
		}
		if n.store.quorum != nil && lag > maxLag && backlog > maxBacklog {
			go call.fail(errBacklog, true)
			return
		}
	}
	lane.add(call)
}

func (n *node) fly(calls []*Call) {
	for len(calls) > 0 {
		calls = n.exchange(calls)
	}
}

// exchange sends calls in one pipeline, and returns those to send again.
func (n *node) exchange(calls []*Call) (again []*Call) {
	ctx := context.Background()
	pipe := n.client.Pipeline()
	batches := n.group(calls)
	turn := n.turn()
	for _, b := range batches {
		b.appendTo(ctx, pipe, n.store, turn)
	}
	check := n.appendReplicaCheck(ctx, pipe, calls)

	sent := clock.Now()
	_, err := pipe.Exec(ctx)
	n.observe(clock.Now().Sub(sent), err)

	unreplicated := check.verdict(err)
	base := Reply{Sent: sent, Turn: n.turn()}
	for _, b := range batches {
		if err := b.check(err); err != nil {
			again = append(again, n.recover(b, err)...)
			continue
		}
		for call, reply := range b.replies(base) {
			affected := reply.Held || (call.Acquire != "" && Misconfigured(unreplicated))
			switch {
			case unreplicated == nil || !affected:
				reply.RetryAfter = min(reply.RetryAfter, n.pollInterval())
				call.finish(reply)
			case errors.Is(unreplicated, errUnchecked) && call.resend(true):
				again = append(again, call)
			default:
				call.fail(unreplicated, false)
			}
		}
	}
	return again
}

// observe keeps the round trip, and warns when the server stops answering.
func (n *node) observe(took time.Duration, err error) {
	if err != nil && !fromServer(err) {
		if !n.failing.Swap(true) {
			n.store.warn("cannot reach Redis", slog.String("server", n.options.Addr), slog.Any("error", err))
		}
		return
	}
	n.failing.Store(false)
	// It falls at once and rises slowly, so it tells of the link and not of a busy moment.
	if last := n.roundTrip.Load(); last > 0 {
		took = min(took, time.Duration(last+last/32))
	}
	n.roundTrip.Store(int64(took))
}

func (n *node) turn() time.Duration {
	if n.store.cfg.Fair {
		return 0
	}
	return min(max(roundTripsPerTurn*time.Duration(n.roundTrip.Load()), minTurn), maxTurn)
}

func (n *node) pollInterval() time.Duration {
	if n.listening.Load() {
		return pollInterval
	}
	return deafPollInterval
}
