package transport

import (
	"context"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Node is one address of a Deployment. The server behind it can change.
type Node struct {
	deployment *Deployment
	client     plainClient // the user's, for its options and hooks, and for subscriptions
	options    *redis.Options
	// temporary says that a redirect named the address, and the cluster client has no client for it yet.
	temporary bool

	open  context.Context
	close context.CancelFunc

	ordinary, urgent, patient lane
	pool                      pool
	servers                   servers
	home                      home

	resources, subscription, hellos task

	triedHellos atomic.Bool
	listening   atomic.Bool
	failing     atomic.Bool
	fixedInfo   atomic.Pointer[Info] // set if the server has nothing to tell in INFO

	// The fastest tells of the link alone, even while the CPU is short.
	recent, fastest leastTime
}

// A pipeline that outlasts this and the client's timeouts is stuck in a hook of the user's.
const minStuckTime = 10 * time.Second

func newNode(d *Deployment, client plainClient) *Node {
	n := &Node{deployment: d, client: client, options: client.Options()}
	n.open, n.close = context.WithCancel(d.open)
	stuckAfter := time.Duration(math.MaxInt64)
	if timeout := n.options.ReadTimeout; timeout > 0 {
		stuckAfter = max(minStuckTime, 2*timeout)
	}
	n.ordinary = lane{send: n.sendPipeline, limit: maxPipelines, stuckAfter: stuckAfter}
	n.urgent = lane{send: n.sendPipeline, limit: maxPipelines, stuckAfter: stuckAfter}
	n.patient = lane{send: n.sendPipeline, limit: maxPatientPipelines, stuckAfter: stuckAfter}
	if d.cfg.Ordered {
		n.ordinary.limit = 1
	} else {
		n.ordinary.roundTrip = n.fastest.get
	}
	n.resources = task{run: n.keepResources, stillNeeded: n.stillNeeded}
	n.subscription = task{run: n.listen, stillNeeded: n.stillNeeded}
	n.hellos = task{run: n.hearSentinels}
	return n
}

// stillNeeded is asked of a node that gets no requests. It closes one that the cluster client no longer routes to.
func (n *Node) stillNeeded() bool {
	d := n.deployment
	if d.shards != nil {
		if _, serves := d.highestSlot(n.options.Addr, nil); !serves {
			d.forget(n)
			return false
		}
	}
	return d.cfg.Handler.InUse()
}

// keepResources lets connections and goroutines stay for the next pipeline, until ctx ends.
func (n *Node) keepResources(ctx context.Context) {
	keep := func(keep bool) {
		n.ordinary.setKeepSpare(keep)
		n.urgent.setKeepSpare(keep)
	}
	keep(true)
	<-ctx.Done()
	keep(false)
	n.pool.closeIdle()
}

const (
	// An ordered lane gives up on a server that is this far behind, to bound its backlog.
	maxLag     = 2 * time.Second
	maxBacklog = 10_000
	// A primary that keeps requests waiting for this long may have been replaced.
	suspiciousLag = 200 * time.Millisecond
)

func (n *Node) send(r *Request) {
	d, lane := n.deployment, &n.ordinary
	if r.Urgent {
		lane = &n.urgent
	} else if r.Patient {
		lane = &n.patient
	}
	if d.cfg.Ordered || d.shards != nil {
		lag, backlog := lane.lag()
		if lag > suspiciousLag {
			d.refresh()
		}
		if d.cfg.Ordered && !r.Patient && lag > maxLag && backlog > maxBacklog {
			go r.Fail(ErrBacklog, true)
			return
		}
	}
	lane.add(r)
}

func (n *Node) sendPipeline(requests []*Request) {
	for len(requests) > 0 {
		requests = n.deployment.cfg.Handler.Exchange(n, requests)
	}
}

func (n *Node) lag() time.Duration {
	ordinary, _ := n.ordinary.lag()
	urgent, _ := n.urgent.lag()
	return max(ordinary, urgent)
}

// Serves reports whether the client takes this node for the primary of key.
func (n *Node) Serves(key string) bool {
	primary, err := n.deployment.primaryOf(key)
	return err != nil || primary.options == n.options
}

// Listening reports whether messages can arrive.
func (n *Node) Listening() bool { return n.listening.Load() }

// RoundTrip returns about the least time that recent pipelines took.
func (n *Node) RoundTrip() time.Duration { return n.recent.get() }

// Warn logs an event at this node.
func (n *Node) Warn(message string, reason error) {
	n.deployment.warn(message, slog.String("server", n.options.Addr), slog.Any("error", reason))
}

// noteFailure warns when the server stops answering.
func (n *Node) noteFailure(err error) {
	if !fromServer(err) && !n.failing.Swap(true) {
		n.Warn("cannot reach Redis", err)
	}
}

func (n *Node) noteRoundTrip(took time.Duration) {
	n.failing.Store(false)
	n.recent.note(took, 32)
	n.fastest.note(took, 1024)
}

// A leastTime falls at once and rises slowly, so that a busy moment hardly shows.
type leastTime struct{ nanoseconds atomic.Int64 }

func (l *leastTime) get() time.Duration { return time.Duration(l.nanoseconds.Load()) }

// note takes a sample, by which the time rises by one part in slowness at most.
func (l *leastTime) note(took time.Duration, slowness int) {
	if last := l.get(); last > 0 {
		took = min(took, last+last/time.Duration(slowness))
	}
	l.nanoseconds.Store(int64(took))
}
