package transport

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/clock"
)

// oneShard is a cluster client that counts how often it is told to look up the slots.
type oneShard struct {
	shardedClient
	primary *redis.Client
	reloads int
}

func (s *oneShard) MasterForKey(context.Context, string) (*redis.Client, error) {
	return s.primary, nil
}

func (s *oneShard) ReloadState(context.Context) { s.reloads++ }

func TestACrowdedShardIsLookedUpAgainThoughNothingIsSentToIt(t *testing.T) {
	t.Parallel()
	shard := &oneShard{primary: redis.NewClient(&redis.Options{Addr: "never-dialled.invalid:1"})}
	t.Cleanup(func() { _ = shard.primary.Close() })
	d := &Deployment{open: t.Context(), shards: shard}
	d.mapped.Store(true)
	if d.Crowded("key", false) || shard.reloads > 0 {
		t.Fatal("an idle shard is taken for a crowded one")
	}

	stuck := &d.knownPrimaryOf("key").urgent
	for range maxRequestsPerPipeline + 1 {
		stuck.queue = append(stuck.queue, &Request{Deadline: clock.Now()})
	}
	if crowded := d.Crowded("key", false); !crowded || shard.reloads == 0 {
		t.Fatalf("crowded: %v, after %d look-ups; want a crowded shard to be looked up", crowded, shard.reloads)
	}
}
