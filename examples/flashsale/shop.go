package main

import (
	"context"
	"sync"

	"github.com/actorlock/actorlock/examples/internal/demo"
	"github.com/actorlock/actorlock/lockactor"
)

// A shop is one process that sells from the shared stock.
type shop struct {
	env   *demo.Env
	locks *lockactor.Locker
}

// sell sells one item if any is left. It reads the stock and then writes it, which is only
// correct while nobody else, in any process, does the same.
func (s shop) sell(ctx context.Context) (sold bool, err error) {
	err = s.exclusively(ctx, func(ctx context.Context) error {
		left, err := s.env.Redis.Get(ctx, s.env.Key("stock")).Int()
		if err != nil || left <= 0 {
			return err
		}
		sold = true
		return s.recordSale(ctx, left-1)
	})
	return sold, err
}

// recordSale takes the lock too. Its context comes from sell's hold, so it re-enters at once.
func (s shop) recordSale(ctx context.Context, left int) error {
	return s.exclusively(ctx, func(ctx context.Context) error {
		writes := s.env.Redis.Pipeline()
		writes.Set(ctx, s.env.Key("stock"), left, 0)
		writes.HIncrBy(ctx, s.env.Key("sales"), s.env.Name, 1)
		_, err := writes.Exec(ctx)
		return err
	})
}

func (s shop) exclusively(ctx context.Context, work func(context.Context) error) error {
	if *noLock {
		return work(ctx)
	}
	return s.locks.Do(ctx, "stock", work)
}

// runShop serves this process's buyers, one goroutine each, from the moment the sale opens.
func runShop(ctx context.Context, env *demo.Env) error {
	locks, err := env.NewLocker()
	if err != nil {
		return err
	}
	if err := env.Redis.SAdd(ctx, env.Key("ready"), env.Name).Err(); err != nil {
		return err
	}
	if err := awaitOpening(ctx, env); err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var crowd sync.WaitGroup
	for range *buyers {
		crowd.Go(func() {
			if err := (shop{env, locks}).serveBuyer(ctx); err != nil {
				fail(err)
			}
		})
	}
	crowd.Wait()
	return context.Cause(ctx)
}

// serveBuyer sells to a buyer who wants twice a fair share, so that demand exceeds the stock.
func (s shop) serveBuyer(ctx context.Context) error {
	everyone := len(shops) * *buyers
	wanted := 2*(*stock)/everyone + 1
	for range wanted {
		if sold, err := s.sell(ctx); err != nil || !sold {
			return err
		}
	}
	return nil
}
