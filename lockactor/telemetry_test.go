package lockactor_test

import (
	"context"
	"maps"
	"runtime"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// series maps a metric's name and labels to its value, or to a histogram's count.
type series map[string]int64

// startMetered returns a process, and a function that reads its metrics and the seconds in its histograms.
func startMetered(t *testing.T) (*process, func() (series, map[string]float64)) {
	reader := sdkmetric.NewManualReader()
	p := startPatient(t, lockactor.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
	return p, func() (series, map[string]float64) { return readMetrics(t, reader) }
}

func readMetrics(t *testing.T, reader sdkmetric.Reader) (series, map[string]float64) {
	var collected metricdata.ResourceMetrics
	must(t, reader.Collect(t.Context(), &collected))
	values, seconds := series{}, map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		wantEqual(t, m.Name+" has a unit", m.Unit != "", true)
		name := func(labels attribute.Set) string {
			return m.Name + "{" + labels.Encoded(attribute.DefaultEncoder()) + "}"
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				values[name(point.Attributes)] = point.Value
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				values[name(point.Attributes)] = int64(point.Count)
				seconds[m.Name] += point.Sum
			}
		}
	}
	return values, seconds
}

func TestMetricsFollowWaitsAndHoldsAndNameNoKey(t *testing.T) {
	t.Parallel()
	const pause = 100 * time.Millisecond // longer than any turn, so the waiter's grant comes from Redis
	a, read := startMetered(t)
	began, hold := time.Now(), a.lock(key)
	must(t, a.Do(hold.Context(), key, nothing))
	wantError(t, a.try(t.Context(), key), lockactor.ErrBusy)
	waiter := a.queue(t.Context(), key)
	values, _ := read()
	wantEqual(t, "held", values["actorlock.held{actorlock.mode=exclusive}"], 1)
	wantEqual(t, "waiting", values["actorlock.waiting{actorlock.mode=exclusive}"], 1)

	a.ask(timeout(t, pause), key).failsWith(context.DeadlineExceeded)
	wantServedInOrder(t, hold, waiter)
	must(t, a.Close(t.Context()))
	wantError(t, a.try(t.Context(), key), lockactor.ErrClosed)

	values, seconds := read()
	if want := (series{
		"actorlock.held{actorlock.mode=exclusive}":                                     0,
		"actorlock.waiting{actorlock.mode=exclusive}":                                  0,
		"actorlock.grants{actorlock.mode=exclusive,actorlock.source=redis}":            2,
		"actorlock.grants{actorlock.mode=exclusive,actorlock.source=reentry}":          1,
		"actorlock.hold.duration{actorlock.mode=exclusive}":                            3,
		"actorlock.wait.duration{actorlock.mode=exclusive,actorlock.outcome=granted}":  3,
		"actorlock.wait.duration{actorlock.mode=exclusive,actorlock.outcome=busy}":     1,
		"actorlock.wait.duration{actorlock.mode=exclusive,actorlock.outcome=canceled}": 1,
		"actorlock.wait.duration{actorlock.mode=exclusive,actorlock.outcome=failed}":   1,
	}); !maps.Equal(values, want) {
		t.Errorf("the metrics are %v, want %v", values, want)
	}
	for name, sum := range seconds {
		if sum < pause.Seconds() || sum > 2*time.Since(began).Seconds() {
			t.Errorf("%s adds up to %v s in a test of %v", name, sum, time.Since(began))
		}
	}
}

func TestMetricsTellTheModesApart(t *testing.T) {
	t.Parallel()
	a, read := startMetered(t)
	a.reader().lock(key)
	a.reader().lock(key)
	a.permits(2, 3).lock("other")
	values, _ := read()
	wantEqual(t, "readers", values["actorlock.held{actorlock.mode=shared}"], 2)
	wantEqual(t, "readers that joined", values["actorlock.grants{actorlock.mode=shared,actorlock.source=handoff}"], 1)
	wantEqual(t, "holders of permits", values["actorlock.held{actorlock.mode=semaphore}"], 1)
}

func TestMetricsTellHandOffsFromRedisAcquisitions(t *testing.T) {
	a, read := startMetered(t)
	acquisitions := a.link.Record(func(c redistest.Command) bool { return acquisition(c) && c.Is("evalsha") })
	new(ledger).contend(t, 500, a)
	values, _ := read()
	fromRedis := int64(len(acquisitions.Commands()))
	wantEqual(t, "grants from Redis", values["actorlock.grants{actorlock.mode=exclusive,actorlock.source=redis}"], fromRedis)
	wantEqual(t, "hand-offs", values["actorlock.grants{actorlock.mode=exclusive,actorlock.source=handoff}"], 500-fromRedis)
}

