package rules_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

const (
	ttl  = 3 * time.Second
	turn = 2 * time.Millisecond
)

var errNetwork = errors.New("connection reset")

// A world is a Key with a clock that a test moves, and a record of its effects.
type world struct {
	rules.Key
	limits rules.Limits
	terms  rules.Terms // of the next claims
	now    clock.Time

	log     []string
	callers []*caller
	calls   []*cluster.Call // sent and not yet answered
	tokens  int

	owners     []*caller // the first claim of each
	renewing   cluster.Token
	renewalTTL time.Duration
	onAdmit    func(*caller, rules.Admission)
	onSend     func(*cluster.Call)
}

func newWorld() *world {
	w := &world{limits: rules.Limits{MaxOutage: 10 * time.Second, MaxWaiters: 100}, terms: rules.Terms{TTL: ttl, Weight: 1}, now: clock.Time(time.Hour)}
	w.Init(&w.limits, w)
	return w
}

func (w *world) say(format string, args ...any) { w.log = append(w.log, fmt.Sprintf(format, args...)) }

// pass lets d go by, ringing each alarm on time.
func (w *world) pass(d time.Duration) {
	end := w.now.Add(d)
	for alarm := w.Alarm(); alarm <= end; alarm = w.Alarm() {
		w.now = max(w.now, alarm)
		w.Tick(w.now)
		if w.Alarm() <= w.now {
			panic("the alarm rings again at once")
		}
	}
	w.now = end
}

// pause lets d go by as in a frozen process, with no alarm.
func (w *world) pause(d time.Duration) { w.now = w.now.Add(d) }

func (w *world) claim(name string, claim rules.Claim) *caller {
	c := &caller{Claim: claim, world: w, name: name}
	c.Caller, c.terms = c, w.terms
	w.callers = append(w.callers, c)
	w.Acquire(w.now, &c.Claim)
	return c
}

func (w *world) lock(name string) *caller { return w.claim(name, rules.Claim{}) }
func (w *world) try(name string)          { w.claim(name, rules.Claim{Try: true}) }

func (w *world) reenter(name string, outer *caller) *caller {
	return w.claim(name, rules.Claim{Owner: &outer.owner.Claim})
}

func (w *world) start(c *caller) {
	if c.started == 0 && slices.Contains(w.owners, c) {
		c.started = w.now
	}
	w.Start(w.now, &c.Claim)
}

func (w *world) unlock(c *caller) {
	c.unlocked = true
	w.Release(w.now, &c.Claim)
}

// release is unlock for a caller that does not wait for Redis.
func (w *world) release(c *caller) {
	c.MayLinger = true
	w.unlock(c)
}

// reply answers the oldest call.
func (w *world) reply(reply cluster.Reply) {
	call := w.calls[0]
	w.calls = w.calls[1:]
	reply.Sent = call.Reply.Sent
	call.Reply = reply
	w.Replied(w.now, call)
}

func (w *world) grant(fence int64) {
	w.reply(cluster.Reply{Held: true, Fence: fence, Ceiling: fence + 500, Turn: turn})
}

func (w *world) renewed(reply cluster.Reply) {
	reply.Sent = w.now
	w.Renewed(w.now, &cluster.Call{Renew: w.renewing, TTL: w.renewalTTL, Reply: reply})
}

func (w *world) ReportLoss(cause error, _ int) { w.say("lose: %v", cause) }

func (w *world) NewToken() cluster.Token {
	w.tokens++
	return cluster.Token(fmt.Sprint("t", w.tokens))
}

func (w *world) Send(call *cluster.Call) {
	call.Reply.Sent = w.now
	w.calls = append(w.calls, call)
	line := "send"
	if call.Release != "" {
		line += " release " + string(call.Release)
	}
	if call.Issued != 0 {
		line += fmt.Sprint(" up to ", call.Issued)
	}
	if call.KeepFor != 0 {
		line += fmt.Sprint(" keep ", call.KeepFor)
	}
	if call.Leave {
		line += " leave"
	}
	if call.Acquire != "" {
		line += " " + [...]string{"try", "wait", "yield"}[call.Mode] + " " + string(call.Acquire)
	}
	if call.Adjust != "" {
		line += fmt.Sprintf(" adjust %s keeping %d", call.Adjust, call.Share.Keep)
		if call.Share.Least > call.Share.Keep {
			line += " " + [...]string{"try", "wait", "yield"}[call.Mode]
		}
	}
	if s := call.Share; s.Limit == cluster.Readers {
		line += " to read"
	} else if s.Least > s.Keep {
		line += fmt.Sprintf(" for %d to %d", s.Least, s.Most)
	}
	w.say("%s", line)
	if w.onSend != nil {
		w.onSend(call)
	}
}

func (w *world) Renew(token cluster.Token, ttl time.Duration, _, _ clock.Time) {
	w.renewing, w.renewalTTL = token, ttl
	w.say("renew %s", token)
}

func (w *world) StopRenewing() {
	w.renewing = ""
	w.say("stop renewing")
}

type caller struct {
	rules.Claim
	world *world
	name  string
	terms rules.Terms

	owner             *caller
	answers, releases int
	started           clock.Time
	unlocked, writes  bool
	deadline          clock.Time
}

func (c *caller) Admitted(a rules.Admission) {
	w := c.world
	if w.onAdmit != nil {
		w.onAdmit(c, a)
	}
	c.answers++
	c.owner, c.writes, c.deadline, w.owners = c, c.terms.Limit == 0, a.Deadline, append(w.owners, c)
	w.say("%s holds %d", c.name, a.Fence)
}

func (c *caller) Reentered() {
	c.answers++
	c.owner = c.Owner.Caller.(*caller)
	c.writes = c.owner.isWriter() && (c.AnyMode || c.terms.Limit != cluster.Readers)
	c.world.say("%s re-enters", c.name)
}

func (c *caller) Refused(err error) {
	c.answers++
	c.world.say("%s fails: %v", c.name, err)
}

func (c *caller) Released(err error) {
	c.releases++
	if err == nil {
		c.world.say("%s is done", c.name)
	} else {
		c.world.say("%s is done: %v", c.name, err)
	}
}

func (c *caller) Extended(deadline clock.Time) { c.deadline = deadline }
func (c *caller) Interrupted()                 { c.world.say("interrupt") }
func (c *caller) Dismissed(error) {
	c.world.owners = slices.DeleteFunc(c.world.owners, func(owner *caller) bool { return owner == c })
}
func (c *caller) Terms() *rules.Terms { return &c.terms }

// isWriter reports whether some claim of this owner needs the whole key.
func (c *caller) isWriter() bool {
	return slices.ContainsFunc(c.world.callers, func(claim *caller) bool { return claim.owner == c && claim.writes && !claim.unlocked })
}
