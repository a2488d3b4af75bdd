package singleton

import (
	"context"
	"encoding/hex"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/actorlock/actorlock/actor/internal/protoactor"
	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/lockactor"
)

// MaxBuffered is how many messages a candidate keeps while it has no leader to forward them to.
const MaxBuffered = 10_000

const (
	searchInterval = 100 * time.Millisecond
	answerTimeout  = time.Second
)

// A forwarder is the part of a candidate that gets messages to the leader.
//
// The lock names its holder's address, and there the leader keeps an entrance under a
// known name for as long as its child runs. Messages go only to an entrance that has
// answered since they arrived, so they wait out a leader that is stopping or has crashed.
type forwarder struct {
	id         string     // of the Locker
	entrance   *actor.PID // this candidate's, while it leads
	leader     *actor.PID // the entrance that answered last
	buffer     []*actor.MessageEnvelope
	search     *search
	leaderless bool // the search has looked once, in vain
}

func (c *candidate) advertise(ctx actor.Context) {
	c.id = c.locks.Plug().Advertise(remoteAddress(ctx.ActorSystem()))
}

func remoteAddress(system *actor.ActorSystem) string {
	if address := system.Address(); address != protoactor.NoAddress {
		return address
	}
	return ""
}

// entranceName is in hex, since a key need not be UTF-8 and a PID must be.
func entranceName(lockerID, key string) string {
	return "singleton-" + lockerID + "-" + hex.EncodeToString([]byte(key))
}

// An entrance is an [actor.Process] that passes messages to a candidate, and answers a Touch itself.
type entrance struct {
	actor.Process // the dead letters', for system messages
	root          *actor.RootContext
	candidate     *actor.PID
}

func (e entrance) SendUserMessage(self *actor.PID, message any) {
	if _, content, sender := actor.UnwrapEnvelope(message); isTouch(content) {
		e.root.Send(sender, &actor.Touched{Who: self})
	} else {
		e.root.Send(e.candidate, message)
	}
}

func isTouch(message any) bool {
	_, ok := message.(*actor.Touch)
	return ok
}

func (c *candidate) openEntrance(ctx actor.Context) {
	system := ctx.ActorSystem()
	c.entrance = system.NewLocalPID(entranceName(c.id, c.key))
	// A deposed candidate of this process may not have closed its own yet.
	system.ProcessRegistry.Remove(c.entrance)
	system.ProcessRegistry.Add(entrance{system.DeadLetter, system.Root, ctx.Self()}, c.entrance.Id)
	c.endSearch()
}

func (c *candidate) closeEntrance(ctx actor.Context) {
	if c.entrance == nil {
		return
	}
	registry := ctx.ActorSystem().ProcessRegistry
	process, _ := registry.GetLocal(c.entrance.Id)
	if e, ok := process.(entrance); ok && e.candidate == ctx.Self() {
		registry.Remove(c.entrance)
	}
	c.entrance = nil
}

func (c *candidate) forward(ctx actor.Context) {
	if c.leads() {
		ctx.Forward(c.child)
		return
	}
	envelope := &actor.MessageEnvelope{Message: ctx.Message(), Sender: ctx.Sender()}
	if header := ctx.MessageHeader(); header != nil {
		envelope.Header = header.ToMap()
	}
	if c.retiring || c.leaderless && len(c.buffer) >= MaxBuffered {
		ctx.ActorSystem().DeadLetter.SendUserMessage(ctx.Self(), envelope)
		return
	}
	c.buffer = append(c.buffer, envelope)
	c.beginSearch(ctx)
}

// flush sends on the first n buffered messages, which become dead letters if to is nil.
func (c *candidate) flush(ctx actor.Context, n int, to *actor.PID) {
	system := ctx.ActorSystem()
	for i, envelope := range c.buffer[:n] {
		if _, travels := envelope.Message.(proto.Message); to != nil && (travels || protoactor.IsLocal(system, to)) {
			ctx.Send(to, envelope)
		} else {
			system.DeadLetter.SendUserMessage(ctx.Self(), envelope)
		}
		c.buffer[i] = nil
	}
	c.buffer = c.buffer[n:]
}

