package transport

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/clock"
)

// maxResends stops a request that servers send back and forth.
const maxResends = 8

// MaxUrgentWait is how long a lane keeps an urgent request queued. Its sender must have repeated it by then.
const MaxUrgentWait = time.Second

// A Request is one step of a script, on its way to the server of its key.
type Request struct {
	Key    string
	Sender Sender
	// Deadline, unless zero, is when the request is dropped if it is still queued.
	Deadline clock.Time
	// Urgent requests have a lane of their own, so that no burst of others delays them.
	Urgent bool
	// Patient requests have another, in which they wait until their Deadline; see overload.go.
	Patient bool

	queuedAt clock.Time

	// What it has learned on the way.
	resends     uint8
	mayHaveRun  bool
	reconnected bool
	alone       bool
	asking      bool // it follows an ASK
	withSource  bool // the server lacks the script
}

// A Sender hears when its request has failed for good. It must not block.
type Sender interface {
	// Failed says with neverRan that the request has certainly changed nothing.
	Failed(err error, neverRan bool)
}

// Alone reports whether the request needs a run of the script to itself.
func (r *Request) Alone() bool { return r.alone }

// MayHaveRun reports whether an earlier try may have reached the server.
func (r *Request) MayHaveRun() bool { return r.mayHaveRun }

// Resend reports whether the request may go out once more, after a try that may or may not have run.
func (r *Request) Resend(mayHaveRun bool) bool {
	r.resends++
	r.mayHaveRun = r.mayHaveRun || mayHaveRun
	return r.resends <= maxResends
}

// Fail ends the request. neverRan speaks of the last try.
func (r *Request) Fail(err error, neverRan bool) { r.Sender.Failed(err, neverRan && !r.mayHaveRun) }

func (r *Request) overdue(now clock.Time) bool { return r.Deadline != 0 && now >= r.Deadline }

// Recover deals with a request whose script, run for batchSize requests, failed
// with err. It fails or redirects the request, or reports that it should run on this node again.
func (n *Node) Recover(r *Request, err error, batchSize int) (again bool) {
	next, mayHaveRun := n.remedy(r, err, batchSize)
	switch {
	case next == nil || !r.Resend(mayHaveRun):
		n.deployment.refresh()
		r.Fail(n.explain(r, err), neverRan(err))
	case next == n:
		return true
	default:
		next.send(r)
	}
	return false
}

// remedy prepares r for another try and returns the node to try, or nil.
func (n *Node) remedy(r *Request, err error, batchSize int) (next *Node, mayHaveRun bool) {
	d := n.deployment
	if d.shards != nil {
		if addr, moved := redis.IsMovedError(err); moved {
			d.refresh()
			r.asking = false
			return d.redirected(n, addr), false
		}
		if addr, ask := redis.IsAskError(err); ask && batchSize == 1 {
			r.asking, r.alone = true, true
			return d.redirected(n, addr), false
		}
	}
	switch {
	case errors.Is(err, errSpent):
		return n, false
	case connectionBroke(err) && !r.reconnected:
		r.reconnected = true
		return n, !isUnsent(err)
	case isUnsent(err):
	case Says(err, "NOSCRIPT"):
		r.withSource = true
		return n, false
	case fromServer(err) && batchSize > 1 && !serverWide(err) && !redis.IsAuthError(err):
		// It may be one key's fault, or some of the keys have moved to another node.
		r.alone = true
		return n, !neverRan(err)
	}
	return nil, false
}

// explain returns err as the sender should see it.
func (n *Node) explain(r *Request, err error) error {
	d := n.deployment
	switch {
	case Says(err, "READONLY"):
		return d.replicaError()
	case d.shards == nil && Says(err, "MOVED"):
		return Refusal(fmt.Errorf("the server is part of a Redis Cluster, which needs a ClusterClient: %w", err))
	case d.shards != nil && errors.Is(err, redis.ErrClosed) && !n.Serves(r.Key):
		// The cluster client is open, and has closed the client of a node that it dropped.
		d.forget(n)
		return errors.New("the cluster client has dropped the node")
	}
	return d.Classify(err)
}

// Classify is the function of that name, for an error that may come from a dial. A
// failover client's fails with [redis.ErrClosed] if another dial has just given up on the sentinel.
func (d *Deployment) Classify(err error) error {
	if d.only != nil && isFailoverClient(d.only.options) && errors.Is(err, redis.ErrClosed) {
		var closed bool
		if Contain(func() error { closed = isClosed(d.only.client); return nil }) == nil && !closed {
			return errors.New("the connection to a sentinel was closed during a dial")
		}
	}
	return Classify(err)
}

// replicaError is the error for a server that turns out to be a replica. A
// client that has reached a primary before, or looks primaries up by slot, is in
// the middle of a failover.
func (d *Deployment) replicaError() error {
	if d.sawPrimary.Load() || d.shards != nil {
		return errReplica
	}
	return Refusal(errReplica)
}
