package lockactor

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/trace"
)

const scopeName = "github.com/actorlock/actorlock/lockactor"

// In seconds: a hand-off takes microseconds, and a job may hold for minutes.
var durationBuckets = metric.WithExplicitBucketBoundaries(
	1e-5, 1e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

// telemetry records metrics and spans. The providers are the user's code, so lock actors never call them.
type telemetry struct {
	logger                  *slog.Logger
	tracer                  trace.Tracer // nil without traces
	meter                   metric.Meter
	waitTime, holdTime      metric.Float64Histogram
	grants                  metric.Int64Counter
	renewalFailures, losses backgroundCounter

	modes *modes
}

type modes struct{ exclusive, shared, semaphore mode }

// A mode has the counts of one kind of hold, and its attributes, which are made once since that allocates.
type mode struct {
	// The provider reads these when it collects, which spares each hold four calls.
	used          atomic.Bool
	waiting, held atomic.Int64

	name     attribute.KeyValue
	record   []metric.RecordOption
	sources  [len(sourceNames)][]metric.AddOption
	outcomes [len(outcomeNames)][]metric.RecordOption
}

func (m *mode) init(name string) {
	m.name = attribute.String("actorlock.mode", name)
	m.record = []metric.RecordOption{metric.WithAttributes(m.name)}
	for i, name := range sourceNames {
		m.sources[i] = []metric.AddOption{metric.WithAttributes(m.name, attribute.String("actorlock.source", name))}
	}
	for i, name := range outcomeNames {
		m.outcomes[i] = []metric.RecordOption{metric.WithAttributes(m.name, attribute.String("actorlock.outcome", name))}
	}
}

func newTelemetry(meters metric.MeterProvider, tracers trace.TracerProvider, logger *slog.Logger) (*telemetry, error) {
	switch {
	case meters == nil && tracers == nil:
		return nil, nil
	case meters == nil:
		meters = metricnoop.NewMeterProvider()
	}
	t := &telemetry{logger: logger, meter: meters.Meter(scopeName), modes: new(modes)}
	if tracers != nil {
		t.tracer = tracers.Tracer(scopeName)
	}
	t.modes.exclusive.init("exclusive")
	t.modes.shared.init("shared")
	t.modes.semaphore.init("semaphore")
	t.renewalFailures.logger, t.losses.logger = logger, logger

	meter, about, unit := t.meter, metric.WithDescription, metric.WithUnit
	var errs [6]error
	t.waitTime, errs[0] = meter.Float64Histogram("actorlock.wait.duration", about("From asking for a lock to the answer."), unit("s"), durationBuckets)
	t.holdTime, errs[1] = meter.Float64Histogram("actorlock.hold.duration", about("From a grant to its release."), unit("s"), durationBuckets)
	t.grants, errs[2] = meter.Int64Counter("actorlock.grants", about("Keys granted, by source."), unit("{grant}"))
	t.renewalFailures.counter, errs[3] = meter.Int64Counter("actorlock.renewal.failures", about("Renewals that ended in an error."), unit("{failure}"))
	t.losses.counter, errs[4] = meter.Int64Counter("actorlock.losses", about("Owners that lost their lock."), unit("{loss}"))
	errs[5] = t.registerCounts()
	return t, errors.Join(errs[:]...)
}

// registerCounts has the provider read the counts for as long as t is in use.
// They outlast Close, since holds do.
func (t *telemetry) registerCounts() error {
	about, unit, modes := metric.WithDescription, metric.WithUnit, t.modes
	waiting, waitingErr := t.meter.Int64ObservableUpDownCounter("actorlock.waiting", about("Callers that wait for a lock."), unit("{caller}"))
	held, heldErr := t.meter.Int64ObservableUpDownCounter("actorlock.held", about("Holds that are not yet released."), unit("{hold}"))
	registration, err := t.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, m := range [...]*mode{&modes.exclusive, &modes.shared, &modes.semaphore} {
			if m.used.Load() {
				o.ObserveInt64(waiting, m.waiting.Load(), metric.WithAttributes(m.name))
				o.ObserveInt64(held, m.held.Load(), metric.WithAttributes(m.name))
			}
		}
		return nil
	}, waiting, held)
	if err == nil {
		logger := t.logger
		runtime.AddCleanup(t, func(r metric.Registration) {
			go func() {
				defer recoverProvider(logger)
				_ = r.Unregister() // nobody is left to tell
			}()
		}, registration)
	}
	return errors.Join(waitingErr, heldErr, err)
}

// recoverProvider keeps a provider's panic from leaving a lock half taken.
func recoverProvider(logger *slog.Logger) {
	if reason := recover(); reason != nil {
		logger.Error("actorlock: a telemetry provider panicked", slog.Any("reason", reason))
	}
}

// A backgroundCounter passes its counts on from a goroutine of its own, of which there is one at most.
type backgroundCounter struct {
	logger  *slog.Logger
	counter metric.Int64Counter
	unsent  atomic.Int64
}

func (c *backgroundCounter) add(n int64) {
	if c.unsent.Add(n) == n {
		go func() {
			for ; n > 0; n = c.unsent.Add(-n) {
				c.send(n)
			}
		}()
	}
}

func (c *backgroundCounter) send(n int64) {
	defer recoverProvider(c.logger)
	c.counter.Add(context.Background(), n)
}
