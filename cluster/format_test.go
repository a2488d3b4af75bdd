package cluster

// These tests spell out format version 1, as docs/deployment.md describes it.
// Processes of different releases meet in Redis during a rolling upgrade, so a
// change that fails them needs a new version and a way to migrate.

import (
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster/internal/transport"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

const (
	v1Lock    = "redis_lock:order:42"
	v1Queue   = "redis_lock:~actorlock~queue{43421}order:42"
	v1Mark    = "redis_lock:~actorlock~fence{3560}"
	v1Channel = "redis_lock:~actorlock~wake:"
	// Processes of the first release neither read nor write this one.
	historyKey = "redis_lock:~actorlock~history{39296}"

	peerID    = "0b0e8a52-6f0c-4a55-9d3e-7c1f2a3b4c5d"
	peer      = peerID + " 4242 host-1 billing service"
	peerToken = "al1 5e1d6c0a-93b7-4f28-8a41-0d9e8f7a6b5c 1700000000123 " + peer
)

// A fixture is a Store on a server where the test plays a process of version 1 by hand.
type fixture struct {
	*testing.T
	store *Store
	redis *redis.Client
	hints chan string
}

func newFixture(t *testing.T) *fixture {
	server := redistest.NewServer(t)
	f := &fixture{T: t, redis: server.Admin(), hints: make(chan string, 16)}
	var err error
	f.store, err = Open(server.NewClient(), Config{
		Prefix: "redis_lock:", Label: "my label", Logger: slog.New(slog.DiscardHandler), Listener: f,
	})
	f.must(err)
	t.Cleanup(f.store.Close)
	return f
}

func (f *fixture) Freed(name string)     { f.hints <- "freed " + name }
func (f *fixture) Broken(name string)    { f.hints <- "broken " + name }
func (f *fixture) Contended(name string) { f.hints <- "contended " + name }
func (f *fixture) Gone(name string)      { f.hints <- "gone " + name }
func (f *fixture) Subscribed()           { f.hints <- "subscribed" }
func (f *fixture) Interrupted()          {}
func (f *fixture) InUse() bool           { return true }

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) call(call Call) Reply {
	f.Helper()
	call.Name = "order:42"
	reply := replyTo(f.T, f.store, call)
	f.must(reply.Err)
	return reply
}

func (f *fixture) micros() float64 {
	now, err := f.redis.Time(f.Context()).Result()
	f.must(err)
	return float64(now.UnixMicro())
}

func (f *fixture) want(what, got, pattern string) {
	f.Helper()
	if !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
		f.Fatalf("%s is %q, want %s", what, got, pattern)
	}
}

// peerHears subscribes as the peer, and returns the function that takes its next message.
func (f *fixture) peerHears() func() string {
	subscription := f.redis.Subscribe(f.Context(), v1Channel+peerID)
	f.Cleanup(func() { _ = subscription.Close() })
	_, err := subscription.Receive(f.Context())
	f.must(err)
	messages := subscription.Channel()
	return func() string { return redistest.Receive(f, "a message", messages).Payload }
}

