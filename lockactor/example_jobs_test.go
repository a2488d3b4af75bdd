package lockactor_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/actorlock/actorlock/lockactor"
)

func ExampleLocker_Once() {
	locks, done := exampleLocker()
	defer done()

	hour := time.Now().Truncate(time.Hour)
	for _, tick := range []time.Time{hour, hour, hour.Add(-time.Hour)} {
		ran, err := locks.Once(context.Background(), "billing", tick, func(context.Context) error {
			fmt.Println("billing")
			return nil
		})
		fmt.Println(ran, err)
	}
	// Output:
	// billing
	// true <nil>
	// false <nil>
	// false <nil>
}

func ExampleLocker_Lead() {
	locks, done := exampleLocker()
	defer done()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err := locks.Lead(ctx, "scheduler", func(term context.Context) error {
		fmt.Println("leading")
		stop() // as a signal would
		<-term.Done()
		fmt.Println("finishing, with the key still held")
		return nil
	})
	fmt.Println(err)
	// Output:
	// leading
	// finishing, with the key still held
	// actorlock: "scheduler": context canceled
}

func ExampleLocker_Watch() {
	locks, done := exampleLocker(lockactor.WithLabel("node-1"))
	defer done()

	hold, err := locks.Lock(context.Background(), "scheduler")
	if err != nil {
		log.Fatal(err)
	}
	for info, err := range locks.Watch(context.Background(), "scheduler") {
		if err != nil {
			log.Fatal(err)
		}
		if !info.Locked {
			fmt.Println("nobody leads")
			break
		}
		fmt.Println(info.Holder.Label, "leads")
		hold.Release()
	}
	// Output:
	// node-1 leads
	// nobody leads
}
