package cluster

import (
	"errors"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

// refusedUnderOverload sends call while the process is behind in its renewals.
func (f *fixture) refusedUnderOverload(call Call) {
	f.Helper()
	late := make(replies, 2*manyLate)
	redistest.Eventually(f, "the process is overloaded", func() bool {
		for range cap(late) {
			f.store.Send(&Call{Name: "other", Renew: "token", TTL: time.Hour, LateAt: clock.Now()}, late)
		}
		for range cap(late) {
			redistest.Receive(f, "a renewal's reply", late)
		}
		return f.store.members[0].overload.lasts()
	})

	call.Name = "order:42"
	if reply := replyTo(f.T, f.store, call); !errors.Is(reply.Err, errOverloaded) || !reply.Clean {
		f.Fatalf("got %+v, want a refusal that leaves nothing behind", reply)
	}
}

func TestOverloadRefusesAnAcquisitionButNotTheReleaseWithIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.refusedUnderOverload(Call{Release: f.ask(writing, 1), Acquire: f.store.NewToken(), Mode: Yield})
	f.want("the lock", f.redis.Get(t.Context(), v1Lock).Val(), "")
}

func TestOverloadRefusesMorePermitsButTakesBackTheIdleOnes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.refusedUnderOverload(Call{Adjust: f.ask(permits(5, 5), 5), Share: Share{Limit: 5, Keep: 1, Least: 2, Most: 5, Serial: 1}, Mode: Yield})
	f.another().ask(permits(1, 5), 4)
}
