package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/examples/internal/demotest"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func TestMain(m *testing.M) {
	redistest.TestsPerCore(3, 1)
	demotest.Main(m, main)
}

// A fleet is a Redis with applications on it, and an operator's lockctl.
type fleet struct {
	t        *testing.T
	topology redistest.Topology
}

func (f fleet) lockctl(args ...string) demotest.Result {
	f.t.Helper()
	return demotest.Run(f.t, append([]string{"-redis", demotest.URL(f.t, f.topology)}, args...)...)
}

func (f fleet) process(opts ...lockactor.Option) *lockactor.Locker {
	f.t.Helper()
	system, _ := redistest.NewSystem(f.t)
	locks, err := lockactor.New(system, f.topology.NewClients()[0], opts...)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = locks.Close(context.Background()) })
	return locks
}

func (f fleet) hold(locks *lockactor.Locker, name string) *lockactor.Hold {
	f.t.Helper()
	hold, err := locks.Lock(f.t.Context(), name)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(hold.Release)
	return hold
}

func decode[V lock | []lock](t *testing.T, result demotest.Result) (value V) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		t.Fatalf("%v:\n%s", err, result.Stdout)
	}
	return value
}

func TestListsShowsAndBreaksOnEveryTopology(t *testing.T) {
	for _, kind := range []redistest.Kind{redistest.KindSingle, redistest.KindSentinel, redistest.KindCluster} {
		t.Run(string(kind), func(t *testing.T) {
			f := fleet{t, redistest.NewTopology(t, kind)}
			holder, waiter := f.process(lockactor.WithLabel("nightly job")), f.process(lockactor.WithLabel("next job"))
			stuck := f.hold(holder, "a")
			for _, name := range []string{"b", "c", "d"} { // on every shard of a cluster
				f.hold(holder, name)
			}
			nextFence := make(chan int64, 1)
			go func() {
				if hold, err := waiter.Lock(t.Context(), "a"); err == nil {
					hold.Release()
					nextFence <- hold.Fence()
				}
			}()
			redistest.Eventually(t, "the waiter queues", func() bool {
				info, _ := holder.Inspect(t.Context(), "a")
				return len(info.Waiting) == 1
			})

			listed := decode[[]lock](t, f.lockctl("list", "-json").Expect(0))
			if len(listed) != 4 || listed[0].Name != "a" || listed[0].Holder.PID != os.Getpid() || *listed[0].LeaseMS <= 0 {
				t.Fatalf("listed %+v", listed)
			}
			f.lockctl("show", "a").Expect(0, "held", "(nightly job)", "(next job)")
			f.lockctl("break", "a").Expect(0, "broken", "(nightly job)")

			redistest.Receive(t, "the holder to be told", stuck.Context().Done())
			if cause := context.Cause(stuck.Context()); !errors.Is(cause, lockactor.ErrLost) {
				t.Errorf("the hold ended with %v", cause)
			}
			if fence := redistest.Receive(t, "the waiter's turn", nextFence); fence <= stuck.Fence() {
				t.Errorf("fence %d follows %d", fence, stuck.Fence())
			}
		})
	}
}

func TestBreakSinceSparesALaterHold(t *testing.T) {
	f := fleet{t, redistest.NewServer(t)}
	locks := f.process()
	first := f.hold(locks, "a")
	seen := decode[lock](t, f.lockctl("show", "a", "-json").Expect(0))
	if err := first.Unlock(); err != nil {
		t.Fatal(err)
	}
	f.hold(locks, "a")

	f.lockctl("break", "a", "-since", seen.since()).Expect(exitNotHeld)
	current := decode[lock](t, f.lockctl("show", "a", "-json").Expect(0))
	f.lockctl("break", "a", "-since", current.since()).Expect(0, "broken")
}

func TestFreeAndForeignLocks(t *testing.T) {
	server := redistest.NewServer(t)
	f := fleet{t, server}
	f.lockctl("list", "-json").Expect(0, "[]")
	f.lockctl("show", "a").Expect(exitNotHeld, "free")
	f.lockctl("break", "a").Expect(exitNotHeld)

	server.Admin().Set(t.Context(), "other:a", "token", 0)
	server.Admin().HSet(t.Context(), "other:data", "field", "value")
	f.lockctl("list", "-prefix", "other:").Expect(0, "foreign", "forever")
	f.lockctl("break", "a", "-prefix", "other:").Expect(0, "broken")
	f.lockctl("break", "data", "-prefix", "other:").Expect(exitFailed, "not a string")
	if left := server.Admin().Exists(t.Context(), "other:a").Val(); left != 0 {
		t.Error("the foreign lock is still there")
	}
}

