package cron

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/go-co-op/gocron/v2"
	"github.com/jonboulle/clockwork"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

const everySecond = "CRON_TZ=UTC * * * * * *"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSnippetIsTheManuals(t *testing.T) {
	page, err := os.ReadFile("../../../docs/jobs.md")
	must(t, err)
	source, err := os.ReadFile("snippet_test.go")
	must(t, err)
	if _, code, _ := strings.Cut(string(source), "\n)\n\n"); !strings.Contains(string(page), "```go gocron\n"+code+"```") {
		t.Error("docs/jobs.md and snippet_test.go differ")
	}
}

func TestEveryWakeUpNamesItsScheduledTick(t *testing.T) {
	paris, err := time.LoadLocation("Europe/Paris")
	must(t, err)
	start := time.Date(2030, time.March, 28, 12, 0, 0, 0, paris) // summer time begins on the 31st
	for _, late := range []time.Duration{-50 * time.Millisecond, 0, 7 * time.Second, 22 * time.Hour} {
		for _, zone := range []*time.Location{time.UTC, time.FixedZone("", 19800)} {
			tickAt, err := cronTicks("CRON_TZ=Europe/Paris 0 30 3 * * *", start.In(zone))
			must(t, err)
			for _, day := range []int{29, 30, 31, 35} { // it sleeps through some
				want := time.Date(2030, time.March, day, 3, 30, 0, 0, paris)
				if got := tickAt(want.Add(late).In(zone)); !got.Equal(want) {
					t.Errorf("%v late: got %v, want %v", late, got, want)
				}
			}
		}
	}
}

// newScheduler returns the scheduler and the Locker of one process.
func newScheduler(t *testing.T, server *redistest.Server, options ...gocron.SchedulerOption) (gocron.Scheduler, *lockactor.Locker) {
	system, _ := redistest.NewSystem(t)
	locks, err := lockactor.New(system, server.NewClient())
	must(t, err)
	s, err := gocron.NewScheduler(options...)
	must(t, err)
	t.Cleanup(func() {
		must(t, s.Shutdown())
		must(t, locks.Close(context.Background()))
	})
	return s, locks
}

// A ledger is a job that notes the tick which Redis has recorded for each of its runs.
type ledger struct {
	t       *testing.T
	server  *redistest.Server
	running atomic.Int32
	mu      sync.Mutex
	ticks   []string
}

func (l *ledger) bill(ctx context.Context) error {
	defer l.running.Add(-1)
	if l.running.Add(1) > 1 {
		l.t.Error("two runs overlap")
	}
	ctx, admin := context.WithoutCancel(ctx), l.server.Admin()
	tick, _, _ := strings.Cut(admin.Get(ctx, admin.Keys(ctx, "*~tick{*").Val()[0]).Val(), " ")
	l.mu.Lock()
	if !strings.HasSuffix(tick, "000000") || slices.Contains(l.ticks, tick) {
		l.t.Errorf("the tick %q is off the schedule, or among %q", tick, l.ticks)
	}
	l.ticks = append(l.ticks, tick)
	overruns := len(l.ticks) == 2
	l.mu.Unlock()
	if overruns {
		time.Sleep(1500 * time.Millisecond)
	}
	return nil
}

func (l *ledger) awaitRuns(n int) {
	redistest.Eventually(l.t, "the job has run", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.ticks) >= n
	})
}

func TestThreeSchedulersRunEachTickOnce(t *testing.T) {
	t.Parallel()
	l := &ledger{t: t, server: redistest.NewServer(t)}
	// gocron wakes by the clock that it is given, so two of them wake late.
	for _, late := range []time.Duration{0, 300 * time.Millisecond, 600 * time.Millisecond} {
		s, locks := newScheduler(t, l.server, gocron.WithClock(skewed{clockwork.NewRealClock(), -late}))
		must(t, scheduleBilling(s, locks, everySecond, l.bill))
		s.Start()
	}
	l.awaitRuns(4)
}

// The snippet reads the machine's clock, so this test builds the same task on a skewed one.
func TestSchedulersWhoseClocksAreSecondsApartRunEachTickOnce(t *testing.T) {
	t.Parallel()
	l := &ledger{t: t, server: redistest.NewServer(t)}
	for _, skew := range []time.Duration{2300 * time.Millisecond, 1600 * time.Millisecond, -2 * time.Second} {
		clock := skewed{clockwork.NewRealClock(), skew}
		s, locks := newScheduler(t, l.server, gocron.WithClock(clock))
		tickAt, err := cronTicks(everySecond, clock.Now())
		must(t, err)
		_, err = s.NewJob(gocron.CronJob(everySecond, true), gocron.NewTask(func(ctx context.Context) {
			if _, err := locks.Once(ctx, "billing", tickAt(clock.Now()), l.bill); err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		}), gocron.WithSingletonMode(gocron.LimitModeReschedule))
		must(t, err)
		s.Start()
	}
	l.awaitRuns(6)
}

type skewed struct {
	clockwork.Clock
	by time.Duration
}

func (c skewed) Now() time.Time { return c.Clock.Now().Add(c.by) }
