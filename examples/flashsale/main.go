// Flashsale sells a limited stock from three OS processes with hundreds of goroutines each, and
// exits with status 0 only if exactly the stock was sold. The locking is in shop.go.
//
//	go run ./examples/flashsale
//	go run ./examples/flashsale -no-lock
//	go run ./examples/flashsale -redis host:port
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"time"

	"github.com/actorlock/actorlock/examples/internal/demo"
)

var (
	stock  = flag.Int("stock", 10_000, "items for sale")
	buyers = flag.Int("buyers", 300, "goroutines in each process")
	noLock = flag.Bool("no-lock", false, "sell without the lock, to see the overselling")

	shops = []string{"shop-1", "shop-2", "shop-3"}
)

func main() { demo.Main(runSale, runShop) }

func runSale(ctx context.Context, env *demo.Env) error {
	if *stock < 1 || *buyers < 1 {
		return errors.New("-stock and -buyers must be at least 1")
	}
	fmt.Printf("Selling %d items from %d processes with %d goroutines each.\n", *stock, len(shops), *buyers)
	if err := env.Redis.Set(ctx, env.Key("stock"), *stock, 0).Err(); err != nil {
		return err
	}
	for _, name := range shops {
		if _, err := env.Start(name); err != nil {
			return err
		}
	}
	if err := awaitOpening(ctx, env); err != nil {
		return err
	}
	opened := time.Now()
	if err := showProgress(ctx, env); err != nil {
		return err
	}
	return report(ctx, env, time.Since(opened))
}

// awaitOpening waits until every shop is ready, so that they really compete.
func awaitOpening(ctx context.Context, env *demo.Env) error {
	return demo.Until(ctx, func() (bool, error) {
		ready, err := env.Redis.SCard(ctx, env.Key("ready")).Result()
		return int(ready) == len(shops), err
	})
}

// showProgress prints the sales so far until the shops have closed.
func showProgress(ctx context.Context, env *demo.Env) error {
	closed := make(chan error, 1)
	go func() { closed <- env.Wait(ctx) }()
	for tick := time.Tick(250 * time.Millisecond); ; {
		select {
		case err := <-closed:
			return err
		case <-tick:
			if _, total, err := readSales(ctx, env); err == nil {
				fmt.Printf("  %6d sold (%d%%)\n", total, 100*total / *stock)
			}
		}
	}
}

func report(ctx context.Context, env *demo.Env, took time.Duration) error {
	byShop, total, err := readSales(ctx, env)
	if err != nil {
		return err
	}
	for _, name := range shops {
		fmt.Printf("%s sold %d\n", name, byShop[name])
	}
	fmt.Printf("Sold %d of %d in %v: %.0f sales a second.\n", total, *stock, took.Round(time.Millisecond), float64(total)/took.Seconds())
	switch {
	case total > *stock:
		return fmt.Errorf("oversold by %d", total-*stock)
	case total < *stock:
		return fmt.Errorf("%d items were never sold", *stock-total)
	}
	fmt.Println("Exactly the stock was sold.")
	return nil
}

func readSales(ctx context.Context, env *demo.Env) (byShop map[string]int, total int, err error) {
	counts, err := env.Redis.HGetAll(ctx, env.Key("sales")).Result()
	if err != nil {
		return nil, 0, err
	}
	byShop = map[string]int{}
	for name, count := range counts {
		if byShop[name], err = strconv.Atoi(count); err != nil {
			return nil, 0, err
		}
		total += byShop[name]
	}
	return byShop, total, nil
}
