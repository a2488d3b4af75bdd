//go:build unix

package main

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/campaign/worker"
	"github.com/actorlock/actorlock/internal/redistest"
)

func TestMain(m *testing.M) {
	if os.Getenv(worker.Env) != "" {
		worker.Main()
	}
	m.Run()
}

// TestShortCampaign deals every fault at least once on every topology.
func TestShortCampaign(t *testing.T) {
	redistest.RequireReal(t)
	seed := newSeed()
	// They mostly wait, so they all run at once, whatever -parallel allows.
	var campaigns sync.WaitGroup
	for _, topology := range redistest.Kinds {
		campaigns.Go(func() {
			t.Run(string(topology), func(t *testing.T) {
				verdict, err := run(config{topology: topology, seed: seed, grants: 1000, pace: 40 * time.Millisecond})
				if err != nil {
					t.Fatal(err)
				}
				for _, name := range worker.Interfaces() {
					if verdict.Grants[name] == 0 {
						t.Errorf("seed %d: no lock was granted through %s", seed, name)
					}
				}
				if verdict.Losses == 0 || verdict.Updates == 0 {
					t.Errorf("seed %d: %d lost holds and %d updates prove too little", seed, verdict.Losses, verdict.Updates)
				}
				t.Logf("seed %d: %d faults, grants %v", seed, sum(verdict.Faults), verdict.Grants)
			})
		})
	}
	campaigns.Wait()
}
