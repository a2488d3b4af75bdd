//go:build unix

package main

import (
	"testing"

	"github.com/actorlock/actorlock/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestStoreRejectsTheFrozenLeadersFence(t *testing.T) {
	demotest.Run(t).Expect(0, "the store rejects its stale fence", "the others stand by again")
}
