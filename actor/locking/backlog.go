package locking

import (
	"container/heap"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/lockactor"
)

// A backlog is an actor's guarded messages that have not started. Each key has a
// queue. A message is due when it is first in all of its queues, and due messages
// ask for their keys oldest first, as far ahead as the window allows.
type backlog struct {
	plugin   *plugin
	messages list.List[guarded] // all of them, oldest first
	queues   map[string]*queue
	byOrigin map[originKey]*queue
	spare    *queue
	due      dueMessages
	window   window
	arrivals uint64
	standby  *reservation // the actor does nothing else until this is answered; see reservation.go

	// After a restart, stashed messages go before those that were waiting.
	stashComes bool
	setAside   []*guarded
}

// A guarded is a message in the backlog.
type guarded struct {
	plugin *plugin
	arrival
	envelope *actor.MessageEnvelope
	kind     reflect.Type // of the message, which later middleware may replace
	keys     keys
	locks    plug.Locker
	share    *Hold // that it came with, or nil
	overtake bool  // earlier messages may be waiting for that share, so it must not wait for them
	reenters bool  // the share has all of its keys

	node     list.Node[guarded]
	number   uint64
	places   []place
	behind   int // in how many of its queues it is not first
	dueIndex int // in the heap of due messages, from 1
	timeout  time.Duration
	timer    *time.Timer
	attempts

	onePlace [1]place // spares most messages an allocation
}

// A queue is the messages for one key. Those that came with shares of one hold
// also have a queue of their own, which keeps their order when they overtake.
type queue struct {
	originKey
	several int // how many of its messages have other keys too
	places  list.List[place]
	queueClock
}

type originKey struct {
	key    string
	origin plug.Hold // nil in the key's common queue
}

type place struct {
	node    list.Node[place]
	message *guarded
	queue   *queue
	since   clock.Time // by the queue's clock
}

func (b *backlog) init(p *plugin) { b.plugin, b.window.size = p, firstWindow }

func (b *backlog) len() int { return b.messages.Len() }

func (p *plugin) newGuarded(envelope *actor.MessageEnvelope, keys keys, locks *lockactor.Locker) *guarded {
	m := &guarded{plugin: p, arrival: p.mailbox.arrival, envelope: envelope, keys: keys, locks: locks.Plug(), timeout: p.cfg.timeout}
	m.kind = reflect.TypeOf(envelope.Message)
	if limit := m.locks.MaxWait(); limit > 0 && (m.timeout == 0 || limit < m.timeout) {
		m.timeout = limit // the Locker bounds only the wait of a queue's first message
	}
	if share := p.current; share != nil && share.use() {
		m.share, m.reenters = share, true
		for _, key := range m.keys.all() {
			_, owned := lockactor.Fence(share.Context(), key)
			q := p.backlog.queues[key]
			m.overtake = m.overtake || owned || q != nil && q.several > 0
			m.reenters = m.reenters && owned
		}
	}
	m.batch.add()
	return m
}

// asSent returns the message as the mailbox had it.
func (m *guarded) asSent() any {
	if m.bare {
		return m.envelope.Message
	}
	return m.envelope
}

// admit adds a new message, or rejects it.
func (b *backlog) admit(m *guarded) {
	if m.late {
		m.reject(ErrStopped)
		return
	}
	cfg := b.plugin.cfg
	for _, key := range m.keys.all() {
		if q := b.queues[key]; b.len() >= cfg.total || q != nil && q.places.Len() >= cfg.perKey {
			m.reject(fmt.Errorf("%w for %.200q", ErrBacklogFull, key))
			return
		}
	}
	if b.stashComes {
		b.stashComes, b.setAside = false, b.removeAll()
	}
	b.add(m)
	b.askAhead()
}

func (b *backlog) endStash() {
	if b.stashComes = false; b.setAside == nil {
		return
	}
	for _, m := range b.setAside {
		b.add(m)
	}
	b.setAside = nil
	b.askAhead()
}

