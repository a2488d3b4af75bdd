package main

import (
	"context"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A limit is the least work that a workload could be done with. It is measured like any contender.
func limit(what string, run trial) contender {
	return contender{name: "limit", note: what, run: run}
}

// channelLimit passes each key from caller to caller in order, with no Redis and no process boundary.
func channelLimit(l load) contender {
	what := "a bare FIFO channel hand-off"
	if l.held > 0 {
		what = "the held time alone"
	}
	return limit(what, func(r *rig) figures {
		var channels sync.Map
		handOff := looping(func(c *caller) error {
			found, ok := channels.Load(c.key)
			if !ok {
				found, _ = channels.LoadOrStore(c.key, make(chan struct{}, c.limit))
			}
			channel := found.(chan struct{})
			channel <- struct{}{}
			c.work()
			<-channel
			return nil
		})
		return l.of(func(*rig) driver { return handOff })(r)
	})
}

func roundTripLimit() contender { return limit("two bare round trips", solo.of(pinging)) }

// linkLimit shows what the link allows. Its wait is the link's round trip under that load.
func linkLimit(l load) contender { return limit("a PING in place of each call", l.of(pinging)) }

func pinging(r *rig) driver {
	client := r.clients()[0]
	ping := unlockFunc(func() error { return client.Ping(context.Background()).Err() })
	return looping(func(c *caller) error { return c.workUnder(ping, ping()) })
}

func pipelineLimit(callers int) contender {
	return limit("bare SET NX and DEL, pipelined", pipelined(callers, setNX, del))
}

func refusalLimit(callers int) contender {
	return limit("a bare SET NX, pipelined", pipelined(callers, setNX))
}

// pipelined sends each command for as many keys at a time as there are callers, over two connections.
func pipelined(callers int, commands ...command) trial {
	l := load{processes: 1, callers: min(callers, 2), keys: freshKeys}
	return l.of(func(r *rig) driver {
		client := r.clients()[0]
		return looping(func(c *caller) error {
			keys := make([]string, min(callers/l.callers, 500))
			for i := range keys {
				keys[i], _ = c.nextKey()
			}
			for _, send := range commands {
				if err := pipeline(client, keys, send); err != nil {
					return err
				}
			}
			if c.work(); !c.waiting {
				c.grants += len(keys) - 1
			}
			return nil
		})
	})
}

type command func(pipe redis.Pipeliner, key string)

func pipeline(client redis.UniversalClient, keys []string, send command) error {
	pipe := client.Pipeline()
	for _, key := range keys {
		send(pipe, key)
	}
	_, err := pipe.Exec(context.Background())
	return err
}

func setNX(pipe redis.Pipeliner, key string) { pipe.SetNX(context.Background(), key, "token", lease) }

func del(pipe redis.Pipeliner, key string) { pipe.Del(context.Background(), key) }

// bareLimit times one use of n plain keys.
func bareLimit(what string, n int, use func(r *rig, keys []string)) contender {
	return limit(what, func(r *rig) figures {
		keys := numbered("held", n)
		r.check(pipeline(r.admin(), keys, setNX))
		return r.timed(n, func() { use(r, keys) })
	})
}

func scanLimit(n int) contender {
	return bareLimit("a bare SCAN", n, func(r *rig, _ []string) { r.count("held:*") })
}

func deleteLimit(n int) contender {
	return bareLimit("a bare DEL", n, func(r *rig, keys []string) { r.check(r.admin().Del(context.Background(), keys...).Err()) })
}

func cancelLimit(n int) contender {
	return limit("waking bare goroutines", func(r *rig) figures {
		return r.timed(n, park(n, func(ctx context.Context) { <-ctx.Done() }))
	})
}

func renewalLimit(n int) contender {
	return bareLimit("three bare PEXPIREs, pipelined", n, func(r *rig, keys []string) {
		for range 3 {
			r.check(pipeline(r.admin(), keys, func(pipe redis.Pipeliner, key string) { pipe.PExpire(context.Background(), key, lease) }))
		}
	}).only(redisCPU)
}

func turnsLimit(n int) contender {
	return limit("one bare round trip a turn", func(r *rig) figures {
		return r.timed(n, func() {
			for range n {
				r.check(r.admin().Ping(context.Background()).Err())
			}
		})
	})
}

// only drops the figures that are no limit to anything.
func (c contender) only(m *metric) contender {
	run := c.run
	c.run = func(r *rig) figures { return figures{m: run(r)[m]} }
	return c
}
