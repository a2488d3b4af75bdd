package main

import (
	"testing"

	"github.com/actorlock/actorlock/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestTwoActivationsNeverWorkAtOnce(t *testing.T) {
	t.Parallel()
	demotest.Run(t).Expect(0, "activation 127.0.0.1:", "2 activations side by side", "never worked at once")
}

func TestUnguardedActivationsOverlap(t *testing.T) {
	t.Parallel()
	demotest.Run(t, "-no-lock").Expect(1, "the activations worked at once")
}

func TestRefusesBadInput(t *testing.T) {
	demotest.Run(t, "-rounds", "0").Expect(1, "at least 1")
}
