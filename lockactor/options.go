package lockactor

import (
	"fmt"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
	"github.com/actorlock/actorlock/renewer"
)

// Limits of size.
const (
	// MaxKeyLength is the longest key, and the longest prefix, in bytes.
	MaxKeyLength = cluster.MaxNameLength
	// MaxKeys is the most keys that one hold can have.
	MaxKeys = 10_000
	// MaxLimit is the most permits that a semaphore can have.
	MaxLimit = cluster.MaxLimit

	maxLabelLength = 256
	maxTTL         = 365 * 24 * time.Hour
)

// An Option configures a [Locker]. WithTTL, WithMaxWait, WithMinHold, WithMaxHold
// and WithWeight are its terms, which [Locker.With] can change for some calls.
type Option func(*config)

type config struct {
	viewTerms
	notForViews string // the last option that a view cannot have

	limits    rules.Limits
	store     cluster.Config
	replicas  *int
	warnAfter time.Duration
	meters    metric.MeterProvider
	tracers   trace.TracerProvider
}

type viewTerms struct {
	terms   rules.Terms
	maxWait time.Duration
	site    callSite // see calledAt
}

func defaults() config {
	return config{
		terms:     rules.Terms{TTL: 30 * time.Second, Weight: 1},
		warnAfter: 10 * time.Second,
		limits:    rules.Limits{MaxOutage: 30 * time.Second, MaxWaiters: 1_000_000},
		store:     cluster.Config{Prefix: "redis_lock:", Replicas: cluster.DetectReplicas},
	}
}

// WithTTL sets the lease: how long a dead holder blocks the others. It is renewed
// every third of that, so a live holder outlasts an outage of nearly two thirds.
// The default is 30 s, the least 100 ms and the most a year.
func WithTTL(ttl time.Duration) Option {
	// Redis counts milliseconds, and must not count less than we do.
	return func(c *config) { c.terms.TTL = ttl.Truncate(time.Millisecond) }
}

// WithMaxWait fails a call that has waited d for its keys, with
// [context.DeadlineExceeded]. Unlike a deadline on Do's context, it does not
// bound the work. The default, 0, sets no bound.
func WithMaxWait(d time.Duration) Option {
	return func(c *config) { c.maxWait = d }
}

// WithMinHold keeps a key taken for d from when its owner got it, however soon
// the owner unlocks. Unlock and Close do not wait for that. The default is 0 and
// the most a year.
func WithMinHold(d time.Duration) Option {
	return func(c *config) { c.terms.MinHold = d }
}

// WithMaxHold ends a hold with [ErrLost] and frees the lock once its owner has
// had it for d. The default, 0, sets no bound.
func WithMaxHold(d time.Duration) Option {
	return func(c *config) { c.terms.MaxHold = d }
}

// WithWeight sets how many permits a hold of a [Locker.Semaphore] takes. The default is 1.
func WithWeight(n int) Option {
	return func(c *config) { c.terms.Weight = int64(n) }
}

// WithPrefix sets what comes before each key in Redis. It may be empty, and any
// braces in it must form a hash tag. The default is "redis_lock:".
func WithPrefix(prefix string) Option {
	return notForViews("WithPrefix", func(c *config) { c.store.Prefix = prefix })
}

// WithFair serves processes strictly in order of arrival, one grant each, at
// the price of a Redis call for every grant. By default a process hands the lock
// on locally for 2 to 50 ms, and may overtake a waiting one for as long.
func WithFair() Option {
	return notForViews("WithFair", func(c *config) { c.store.Fair = true })
}

// WithMaxWaiters sets how many local callers may wait for one key; further ones
// get [ErrTooManyWaiters]. The default is 1,000,000.
func WithMaxWaiters(n int) Option {
	return notForViews("WithMaxWaiters", func(c *config) { c.limits.MaxWaiters = n })
}

// WithMaxOutage sets how long Lock goes on without an answer from Redis before
// it returns [ErrUnavailable]. The default is 30 s.
func WithMaxOutage(d time.Duration) Option {
	return notForViews("WithMaxOutage", func(c *config) { c.limits.MaxOutage = d })
}

