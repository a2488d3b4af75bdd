// Orders books orders for the same customers at two desks, each a guarded actor in an OS process of
// its own. It exits with status 0 only if no invoice number was used twice, and each desk's orders
// for a customer were booked in the order they were sent. The actor and its guard are in desk.go.
//
//	go run ./examples/orders
//	go run ./examples/orders -redis host:port
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/actorlock/actorlock/examples/internal/demo"
)

var (
	count = flag.Int("orders", 500, "orders for each customer at each desk")

	desks     = []string{"desk-1", "desk-2"}
	customers = []string{"customer:1", "customer:2", "customer:3", "customer:4"}
)

func main() { demo.Main(run, runDesk) }

func run(ctx context.Context, env *demo.Env) error {
	if *count < 1 {
		return errors.New("-orders must be at least 1")
	}
	fmt.Printf("Booking %d orders for each of %d customers in each of %d processes.\n", *count, len(customers), len(desks))
	if err := env.RunAll(ctx, desks...); err != nil {
		return err
	}
	for _, customer := range customers {
		ledger, err := env.Redis.LRange(ctx, env.Key(customer), 0, -1).Result()
		if err != nil {
			return err
		}
		turns, err := check(ledger, *count)
		if err != nil {
			return fmt.Errorf("%s: %w", customer, err)
		}
		fmt.Printf("  %s has %d invoices, which the desks booked in %d turns\n", customer, len(ledger), turns)
	}
	fmt.Println("Every order was booked once, and in order.")
	return nil
}

// check reads one customer's ledger, and counts the runs of entries by one desk.
func check(ledger []string, perDesk int) (turns int, err error) {
	bookedBy, previous := map[string]int{}, ""
	for i, entry := range ledger {
		var invoice, sequence int
		var desk string
		if _, err := fmt.Sscan(entry, &invoice, &desk, &sequence); err != nil {
			return 0, err
		}
		if invoice != i {
			return 0, fmt.Errorf("invoice number %d was used twice", invoice)
		}
		if sequence != bookedBy[desk] {
			return 0, fmt.Errorf("%s booked order %d when %d was due", desk, sequence, bookedBy[desk])
		}
		bookedBy[desk]++
		if desk != previous {
			turns, previous = turns+1, desk
		}
	}
	for _, desk := range desks {
		if bookedBy[desk] != perDesk {
			return 0, fmt.Errorf("%s booked %d orders of %d", desk, bookedBy[desk], perDesk)
		}
	}
	return turns, nil
}
