package cluster

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

// stalledRenewals is a hook that holds up the pipelines of renewals until it is closed.
type stalledRenewals chan struct{}

const stalledName = "stalled"

func (stalledRenewals) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (stalledRenewals) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (s stalledRenewals) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if len(cmds) > 0 && len(cmds[0].Args()) > 3 && cmds[0].Args()[3] == "redis_lock:"+stalledName {
			<-s
		}
		return next(ctx, cmds)
	}
}

func newStallingFixture(t *testing.T) *fixture {
	f, stall := newFixture(t), make(stalledRenewals)
	f.store.members[0].redis.Client().AddHook(stall)
	t.Cleanup(func() { close(stall) })
	return f
}

// refusedUnderOverload sends call while the process is behind in its renewals.
func (f *fixture) refusedUnderOverload(call Call) {
	f.Helper()
	redistest.Eventually(f, "the lane is crowded", func() bool {
		for range 256 {
			f.store.Send(&Call{Name: stalledName, Renew: "token", TTL: time.Hour}, unawaited{})
		}
		return f.store.Crowded(stalledName, true)
	})

	call.Name = "order:42"
	if reply := replyTo(f.T, f.store, call); !errors.Is(reply.Err, errOverloaded) || !reply.Clean {
		f.Fatalf("got %+v, want a refusal that leaves nothing behind", reply)
	}
}

func TestOverloadRefusesAnAcquisitionButNotTheReleaseWithIt(t *testing.T) {
	t.Parallel()
	f := newStallingFixture(t)
	f.refusedUnderOverload(Call{Release: f.ask(writing, 1), Acquire: f.store.NewToken(), Mode: Yield})
	f.want("the lock", f.redis.Get(t.Context(), v1Lock).Val(), "")
}

func TestOverloadRefusesMorePermitsButTakesBackTheIdleOnes(t *testing.T) {
	t.Parallel()
	f := newStallingFixture(t)
	f.refusedUnderOverload(Call{Adjust: f.ask(permits(5, 5), 5), Share: Share{Limit: 5, Keep: 1, Least: 2, Most: 5, Serial: 1}, Mode: Yield})
	f.another().ask(permits(1, 5), 4)
}
