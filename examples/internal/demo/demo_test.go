package demo_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"testing"

	"github.com/actorlock/actorlock/examples/internal/demo"
	"github.com/actorlock/actorlock/examples/internal/demotest"
)

var scenario = flag.String("scenario", "", "what becomes of the child")

func TestMain(m *testing.M) { demotest.Main(m, func() { demo.Main(parent, child) }) }

func parent(ctx context.Context, env *demo.Env) error {
	worker, err := env.Start("worker")
	if err != nil {
		return err
	}
	err = demo.Until(ctx, func() (bool, error) {
		found, err := env.Redis.Exists(ctx, env.Key("ready")).Result()
		return found == 1, err
	})
	switch {
	case err != nil:
		return err
	case *scenario == "kill":
		worker.Kill()
		return nil
	}
	if err := worker.Freeze(); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

func child(ctx context.Context, env *demo.Env) error {
	if *scenario == "fail" {
		return errors.New("out of coffee")
	}
	env.Redis.Set(ctx, env.Key("ready"), 1, 0)
	<-ctx.Done()
	fmt.Println("wound down")
	return ctx.Err()
}

func TestChildWindsDownWithItsParentEvenIfFrozen(t *testing.T) {
	demotest.Run(t, "-scenario", "freeze").Expect(0, "wound down")
}

func TestFailedChildFailsTheParent(t *testing.T) {
	demotest.Run(t, "-scenario", "fail").Expect(1, "worker: out of coffee", "worker: exit status 1")
}

func TestKilledChildIsNoFailure(t *testing.T) {
	if output := demotest.Run(t, "-scenario", "kill").Expect(0).Stdout; output != "" {
		t.Errorf("the killed child printed %q", output)
	}
}
