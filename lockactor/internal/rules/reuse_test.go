package rules_test

import (
	"testing"
	"time"

	"github.com/actorlock/actorlock/cluster"
)

// reused begins with caller b as the owner of token t2, having come right after a release.
func reused(t *testing.T) (scenario, *caller) {
	s, a := holding(t)
	s.release(a)
	b := s.lock("b")
	s.reply(cluster.Reply{})
	s.grant(200)
	s.expect("send release t1", "a is done", "send wait t2", "b holds 200")
	return s, b
}

func lingering(t *testing.T) scenario {
	s, b := reused(t)
	s.release(b)
	s.expect("b is done")
	return s
}

func TestAReusedKeyIsHandedToTheNextCaller(t *testing.T) {
	s := lingering(t)
	s.release(s.lock("c"))
	s.try("d")
	s.expect("c holds 201", "c is done", "d holds 202")
}

func TestUnlockNeverLingers(t *testing.T) {
	s, b := reused(t)
	s.unlock(b)
	s.expect("send release t2")
}

func TestAKeyThatNobodyComesForIsReleasedAndMustShowReuseAgain(t *testing.T) {
	s := lingering(t)
	s.pass(turn / 10)
	s.reply(cluster.Reply{})
	s.expect("send release t2")
	s.expectIdle()
	c := s.lock("c")
	s.grant(900)
	s.release(c)
	s.expect("send wait t3", "c holds 900", "send release t3")
}

func TestLingeringEndsWithTheTurn(t *testing.T) {
	s, b := reused(t)
	s.pass(turn - time.Microsecond)
	s.release(b)
	s.pass(time.Microsecond)
	s.expect("b is done", "send release t2")
}

func TestAPausedProcessDoesNotHandALingeringLeaseOn(t *testing.T) {
	s := lingering(t)
	s.pause(turn)
	s.lock("c")
	s.expect("send release t2 yield t3")
}

func TestACallerWithOtherTermsDoesNotGetALingeringLease(t *testing.T) {
	s := lingering(t)
	s.terms.TTL *= 2
	s.try("c")
	s.expect("send release t2 try t3")
}

func TestAMinimumHoldDoesNotLinger(t *testing.T) {
	s := lingering(t)
	s.terms.MinHold = time.Second
	c := s.lock("c")
	s.start(c)
	s.release(c)
	s.expect("c holds 201", "send release t2 up to 201 keep 1s")
}

func TestClosingFreesALingeringLeaseAtOnce(t *testing.T) {
	s := lingering(t)
	s.Close(s.now)
	s.expect("send release t2")
	s = lingering(t)
	s.Drain(s.now)
	s.expect("send release t2")
}

func TestAnotherNameHasShownNoReuse(t *testing.T) {
	s, a := holding(t)
	s.release(a)
	s.reply(cluster.Reply{})
	s.Forget()
	b := s.lock("b")
	s.grant(200)
	s.release(b)
	s.expect("send release t1", "a is done", "send wait t2", "b holds 200", "send release t2")
}
