package cluster

import (
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// maxResends stops a call that servers send back and forth.
const maxResends = 8

// A delivery is what a call has learned on its way to the right server.
type delivery struct {
	resends     uint8
	mayHaveRun  bool
	reconnected bool
	alone       bool // it gets a script call to itself
	asking      bool // it follows an ASK
	withSource  bool // the server lacks the script
}

// resend reports whether the call may go out once more.
func (c *Call) resend(mayHaveRun bool) bool {
	c.resends++
	c.mayHaveRun = c.mayHaveRun || mayHaveRun
	return c.resends <= maxResends
}

func (c *Call) fail(err error, neverRan bool) {
	c.finish(Reply{Err: err, Clean: neverRan && !c.mayHaveRun})
}

// recover deals with a batch that failed with err: it fails or redirects each
// call, or returns it to be sent to this node again.
func (n *node) recover(b *batch, err error) (again []*Call) {
	for _, call := range b.calls {
		next, mayHaveRun := n.remedy(call, err, len(b.calls))
		switch {
		case next == nil || !call.resend(mayHaveRun):
			n.deployment.refresh()
			call.fail(n.explain(err), neverRan(err))
		case next == n:
			again = append(again, call)
		default:
			next.send(call)
		}
	}
	return again
}

// remedy prepares call for another try and returns the node to try, or nil.
func (n *node) remedy(call *Call, err error, batchSize int) (next *node, mayHaveRun bool) {
	d := n.deployment
	if d.shards != nil {
		if addr, moved := redis.IsMovedError(err); moved {
			d.refresh()
			call.asking = false
			return d.redirected(n, addr), false
		}
		if addr, ask := redis.IsAskError(err); ask && batchSize == 1 {
			call.asking, call.alone = true, true
			return d.redirected(n, addr), false
		}
	}
	switch {
	case says(err, "NOSCRIPT"):
		call.withSource = true
		return n, false
	case says(err, "CROSSSLOT"):
		d.slotted.Store(true)
		return n, false
	case fromServer(err) && batchSize > 1 && !serverWide(err) && !redis.IsAuthError(err):
		// It may be one key's fault, or some of the keys have moved to another node.
		call.alone = true
		return n, !neverRan(err)
	case connectionBroke(err) && !call.reconnected:
		call.reconnected = true
		return n, true
	}
	return nil, false
}

// explain returns err as the caller should see it.
func (n *node) explain(err error) error {
	d := n.deployment
	switch {
	case says(err, "READONLY"):
		return d.replicaError()
	case d.shards == nil && says(err, "MOVED"):
		return refusal{fmt.Errorf("the server is part of a Redis Cluster, which needs a ClusterClient: %w", err)}
	case d.shards != nil && errors.Is(err, redis.ErrClosed):
		// The cluster client closes the clients of nodes that it has dropped.
		d.forget(n)
		return err
	}
	return classify(err)
}
