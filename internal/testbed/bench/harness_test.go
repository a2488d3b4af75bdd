package main

import (
	"context"
	"encoding/xml"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

func TestOverlapCheckCatchesALockThatDoesNotExclude(t *testing.T) {
	for name, open := range map[string]library{
		"no lock":                 noLock,
		"only within one process": behindMutex(noLock),
	} {
		t.Run(name, func(t *testing.T) {
			l := load{processes: 2, callers: 4, keys: oneKey, held: time.Millisecond}
			_, err := single.start(t).measure(l.of(open.process), 200*time.Millisecond)
			if err == nil || err.Error() != errOverlap.Error() {
				t.Fatalf("got %v, want %v", err, errOverlap)
			}
		})
	}
}

func noLock(*rig) lockFunc {
	return func(context.Context, string) (hold, error) { return unlockFunc(func() error { return nil }), nil }
}

func TestStarvationShows(t *testing.T) {
	const duration = 400 * time.Millisecond
	starved := looping(func(c *caller) error {
		<-c.ctx.Done()
		return c.ctx.Err()
	})
	r := newRig(t)
	f := load{processes: 2, callers: 1, keys: oneKey}.run(r, []driver{library(noLock).process(r), starved}, "key", duration)
	if f[rate] == 0 || f[leastShare] != 0 || f[waitMax] < duration.Seconds()/2 {
		t.Fatalf("rate %v, least share %v, max wait %v s", f[rate], f[leastShare], f[waitMax])
	}
}

func TestHistogramQuantilesAreWithinFourPercent(t *testing.T) {
	for _, unit := range []time.Duration{1, 7, time.Microsecond, time.Second} {
		var low, high histogram
		for i := range time.Duration(500) {
			low.add((i + 1) * unit)
			high.add((i + 501) * unit)
		}
		low.merge(&high)
		for _, q := range []float64{0.01, 0.5, 0.99, 1} {
			if ratio := float64(low.quantile(q)) / (q * 1000 * float64(unit)); ratio < 0.96 || ratio > 1.04 {
				t.Errorf("quantile %v of 1 to 1,000 times %v is %v", q, unit, low.quantile(q))
			}
		}
	}
}

func TestReportJudgesAgainstTheBestPeer(t *testing.T) {
	row := define("row", "a load").wants(timesPeer(rate, 40), timesPeer(waitP99, 0.1), noWorseThan(waitP99, 0.05))
	scores := []*score{
		{ours(nil), figures{rate: 500_000, waitP50: 0.001, waitP99: 0.004}},
		{contender{name: "fast"}, figures{rate: 10_000, waitP50: 0.002, waitP99: 0.5}},
		{contender{name: "steady"}, figures{rate: 1000, waitP50: 0.01, waitP99: 0.02}},
		{limit("bare", nil), figures{rate: 2_000_000, waitP99: 0.001}},
	}
	results := []result{{in(leadTable, []workload{row})[0], scores}, {in("The rest", []workload{row})[0], scores}}
	tables := summary(results)
	for _, want := range []string{
		"| 500,000/s | 10,000/s, fast | 50x | 1 ms vs 2 ms | 4 ms vs 500 ms | **missed**: p99 wait |",
		"| 4 ms vs 500 ms | 2,000,000/s, bare | **missed**: p99 wait |",
		"| grants/s | ≥ 40x | 50x | met |", "| p99 wait | ≤ 0.1x | 0.2x | **missed** |", "| p99 wait | ≤ 50 ms | 4 ms | met |",
	} {
		if !strings.Contains(tables, want) {
			t.Errorf("no %q in%s", want, tables)
		}
	}
	if svg := chart(results); xml.Unmarshal([]byte(svg), new(struct{})) != nil || !strings.Contains(svg, "500,000 (50x)") {
		t.Errorf("bad chart:\n%s", svg)
	}
}

func TestASlowRowRunsOnlyIfNamed(t *testing.T) {
	for pattern, want := range map[string]bool{"": false, "l": false, "million-quick": false, "million": true, ".|million": true} {
		selected, err := choose(pattern, "")
		if got := slices.ContainsFunc(selected, func(w workload) bool { return w.name == "million" }); err != nil || got != want {
			t.Errorf("-run %q: million runs: %v, error: %v", pattern, got, err)
		}
	}
}

func TestEveryContenderCrossesTheLink(t *testing.T) {
	site := distant.start(t)
	for _, c := range fresh.sized(2).against(everyPeer, linkLimit(solo)) {
		if f, err := site.measure(c.run, 50*time.Millisecond); err != nil || f[waitP50] < 0.97*linkDelay.Seconds() {
			t.Errorf("%s: median wait %v s, error %v", c.name, f[waitP50], err)
		}
	}
}

func TestHoardingShows(t *testing.T) {
	hoarder := func(r *rig) driver {
		lock := actorlockWith()(r)
		var handler sync.Mutex
		return looping(func(c *caller) error {
			held, err := lock(c.ctx, c.key)
			handler.Lock()
			defer handler.Unlock()
			return c.workUnder(held, err)
		})
	}
	l := load{processes: 1, callers: 100, keys: freshKeys, checkHoarding: true}
	if f, err := single.start(t).measure(l.of(hoarder), 20*time.Millisecond); err != nil || f[keysAhead] <= mostKeysAhead {
		t.Fatalf("%v keys taken ahead, error %v", f[keysAhead], err)
	}
}

// The long rows are left out; the rest show that every way of driving actorlock works and excludes.
func TestOurSmallWorkloadsRun(t *testing.T) {
	selected, err := choose(`^(service|conversation|release|metrics|fleet|readers|semaphore|skewed|re-entry|quorum-solo|nest-10|watch-1|(cancel|keys|close|shutdown|nest-same|readers-at-once)-1000)$|-2$`, "ours")
	if err != nil {
		t.Fatal(err)
	}
	redistest.RequireReal(t)
	for _, w := range selected {
		t.Run(w.name, func(t *testing.T) {
			if _, err := w.measure(20*time.Millisecond, 1); err != nil {
				t.Fatal(err)
			}
		})
	}
}