// A search looks for the leader on a goroutine, and then comes to the candidate as a message.
type search struct {
	system  *actor.ActorSystem
	locks   plug.Locker
	key, id string
	cancel  context.CancelFunc

	messages int        // that were buffered when it began
	leader   *actor.PID // at first the last one known; in the end nil if it is out of reach
}

func (*search) IgnoreDeadLetterLogging() {}

// noLeader says that a search goes on.
type noLeader struct{ *search }

func (c *candidate) newSearch(ctx actor.Context) *search {
	return &search{system: ctx.ActorSystem(), locks: c.locks.Plug(), key: c.key, id: c.id, messages: len(c.buffer), leader: c.leader}
}

func (c *candidate) beginSearch(ctx actor.Context) {
	if c.search != nil || len(c.buffer) == 0 {
		return
	}
	searching, cancel := context.WithCancel(context.Background())
	s, self := c.newSearch(ctx), ctx.Self()
	c.search, s.cancel = s, cancel
	go func() {
		s.leader = s.run(searching, func() { s.system.Root.Send(self, noLeader{s}) })
		s.system.Root.Send(self, s)
	}()
}

func (c *candidate) endSearch() {
	if c.search != nil {
		c.search.cancel()
		c.search, c.leaderless = nil, false
	}
}

func (c *candidate) found(ctx actor.Context, s *search) {
	if s != c.search {
		return
	}
	c.endSearch()
	c.leader = s.leader
	c.flush(ctx, min(s.messages, len(c.buffer)), s.leader)
	c.beginSearch(ctx)
}

// foundNone applies the bound, which a burst for a live leader must not meet.
func (c *candidate) foundNone(ctx actor.Context, s *search) {
	if s != c.search {
		return
	}
	if c.leaderless = true; len(c.buffer) > MaxBuffered {
		for _, envelope := range c.buffer[MaxBuffered:] {
			ctx.ActorSystem().DeadLetter.SendUserMessage(ctx.Self(), envelope)
		}
		c.buffer = slices.Clone(c.buffer[:MaxBuffered])
	}
}

// flushLast looks once more for a leader, so that stopping a standby loses no messages.
func (c *candidate) flushLast(ctx actor.Context) {
	var leader *actor.PID
	if c.endSearch(); len(c.buffer) > 0 {
		once, cancel := context.WithCancel(context.Background())
		defer cancel()
		leader = c.newSearch(ctx).run(once, cancel)
	}
	c.flush(ctx, len(c.buffer), leader)
}

// run returns the leader's entrance, or nil if there is no way to it. If its first
// look finds no leader, it calls none and waits for one.
func (s *search) run(ctx context.Context, none func()) *actor.PID {
	none = sync.OnceFunc(none)
	if s.leader != nil {
		if leader := s.touch(ctx, s.leader.Address, s.leader.Id); leader != nil {
			return leader
		}
	}
	pause := func() {
		none()
		select {
		case <-ctx.Done():
		case <-time.After(searchInterval):
		}
	}
	for warned := false; ctx.Err() == nil; pause() {
		asking, cancel := context.WithTimeout(ctx, answerTimeout)
		address, id, err := s.locks.Holder(asking, s.key)
		cancel()
		switch {
		case errors.Is(err, lockactor.ErrClosed):
			return nil
		case err != nil && ctx.Err() == nil && !warned:
			warned = true
			s.locks.Logger().Warn("singleton: the leader cannot be found", slog.String("key", s.key), slog.Any("error", err))
		}
		switch {
		case err != nil || id == "":
			continue
		case id == s.id:
			address = s.system.Address()
		case address == "" || remoteAddress(s.system) == "":
			return nil
		}
		if leader := s.touch(ctx, address, entranceName(id, s.key)); leader != nil {
			return leader
		}
	}
	return nil
}

// touch returns the entrance if it answers. It makes a new PID, since an old one remembers a closed entrance.
func (s *search) touch(ctx context.Context, address, name string) *actor.PID {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	pid := actor.NewPID(address, name)
	if _, err := locking.Ask[*actor.Touched](ctx, s.system.Root, pid, &actor.Touch{}); err != nil {
		return nil
	}
	return pid
}
