package demo

import (
	"context"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

func startEmbedded() (*miniredis.Miniredis, error) {
	server := miniredis.NewMiniRedis()
	server.ClockTTL(true)
	return server, server.StartAddr("127.0.0.1:0")
}

// deleteKeys removes the keys that start with prefix, which must hold no glob character.
func deleteKeys(rdb redis.UniversalClient, prefix string) error {
	sweep := func(ctx context.Context, server redis.Cmdable) error {
		keys := server.Scan(ctx, 0, prefix+"*", 1000).Iterator()
		for key := range keys.Vals(ctx) {
			if err := rdb.Del(ctx, key).Err(); err != nil {
				return err
			}
		}
		return keys.Err()
	}
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(context.Background(), func(ctx context.Context, primary *redis.Client) error {
			return sweep(ctx, primary)
		})
	}
	return sweep(context.Background(), rdb)
}
