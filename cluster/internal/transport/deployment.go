// Package transport gets scripts to the right Redis primary, and tells whether
// what they wrote can be relied on. It knows nothing of locks.
//
// A [Deployment] routes each [Request] to the [Node] that serves its key. There
// it waits in a lane for the next pipeline. The [Handler] turns a pipeline's
// requests into scripts, and runs them in an [Exchange] on one connection.
package transport

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// DetectReplicas as [Config.Replicas] waits for the replicas that the primary reports.
const DetectReplicas = -1

// Config holds a Deployment's settings. It has no defaults.
type Config struct {
	// Replicas is the least number that must acknowledge a write. With 0 none is waited for.
	Replicas int
	// Ordered makes requests reach a server in the order of sending, unless they are urgent.
	Ordered bool
	// WatchEviction keeps [Info.Evicted] exact on a server that may evict keys.
	WatchEviction bool
	// ReplicasKey names a key in slot, where clients share what they know of a primary's replicas.
	ReplicasKey func(slot uint16) string
	Channel     string // to subscribe to
	Logger      *slog.Logger
	Handler     Handler
}

// A Handler is the protocol on top of a Deployment. Only Exchange may block.
type Handler interface {
	// Exchange carries out requests on node, and returns those to run there once more.
	Exchange(node *Node, requests []*Request) (again []*Request)
	// Heard passes on a message. On Redis Cluster every node delivers a copy.
	Heard(node *Node, message string)
	// Subscribed says that messages arrive from now on.
	Subscribed()
	// Interrupted says that a server may have restarted or been replaced.
	Interrupted()
	// InUse keeps the subscriptions open even though no request is sent.
	InUse() bool
}

// A Deployment is one Redis as a client sees it: a server, the primary that
// Sentinel names, or a Redis Cluster.
type Deployment struct {
	cfg    Config
	open   context.Context
	client redis.UniversalClient
	only   *Node         // nil with a cluster client
	shards shardedClient // nil with any other
	nodes  sync.Map      // a cluster client's *Node by address

	mapped     atomic.Bool // the cluster client knows the slots, so asking it does not block
	unmapped   lane        // requests that wait for that
	sawPrimary atomic.Bool
	warned     sync.Map // of the messages that warnOnce has logged
}

// NewDeployment does no I/O. When open ends, so do the subscriptions and idle
// connections. Requests still work after that, and leave nothing open.
func NewDeployment(open context.Context, client redis.UniversalClient, cfg Config) (*Deployment, error) {
	if client == nil || client == (*redis.Client)(nil) || client == (*redis.ClusterClient)(nil) {
		return nil, errors.New("the Redis client is nil")
	}
	d := &Deployment{cfg: cfg, open: open, client: client}
	d.unmapped = lane{send: d.route, limit: 1, stuckAfter: minStuckTime}
	switch client := client.(type) {
	case *redis.Ring:
		return nil, errors.New("a Ring moves keys when a shard is down, so it cannot keep locks: use a Client or a ClusterClient")
	case shardedClient:
		if isReplicaOnly(client.Options()) {
			return nil, errors.New("the client is replica-only, and locks need the primary")
		}
		d.shards = client
	case plainClient:
		d.only = newNode(d, client)
	default:
		return nil, fmt.Errorf("a %T may send one key to different servers: use a Client or a ClusterClient", client)
	}
	return d, nil
}

// Client returns the user's client, for commands that need no batching or confirmation.
func (d *Deployment) Client() redis.UniversalClient { return d.client }

// Sharded reports whether the client finds each key's server by its slot.
func (d *Deployment) Sharded() bool { return d.shards != nil }

// Send queues r and returns at once.
func (d *Deployment) Send(r *Request) {
	if n := d.knownPrimaryOf(r.Key); n != nil {
		n.send(r)
	} else {
		d.unmapped.add(r)
	}
}

// knownPrimaryOf returns key's node, or nil if finding it might block or has failed.
func (d *Deployment) knownPrimaryOf(key string) *Node {
	if d.only == nil && !d.mapped.Load() {
		return nil
	}
	n, _ := d.primaryOf(key)
	return n
}

