package upgrade

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/internal/testbed/upgrade/driver"
)

const (
	prefix = "redis_lock:"
	// With this lease nothing is renewed and nothing runs out while a test waits.
	never = 4 * redistest.Patience
)

func TestMain(m *testing.M) {
	redistest.TestsPerCore(3, 3)
	m.Run()
}

// A fleet has both versions on one topology. Each case runs twice, with the versions swapped.
type fleet struct {
	*testing.T
	topology      redistest.Topology
	first, second version
}

func TestBothVersionsShareOneRedis(t *testing.T) {
	redistest.RequireReal(t)
	redistest.Slow(t) // it compiles the release
	old := release(buildRelease(t))
	cases := []struct {
		name string
		run  func(fleet)
	}{
		{"Exclusion", exclusion},
		{"WakeUp", wakeUp},
		{"Order", order},
		{"Renewal", renewal},
		{"Break", breaking},
		{"Contention", contention},
		{"SlowClock", slowClock}, // last, since it leaves the fence marks ahead
	}
	for _, kind := range []redistest.Kind{redistest.KindSingle, redistest.KindCluster, redistest.KindQuorum} {
		for direction, versions := range map[string][2]version{"OldFirst": {old, today}, "NewFirst": {today, old}} {
			t.Run(string(kind)+"/"+direction, func(t *testing.T) {
				t.Parallel()
				topology := redistest.NewTopology(t, kind)
				for _, c := range cases {
					t.Run(c.name, func(t *testing.T) { c.run(fleet{t, topology, versions[0], versions[1]}) })
				}
			})
		}
		t.Run(string(kind)+"/Shared", func(t *testing.T) {
			t.Parallel()
			fleet{t, redistest.NewTopology(t, kind), old, today}.sharing()
		})
	}
}

func (f fleet) start(ttl time.Duration) (a, b peer) {
	return f.first.start(f.T, f.topology, driver.Config{Label: "a", TTL: ttl}),
		f.second.start(f.T, f.topology, driver.Config{Label: "b", TTL: ttl})
}

func (f fleet) wantRising(fences ...int64) {
	f.Helper()
	for i := 1; i < len(fences); i++ {
		if fences[i] <= fences[i-1] {
			f.Fatalf("fence %d came after %d", fences[i], fences[i-1])
		}
	}
}

func exclusion(f fleet) {
	a, b := f.start(never)
	keys := []string{"order:1", "{user}:1", "}odd{", "a b\n\x00*"}
	var fences []int64
	for _, key := range keys {
		fences = append(fences, call[int64](a, "Lock", key))
		b.wantBusy(key)
		b.awaitSeen(key, a)
	}
	// Neither version may take the other's side keys for locks.
	if got := call[[]string](b, "Keys", ""); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(keys))) {
		f.Fatalf("Keys: got %q, want %q", got, keys)
	}
	for i, key := range keys {
		a.unlock(key)
		f.wantRising(fences[i], call[int64](b, "Lock", key))
		b.unlock(key)
	}
}

// A waiter polls too, so its grant proves no wake-up: this listens in on its channel.
func wakeUp(f fleet) {
	const key = "wake-up"
	a, b := f.start(never)
	server := f.topology.Primary(prefix + key).Admin()
	channels := func() []string { return server.PubSubChannels(f.Context(), prefix+"*").Val() }
	redistest.Eventually(f, "earlier processes have left", func() bool { return len(channels()) == 0 })

	fence := call[int64](a, "Lock", key)
	granted := begin[int64](b, "Lock", key)
	a.awaitSeen(key, a, b)
	redistest.Eventually(f, "both processes listen", func() bool { return len(channels()) == 2 })
	listener := server.Subscribe(f.Context(), channels()...)
	defer listener.Close()
	_, err := listener.Receive(f.Context())
	must(f.T, err)

	a.unlock(key)
	message := redistest.Receive(f, "a wake-up", listener.Channel())
	f.wantRising(fence, granted())
	if want := "w" + prefix + key; message.Payload != want {
		f.Fatalf("the wake-up says %q, want %q", message.Payload, want)
	}
	b.unlock(key)
}

