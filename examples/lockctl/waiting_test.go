package main

import (
	"strings"
	"testing"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func TestWaitingCountsCallersAlsoInTheHoldersProcess(t *testing.T) {
	t.Parallel()
	f := fleet{t, redistest.NewServer(t)}
	holder, other := f.process(lockactor.WithLabel("web")), f.process(lockactor.WithLabel("batch"))
	f.hold(holder, "a")
	waiting := func() string {
		_, row, _ := strings.Cut(f.lockctl("list").Expect(0).Stdout, "\n")
		return strings.Fields(row)[4]
	}
	if got := waiting(); got != "-" {
		t.Errorf("WAITING is %q with no waiter known", got)
	}
	for _, locks := range []*lockactor.Locker{holder, holder, holder, other, other} {
		go locks.Lock(t.Context(), "a") //nolint:errcheck // it waits until the test ends
	}
	redistest.Eventually(t, "the list shows five callers", func() bool { return waiting() == "5" })
	f.lockctl("show", "a").Expect(0, "(web), callers 3", "(batch), callers 2")
	shown := decode[lock](t, f.lockctl("show", "a", "-json").Expect(0))
	if shown.Callers != 5 || len(shown.LongWaits) != 2 || len(shown.Waiting) != 1 || shown.Waiting[0].Label != "batch" {
		t.Errorf("shown %+v", shown)
	}
}
