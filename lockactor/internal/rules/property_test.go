package rules_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

// TestMain sets defaults, which -rapid.seed and the like override.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.steps": "80", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// A trial drives a world with generated events and checks the guarantees after each.
type trial struct {
	*world
	t        *rapid.T
	redis    *server
	modes    []int64         // the limits that callers use
	replies  []*cluster.Call // on their way back
	released map[cluster.Token]bool
	lastTurn int  // index of the last waiter admitted
	wiped    bool // Redis has lost data, so exclusion is beyond us
	closed   bool
	draining bool

	previous              *caller       // the last owner
	writerFence, anyFence int64         // the highest
	token                 cluster.Token // the last that was granted
	owned                 cluster.Token // the last that had an owner
	lastCall              *cluster.Call
	replying              bool // with a grant
	granted, turnEnds     clock.Time
}

func TestGeneratedHistoriesKeepTheGuarantees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := &trial{world: newWorld(), t: t, redis: &server{entries: map[cluster.Token]*entry{}}, released: map[cluster.Token]bool{}}
		x.limits.MaxWaiters = 6
		x.modes = rapid.SampledFrom([][]int64{{0}, {0, cluster.Readers}, {3}, {3, 3, 0}, {0, cluster.Readers, 2, 3}}).Draw(t, "modes")
		x.changeTerms()
		x.onAdmit, x.onSend = x.checkAdmission, x.checkCall

		t.Repeat(map[string]func(*rapid.T){
			"":          func(*rapid.T) { x.check() },
			"lock":      func(t *rapid.T) { x.claim(x.name(), rules.Claim{Nested: rapid.Bool().Draw(t, "nested")}) },
			"try":       func(*rapid.T) { x.try(x.name()) },
			"re-enter":  func(*rapid.T) { x.reenterInSomeMode() },
			"cancel":    func(*rapid.T) { x.unlock(x.pick(func(c *caller) bool { return !c.unlocked })) },
			"unlock":    func(*rapid.T) { x.unlock(x.pick(x.holds)) },
			"release":   func(*rapid.T) { x.release(x.pick(x.holds)) },
			"reuse":     func(*rapid.T) { x.reuse() },
			"run":       func(*rapid.T) { x.run(x.take(&x.calls)) },
			"reply":     func(*rapid.T) { x.deliver(x.take(&x.replies)) },
			"exchange":  func(*rapid.T) { x.exchange() },
			"fail":      func(*rapid.T) { x.fail() },
			"renew":     func(*rapid.T) { x.sendRenewal() },
			"wake":      func(*rapid.T) { x.Wake(x.now) },
			"verify":    func(*rapid.T) { x.VerifyLease(x.now) },
			"start":     func(*rapid.T) { x.start(x.pick(x.holds)) },
			"terms":     func(*rapid.T) { x.changeTerms() },
			"pass":      func(*rapid.T) { x.pass(x.duration()) },
			"rest":      func(*rapid.T) { x.rest() },
			"contended": func(*rapid.T) { x.contended() },
			"rare":      func(*rapid.T) { x.rare() },
		})
		x.settle()
	})
}

func (x *trial) name() string { return fmt.Sprint("c", len(x.callers)) }

func (x *trial) holds(c *caller) bool { return slices.Contains(x.owners, c.owner) && !c.unlocked }

func (x *trial) duration() time.Duration {
	return rapid.SampledFrom([]time.Duration{time.Microsecond, turn, 20 * time.Millisecond, ttl / 3, ttl * 4 / 5, ttl}).Draw(x.t, "duration")
}

func (x *trial) changeTerms() {
	x.terms = rules.Terms{
		TTL:     rapid.SampledFrom([]time.Duration{ttl, ttl, ttl / 2, 10 * ttl}).Draw(x.t, "ttl"),
		MinHold: rapid.SampledFrom([]time.Duration{0, 0, turn / 2, ttl / 2}).Draw(x.t, "minHold"),
		MaxHold: rapid.SampledFrom([]time.Duration{0, 0, ttl / 2, 2 * ttl}).Draw(x.t, "maxHold"),
		Limit:   rapid.SampledFrom(x.modes).Draw(x.t, "limit"),
	}
	x.terms.Weight = rapid.Int64Range(1, max(x.terms.Limit, 1)).Draw(x.t, "weight")
}

func (x *trial) reenterInSomeMode() {
	owner := x.pick(func(c *caller) bool { return c.owner != nil }).owner
	x.changeTerms()
	anyMode := rapid.IntRange(0, 3).Draw(x.t, "anyMode") == 0
	limit, live := x.terms.Limit, slices.Contains(x.owners, owner) && !x.closed
	allowed := anyMode || owner.isWriter() || limit == cmp.Or(owner.terms.Limit, cluster.Readers)
	c := x.claim(x.name(), rules.Claim{Owner: &owner.Claim, AnyMode: anyMode})
	x.require(c.answers == 1, "a re-entry waits")
	x.require((c.owner != nil) == (live && allowed), "a re-entry got the wrong answer")
}

