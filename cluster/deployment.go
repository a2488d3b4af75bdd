package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A deployment is one Redis as a client sees it: a server, the primary that
// Sentinel names, or a Redis Cluster. It routes each call to its node.
type deployment struct {
	store  *Store
	client redis.UniversalClient
	shards shardedClient // nil unless the client is a cluster client

	mapped     atomic.Bool // the cluster client knows the slots, so asking it does not block
	unmapped   lane        // calls that wait for that
	slotted    atomic.Bool // the server has said that a script takes only one slot
	sawPrimary atomic.Bool

	nodes sync.Map // *node by address
}

// The two kinds of client are told by their methods, so that a struct which embeds one works too.
type (
	plainClient interface {
		Options() *redis.Options
	}
	shardedClient interface {
		Options() *redis.ClusterOptions
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
		ReloadState(ctx context.Context)
	}
)

func newDeployment(s *Store, client redis.UniversalClient) (*deployment, error) {
	if client == nil || client == (*redis.Client)(nil) || client == (*redis.ClusterClient)(nil) {
		return nil, errors.New("the Redis client is nil")
	}
	d := &deployment{store: s, client: client}
	d.unmapped = lane{fly: d.route, limit: 1, closed: s.open.Done()}
	switch client := client.(type) {
	case *redis.Ring:
		return nil, errors.New("a Ring moves keys when a shard is down, so it cannot keep locks: use a Client or a ClusterClient")
	case shardedClient:
		// This is how NewFailoverClusterClient passes ReplicaOnly on.
		if o := client.Options(); o.ClusterSlots != nil && o.ReadOnly && !o.RouteByLatency && !o.RouteRandomly {
			return nil, errors.New("the client is replica-only, and locks need the primary")
		}
		d.shards = client
	case plainClient:
	default:
		return nil, fmt.Errorf("a %T may send one key to different servers: use a Client or a ClusterClient", client)
	}
	return d, nil
}

func (d *deployment) send(call *Call) {
	switch {
	case d.shards == nil:
		d.onlyNode().send(call)
	case d.mapped.Load():
		if n, err := d.primaryOf(call.lock); err == nil {
			n.send(call)
			return
		}
		fallthrough
	default:
		d.unmapped.add(call)
	}
}

// route is send for when finding the node may block or fail.
func (d *deployment) route(calls []*Call) {
	var err error
	for _, call := range calls {
		var n *node
		// Without the slots each try would wait for the same unreachable servers.
		if err == nil || d.mapped.Load() {
			n, err = d.primaryOf(call.lock)
		}
		if err != nil {
			d.refresh()
			call.fail(classify(err), true)
			continue
		}
		d.mapped.Store(true)
		n.send(call)
	}
}

func (d *deployment) onlyNode() *node {
	if n, ok := d.nodes.Load(""); ok {
		return n.(*node)
	}
	n, _ := d.nodes.LoadOrStore("", newNode(d, d.client, d.client.(plainClient).Options()))
	return n.(*node)
}

func (d *deployment) primaryOf(key string) (*node, error) {
	if d.shards == nil {
		return d.onlyNode(), nil
	}
	client, err := d.shards.MasterForKey(context.Background(), key)
	if err != nil {
		return nil, err
	}
	return d.nodeAt(client.Options().Addr, func() *node { return newNode(d, client, client.Options()) }), nil
}

// redirected returns the node that a MOVED or ASK from another one names.
func (d *deployment) redirected(from *node, addr string) *node {
	if host, port, err := net.SplitHostPort(addr); err == nil && host == "" {
		host, _, _ = net.SplitHostPort(from.options.Addr)
		addr = net.JoinHostPort(host, port)
	}
	return d.nodeAt(addr, func() *node {
		// The cluster client lends out only nodes that own a slot, which one
		// that is importing its first does not.
		options := *from.options
		options.Addr, options.NodeAddress, options.PushNotificationProcessor = addr, addr, nil
		// The other node's client writes to its own copy during handshakes.
		options.MaintNotificationsConfig = d.shards.Options().MaintNotificationsConfig
		client := d.shards.Options().NewClient(&options)
		n := newNode(d, client, client.Options())
		n.ownsClient = true
		return n
	})
}

func (d *deployment) nodeAt(addr string, create func() *node) *node {
	if n, ok := d.nodes.Load(addr); ok {
		return n.(*node)
	}
	fresh := create()
	n, raced := d.nodes.LoadOrStore(addr, fresh)
	if raced {
		fresh.close()
	}
	return n.(*node)
}

// forget drops a cluster node whose client is closed, or about to be.
func (d *deployment) forget(n *node) {
	if d.nodes.CompareAndDelete(n.options.Addr, n) {
		n.close()
	}
}

// refresh has a cluster client look up the slots again, in the background.
func (d *deployment) refresh() {
	if d.shards != nil {
		d.shards.ReloadState(context.Background())
	}
}

func (d *deployment) eachNode(yield func(*node) bool) {
	d.nodes.Range(func(_, n any) bool { return yield(n.(*node)) })
}

// lag returns how long the deployment has kept a call waiting.
func (d *deployment) lag() time.Duration {
	lag, _ := d.unmapped.lag()
	for n := range d.eachNode {
		locks, _ := n.locks.lag()
		renewals, _ := n.renewals.lag()
		lag = max(lag, locks, renewals)
	}
	return lag
}

func (d *deployment) close() {
	for n := range d.eachNode {
		if n.ownsClient {
			d.forget(n)
		}
	}
}