// WithWaitWarning logs one warning, which says where the lock was taken, when a
// caller has waited d behind the same holder in its own process. The default is
// 10 s and the least 1 s; 0 turns it off.
func WithWaitWarning(d time.Duration) Option {
	return notForViews("WithWaitWarning", func(c *config) { c.warnAfter = d })
}

// WithReplicas makes a grant or a renewal count only once n replicas at least have
// acknowledged it. With 0 none has to, and a failover can admit a second holder.
// By default all that the primary has must, and a missing one pauses grants for
// 2 to 11 s, until it is clear that it has not become the primary.
func WithReplicas(n int) Option {
	return notForViews("WithReplicas", func(c *config) { c.replicas = &n })
}

// WithDataLossAccepted goes on granting locks when Redis has lost data or is
// evicting keys, which can admit a second holder. By default nobody enters until
// the leases from before have run out. Give it to all of a fleet or to none.
func WithDataLossAccepted() Option {
	return notForViews("WithDataLossAccepted", func(c *config) { c.store.AcceptDataLoss = true })
}

// WithLabel sets a text of up to 256 bytes, such as a service's name, that
// [Locker.Inspect] shows beside this process. The default is none.
func WithLabel(label string) Option {
	return notForViews("WithLabel", func(c *config) { c.store.Label = label })
}

// WithMeterProvider records OpenTelemetry metrics. By default there are none.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return notForViews("WithMeterProvider", func(c *config) { c.meters = provider })
}

// WithTracerProvider records an OpenTelemetry span for each wait. By default there are none.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return notForViews("WithTracerProvider", func(c *config) { c.tracers = provider })
}

func notForViews(name string, option Option) Option {
	return func(c *config) {
		c.notForViews = name
		option(c)
	}
}

func (c *config) apply(options []Option) error {
	for i, option := range options {
		if option == nil {
			return fmt.Errorf("option %d is nil", i+1)
		}
		option(c)
	}
	if c.replicas != nil {
		c.store.Replicas = *c.replicas
	}
	return c.check()
}

func (c *config) check() error {
	switch t := c.terms; {
	case t.TTL < renewer.MinTTL:
		return fmt.Errorf("WithTTL(%v) is too short to renew: the least is %v", t.TTL, renewer.MinTTL)
	case t.TTL > maxTTL:
		return fmt.Errorf("WithTTL(%v) is too long: the most is %v", t.TTL, maxTTL)
	case c.maxWait < 0:
		return fmt.Errorf("WithMaxWait(%v) must not be negative", c.maxWait)
	case t.MinHold < 0 || t.MinHold > maxTTL:
		return fmt.Errorf("WithMinHold(%v) must be from 0 to %v", t.MinHold, maxTTL)
	case t.MaxHold < 0:
		return fmt.Errorf("WithMaxHold(%v) must not be negative", t.MaxHold)
	case t.MaxHold > 0 && t.MinHold > t.MaxHold:
		return fmt.Errorf("WithMinHold(%v) is longer than WithMaxHold(%v)", t.MinHold, t.MaxHold)
	case t.Weight < 1:
		return fmt.Errorf("WithWeight(%d) must be at least 1", t.Weight)
	case c.limits.MaxWaiters < 1:
		return fmt.Errorf("WithMaxWaiters(%d) must be at least 1", c.limits.MaxWaiters)
	case c.limits.MaxOutage <= 0:
		return fmt.Errorf("WithMaxOutage(%v) must be positive", c.limits.MaxOutage)
	case c.warnAfter != 0 && c.warnAfter < longWait:
		return fmt.Errorf("WithWaitWarning(%v) must be 0 or at least %v", c.warnAfter, longWait)
	case c.replicas != nil && *c.replicas < 0:
		return fmt.Errorf("WithReplicas(%d) must not be negative", *c.replicas)
	case len(c.store.Label) > maxLabelLength:
		return fmt.Errorf("WithLabel got %d bytes, and the limit is %d", len(c.store.Label), maxLabelLength)
	}
	return nil
}
