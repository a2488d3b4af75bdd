package locktest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/actorlock/actorlock/lockactor"
	"github.com/actorlock/actorlock/lockactor/locktest"
)

func Example() {
	t := new(fakeT) // in a test, its *testing.T
	defer t.end()
	ctx := context.Background()
	locks, redis := locktest.New(t)

	err := locks.Do(ctx, "report", func(ctx context.Context) error {
		_, err := redis.Rival().TryLock(ctx, "report")
		fmt.Println("the rival is kept out:", errors.Is(err, lockactor.ErrBusy))
		redis.Lose("report")
		return ctx.Err()
	})
	fmt.Println("lost:", errors.Is(err, lockactor.ErrLost))

	redis.Stop()
	_, err = locks.Lock(ctx, "report")
	fmt.Println("unavailable:", errors.Is(err, lockactor.ErrUnavailable))

	redis.Start()
	_, err = locks.TryLock(ctx, "report")
	fmt.Println("granted:", err == nil)
	// Output:
	// the rival is kept out: true
	// lost: true
	// unavailable: true
	// granted: true
}
