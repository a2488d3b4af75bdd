// Package redisurl connects to the Redis that a command line names.
package redisurl

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// Help lists the forms that [Open] accepts.
const Help = `  host:port
  redis://user:password@host:port/db         one server, or any node of a Redis Cluster
  redis://host:port?addr=host2:port          Redis Cluster, with more nodes to try
  redis://host:port?master_name=name         Sentinel; addr= adds sentinels, and username= and
                                             password= log in to the primary
  rediss://...                               any of these over TLS
  unix:///path/to/socket
`

// ErrInvalid means that the address is malformed, so nothing was dialled.
var ErrInvalid = errors.New("invalid Redis address")

// Open returns a client that has reached the Redis at address.
func Open(ctx context.Context, address string) (redis.UniversalClient, error) {
	logging.Disable() // go-redis would print each failure that it also returns
	if !strings.Contains(address, "://") {
		address = "redis://" + address
	}
	client, err := parse(address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	// Only closing the client interrupts a read from a silent server.
	keep := context.AfterFunc(ctx, func() { _ = client.Close() })
	err = client.Ping(ctx).Err()
	single, isSingle := client.(*redis.Client)
	isNode := err == nil && isSingle && isClusterNode(ctx, single)
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		_ = client.Close()
		return nil, fmt.Errorf("connect to Redis: %w", err)
	}
	if isNode {
		_ = single.Close()
		return parseCluster(address)
	}
	return client, nil
}

func parse(address string) (redis.UniversalClient, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil: // its text would repeat the password
		return nil, errors.New("neither a URL nor host:port")
	case u.Hostname() == "" && u.Scheme != "unix": // go-redis would assume localhost
		return nil, errors.New("no host")
	case u.Query().Has("master_name"):
		return parseSentinel(address)
	case u.Query().Has("addr"):
		return parseCluster(address)
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, err
	}
	return redis.NewClient(options), nil
}

func parseSentinel(address string) (redis.UniversalClient, error) {
	options, err := redis.ParseFailoverURL(address)
	if err != nil {
		return nil, err
	}
	if options.RouteByLatency || options.RouteRandomly { // NewFailoverClient panics on these
		return nil, errors.New("locks cannot be routed to replicas")
	}
	return redis.NewFailoverClient(options), nil
}

func parseCluster(address string) (redis.UniversalClient, error) {
	options, err := redis.ParseClusterURL(address)
	if err != nil {
		return nil, err
	}
	return redis.NewClusterClient(options), nil
}

func isClusterNode(ctx context.Context, client *redis.Client) bool {
	return strings.Contains(client.Info(ctx, "cluster").Val(), "cluster_enabled:1")
}
