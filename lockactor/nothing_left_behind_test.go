package lockactor_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func TestNothingLeftBehindWhenCancellationRacesTheGrant(t *testing.T) {
	a := start(t)
	a.warmUp()
	// The delay settles where either can win, on a machine of any speed.
	delay, granted, random := 100*time.Microsecond, 0, rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.Int64N(int64(2*delay))))
		hold, err := a.Lock(ctx, key)
		cancel()
		if err != nil {
			wantError(t, err, context.DeadlineExceeded)
			delay += delay / 8
			continue
		}
		must(t, hold.Unlock())
		delay, granted = max(delay-delay/4, time.Microsecond), granted+1
	}
	if granted == 0 || granted == 1000 {
		t.Fatalf("%d of 1000 calls were granted, so there was no race", granted)
	}
	a.awaitNothingLeft()
}

func TestNothingLeftBehindWhenCancellationRacesAHandOff(t *testing.T) {
	a := start(t)
	together(t, 20, func(int) error {
		for range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			go cancel()
			if err := a.Do(ctx, key, nothing); err != nil && !errors.Is(err, context.Canceled) {
				return err
			}
		}
		return nil
	})
	a.awaitNothingLeft()
}

func TestNothingLeftBehindByAGrantInFlight(t *testing.T) {
	t.Parallel()
	for name, delay := range map[string]func(*redistest.Link, redistest.Match) *redistest.Trap{
		"command": (*redistest.Link).HoldCommand,
		"reply":   (*redistest.Link).HoldReply,
	} {
		t.Run(name, func(t *testing.T) {
			a := start(t)
			a.warmUp()
			trap := delay(a.link, acquisition)
			ctx, cancel := context.WithCancel(t.Context())
			request := a.ask(ctx, key)
			trap.Wait()
			cancel()
			request.failsWith(context.Canceled)
			trap.Release()
			a.awaitNothingLeft()
		})
	}
}

func TestNothingLeftBehindByADeadlineOnASilentLink(t *testing.T) {
	t.Parallel()
	a := start(t)
	a.warmUp()
	a.link.Silence()
	began := time.Now()
	a.ask(timeout(t, 100*time.Millisecond), key).failsWith(context.DeadlineExceeded)
	wantWithin(t, 2*time.Second, began) // the client's own timeout is longer
	a.link.Heal()
	a.awaitNothingLeft()
}

func TestNothingLeftBehindByACancelledWaiter(t *testing.T) {
	t.Parallel()
	a := start(t)
	b := a.peer()
	a.lock(key)
	ctx, cancel := context.WithCancel(t.Context())
	waiter, leaves := b.ask(ctx, key), b.link.Record(departure)
	a.awaitProcesses(1)
	cancel()
	waiter.failsWith(context.Canceled)

	redistest.Eventually(t, "no actor is left", func() bool { return b.actors() == 0 })
	wantSlice(t, "keys in Redis", a.redisKeys(), redisKey)
	wantEqual(t, "times it left the queue", len(leaves.Commands()), 1)
}

func TestNothingLeftBehindByAContextThatHadEnded(t *testing.T) {
	t.Parallel()
	a := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	a.ask(ctx, key).failsWith(context.Canceled)
	wantError(t, a.try(ctx, key), context.Canceled)
	wantEqual(t, "commands sent", a.link.Sent(), 0)
	wantEqual(t, "actors", a.actors(), 0)
}

func TestNothingLeftBehindByAnUnlockDuringARenewal(t *testing.T) {
	t.Parallel()
	a := start(t)
	hold := a.lock(key)
	trap := a.link.HoldCommand(renewal)
	redistest.Eventually(t, "the lock actor's renewer waits for Redis", func() bool {
		a.link.ResetSubscribers()
		return trap.Sprung() && a.actors() == 2
	})
	must(t, hold.Unlock())
	trap.Deliver()
	a.awaitNothingLeft()
}

func TestNothingLeftBehindBeyondOneTTLWhenRedisIsUnreachable(t *testing.T) {
	t.Parallel()
	a := start(t, shortLease)
	hold := a.lock(key)
	a.link.Silence()
	hold.Release()
	a.awaitNothingLeft()
}

func TestNothingLeftBehindByAMillionNames(t *testing.T) {
	redistest.Slow(t)
	server := redistest.NewServer(t)
	names := 1_000_000
	if raceDetector() || testing.Short() {
		names = 20_000
	}
	churn(joinWith(t, server, server.NewClient(), lockactor.WithTTL(5*time.Second)), names)
}

func TestNothingLeftBehindInTheActorSystemsMetrics(t *testing.T) {
	server := redistest.NewServer(t)
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	system := newSystem(slog.DiscardHandler, actor.WithMetricProviders(meters))
	churn(joinIn(t, system, server, server.NewClient(), lockactor.WithMeterProvider(meters)), 10_000)
}

// churn uses each of many names once while one lock is held, and checks that they leave no trace.
func churn(p *process, names int) {
	const callers, waves, slack = 500, 4, 1 << 20
	t := p.t
	if !p.server.IsReal() {
		names = 2000 // miniredis runs scripts slowly, and itself remembers every name
	}
	use := func(kind string, names int) {
		together(t, callers, func(caller int) error {
			for i := caller; i < names; i += callers {
				if err := p.Do(t.Context(), kind+strconv.Itoa(i), nothing); err != nil {
					return err
				}
			}
			return nil
		})
		redistest.Eventually(t, "only the held lock's actor and renewer are left", func() bool { return p.actors() <= 2 })
	}
	hold := p.lock(key)
	use("warm-up:", 4*callers)
	touchRegistry(p.system)
	base := liveHeap()
	for wave := range waves { // with pauses, or the same few actors would serve every name
		use(strconv.Itoa(wave)+":", names/waves)
	}

	wantSlice(t, "keys in Redis", p.redisKeys(), redisKey)
	grown := liveHeap() - base
	t.Logf("%d names left %d bytes behind", names, grown)
	if grown > slack {
		t.Errorf("that is more than %d", slack)
	}
	must(t, hold.Unlock())
}

// touchRegistry has Proto.Actor's 32,768 maps of actors allocate their first slots now,
// a few megabytes that any long-lived system reaches and then keeps.
func touchRegistry(system *actor.ActorSystem) {
	for _, maps := range system.ProcessRegistry.LocalPIDs.LocalPIDs {
		for letter := range len(maps) { // consecutive letters hash to different maps
			id := string(rune('@' + letter))
			maps.Set(id, nil)
			maps.Remove(id)
		}
	}
}

func TestNothingLeftBehindByAChainOfHolds(t *testing.T) {
	a := start(t)
	hold := a.lock(key)
	base := liveHeap()
	for range 20_000 {
		next, err := a.Lock(hold.Context(), key)
		must(t, errors.Join(err, hold.Unlock()))
		hold = next
	}
	if grown := liveHeap() - base; grown > 1<<20 {
		t.Errorf("the last hold keeps %d bytes of the earlier ones", grown)
	}
	must(t, hold.Unlock())
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // pools empty in two cycles
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
