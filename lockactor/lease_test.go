package lockactor_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/actorlock/actorlock/lockactor"
	"github.com/actorlock/actorlock/lockactor/locktest"
)

func TestLeaseLeftIsThatOfTheShortestLeaseReliedOn(t *testing.T) {
	t.Parallel()
	locks, redis := locktest.New(t, lockactor.WithTTL(time.Hour))
	lock := func(ctx context.Context, locks *lockactor.Locker, key string, ttl time.Duration) *lockactor.Hold {
		t.Helper()
		hold, err := locks.Lock(ctx, key)
		if err != nil {
			t.Fatal(err)
		}
		if left := hold.LeaseLeft(); left < ttl/2 || left > ttl-ttl/100 {
			t.Fatalf("%s has %v left of %v", key, left, ttl)
		}
		return hold
	}
	unlocked := lock(t.Context(), locks, "alone", time.Hour)
	outer := lock(t.Context(), locks.With(lockactor.WithTTL(time.Minute)), "outer", time.Minute)
	reentry := lock(outer.Context(), locks, "outer", time.Minute)
	inner := lock(reentry.Context(), locks, "inner", time.Minute)

	unlocked.Release()
	redis.Lose("outer")
	for _, hold := range []*lockactor.Hold{unlocked, outer, reentry, inner} {
		if left := hold.LeaseLeft(); left != 0 {
			t.Errorf("%v has ended, and has %v left", hold.Keys(), left)
		}
	}
}

func ExampleHold_LeaseLeft() {
	locks, done := exampleLocker()
	defer done()
	hold, err := locks.Lock(context.Background(), "export")
	if err != nil {
		log.Fatal(err)
	}
	defer hold.Unlock()

	// A batch takes up to five seconds, and cannot be interrupted.
	for batch := 1; batch <= 2 && hold.LeaseLeft() > 5*time.Second; batch++ {
		fmt.Println("batch", batch)
	}
	// Output:
	// batch 1
	// batch 2
}
