package mailbox

import (
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/extensions"
)

// This file has all that lock actors and renewers assume about Proto.Actor
// beyond its documentation. protoactor_test.go checks each assumption.

// Unmetered returns a root context in system whose actors stay out of the
// system's metrics, which call the user's provider and can keep stopped actors in memory.
func Unmetered(system *actor.ActorSystem) *actor.RootContext {
	unmetered, cfg := *system, *system.Config
	cfg.MetricsProvider = nil
	unmetered.Config, unmetered.Extensions = &cfg, extensions.NewExtensions()
	return actor.NewRootContext(&unmetered, nil)
}

// spawned numbers the actors, since versions of Proto.Actor spell their own counter differently.
var spawned atomic.Uint64

// A spawner lends one Props to many actors, since Props take as much memory as the
// rest of an actor. Proto.Actor calls their producers only to spawn and to restart.
type spawner struct {
	props   *actor.Props
	actor   actor.Actor
	mailbox *Inline
}

var spawners = sync.Pool{New: func() any {
	s := new(spawner)
	s.props = actor.PropsFromProducer(func() actor.Actor { return s.actor }, actor.WithMailbox(func() actor.Mailbox { return s.mailbox }))
	return s
}}

// Spawn starts a with m as its mailbox. A parent actor supervises a and hears of
// its end, but must stop it itself: parent.Spawn would see to that at the price
// of 600 bytes that stay in the parent for good.
func (m *Inline) Spawn(parent actor.SpawnerContext, a actor.Actor) *actor.PID {
	s := spawners.Get().(*spawner)
	s.actor, s.mailbox = a, m
	name := strconv.AppendUint(append(make([]byte, 0, 24), "$actorlock"...), spawned.Add(1), 36)
	pid, _ := actor.DefaultSpawner(parent.ActorSystem(), string(name), s.props, parent) // the name is new
	s.actor, s.mailbox = nil, nil
	spawners.Put(s)
	return pid
}

// PostSystemMessage implements [actor.Mailbox]. After a failure the actor just goes
// on: it is not suspended, resumed or restarted.
func (m *Inline) PostSystemMessage(message any) {
	switch message.(type) {
	case actor.MailboxMessage, *actor.Restart:
	default:
		m.post(letter{message: message, system: true})
	}
}
