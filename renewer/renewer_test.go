package renewer_test

import (
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/alarm"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/renewer"
)

// A crowdedStore never answers, and always has too many renewals waiting.
type crowdedStore struct {
	mu   sync.Mutex
	sent []sentRenewal
}

type sentRenewal struct{ at, mayWaitUntil clock.Time }

func (s *crowdedStore) Send(call *cluster.Call, _ cluster.Receiver) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent = append(s.sent, sentRenewal{clock.Now(), call.MayWaitUntil})
}

func (s *crowdedStore) Crowded(string) bool { return true }

// renewInCrowd runs a renewer, on an exact clock, from when the lease is due for renewal until meanwhile returns.
func renewInCrowd(t *testing.T, ttl time.Duration, meanwhile func(tell func(renewer.Again))) (*crowdedStore, renewer.Lease) {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	defer system.Shutdown()
	store, lease := new(crowdedStore), renewer.Lease{TTL: ttl}
	synctest.Test(t, func(*testing.T) {
		time.Sleep(lease.RenewAt().Sub(clock.Now()))
		pid := renewer.Spawn(system.Root, renewer.Job{Store: store, TTL: ttl, Latest: lease.RenewBy(), Alarms: new(alarm.Board)})
		meanwhile(func(again renewer.Again) { system.Root.Send(pid, again) })
		system.Root.Stop(pid)
	})
	return store, lease
}

func TestARenewalThatIsPutOffStillHasTimeToWaitInTheLane(t *testing.T) {
	t.Parallel()
	for _, ttl := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 30 * time.Second} {
		store, lease := renewInCrowd(t, ttl, func(func(renewer.Again)) { time.Sleep(ttl * 2 / 3) })
		urgent := store.sent[slices.IndexFunc(store.sent, func(r sentRenewal) bool { return r.mayWaitUntil == 0 })].at
		if left := lease.Deadline().Sub(urgent); urgent > lease.RenewAt() && left <= cluster.MaxRenewalWait {
			t.Errorf("TTL %v: put off until %v was left", ttl, left)
		}
		if ttl >= 4*time.Second && (urgent < lease.Sent.Add(ttl/2) || store.sent[1].at != store.sent[0].mayWaitUntil) {
			t.Errorf("TTL %v: repeated in the crowd, as %v", ttl, store.sent)
		}
	}
}

func TestARenewalThatHasBecomeUrgentIsRepeatedInACrowd(t *testing.T) {
	t.Parallel()
	store, _ := renewInCrowd(t, time.Minute, func(tell func(renewer.Again)) {
		tell(renewer.Again{Latest: clock.Now()})
		time.Sleep(cluster.MaxRenewalWait * 5 / 2)
	})
	if urgent := store.sent[1:]; len(urgent) != 3 || urgent[2].mayWaitUntil != 0 {
		t.Errorf("sent %v, want at once and then each time that the lane may have dropped it", urgent)
	}
}
