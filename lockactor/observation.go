package lockactor

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/actorlock/actorlock/internal/clock"
)

// errWithdrawn ends the wait of an actor that gave a request or a reservation up.
var errWithdrawn = errors.New("withdrawn")

// An observation gives telemetry the events of one hold, on the goroutines of its caller.
type observation struct {
	*telemetry
	*mode
	span      trace.Span // nil unless it is recording
	asked     clock.Time
	answer    atomic.Bool  // it is recorded
	heldSince atomic.Int64 // a clock.Time, or zero unless the caller has the hold
}

func (t *telemetry) observe(ctx context.Context, h *Hold) *observation {
	o := &observation{telemetry: t, asked: clock.Now()}
	switch h.locker.terms.Limit {
	case 0:
		o.mode = &t.modes.exclusive
	case Readers:
		o.mode = &t.modes.shared
	default:
		o.mode = &t.modes.semaphore
	}
	if o.waiting.Add(1); !o.used.Load() {
		o.used.Store(true)
	}
	if t.tracer != nil {
		o.startSpan(ctx, h)
	}
	return o
}

func (o *observation) startSpan(ctx context.Context, h *Hold) {
	defer recoverProvider(o.logger)
	if _, span := o.tracer.Start(ctx, "actorlock.wait"); span.IsRecording() {
		o.span = span
		span.SetAttributes(o.name, attribute.String("actorlock.key", h.claims[0].key), attribute.Int("actorlock.keys", len(h.claims)))
	}
}

// answered does nothing the second time.
func (o *observation) answered(h *Hold, err error) {
	if o.answer.Swap(true) {
		return
	}
	defer recoverProvider(o.logger)
	ctx, now, outcome := context.Background(), clock.Now(), outcomeOf(err)
	if o.waiting.Add(-1); err == nil {
		o.heldSince.Store(int64(now))
		o.held.Add(1)
		for i := range h.claims {
			o.grants.Add(ctx, 1, o.sources[sourceOf(&h.claims[i])]...)
		}
	}
	o.waitTime.Record(ctx, now.Sub(o.asked).Seconds(), o.outcomes[outcome]...)
	if o.span == nil {
		return
	}
	o.span.SetAttributes(attribute.String("actorlock.outcome", outcomeNames[outcome]))
	if outcome == outcomeFailed {
		o.span.SetStatus(codes.Error, err.Error())
	}
	if h.listener != nil {
		go o.endSpan(time.Now()) // an exporter may do I/O, which an actor must not wait for
	} else {
		o.endSpan(time.Now())
	}
}

func (o *observation) endSpan(at time.Time) {
	defer recoverProvider(o.logger)
	o.span.End(trace.WithTimestamp(at))
}

func (o *observation) released() {
	if since := o.heldSince.Swap(0); since != 0 {
		defer recoverProvider(o.logger)
		o.held.Add(-1)
		o.holdTime.Record(context.Background(), clock.Now().Sub(clock.Time(since)).Seconds(), o.record...)
	}
}

type source uint8

const (
	sourceRedis source = iota
	sourceHandOff
	sourceReentry
)

var sourceNames = [...]string{sourceRedis: "redis", sourceHandOff: "handoff", sourceReentry: "reentry"}

func sourceOf(c *claim) source {
	switch {
	case c.owner != c:
		return sourceReentry
	case c.handOff:
		return sourceHandOff
	}
	return sourceRedis
}

type outcome uint8

const (
	outcomeGranted outcome = iota
	outcomeBusy
	outcomeCanceled
	outcomeWithdrawn
	outcomeFailed
)

var outcomeNames = [...]string{
	outcomeGranted: "granted", outcomeBusy: "busy", outcomeCanceled: "canceled", outcomeWithdrawn: "withdrawn", outcomeFailed: "failed",
}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return outcomeGranted
	case errors.Is(err, ErrBusy):
		return outcomeBusy
	case errors.Is(err, errWithdrawn):
		return outcomeWithdrawn
	case errors.Is(err, ErrUnavailable), errors.Is(err, ErrLost):
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return outcomeCanceled
	}
	return outcomeFailed
}