func TestMetricsCountRenewalFailuresAndLosses(t *testing.T) {
	t.Parallel()
	a, read := startMetered(t)
	hold := a.lock(key)
	a.awaitSubscribers(1)
	a.server.Kill()
	redistest.Eventually(t, "a renewal fails", func() bool {
		values, _ := read()
		wantEqual(t, "losses", values["actorlock.losses{}"], 0)
		return values["actorlock.renewal.failures{}"] > 0
	})
	a.server.Start()
	wantLost(t, hold)
	wantError(t, hold.Unlock(), lockactor.ErrLost)
	var values series
	redistest.Eventually(t, "the loss is counted", func() bool {
		values, _ = read()
		return values["actorlock.losses{}"] > 0
	})
	wantEqual(t, "losses", values["actorlock.losses{}"], 1)
	wantEqual(t, "held", values["actorlock.held{actorlock.mode=exclusive}"], 0)
}

// On a patient client's stuck connections, a renewal can only fail by being dropped from the queue.
func TestMetricsCountRenewalsThatWereSupersededInAnOutage(t *testing.T) {
	t.Parallel()
	a, read := startMetered(t)
	var traps []*redistest.Trap
	for range 5 { // one for each pipeline that renewals may have
		traps = append(traps, a.link.HoldCommand(renewal))
	}
	hold := a.lock(key)
	redistest.Eventually(t, "a renewal is dropped", func() bool {
		values, _ := read()
		return values["actorlock.renewal.failures{}"] > 0
	})
	for _, trap := range traps {
		trap.Deliver()
	}
	must(t, hold.Unlock())
}

func TestTracesHaveASpanForEachWait(t *testing.T) {
	t.Parallel()
	recorder := tracetest.NewSpanRecorder()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	a := start(t, lockactor.WithTracerProvider(tracers))
	ctx, parent := tracers.Tracer("shop").Start(t.Context(), "checkout")
	defer parent.End()

	a.lockUnder(ctx, key)
	wantError(t, a.try(ctx, key), lockactor.ErrBusy)
	impatient, cancel := context.WithCancel(ctx)
	waiter := a.queue(impatient, key)
	wantEqual(t, "ended spans during the third wait", len(recorder.Ended()), 2)
	cancel()
	waiter.failsWith(context.Canceled)
	wantError(t, a.Close(impatient), context.Canceled)
	wantError(t, a.try(ctx, key), lockactor.ErrClosed)

	var outcomes []string
	for _, span := range recorder.Ended() {
		attributes := attribute.NewSet(span.Attributes()...)
		name, _ := attributes.Value("actorlock.key")
		outcome, _ := attributes.Value("actorlock.outcome")
		wantEqual(t, "the name", span.Name(), "actorlock.wait")
		wantEqual(t, "the parent", span.Parent().SpanID(), parent.SpanContext().SpanID())
		wantEqual(t, "the key", name.AsString(), key)
		wantEqual(t, "marked as an error", span.Status().Code == codes.Error, outcome.AsString() == "failed")
		outcomes = append(outcomes, outcome.AsString())
	}
	wantSlice(t, "outcomes", outcomes, "granted", "busy", "canceled", "failed")
}

// A stuckExporter takes until the test is over.
type stuckExporter struct {
	*tracetest.NoopExporter
	over <-chan struct{}
}

func (e stuckExporter) ExportSpans(context.Context, []sdktrace.ReadOnlySpan) error {
	<-e.over
	return nil
}

func TestTelemetryExportDoesNotBlockTheLockActor(t *testing.T) {
	t.Parallel()
	exporter := stuckExporter{over: t.Context().Done()}
	a := start(t, lockactor.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))))
	granted := make(chan struct{}, 2)
	a.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch message := ctx.Message().(type) {
		case *actor.Started:
			locking.Acquire(ctx, key, 1)
			locking.Acquire(ctx, key, 2)
		case *locking.Granted[int]:
			message.Hold.Release()
			granted <- struct{}{}
		}
	}, locking.Plugin(a.Locker)))
	redistest.Receive(t, "the first grant", granted)
	redistest.Receive(t, "the second grant", granted)
}

func TestMetricsAddUpLockersAndForgetThoseThatAreDropped(t *testing.T) {
	t.Parallel()
	reader := sdkmetric.NewManualReader()
	metered := lockactor.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	a := start(t, metered)
	a.lock(key)
	func() {
		dropped, err := lockactor.New(a.system, a.client, metered)
		must(t, err)
		must(t, dropped.Do(t.Context(), "other", func(ctx context.Context) error {
			values, _ := readMetrics(t, reader)
			wantEqual(t, "held in both", values["actorlock.held{actorlock.mode=exclusive}"], 2)
			return dropped.Shared().Do(ctx, "other", nothing)
		}))
		must(t, dropped.Close(t.Context()))
	}()
	redistest.Eventually(t, "the provider no longer reads the dropped Locker", func() bool {
		runtime.GC()
		values, _ := readMetrics(t, reader)
		_, read := values["actorlock.held{actorlock.mode=shared}"]
		return !read
	})
}
