package lockactor_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// stalledRenewals is a hook that holds up the pipelines of renewals, and no others.
type stalledRenewals struct {
	began atomic.Bool
	over  chan struct{}
}

func (*stalledRenewals) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*stalledRenewals) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (s *stalledRenewals) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if s.began.Load() && len(cmds) > 0 && strings.Contains(cmds[0].String(), prefix+"held:") {
			<-s.over
		}
		return next(ctx, cmds)
	}
}

func TestRenewalsThatFallBehindRefuseNewHoldsAndLoseNone(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	const ttl = 30 * time.Second
	a := startPatient(t, lockactor.WithTTL(ttl))
	stall := &stalledRenewals{over: make(chan struct{})}
	a.client.AddHook(stall)
	a.subscribe()
	keys := make([]string, lockactor.MaxKeys)
	for i := range keys {
		keys[i] = "held:" + strconv.Itoa(i)
	}
	began, hold := time.Now(), a.lock(keys...)
	stall.began.Store(true)
	wantKept(t, hold, ttl/2)
	must(t, a.try(t.Context(), key)) // to be stuck is not to have too much to do
	close(stall.over)

	var refusal error
	redistest.Eventually(t, "a new hold is refused", func() bool {
		refusal = a.try(t.Context(), key)
		return refusal != nil
	})
	wantError(t, refusal, lockactor.ErrUnavailable)
	wantMention(t, refusal, "behind in renewing")
	wantKept(t, hold, ttl-time.Since(began))
	must(t, errors.Join(a.try(t.Context(), key), hold.Unlock()))
}
