package locking_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

// TestGuardChangesWhenAMessageRunsAndNeverWhether runs generated scripts on an actor
// without the plugin and on a guarded one, whose keys a rival keeps taking.
func TestGuardChangesWhenAMessageRunsAndNeverWhether(t *testing.T) {
	t.Parallel()
	for group := range 4 {
		t.Run(fmt.Sprint("group ", group), func(t *testing.T) {
			r := newRig(t)
			for seed := range uint64(30) {
				s := generate(uint64(group)*1000 + seed)
				plain, guarded := s.run(r, false), s.run(r, true)
				for _, topic := range slices.Concat(slices.Sorted(maps.Keys(plain)), slices.Sorted(maps.Keys(guarded))) {
					if !slices.Equal(plain[topic], guarded[topic]) {
						t.Fatalf("seed %d, %s:\nwithout a guard %v\nwith one        %v\n%+v", s.seed, topic, plain[topic], guarded[topic], s)
					}
				}
			}
			r.awaitFree(scriptKeys...)
		})
	}
}

var scriptKeys = []string{"a", "b", "c"}

// A script is rounds of messages, each sent while a rival has some of the keys.
type script struct {
	seed      uint64
	directive actor.Directive // for a panic
	bound     int
	rounds    []round
	ending    string
}

type round struct {
	busy     []string
	messages []any
	idle     bool // the round ends with a receive timeout
}

// An op is a message. It is guarded if it has keys.
type op struct {
	id      int
	keys    []string
	does    string
	request bool
}

// An acknowledgedOp is answered by Proto.Actor.
type acknowledgedOp struct{ op }

func (o acknowledgedOp) GetAutoResponse(actor.Context) any { return fmt.Sprint("acknowledged ", o.id) }

// A bundle is a batch, which is acknowledged too.
type bundle struct {
	acknowledgedOp
	ops []any
}

func (b bundle) GetMessages() []any { return b.ops }

func (o op) self() op { return o }

type anyOp interface{ self() op }

// Ops with keys are sent as these, which the guard matches.
type (
	guardedOp interface {
		anyOp
		guardMe()
	}
	keyedOp             struct{ op }
	keyedAcknowledgedOp struct{ acknowledgedOp }
)

func (keyedOp) guardMe()             {}
func (keyedAcknowledgedOp) guardMe() {}

func marked(message any) any {
	if o, ok := message.(op); ok && len(o.keys) > 0 {
		return keyedOp{o}
	} else if o, ok := message.(acknowledgedOp); ok && len(o.keys) > 0 {
		return keyedAcknowledgedOp{o}
	}
	return message
}

func generate(seed uint64) script {
	random, id := rand.New(rand.NewPCG(seed, 0)), 0
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	someKeys := func() (keys []string) {
		for _, i := range random.Perm(len(scriptKeys))[:random.IntN(3)] {
			keys = append(keys, scriptKeys[i])
		}
		return keys
	}
	newOp := func() op {
		id++
		return op{id, someKeys(), pick("respond", "respond", "respond", "panic", "stash", "continue", "forward"), random.IntN(4) > 0}
	}

	s := script{seed: seed, directive: actor.RestartDirective, ending: pick("poison", "poison", "stop", "idle")}
	if random.IntN(4) == 0 {
		s.directive = actor.ResumeDirective
	}
	if random.IntN(3) == 0 {
		s.bound = 4
	}
	for left := random.IntN(3); left >= 0; left-- {
		round := round{busy: someKeys(), idle: random.IntN(3) == 0}
		for range random.IntN(15) {
			switch o := newOp(); random.IntN(8) {
			case 0:
				o.does = "nothing"
				round.messages = append(round.messages, acknowledgedOp{o})
			case 1:
				first, second := newOp(), newOp()
				first.does, second.does, o.keys, o.does = "nothing", pick("nothing", "panic"), nil, "check"
				round.messages = append(round.messages, bundle{acknowledgedOp{o}, []any{first, second}})
			default:
				if o.does == "continue" && left == 0 && s.ending == "poison" {
					o.does = "respond" // without a guard, the continuation races the stop
				}
				round.messages = append(round.messages, o)
			}
		}
		s.rounds = append(s.rounds, round)
	}
	return s
}

// A record is what happened in one run, by topic. Order counts only within a topic.
type record struct {
	mu     sync.Mutex
	topics map[string][]string
}

func (r *record) note(topic string, what ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.topics[topic] = append(r.topics[topic], fmt.Sprint(what...))
}

func (r *record) count(topic string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.topics[topic])
}

// A run is a script's actor, its supervisor, and the sender of its requests.
type run struct {
	record
	script
	*rig
	guarded bool
	pending sync.WaitGroup // messages that are not finished
	stashed map[int]bool
	id      int // of the last message that is not in the script
	idle    chan struct{}
}

func (u *run) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case anyOp:
		u.handle(ctx, message.self())
	case time.Duration:
		ctx.SetReceiveTimeout(message)
	case *actor.ReceiveTimeout:
		u.note("lifecycle", "idle after ", u.count("order of a"))
		u.idle <- struct{}{}
	case *actor.Stopping, *actor.Stopped:
		u.note("lifecycle", fmt.Sprintf("%T", message))
	case *actor.Restarting:
		u.note("restarts")
	}
}

