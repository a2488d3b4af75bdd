// Package cluster is what processes share: the lock's protocol on one Redis
// server, Sentinel, Redis Cluster or a quorum of independent servers.
//
// It knows nothing of actors, and applications need not import it: its API
// serves package lockactor and changes with it.
//
// A [Call] goes from the [Store] to its one member, or through the quorum to
// several. The member's transport finds the server and gathers calls into a
// pipeline, in which each runs as one step of a script in lua/.
package cluster

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster/internal/transport"
)

// DetectReplicas as [Config.Replicas] waits for the replicas that the primary reports.
const DetectReplicas = transport.DetectReplicas

// Config holds a Store's settings. It has no defaults.
type Config struct {
	Prefix   string
	Fair     bool
	Replicas int // how many at least must acknowledge a grant or a renewal
	// AcceptDataLoss grants locks even when Redis has lost data or is evicting.
	AcceptDataLoss bool
	Label          string
	Logger         *slog.Logger // it must not block or panic
	Listener       Listener
}

// A Listener hears hints from Redis. Any of them may be lost or repeated.
// Its methods must not block.
type Listener interface {
	// Freed says that a lock which this process waits for is worth asking for.
	Freed(name string)
	// Broken says that a lock which this process holds was broken by force.
	Broken(name string)
	// Gone says that a lock which this process holds is missing on a majority of a quorum's members.
	Gone(name string)
	// Contended says that another process has begun to wait for a lock which this one reads under.
	Contended(name string)
	// Subscribed says that hints arrive from now on: earlier ones were missed.
	Subscribed()
	// Interrupted says that a server may have restarted or been replaced.
	Interrupted()
	// InUse reports whether any lock is held or waited for, so that hints are wanted.
	InUse() bool
}

// A Store is one process's access to the locks in Redis.
type Store struct {
	cfg    Config
	keys   keyspace
	self   Process
	holder atomic.Pointer[string] // how this process appears in tokens

	// The scripts' arguments that never change, boxed once.
	waiter, id any

	members []*member
	quorum  *quorum // nil with a single member
	close   context.CancelFunc
}

// Open returns a Store on one server, Sentinel or Redis Cluster. It does no I/O.
func Open(client redis.UniversalClient, cfg Config) (*Store, error) {
	return open([]redis.UniversalClient{client}, cfg, false)
}

func open(clients []redis.UniversalClient, cfg Config, isQuorum bool) (*Store, error) {
	keys, err := newKeyspace(cfg.Prefix)
	if err != nil {
		return nil, err
	}
	s := &Store{cfg: cfg, keys: keys, self: thisProcess(cfg.Label)}
	s.waiter, s.id = s.self.encode(), s.Advertise("")
	if isQuorum {
		s.quorum = &quorum{store: s}
	}
	var open context.Context
	open, s.close = context.WithCancel(context.Background())
	for _, client := range clients {
		m, err := newMember(open, s, client)
		if err != nil {
			return nil, err
		}
		s.members = append(s.members, m)
	}
	return s, nil
}

// Send starts call and returns at once. The receiver gets the call back exactly
// once, on another goroutine, with its Reply filled in.
func (s *Store) Send(call *Call, receiver Receiver) {
	call.store, call.receiver = s, receiver
	call.request.Key = s.keys.lock(call.Name)
	call.slot = transport.SlotOf(call.request.Key)
	if s.quorum != nil {
		s.quorum.send(call)
	} else {
		s.members[0].send(call)
	}
}

// Close ends the Store's connections and idle goroutines, but not the clients it
// was given. Calls still work afterwards, so that a late release is not lost.
func (s *Store) Close() { s.close() }

// Misconfigured reports whether err comes from configuration, such as a wrong
// password or missing rights, rather than from an outage.
func Misconfigured(err error) bool { return transport.Refused(err) }