// reuse is a caller that comes back for the key at once.
func (x *trial) reuse() {
	for range rapid.IntRange(1, 3).Draw(x.t, "times") {
		c := x.lock(x.name())
		x.exchange()
		x.exchange()
		x.release(c)
		x.check()
	}
}

func (x *trial) contended() {
	if x.Limit() == cluster.Readers {
		x.turnEnds = 0
	}
	x.Contended(x.now)
}

func (x *trial) pick(wanted func(*caller) bool) *caller {
	callers := slices.DeleteFunc(slices.Clone(x.callers), func(c *caller) bool { return !wanted(c) })
	return callers[x.index(len(callers))]
}

func (x *trial) take(calls *[]*cluster.Call) *cluster.Call {
	i := x.index(len(*calls))
	call := (*calls)[i]
	*calls = slices.Delete(*calls, i, i+1)
	return call
}

func (x *trial) index(n int) int {
	if n == 0 {
		x.t.Skip()
	}
	return rapid.IntRange(0, n-1).Draw(x.t, "index")
}

func (x *trial) run(call *cluster.Call) {
	sent := call.Reply.Sent
	call.Reply = x.redis.run(x.now, call)
	call.Reply.Sent = sent
	x.replies = append(x.replies, call)
}

func (x *trial) deliver(call *cluster.Call) {
	if call.Renew != "" {
		x.Renewed(x.now, call)
		return
	}
	if reply := call.Reply; reply.Held && call == x.lastCall && x.now < call.Deadline {
		x.token, x.granted = cmp.Or(call.Acquire, x.token), x.now
		if x.replying = call.Share.Least > call.Share.Keep && reply.Weight >= call.Share.Least; x.replying {
			x.turnEnds = x.now.Add(max(reply.Turn, reply.JoinFor))
		}
	}
	x.Replied(x.now, call)
	x.replying = false
}

// exchange is a moment of healthy network.
func (x *trial) exchange() {
	calls := x.calls
	x.calls = nil
	for _, call := range calls {
		x.run(call)
	}
	replies := x.replies
	x.replies = nil
	for _, call := range replies {
		x.deliver(call)
	}
}

// fail loses a reply, or fails a call that may still arrive later.
func (x *trial) fail() {
	var call *cluster.Call
	if rapid.Bool().Draw(x.t, "ran") {
		call = x.take(&x.replies)
	} else {
		call = x.take(&x.calls)
		late := *call
		x.calls = append(x.calls, &late)
	}
	call.Reply = cluster.Reply{Err: errNetwork}
	x.deliver(call)
}

func (x *trial) sendRenewal() {
	if x.renewing == "" {
		x.t.Skip()
	}
	x.calls = append(x.calls, &cluster.Call{Renew: x.renewing, TTL: x.renewalTTL, Reply: cluster.Reply{Sent: x.now}})
}

// rare holds the events that would crowd out the others.
func (x *trial) rare() {
	switch rapid.IntRange(0, 10).Draw(x.t, "event") {
	case 0, 1, 2:
		limit := rapid.SampledFrom(x.modes).Draw(x.t, "theirs")
		x.redis.run(x.now, &cluster.Call{Acquire: cluster.Token(x.name()), TTL: x.duration(), Share: cluster.Share{Limit: limit, Least: 1, Most: 1}})
	case 3, 4, 5, 6:
		// Whichever event comes first after a pause must notice the time.
		x.pause(x.duration())
		if i := slices.IndexFunc(x.callers, x.holds); i >= 0 {
			x.unlock(x.callers[i])
		} else {
			x.lock(x.name())
		}
	case 7:
		clear(x.redis.entries)
		x.wiped = true
	case 8:
		x.Abort(x.now, errNetwork)
	case 9:
		x.draining = true
		x.Drain(x.now)
	default:
		x.closed = true
		x.Close(x.now)
	}
}

func (x *trial) checkAdmission(c *caller, a rules.Admission) {
	x.require(!x.closed, "admitted after Close")
	x.require(!c.unlocked, "admitted a cancelled claim")
	x.require(a.Deadline.Sub(x.now) >= ttl/10, "admitted too near the deadline")
	x.require(!x.draining || c.Nested, "admitted a new caller after Drain")
	if c.terms.Limit == 0 {
		x.require(len(x.owners) == 0, "a writer beside another owner")
		x.require(a.Fence > x.anyFence, "the fence did not rise")
		x.require(a.Deadline.Sub(x.now) >= c.terms.TTL/5, "admitted too near the deadline")
		x.require(a.Deadline.Sub(x.now) < c.terms.TTL, "admitted on a longer lease than it asked for")
		if p := x.previous; p != nil && p.started != 0 && a.HandOff {
			x.require(x.now.Sub(p.started) >= p.terms.MinHold, "handed off within the minimum hold")
		}
		x.require(!a.HandOff || x.now.Sub(x.granted) < turn, "handed off after the turn")
		x.writerFence = a.Fence
	} else {
		x.require(!slices.ContainsFunc(x.owners, (*caller).isWriter), "a shared hold beside a writer")
		x.require(a.Fence > x.writerFence, "a shared hold's fence is not above the writers'")
		x.require(x.replying || x.now < x.turnEnds, "joined a share after its turn")
	}
	x.previous, x.owned, x.anyFence = c, x.token, max(x.anyFence, a.Fence)
	if !c.Try {
		index := slices.Index(x.callers, c)
		x.require(index >= x.lastTurn, "a waiter was overtaken")
		x.lastTurn = index
	}
}

