package renewer_test

import (
	"log/slog"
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
	sent []clock.Time
	late bool
}

func (s *crowdedStore) Send(*cluster.Call, cluster.Receiver) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent = append(s.sent, clock.Now())
}

func (s *crowdedStore) Crowded(_ string, late bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.late = s.late || late
	return true
}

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
		first := store.sent[0]
		if left := lease.Deadline().Sub(first); first > lease.RenewAt() && left <= cluster.MaxRenewalWait {
			t.Errorf("TTL %v: put off until %v was left", ttl, left)
		}
		if ttl >= 4*time.Second && first < lease.Sent.Add(ttl/2) {
			t.Errorf("TTL %v: sent into the crowd after only %v", ttl, first.Sub(lease.Sent))
		}
		if !store.late {
			t.Errorf("TTL %v: the store never heard that the renewal was late", ttl)
		}
	}
}

func TestARenewalThatHasBecomeUrgentIsRepeatedInACrowd(t *testing.T) {
	t.Parallel()
	store, _ := renewInCrowd(t, time.Minute, func(tell func(renewer.Again)) {
		tell(renewer.Again{Latest: clock.Now()})
		time.Sleep(cluster.MaxRenewalWait * 5 / 2)
	})
	if len(store.sent) != 3 {
		t.Errorf("sent %d times, want at once and then each time that the lane may have dropped it", len(store.sent))
	}
}
