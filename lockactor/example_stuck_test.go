package lockactor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"strings"
	"sync"

	"github.com/actorlock/actorlock/lockactor"
)

// Two callers nest the same keys in opposite orders. After about two seconds one
// of them fails, and the other goes on.
func Example_deadlock() {
	locks, done := exampleLocker()
	defer done()

	var bothHold sync.WaitGroup
	bothHold.Add(2)
	results := make(chan error)
	transfer := func(from, to string) {
		results <- locks.Do(context.Background(), from, func(ctx context.Context) error {
			bothHold.Done()
			bothHold.Wait()
			return locks.Do(ctx, to, func(context.Context) error { return nil })
		})
	}
	go transfer("alice", "bob")
	go transfer("bob", "alice")

	for range 2 {
		if err := <-results; errors.Is(err, lockactor.ErrDeadlock) {
			fmt.Println("gave way")
		} else {
			fmt.Println("finished:", err)
		}
	}
	// Unordered output:
	// gave way
	// finished: <nil>
}

func ExampleLocker_Snapshot() {
	locks, done := exampleLocker()
	defer done()

	hold, err := locks.Lock(context.Background(), "order:42")
	if err != nil {
		log.Fatal(err)
	}
	defer hold.Unlock()

	states, err := locks.Snapshot(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	for _, state := range states {
		file, _, _ := strings.Cut(filepath.Base(state.TakenAt), ":")
		fmt.Printf("%s was taken in %s, and %d wait\n", state.Key, file, state.Waiting)
	}
	// Output: order:42 was taken in example_stuck_test.go, and 0 wait
}