func TestOddNamesPrintSafelyAndCanBeTypedBack(t *testing.T) {
	f := fleet{t, redistest.NewRealServer(t)}
	locks := f.process(lockactor.WithLabel("red\x1b[31m\n\u202e"))
	names := []string{"a\nb", "\x1b[2J", "a ", "-json", "50%", "$(x)'", "\xff", "訂單{1}"}
	for _, name := range names {
		f.hold(locks, name)
	}
	table := f.lockctl("list").Expect(0, "訂單{1}", "red%1B[31m%0A%E2%80%AE").Stdout
	rows := strings.Split(strings.TrimSpace(table), "\n")[1:]
	if len(rows) != len(names) || slices.ContainsFunc(rows, func(row string) bool { return strings.ContainsFunc(row, unicode.IsControl) }) {
		t.Fatalf("table: %q", table)
	}
	for _, row := range rows {
		f.lockctl("break", strings.Fields(row)[0]).Expect(0, "broken")
	}
	f.lockctl("list", "-json").Expect(0, "[]")
}

func TestAnyNameEscapesToOneReversibleWord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		word := escapeName(name)
		if back, err := unescape(word); err != nil || back != name {
			t.Fatalf("%q came back as %q, %v", word, back, err)
		}
		if strings.HasPrefix(word, "-") || strings.ContainsAny(word, " \t\n\x1b'\"\\$`*?;&|<>()[]!#~,") {
			t.Fatalf("%q is not safe in a shell", word)
		}
	})
}

func TestHelpAndWrongUsage(t *testing.T) {
	demotest.Run(t, "-h").Expect(0, "break NAME", "master_name", "Exit status")
	demotest.Run(t, "list").Expect(exitUsage, "-redis is required")
	f := fleet{t, redistest.NewServer(t)}
	for _, args := range [][]string{
		{}, {"drop"}, {"show"}, {"list", "a", "b"}, {"show", ""}, {"show", "5%"}, {"list", "-nope"},
		{"break", "a", "-since", "noon"}, {"list", "-prefix", "{"}, {"list", "-since", time.Now().Format(time.RFC3339)},
	} {
		f.lockctl(args...).Expect(exitUsage, "lockctl -h")
	}
}

func TestFailureToConnectHidesThePassword(t *testing.T) {
	server := redistest.NewServer(t)
	server.Kill()
	for address, status := range map[string]int{
		"redis://user:secret@" + server.Addr():       exitFailed,
		"redis://user:secret@" + server.Addr() + "x": exitUsage,
	} {
		if result := demotest.Run(t, "-redis", address, "list").Expect(status); strings.Contains(result.Stderr, "secret") {
			t.Errorf("printed the password: %s", result.Stderr)
		}
	}
}

func TestListsShowsAndBreaksSharedLocks(t *testing.T) {
	f := fleet{t, redistest.NewTopology(t, redistest.KindSingle)}
	first, second := f.process(lockactor.WithLabel("first")), f.process(lockactor.WithLabel("second\x1b"))
	readers := []*lockactor.Hold{f.hold(first.Shared(), "catalogue"), f.hold(second.Shared(), "catalogue")}
	permits := f.hold(first.Semaphore(5).With(lockactor.WithWeight(2)), "partner")

	f.lockctl("list").Expect(0, "readers in 2 processes", "2 of 5 permits in ", "(first)")
	f.lockctl("show", "catalogue").Expect(0, "(first), since ", "(second%1B), since ")
	f.lockctl("show", "partner").Expect(0, ", permits 2")
	listed := decode[[]lock](t, f.lockctl("-json", "list").Expect(0))
	catalogue, partner := listed[0], listed[1]
	if catalogue.Mode != "readers" || catalogue.Limit != 0 || len(catalogue.Shares) != 2 || catalogue.Shares[1].LeaseMS <= 0 ||
		partner.Mode != "semaphore" || partner.Limit != 5 || len(partner.Shares) != 1 || partner.Shares[0].Permits != 2 {
		t.Fatalf("listed %+v", listed)
	}

	since := catalogue.Shares[1].Since
	f.lockctl("-since", since.Add(-time.Hour).Format(time.RFC3339Nano), "break", "catalogue").Expect(exitNotHeld)
	f.lockctl("-since", since.Format(time.RFC3339Nano), "break", "catalogue").Expect(0, "broken", "readers in 2 processes")
	for _, reader := range readers {
		redistest.Eventually(t, "a reader is told", func() bool { return errors.Is(reader.Err(), lockactor.ErrLost) })
	}
	if err := permits.Err(); err != nil {
		t.Error(err)
	}
}
