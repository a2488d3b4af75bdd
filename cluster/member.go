package cluster

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster/internal/transport"
)

// A member is the lock's protocol on one Redis: the Store's only one, or one of a quorum's.
type member struct {
	store *Store
	redis *transport.Deployment

	suitable  atomic.Bool // it has passed checkSuitable
	slotted   atomic.Bool // it has said that a script takes only one slot
	duplicate atomic.Bool // another member is the same server, and that has been logged
	overload  overload

	mu        sync.Mutex
	histories map[uint16]*history // by home slot
}

func newMember(open context.Context, s *Store, client redis.UniversalClient) (m *member, err error) {
	m = &member{store: s, histories: map[uint16]*history{}}
	m.redis, err = transport.NewDeployment(open, client, transport.Config{
		Replicas: s.cfg.Replicas,
		// A quorum moves on without its slowest member, whose calls must not overtake each other.
		Ordered:       s.quorum != nil,
		WatchEviction: !s.cfg.AcceptDataLoss,
		ReplicasKey:   s.keys.replicas,
		Channel:       s.keys.channelPrefix() + s.self.ID,
		Logger:        s.cfg.Logger,
		Handler:       dispatcher{m},
	})
	return m, err
}

func (m *member) send(call *Call) {
	r := &call.request
	r.Sender, r.Deadline, r.Patient = (*sentCall)(call), cmp.Or(call.MayWaitUntil, call.Deadline), call.MayWaitUntil != 0
	r.Urgent = call.Renew != "" && call.restore == restoreNothing && !r.Patient
	m.redis.Send(r)
}

// sendOwn sends a call of the quorum's own, about the same lock as another.
func (m *member) sendOwn(about, call *Call, receiver Receiver) {
	call.Name, call.request.Key, call.slot = about.Name, about.request.Key, about.slot
	call.receiver, call.Unanswered = receiver, true
	m.send(call)
}

// The first byte of a message; the lock's key follows.
const (
	freedMessage     = 'w'
	brokenMessage    = 'b'
	contendedMessage = 'c'
)

// The methods below, and Exchange, implement [transport.Handler].

func (m *member) Heard(node *transport.Node, message string) {
	if message == "" {
		return
	}
	kind, key := message[0], message[1:]
	switch name, isLock := m.store.keys.name(key); {
	case !isLock || !node.Serves(key): // one copy is enough
	case kind == freedMessage:
		m.store.cfg.Listener.Freed(name)
	case kind == brokenMessage:
		m.store.cfg.Listener.Broken(name)
	case kind == contendedMessage:
		m.store.cfg.Listener.Contended(name)
	}
}

func (m *member) Subscribed()  { m.store.cfg.Listener.Subscribed() }
func (m *member) Interrupted() { m.store.cfg.Listener.Interrupted() }
func (m *member) InUse() bool  { return m.store.cfg.Listener.InUse() }