// Waiters of both versions stand in one queue.
func order(f fleet) {
	const key = "order"
	if f.topology.Endpoint().Kind == redistest.KindQuorum {
		f.Skip("a quorum has no strict order")
	}
	var line []peer
	var grants []func() int64
	for i, v := range []version{f.first, f.second, f.first, f.second} {
		p := v.start(f.T, f.topology, driver.Config{Label: fmt.Sprint("place ", i), TTL: never, Fair: true})
		line, grants = append(line, p), append(grants, begin[int64](p, "Lock", key))
		line[0].awaitSeen(key, line...)
	}
	var fences []int64
	for i, p := range line {
		fences = append(fences, grants[i]())
		p.unlock(key)
	}
	f.wantRising(fences...)
}

func renewal(f fleet) {
	const key, ttl = "renewal", 2 * time.Second
	a, b := f.start(ttl)
	fence := call[int64](a, "Lock", key)
	for end := time.Now().Add(ttl + ttl/4); time.Now().Before(end); time.Sleep(ttl / 20) {
		b.wantBusy(key)
	}
	a.unlock(key)
	f.wantRising(fence, call[int64](b, "Lock", key))
	b.unlock(key)
}

// No renewal is due, so only the other version's message can tell the holder.
func breaking(f fleet) {
	const key = "break"
	a, b := f.start(never)
	fence := call[int64](a, "Lock", key)
	if holder := call[string](b, "Break", key); holder != a.label {
		f.Fatalf("broke the lock of %q, want %q", holder, a.label)
	}
	redistest.Eventually(f, "the holder is told", func() bool { return call[bool](a, "Lost", key) })
	f.wantRising(fence, call[int64](b, "Lock", key))
	call[bool](a, "Unlock", key)
	a.wantBusy(key)
	b.unlock(key)
}

func contention(f fleet) {
	a, b := f.start(never)
	f.contend("contention", a, b)
}

// With the marks ahead of the servers' clocks, only a mark that both versions share keeps fences rising.
func slowClock(f fleet) {
	const key = "slow clock"
	a, b := f.start(never)
	ahead := call[int64](a, "Lock", key) + time.Hour.Microseconds()
	a.unlock(key)
	for _, server := range f.topology.Servers() {
		if !strings.Contains(server.Admin().Info(f.Context(), "replication").Val(), "role:master") {
			continue
		}
		marks, err := server.Admin().Keys(f.Context(), prefix+"~actorlock~fence{*}").Result()
		must(f.T, err)
		for _, mark := range marks {
			must(f.T, server.Admin().Set(f.Context(), mark, ahead, 0).Err())
		}
	}
	f.wantRising(ahead, f.contend(key, a, b)[0])
}

// contend has the peers take turns at key, each with several callers so that it
// also hands the lock on locally. It goes on until the lock has gone back and
// forth between the peers, and returns the fences.
func (f fleet) contend(key string, peers ...peer) (fences []int64) {
	f.Helper()
	const callers, turns, crossings = 3, 10, 6
	turn := driver.Turn{Key: key, Journal: filepath.Join(f.TempDir(), "journal")}
	redistest.Eventually(f, "the lock has gone back and forth", func() bool {
		var group sync.WaitGroup
		errs := make([]error, len(peers)*callers)
		for i := range errs {
			group.Go(func() {
				for n := 0; n < turns && errs[i] == nil; n++ {
					errs[i] = peers[i%len(peers)].client.Call("Driver.Take", turn, new(int64))
				}
			})
		}
		done := make(chan error, 1)
		go func() { group.Wait(); done <- errors.Join(errs...) }()
		must(f.T, redistest.Receive(f, "the turns", done))

		var owners []string
		owners, fences = f.readJournal(turn.Journal)
		f.wantRising(fences...)
		return len(slices.Compact(owners)) > crossings
	})
	return fences
}

// readJournal returns each turn's owner and fence, and fails if two turns overlap.
func (f fleet) readJournal(path string) (owners []string, fences []int64) {
	f.Helper()
	journal, err := os.ReadFile(path)
	must(f.T, err)
	for lines := range slices.Chunk(slices.Collect(strings.Lines(string(journal))), 2) {
		if lines[0] != lines[1] {
			f.Fatalf("two owners at once: %q", lines)
		}
		var owner string
		var fence int64
		_, err := fmt.Sscan(lines[0], &owner, &fence)
		must(f.T, err)
		owners, fences = append(owners, owner), append(fences, fence)
	}
	return owners, fences
}
