package main

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/redis/go-redis/v9"
)

// unlimited is the limit of readers.
const unlimited = 1 << 20

// A sharing opens one process's lock, for holds under a limit and for exclusive ones.
type sharing func(r *rig, limit int) (share, write lockFunc)

func sharedRows() []workload {
	readers := load{processes: 4, callers: 64, keys: oneKey, limit: unlimited, writeEvery: 10 * time.Millisecond, stretch: 4}
	permits := load{processes: 4, callers: 64, keys: oneKey, limit: 8, held: time.Millisecond, stretch: 3}
	return []workload{
		define("readers", "4 processes of 64, one key, a writer every 10 ms", readers.againstBaseline()...).
			wants(timesPeer(rate, 50), noWorseThan(writerP99, 0.020), fairShare),
		define("semaphore", "8 permits, 4 processes of 64, 1 ms held, 1 ms link", append(permits.againstBaseline(),
			contender{name: "gated", run: permits.sharedBy(behindGate(sortedSet))}, channelLimit(permits))...).
			on(distant).wants(timesPeer(rate, 2), noWorseThan(permitsUsed, 0.9), fairShare),
	}
}

func (l load) againstBaseline() []contender {
	return []contender{ours(l.sharedBy(actorlockSharing)), {name: "sorted-set", run: l.sharedBy(sortedSet)}}
}

// sharedBy is load.of for callers that share. The writer is a further process.
func (l load) sharedBy(open sharing) trial {
	return func(r *rig) figures {
		l := l
		if l.writeEvery > 0 {
			_, l.write = open(r, l.limit)
		}
		return l.of(library(func(r *rig) lockFunc {
			share, _ := open(r, l.limit)
			return share
		}).process)(r)
	}
}

// writing takes the whole key at each interval, or at once if the last write took longer.
func (l load) writing(c *caller) error {
	c.weight = c.limit
	return looping(func(c *caller) error {
		err := c.workUnder(l.write(c.ctx, c.key))
		time.Sleep(c.asked + l.writeEvery - now())
		return err
	})(c)
}

func actorlockSharing(r *rig, limit int) (share, write lockFunc) {
	locks, _ := r.actorlock()
	if limit == unlimited {
		return lockOf(locks.Shared()), lockOf(locks)
	}
	return lockOf(locks.Semaphore(limit)), lockOf(locks)
}

// The baseline keeps its holders in a sorted set, by expiry. A writer first claims a second
// key, which keeps new holders out, or it would never find the set empty.
var (
	sortedSetAcquire = redis.NewScript(`
local holders, writer, token, ttl, limit = KEYS[1], KEYS[2], ARGV[1], ARGV[2], tonumber(ARGV[3])
local claim = redis.call('GET', writer)
if claim and claim ~= token then return 0 end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', holders, '-inf', now)
local count = redis.call('ZCARD', holders)
if limit == 0 then
  redis.call('SET', writer, token, 'PX', ttl)
  return count == 0 and 1 or 0
end
if count >= limit then return 0 end
redis.call('ZADD', holders, now + ttl, token)
redis.call('PEXPIRE', holders, ttl)
return 1`)
	sortedSetRelease = redis.NewScript(`
if redis.call('ZREM', KEYS[1], ARGV[1]) == 1 then return 1 end
return redis.call('GET', KEYS[2]) == ARGV[1] and redis.call('DEL', KEYS[2]) or 0`)
)

// sortedSet is the usual design: a script for each acquisition and release, retried every millisecond.
func sortedSet(r *rig, limit int) (share, write lockFunc) {
	client := r.clients()[0]
	under := func(limit int) lockFunc {
		return func(ctx context.Context, key string) (hold, error) {
			keys, token := []string{key, key + ":writer"}, rand.Text()
			for {
				granted, err := sortedSetAcquire.Run(ctx, client, keys, token, r.ttl.Milliseconds(), limit).Bool()
				if granted || err != nil {
					return unlockFunc(func() error { return sortedSetRelease.Run(context.Background(), client, keys, token).Err() }), err
				}
				time.Sleep(time.Millisecond)
			}
		}
	}
	return under(limit), under(0)
}

// behindGate lets only as many of a process's callers through to Redis as there are permits of its one key.
func behindGate(open sharing) sharing {
	return func(r *rig, limit int) (share, write lockFunc) {
		inner, write := open(r, limit)
		gate := make(chan struct{}, limit)
		return func(ctx context.Context, key string) (hold, error) {
			gate <- struct{}{}
			held, err := inner(ctx, key)
			if err != nil {
				<-gate
				return nil, err
			}
			return unlockFunc(func() error {
				defer func() { <-gate }()
				return held.Unlock()
			}), nil
		}, write
	}
}