func (b *backlog) add(m *guarded) {
	b.arrivals++
	b.messages.Push(&m.node, m)
	keys := m.keys.all()
	m.number, m.behind, m.places = b.arrivals, 0, m.onePlace[:0]
	for _, key := range keys {
		if !m.overtake {
			m.places = append(m.places, place{queue: b.commonQueue(key)})
		}
		if m.share != nil {
			m.places = append(m.places, place{queue: b.originQueue(originKey{key, m.share.origin})})
		}
	}
	for i := range m.places {
		place := &m.places[i]
		q := place.queue
		if q.places.Len() > 0 {
			m.behind++
		}
		if len(keys) > 1 {
			q.several++
		}
		place.message = m
		if q.places.Push(&place.node, place); m.timeout > 0 {
			place.since = q.now()
		}
	}
	if m.timeout > 0 {
		m.timer = b.plugin.inbox.postAfter(m.timeout, (*expiry)(m))
	}
	if m.behind == 0 {
		b.makeDue(m)
	}
}

func (b *backlog) commonQueue(key string) *queue {
	q := b.queues[key]
	if q == nil {
		if q, b.spare = b.spare, nil; q == nil {
			q = new(queue)
		}
		if b.queues == nil {
			b.queues = map[string]*queue{}
		}
		*q, b.queues[key] = queue{key: key}, q
	}
	return q
}

func (b *backlog) originQueue(key originKey) *queue {
	if b.byOrigin == nil {
		b.byOrigin = map[originKey]*queue{}
	}
	if b.byOrigin[key] == nil {
		b.byOrigin[key] = &queue{originKey: key}
	}
	return b.byOrigin[key]
}

// remove takes m out. The caller must then call askAhead.
func (b *backlog) remove(m *guarded) {
	b.messages.Remove(&m.node)
	if m.timer != nil {
		m.timer.Stop()
	}
	if m.dueIndex > 0 {
		heap.Remove(&b.due, m.dueIndex-1)
		m.startClocks(clock.Now())
	}
	for i := range m.places {
		place := &m.places[i]
		q := place.queue
		wasFirst := q.places.First() == place
		if q.places.Remove(&place.node); len(m.keys.several) > 1 {
			q.several--
		}
		switch next := q.places.First(); {
		case next == nil && q.origin != nil:
			delete(b.byOrigin, q.originKey)
		case next == nil:
			delete(b.queues, q.key)
			b.spare = q
		case wasFirst:
			if next.message.behind--; next.message.behind == 0 {
				b.makeDue(next.message)
			}
		}
	}
	m.places = nil
}

func (b *backlog) removeAll() []*guarded {
	all := slices.Collect(b.messages.All)
	for _, m := range slices.Backward(all) { // so that none becomes due
		m.withdraw()
		b.remove(m)
	}
	return all
}

func (b *backlog) rejectAll(err error) {
	for _, m := range b.removeAll() {
		m.reject(err)
	}
}

// drop rejects a message that is in the backlog.
func (b *backlog) drop(m *guarded, err error) {
	m.withdraw()
	b.remove(m)
	m.reject(err)
}

func (b *backlog) makeDue(m *guarded) {
	if m.reenters || len(b.due) == 0 && b.window.hasRoom() {
		m.ask()
		return
	}
	m.stopClocks(clock.Now())
	heap.Push(&b.due, m)
}

// askAhead asks for the keys of as many due messages as the window has room for.
func (b *backlog) askAhead() {
	for len(b.due) > 0 && b.window.hasRoom() {
		m := heap.Pop(&b.due).(*guarded)
		m.startClocks(clock.Now())
		m.ask()
	}
	if len(b.due) > 0 {
		b.watchWindow()
	}
}

// reject answers a message that is not in the backlog.
func (m *guarded) reject(err error) {
	m.share.finishUse()
	m.batch.fail(err)
	m.batch.done()
	m.plugin.reject(m.envelope, err)
}

// dueMessages implements [heap.Interface], with the oldest message on top.
type dueMessages []*guarded

func (d dueMessages) Len() int           { return len(d) }
func (d dueMessages) Less(i, j int) bool { return d[i].number < d[j].number }

func (d dueMessages) Swap(i, j int) {
	d[i], d[j] = d[j], d[i]
	d[i].dueIndex, d[j].dueIndex = i+1, j+1
}

func (d *dueMessages) Push(x any) {
	*d = append(*d, x.(*guarded))
	x.(*guarded).dueIndex = len(*d)
}

func (d *dueMessages) Pop() any {
	last := len(*d) - 1
	m := (*d)[last]
	(*d)[last], m.dueIndex = nil, 0
	*d = (*d)[:last]
	return m
}