func (x *trial) checkCall(call *cluster.Call) {
	x.require(len(x.owners) == 0 || call.Adjust != "", "released or acquired under an owner")
	x.require(call.Release == "" || call.Release != x.renewing, "released a token that is being renewed")
	x.released[call.Release], x.lastCall = true, call
	x.require(call.Acquire == "" || !x.released[call.Acquire], "acquired with a released token")
	x.require(call.Adjust == "" || !x.released[call.Adjust], "adjusted a released token")
	if s := call.Share; s.Limit > 0 {
		x.require(s.Keep <= s.Least && s.Least <= s.Most && s.Most <= s.Limit, "asked for impossible permits")
	}
}

func (x *trial) check() {
	count, waiting := 0, 0
	for _, c := range x.callers {
		x.require(c.answers <= 1 && c.releases <= 1, c.name+" was answered twice")
		if x.holds(c) {
			count++
		}
		if c.answers == 0 && !c.unlocked {
			waiting++
		}
	}
	x.require(count == x.Count() && (count > 0) == (len(x.owners) > 0), "the count is wrong")
	x.require(waiting == x.Waiting() && waiting <= x.limits.MaxWaiters, "the queue's length is wrong")
	x.require(x.Idle() || x.Alarm() != clock.Never, "nothing will wake the machine")
	x.require(x.renewing == "" || ((len(x.owners) > 0 || x.Limit() != 0) && !x.closed), "renewing for nobody")
	if len(x.owners) == 0 && x.Limit() == 0 && x.owned != "" && !x.released[x.owned] && x.now < x.previous.deadline {
		x.require(x.Alarm() <= x.granted.Add(turn) && !x.closed && !x.draining, "an unused lease is kept for too long")
	}
	for _, o := range x.owners {
		x.require(x.now < o.deadline && x.Alarm() <= o.deadline, "an owner outlives its deadline")
		if o.started != 0 && o.terms.MaxHold > 0 {
			x.require(x.now.Sub(o.started) < o.terms.MaxHold, "an owner outlives its maximum hold")
		}
		x.require(x.renewing == "" || x.renewalTTL == o.terms.TTL || (x.Limit() != 0 && x.renewalTTL > o.terms.TTL), "renewing with another's TTL")
		if !x.wiped {
			x.checkCoveredInRedis(o)
		}
	}
}

// checkCoveredInRedis checks that until the owner is told, Redis keeps out whoever must not be beside it.
func (x *trial) checkCoveredInRedis(o *caller) {
	entry := x.redis.entries[x.token]
	x.require(entry != nil && entry.expires > o.deadline, "the key expires before an owner is told")
	switch limit := o.terms.Limit; {
	case o.isWriter():
		x.require(len(x.owners) == 1 && entry.limit == 0, "a writer does not have the whole key")
	case limit > 0:
		x.require(entry.limit == limit && x.permitsInUse() <= entry.weight, "more permits are in use than Redis granted")
	default:
		x.require(entry.limit == 0 || entry.limit == cluster.Readers, "a reader runs on a semaphore")
	}
}

func (x *trial) permitsInUse() (permits int64) {
	for _, o := range x.owners {
		permits += o.terms.Weight
	}
	return permits
}

// rest lets the calls finish, and checks that the process then keeps no more than it needs.
func (x *trial) rest() {
	for range 5 {
		x.exchange()
		x.pass(125 * time.Millisecond)
	}
	x.exchange()
	x.exchange()
	entry := x.redis.entries[x.token]
	if len(x.owners) > 0 && entry != nil && x.Waiting() == 0 && len(x.calls) == 0 && x.Limit() > 0 {
		x.require(entry.weight == x.Weight(), "permits are kept idle")
	}
}

// settle heals the network, lets everyone finish, and checks that nothing is left.
func (x *trial) settle() {
	for range 5000 {
		for _, c := range x.callers {
			if c.answers > 0 && !c.unlocked {
				x.unlock(c)
			}
		}
		if x.Idle() && len(x.calls)+len(x.replies) == 0 {
			break
		}
		x.exchange()
		x.pass(20 * time.Millisecond)
		x.check()
	}
	x.require(x.Idle(), "the machine never came to rest")
	for _, c := range x.callers {
		x.require(c.releases == 1, c.name+" got no answer")
	}
}

func (x *trial) require(holds bool, problem string) {
	if !holds {
		x.t.Fatalf("%s, after %q", problem, x.log)
	}
}