func (u *run) handle(ctx actor.Context, o op) {
	if u.guarded && len(o.keys) > 0 {
		u.is(locking.Context(ctx).Err(), nil)
	}
	u.note(fmt.Sprint("handling of ", o.id), "has a sender: ", ctx.Sender() != nil, ", header: ", ctx.MessageHeader() != nil && ctx.MessageHeader().Get("id") != "")
	for _, key := range o.keys {
		u.note("order of "+key, o.id)
	}
	if len(o.keys) == 0 && o.does != "check" {
		u.note("order of the unguarded", o.id)
	}
	switch {
	case o.does == "stash" && !u.stashed[o.id] && u.directive == actor.RestartDirective:
		u.stashed[o.id] = true
		ctx.Stash()
		crash(ctx)
	case o.does == "continue":
		ctx.ReenterAfter(actor.NewFuture(u.system, time.Millisecond), func(any, error) {
			defer u.pending.Done()
			ctx.Respond(fmt.Sprint("continued ", o.id))
		})
		return
	}
	defer u.pending.Done()
	switch o.does {
	case "respond":
		ctx.Respond(fmt.Sprint("handled ", o.id))
	case "forward":
		ctx.Forward(u.system.NewLocalPID("nobody"))
	case "panic":
		crash(ctx)
	case "check":
		u.note(fmt.Sprint("batch ", o.id), u.count(fmt.Sprint("handling of ", o.id+1)), u.count(fmt.Sprint("handling of ", o.id+2)))
	}
}

func (u *run) HandleFailure(_ *actor.ActorSystem, supervisor actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, _, message any) {
	u.note(fmt.Sprintf("failure on %T of %v", message, actor.UnwrapEnvelopeMessage(message)))
	if u.directive == actor.RestartDirective {
		supervisor.RestartChildren(child)
	} else {
		supervisor.ResumeChildren(child)
	}
}

// An asker notes the responses to one request.
type asker struct {
	actor.Process
	*run
	id int
}

func (a asker) SendUserMessage(_ *actor.PID, message any) {
	response := actor.UnwrapEnvelopeMessage(message)
	if _, dead := response.(*actor.DeadLetterResponse); dead {
		response = "dead letter"
	}
	a.note(fmt.Sprint("response to ", a.id), response)
}

func (s script) run(r *rig, guarded bool) map[string][]string {
	u := &run{topics: map[string][]string{}, script: s, rig: r, guarded: guarded, stashed: map[int]bool{}, idle: make(chan struct{}, 10)}
	props := actor.PropsFromFunc(u.Receive, actor.WithGuardian(u))
	if guarded {
		byKeys := locking.GuardAll(func(o guardedOp) []string { return o.self().keys })
		props.Configure(locking.Plugin(r.locks, byKeys))
	}
	if s.bound > 0 {
		props.Configure(actor.WithMailbox(actor.Bounded(s.bound)))
	}
	pid := r.system.Root.Spawn(props)
	defer r.system.EventStream.Unsubscribe(r.system.EventStream.Subscribe(func(event any) {
		if letter, ok := event.(*actor.DeadLetterEvent); ok {
			if o, ok := letter.Message.(anyOp); ok {
				u.note(fmt.Sprint("dead letter ", o.self().id))
			}
		}
	}))

	for i, round := range s.rounds {
		for _, key := range round.busy {
			time.AfterFunc(15*time.Millisecond, r.occupy(key))
		}
		for _, message := range round.messages {
			u.send(pid, message)
		}
		last := i == len(s.rounds)-1
		if last && s.ending == "poison" {
			break
		}
		if round.idle || last && s.ending == "idle" {
			u.awaitIdle(pid)
		}
		u.awaitFinished()
	}
	if s.ending == "stop" {
		r.is(r.system.Root.RequestFuture(pid, &actor.Touch{}, redistest.Patience).Wait(), nil)
		r.is(r.system.Root.StopFuture(pid).Wait(), nil)
	} else {
		r.is(r.system.Root.PoisonFuture(pid).Wait(), nil)
	}
	u.awaitFinished()
	u.send(pid, op{id: u.id - 1, keys: scriptKeys, request: true})
	return u.topics
}

func (u *run) send(pid *actor.PID, message any) {
	o := message.(anyOp).self()
	u.pending.Add(1)
	switch m := message.(type) {
	case bundle:
		u.pending.Add(len(m.ops))
		message = bundle{m.acknowledgedOp, []any{marked(m.ops[0]), marked(m.ops[1])}}
	default:
		message = marked(message)
	}
	if o.request {
		sender, _ := u.system.ProcessRegistry.Add(asker{u.system.DeadLetter, u, o.id}, fmt.Sprint(pid.Id, "/", o.id))
		envelope := &actor.MessageEnvelope{Message: message, Sender: sender}
		envelope.SetHeader("id", fmt.Sprint(o.id))
		message = envelope
	}
	u.system.Root.Send(pid, message)
}

// awaitIdle sets a receive timeout that is shorter than the rival's hold. It must not fire before the last handler.
func (u *run) awaitIdle(pid *actor.PID) {
	// Proto.Actor's timer races with the actor, so nothing else may be going on when it fires.
	u.awaitFinished()
	u.is(u.system.Root.RequestFuture(pid, &actor.Touch{}, redistest.Patience).Wait(), nil)
	time.AfterFunc(40*time.Millisecond, u.occupy("a"))
	u.id--
	u.send(pid, op{id: u.id, keys: []string{"a"}, does: "nothing"})
	u.system.Root.Send(pid, 5*time.Millisecond)
	redistest.Receive(u, "the receive timeout", u.idle)
}

func (u *run) awaitFinished() {
	finished := make(chan struct{})
	go func() {
		u.pending.Wait()
		close(finished)
	}()
	redistest.Receive(u, fmt.Sprint("every message of seed ", u.seed, " to be handled"), finished)
}
