package transport

// This file has everything that leans on behaviour which go-redis does not
// promise. goredis_test.go fails when an upgrade changes any of it.

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// The two kinds of client are told by their methods, so that a struct which embeds one works too.
type (
	plainClient interface {
		Options() *redis.Options
		WithTimeout(time.Duration) *redis.Client
		Subscribe(ctx context.Context, channels ...string) *redis.PubSub
	}
	shardedClient interface {
		Options() *redis.ClusterOptions
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
		ReloadState(ctx context.Context)
	}
)

// isFailoverClient reports whether the options' Dialer asks a sentinel for the primary.
func isFailoverClient(o *redis.Options) bool { return o.Addr == "FailoverClient" }

// isReplicaOnly knows how NewFailoverClusterClient passes ReplicaOnly on.
func isReplicaOnly(o *redis.ClusterOptions) bool {
	return o.ClusterSlots != nil && o.ReadOnly && !o.RouteByLatency && !o.RouteRandomly
}

// clone returns a client with the same pools, and with its own copy of the
// options and hooks. Copying Options() would race with the client's handshakes.
func clone(client plainClient) *redis.Client {
	copied := client.WithTimeout(client.Options().ReadTimeout)
	copied.Options().WriteTimeout = client.Options().WriteTimeout
	return copied
}

// templateClient returns a closed client with the options for a cluster node.
// The cluster client lends out only the clients of nodes that own a slot.
func templateClient(shards shardedClient, like plainClient, addr string) *redis.Client {
	options := ownOptions(clone(like).Options())
	options.Addr, options.NodeAddress = addr, addr
	client := shards.Options().NewClient(options)
	_ = client.Close() // it has never connected
	return client
}

// ownOptions returns the user's options, less what only serves a long-lived pool.
func ownOptions(user *redis.Options) *redis.Options {
	o := *user
	o.PoolSize, o.PipelinePoolSize = 1, -1
	o.MinIdleConns, o.MaxIdleConns, o.MaxActiveConns = 0, 0, 0
	o.ClientSideCache, o.ClientSideCacheConfig, o.PushNotificationProcessor = nil, nil, nil
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	o.DisableIdentity = true
	o.Protocol = 2 // with RESP3, go-redis looks for pushed messages around every reply
	// A zero means "none" in a client's options, and "the default" to NewClient.
	for _, timeout := range []*time.Duration{&o.ReadTimeout, &o.WriteTimeout} {
		if *timeout <= 0 {
			*timeout--
		}
	}
	// go-redis's retries would hide that a script ran twice, and make a pipeline wait out one key's error.
	o.MaxRetries = -1
	return &o
}

// errSpent says that go-redis found a connection closed before it had sent anything.
var errSpent = errors.New("the connection is closed")

// A spentSocket fails its first write. A dial that failed instead would be logged to standard error.
type spentSocket struct{ net.Conn }

func (spentSocket) Write([]byte) (int, error)        { return 0, errSpent }
func (spentSocket) SetWriteDeadline(time.Time) error { return nil }

// clientOn returns a client that uses socket and never dials another.
func clientOn(socket net.Conn, user *redis.Options) *redis.Client {
	var used atomic.Bool
	o := ownOptions(user)
	o.Dialer = func(context.Context, string, string) (net.Conn, error) {
		if used.Swap(true) {
			return spentSocket{socket}, nil
		}
		return socket, nil
	}
	return redis.NewClient(o)
}

// divert returns a clone of user whose pipelines pass through the user's hooks,
// and then go to own instead of the user's pool.
func divert(user plainClient, own *redis.Client) *redis.Client {
	toOwn, diverted := poolOf(own), clone(user)
	diverted.AddHook(innermostHook(func(redis.ProcessPipelineHook) redis.ProcessPipelineHook { return toOwn }))
	return diverted
}

// isClosed asks the client's pool for a connection with a context that has
// ended. A closed pool says so before it looks at the context.
func isClosed(user plainClient) bool {
	probe := clone(user)
	probe.Options().Limiter = nil
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return errors.Is(poolOf(probe)(ended, nil), redis.ErrClosed)
}

// poolOf returns what runs the client's pipelines after its hooks.
func poolOf(client *redis.Client) (toPool redis.ProcessPipelineHook) {
	client.AddHook(innermostHook(func(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
		if toPool == nil { // it is called for transactions next
			toPool = next
		}
		return next
	}))
	return toPool
}

// An innermostHook is added last, so that its next is the client's pool.
type innermostHook func(next redis.ProcessPipelineHook) redis.ProcessPipelineHook

func (innermostHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (innermostHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h innermostHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return h(next)
}
