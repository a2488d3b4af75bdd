package main

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/examples/internal/demo"
)

// A store stands for whatever the leader writes to. It knows nothing of the lock, only of fences.
type store struct{ env *demo.Env }

// A write is one attempt, as the store logs it.
type write struct {
	by       string
	fence    int64
	accepted bool
}

// writeScript compares and writes in one step, as any fenced store must.
var writeScript = redis.NewScript(`
local accepted = tonumber(ARGV[2]) >= tonumber(redis.call('GET', KEYS[1]) or 0)
if accepted then redis.call('SET', KEYS[1], ARGV[2]) end
return redis.call('RPUSH', KEYS[2], ARGV[1] .. ' ' .. ARGV[2] .. ' ' .. tostring(accepted))
`)

// write is accepted unless the store has seen a higher fence.
func (s store) write(ctx context.Context, fence int64) error {
	return writeScript.Run(ctx, s.env.Redis, []string{s.env.Key("{store}fence"), s.env.Key("{store}log")}, s.env.Name, fence).Err()
}

func (s store) log(ctx context.Context) ([]write, error) {
	lines, err := s.env.Redis.LRange(ctx, s.env.Key("{store}log"), 0, -1).Result()
	writes := make([]write, len(lines))
	for i, line := range lines {
		if _, err := fmt.Sscan(line, &writes[i].by, &writes[i].fence, &writes[i].accepted); err != nil {
			return nil, err
		}
	}
	return writes, err
}