// route is Send for when finding the node may block or fail.
func (d *Deployment) route(requests []*Request) {
	var err error
	for _, r := range requests {
		var n *Node
		// Without the slots each try would wait for the same unreachable servers.
		if err == nil || d.mapped.Load() {
			err = Contain(func() (err error) {
				n, err = d.primaryOf(r.Key)
				return err
			})
		}
		if err != nil {
			d.refresh()
			r.Fail(Classify(err), true)
			continue
		}
		d.mapped.Store(true)
		n.send(r)
	}
}

func (d *Deployment) primaryOf(key string) (*Node, error) {
	if d.only != nil {
		return d.only, nil
	}
	client, err := d.shards.MasterForKey(context.Background(), key)
	if err != nil {
		return nil, err
	}
	for addr := client.Options().Addr; ; {
		n := d.nodeAt(addr, func() *Node { return newNode(d, client) })
		if n.client == client {
			return n, nil
		}
		d.forget(n) // it came from a redirect, or the cluster client has replaced its client
	}
}

// redirected returns the node that a MOVED or ASK from another one names.
func (d *Deployment) redirected(from *Node, addr string) *Node {
	if host, port, err := net.SplitHostPort(addr); err == nil && host == "" {
		host, _, _ = net.SplitHostPort(from.options.Addr)
		addr = net.JoinHostPort(host, port)
	}
	return d.nodeAt(addr, func() *Node {
		n := newNode(d, templateClient(d.shards, from.client, addr))
		n.temporary = true
		return n
	})
}

func (d *Deployment) nodeAt(addr string, create func() *Node) *Node {
	n, ok := d.nodes.Load(addr)
	if !ok {
		fresh := create()
		if n, ok = d.nodes.LoadOrStore(addr, fresh); ok {
			fresh.close()
		}
	}
	return n.(*Node)
}

// forget closes a node, and has the next request for its address make a new one.
func (d *Deployment) forget(n *Node) {
	n.close()
	for addr, other := range d.nodes.Range {
		if other == n {
			d.nodes.CompareAndDelete(addr, n)
		}
	}
}

// refresh has a cluster client look up the slots again, in the background.
func (d *Deployment) refresh() {
	if d.shards != nil {
		d.shards.ReloadState(context.Background())
	}
}

// EachPrimary calls fn with the user's client of every primary, all at once.
func (d *Deployment) EachPrimary(ctx context.Context, fn func(context.Context, redis.Cmdable) error) error {
	if d.shards == nil {
		return fn(ctx, d.client)
	}
	return d.shards.ForEachMaster(ctx, func(ctx context.Context, client *redis.Client) error {
		return Contain(func() error { return fn(ctx, client) })
	})
}

// Lag returns how long the deployment has kept a request waiting.
func (d *Deployment) Lag() time.Duration {
	if d.only != nil {
		return d.only.lag()
	}
	lag, _ := d.unmapped.lag()
	for _, n := range d.nodes.Range {
		lag = max(lag, n.(*Node).lag())
	}
	return lag
}

// Addresses returns the servers that the client names, in one spelling.
func (d *Deployment) Addresses() []string {
	var given []string
	if d.shards != nil {
		given = d.shards.Options().Addrs
	} else if !isFailoverClient(d.only.options) {
		given = []string{d.only.options.Addr}
	}
	if len(given) == 0 { // Sentinel knows the address
		return []string{fmt.Sprintf("behind client %p", d.client)}
	}
	addrs := make([]string, len(given))
	for i, addr := range given {
		host, port, err := net.SplitHostPort(strings.ToLower(addr))
		if err == nil {
			if host == "" || host == "localhost" {
				host = "127.0.0.1"
			}
			addr = net.JoinHostPort(host, port)
		}
		addrs[i] = addr
	}
	return addrs
}

func (d *Deployment) warnOnce(message string, attrs ...slog.Attr) {
	if _, warned := d.warned.LoadOrStore(message, struct{}{}); !warned {
		d.warn(message, attrs...)
	}
}

func (d *Deployment) warn(message string, attrs ...slog.Attr) {
	d.cfg.Logger.LogAttrs(context.Background(), slog.LevelWarn, "actorlock: "+message, attrs...)
}
