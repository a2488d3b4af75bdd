// Grains runs two members of a Proto.Actor cluster, as OS processes on loopback. Each believes that
// it is alone, so both activate the same grain. It exits with status 0 only if there were two
// activations and they never worked at once. The grain and its guard are in member.go.
//
//	go run ./examples/grains
//	go run ./examples/grains -no-lock
//	go run ./examples/grains -redis host:port
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/actorlock/actorlock/examples/internal/demo"
)

var (
	rounds = flag.Int("rounds", 25, "times that both members call the grain at once")
	noLock = flag.Bool("no-lock", false, "leave the grain unguarded, to see its activations overlap")

	members = []string{"member-1", "member-2"}
)

func main() { demo.Main(run, runMember) }

func run(ctx context.Context, env *demo.Env) error {
	if *rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	fmt.Printf("Calling grain %s/%s from %d members that disagree about membership.\n", kind, identity, len(members))
	if err := env.RunAll(ctx, members...); err != nil {
		return err
	}
	journal, err := env.Redis.LRange(ctx, env.Key("journal"), 0, -1).Result()
	if err != nil {
		return err
	}
	served, overlaps := tally(journal)
	for _, activation := range slices.Sorted(maps.Keys(served)) {
		fmt.Printf("  activation %s served %d requests\n", activation, served[activation])
	}
	switch entries := 2 * *rounds * len(members); {
	case len(journal) != entries:
		return fmt.Errorf("the journal has %d entries, not %d", len(journal), entries)
	case len(served) != len(members):
		return fmt.Errorf("the grain had %d activations, not %d", len(served), len(members))
	case overlaps > 0:
		return fmt.Errorf("the activations worked at once %d times", overlaps)
	}
	fmt.Printf("The grain had %d activations side by side, and they never worked at once.\n", len(served))
	return nil
}

// tally counts each activation's requests, and those that began while another was being served.
func tally(journal []string) (served map[string]int, overlaps int) {
	served = map[string]int{}
	working := 0
	for _, entry := range journal {
		if activation, ended := strings.CutSuffix(entry, " ends"); ended {
			served[activation]++
			working--
		} else if working++; working > 1 {
			overlaps++
		}
	}
	return served, overlaps
}
