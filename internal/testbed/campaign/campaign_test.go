//go:build unix

package main

import (
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/campaign/history"
	"github.com/actorlock/actorlock/internal/testbed/campaign/worker"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

func TestMain(m *testing.M) {
	if os.Getenv(worker.Env) != "" {
		worker.Main()
	}
	m.Run()
}

// campaignsAtOnce ignores -parallel, since campaigns mostly wait. But under the race detector
// each takes half a core, and workers that lack CPU cannot keep so short a lease.
func campaignsAtOnce() int {
	if redistest.RaceDetector() {
		return runtime.GOMAXPROCS(0)
	}
	return len(redistest.Kinds)
}

// TestShortCampaign deals every fault at least once on every topology.
func TestShortCampaign(t *testing.T) {
	redistest.RequireReal(t)
	redistest.Slow(t)
	seed := newSeed()
	running := make(chan struct{}, campaignsAtOnce())
	var campaigns sync.WaitGroup
	for _, topology := range slices.Backward(redistest.Kinds) { // so that the longest do not start last
		running <- struct{}{}
		campaigns.Go(func() {
			defer func() { <-running }()
			t.Run(string(topology), func(t *testing.T) {
				verdict, err := run(config{topology: topology, seed: seed, pace: 300 * time.Millisecond, lull: worker.TTL, linger: 2 * time.Second})
				if err != nil {
					t.Fatal(err)
				}
				t.Logf("seed %d: %d faults, %d grants, %d leaders, %d lost holds, %d updates", seed,
					sum(verdict.Faults), sum(verdict.Grants), verdict.Grants[worker.Singleton], verdict.Losses, verdict.Updates)
				t.Logf("%v, %d shared across processes, %d semaphores filled", verdict.Modes, verdict.SharedAcross, verdict.LimitReached)
				if verdict.Grants[worker.Singleton] == 0 || verdict.Losses == 0 || verdict.Updates == 0 || verdict.SharedAcross == 0 ||
					verdict.Modes[history.Downgrade] == 0 || verdict.LimitReached == 0 && topology != redistest.KindQuorum {
					t.Error("the campaign proves too little")
				}
			})
		})
	}
	campaigns.Wait()
}
