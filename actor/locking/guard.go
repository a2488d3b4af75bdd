package locking

import (
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// An Option configures a [Plugin].
type Option func(*config)

type config struct {
	guards        []guardFunc
	timeout       time.Duration
	perKey, total int
	workers       workers
}

func newConfig(options []Option) *config {
	c := &config{perKey: 100_000, total: 1_000_000, workers: make(workers)}
	for _, option := range options {
		option(c)
	}
	if c.timeout < 0 || c.perKey < 1 || c.total < 1 {
		panic(fmt.Sprintf("locking: GuardTimeout(%v) must not be negative, and GuardBacklog(%d, %d) must be positive", c.timeout, c.perKey, c.total))
	}
	return c
}

// Guard runs the handler for each message of type M under the lock that keyOf
// names, and releases the lock when the handler returns or, if it has called
// ReenterAfter, when the continuation does.
//
// Messages of one key keep their order and their sender. Other messages go on
// meanwhile. A message that cannot run under its lock is [Rejected]. If several
// guards match a message, the first counts.
//
// Locks are taken ahead of the handler, so it must never block on another one:
// its own actor may hold that for a later message. Use [Acquire] instead.
//
// If the Props have a mailbox of their own, messages still in it when the actor
// stops are out of the plugin's reach, and Proto.Actor drops them.
func Guard[M any](keyOf func(message M) string) Option {
	if keyOf == nil {
		panic("locking: Guard got a nil function")
	}
	return guardBy(func(_ actor.Context, envelope *actor.MessageEnvelope) (string, bool) {
		if message, ok := envelope.Message.(M); ok {
			return keyOf(message), true
		}
		return "", false
	})
}

type guardFunc func(actor.Context, *actor.MessageEnvelope) (key string, guarded bool)

func guardBy(guard guardFunc) Option { return func(c *config) { c.guards = append(c.guards, guard) } }

// GuardFunc is [Guard] for a key that depends on the actor or a header, such as a
// grain's identity, or for messages that their type does not single out. The actor's
// lifecycle messages and this package's are never guarded.
func GuardFunc(keyOf func(ctx actor.Context, message any) (key string, guarded bool)) Option {
	if keyOf == nil {
		panic("locking: GuardFunc got a nil function")
	}
	return guardBy(func(ctx actor.Context, envelope *actor.MessageEnvelope) (string, bool) {
		return keyOf(previewContext{ctx, envelope}, envelope.Message)
	})
}

// A previewContext shows a message that the actor has not received yet.
type previewContext struct {
	actor.Context
	envelope *actor.MessageEnvelope
}

func (c previewContext) Message() any       { return c.envelope.Message }
func (c previewContext) Sender() *actor.PID { return c.envelope.Sender }

func (c previewContext) MessageHeader() actor.ReadonlyMessageHeader { return c.envelope.Header }

// GuardTimeout rejects a guarded message that has waited d for its lock, with
// [context.DeadlineExceeded]. The default, 0, sets no limit.
func GuardTimeout(d time.Duration) Option { return func(c *config) { c.timeout = d } }

// GuardBacklog sets how many guarded messages may wait in one actor, for one key
// and in all; further ones are rejected with [ErrBacklogFull]. The defaults are
// 100,000 and 1,000,000.
func GuardBacklog(perKey, total int) Option {
	return func(c *config) { c.perKey, c.total = perKey, total }
}

// Rejected answers a guarded or shared message that was not handled, or only up to
// a ReenterAfter. If the message has no sender, or one in another process, it
// becomes a dead letter instead.
type Rejected struct {
	Message any
	Err     error
}

func (r *Rejected) Error() string { return fmt.Sprintf("%T was not handled: %v", r.Message, r.Err) }

// Unwrap returns Err.
func (r *Rejected) Unwrap() error { return r.Err }

func (p *plugin) reject(envelope *actor.MessageEnvelope, err error) {
	if sender := envelope.Sender; sender != nil && isLocal(p.system, sender) {
		p.system.Root.Send(sender, &Rejected{envelope.Message, err})
	} else {
		p.system.DeadLetter.SendUserMessage(p.self, envelope)
	}
}

// A backlog counts an actor's waiting messages. Their order is kept by the lock
// actors' queues, in which each has a place of its own.
type backlog struct {
	perKey map[string]int
	total  int
}

func (b *backlog) add(key string, cfg *config) error {
	if b.total >= cfg.total || b.perKey[key] >= cfg.perKey {
		return fmt.Errorf("%w for %.200q", ErrBacklogFull, key)
	}
	if b.perKey == nil {
		b.perKey = map[string]int{}
	}
	b.perKey[key]++
	b.total++
	return nil
}

func (b *backlog) remove(key string) {
	b.total--
	if b.perKey[key]--; b.perKey[key] == 0 {
		delete(b.perKey, key)
	}
}

// keyOf returns the key that guards a message, if one does.
func (p *plugin) keyOf(envelope *actor.MessageEnvelope) (key string, guarded bool) {
	switch envelope.Message.(type) {
	case actor.SystemMessage, actor.AutoReceiveMessage, *actor.ReceiveTimeout, *Rejected, failure, *doorbell, *share:
		return "", false
	}
	for _, keyOf := range p.cfg.guards {
		if key, guarded = keyOf(p.ctx, envelope); guarded {
			break
		}
	}
	return key, guarded
}

// guard takes a message that is guarded, and reports whether it was. The hold
// that the message came with, if any, is shared.
func (p *plugin) guard(envelope *actor.MessageEnvelope, shared *Hold) bool {
	key, guarded := p.keyOf(envelope)
	if !guarded {
		return false
	}
	err := p.usable()
	if err == nil {
		err = p.backlog.add(key, p.cfg)
	}
	if err != nil {
		p.reject(envelope, err)
		return true
	}
	m := &guardedMessage{key: key, envelope: envelope}
	if shared != nil {
		m.request.outer = shared.request.reenter()
	}
	p.ask(&m.request, m, []string{key}, wait{timeout: p.cfg.timeout, under: shared})
	return true
}

type guardedMessage struct {
	request  request
	key      string
	envelope *actor.MessageEnvelope
}

func (m *guardedMessage) granted(hold *Hold) {
	hold.guarded = true
	hold.plugin.backlog.remove(m.key)
	hold.use(func() { hold.plugin.handle(m.envelope, hold) })
}

func (m *guardedMessage) failed(p *plugin, err error) {
	p.backlog.remove(m.key)
	p.reject(m.envelope, err)
}

func (m *guardedMessage) abandoned(p *plugin) { m.failed(p, ErrStopped) }