func TestFormat1KeyNames(t *testing.T) {
	keys := keyspace{"redis_lock:"}
	slot := transport.SlotOf(keys.lock("order:42"))
	got := []string{keys.lock("order:42"), keys.queue(slot, "order:42"), keys.mark(0), keys.mark(slot), keys.channelPrefix()}
	want := []string{v1Lock, v1Queue, v1Mark, "redis_lock:~actorlock~fence{43421}", v1Channel}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestFormat1TokenAndMark(t *testing.T) {
	f := newFixture(t)
	f.must(f.redis.Set(f.Context(), v1Mark, "8000000000000000", 0).Err())
	token := f.store.NewToken()
	f.want("the fence", strconv.FormatInt(f.call(Call{Acquire: token}).Fence, 10), "8000000000000001")

	const uuid = `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`
	f.want("the token", f.redis.Get(f.Context(), v1Lock).Val(),
		fmt.Sprintf(`al1 %s \d{13} %[1]s %d \S* my label`, uuid, os.Getpid()))
	f.want("the mark", f.redis.Get(f.Context(), v1Mark).Val(), "8000000000000001")

	f.call(Call{Release: token, Issued: 8000000000000007})
	f.want("the mark", f.redis.Get(f.Context(), v1Mark).Val(), "8000000000000007")
	left := slices.Sorted(slices.Values(f.redis.Keys(f.Context(), "*").Val()))
	f.want("what is left", strings.Join(left, " "), regexp.QuoteMeta(v1Mark+" "+historyKey))
}

func TestFormat1PeersHoldIsReadAndBroken(t *testing.T) {
	f := newFixture(t)
	next := f.peerHears()
	f.must(f.redis.Set(f.Context(), v1Lock, peerToken, time.Minute).Err())
	state, err := f.store.Inspect(f.Context(), "order:42")
	f.must(err)
	if state.Holder != (Process{Host: "host-1", PID: 4242, Label: "billing service", ID: peerID}) || state.Since.UnixMilli() != 1700000000123 {
		t.Fatalf("got %+v", state)
	}
	_, err = f.store.Break(f.Context(), "order:42", peerToken)
	f.must(err)
	f.want("the message", next(), "b"+v1Lock)
}

func TestFormat1QueueAsWritten(t *testing.T) {
	f := newFixture(t)
	f.must(f.redis.Set(f.Context(), v1Lock, peerToken, time.Minute).Err())
	before := f.micros()
	var queue []redis.Z
	redistest.Eventually(t, "the queue is read before it expires", func() bool {
		f.call(Call{Acquire: f.store.NewToken(), Mode: Wait})
		queue = f.redis.ZRangeWithScores(f.Context(), v1Queue, 0, -1).Val()
		return len(queue) > 0
	})
	after, me := f.micros(), f.store.self.encode()

	want := map[string][2]float64{"due": {-after - 50_000, -before}, "seen " + me: {-after, -before}, me: {before, after}}
	for _, entry := range queue {
		if span, ok := want[fmt.Sprint(entry.Member)]; !ok || entry.Score < span[0] || entry.Score > span[1] || len(queue) != len(want) {
			t.Fatalf("the queue is %v, want members and scores within %v", queue, want)
		}
	}
}

func TestFormat1PeerInTheQueueIsWokenAndServedFirst(t *testing.T) {
	f := newFixture(t)
	next := f.peerHears()
	token := f.store.NewToken()
	f.call(Call{Acquire: token})
	// A sign of life counts for a second either way, so this one lasts nearly two.
	now := f.micros()
	f.must(f.redis.ZAdd(f.Context(), v1Queue, redis.Z{Member: peer, Score: 1},
		redis.Z{Member: "seen " + peer, Score: -now - 990_000}, redis.Z{Member: "due", Score: -now}).Err())

	if f.call(Call{Release: token, Acquire: f.store.NewToken(), Mode: Wait}).Held {
		t.Fatal("a waiter that was due has been overtaken")
	}
	f.want("the message", next(), "w"+v1Lock)
	scores := f.redis.ZMScore(f.Context(), v1Queue, "woken", peer, f.store.self.encode()).Val()
	if scores[0] != -1 || scores[1] != 1 || scores[2] < now || scores[2] > f.micros() {
		t.Fatalf("the scores of the note, the peer and us are %v, want -1, 1 and the time", scores)
	}
}

func TestFormat1MessagesAreHeard(t *testing.T) {
	f := newFixture(t)
	token := f.store.NewToken()
	f.call(Call{Acquire: token})
	f.want("the first hint", redistest.Receive(t, "the subscription", f.hints), "subscribed")
	channel := v1Channel + strings.Fields(string(token))[3]
	for message, hint := range map[string]string{"w" + v1Lock: "freed order:42", "b" + v1Lock: "broken order:42"} {
		f.must(f.redis.Publish(f.Context(), channel, "?a kind of a later version").Err())
		f.must(f.redis.Publish(f.Context(), channel, message).Err())
		f.want("the hint", redistest.Receive(t, "a hint", f.hints), hint)
	}
}
