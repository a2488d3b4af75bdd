package rules_test

import (
	"slices"
	"testing"
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/lockactor/internal/rules"
)

type scenario struct {
	*world
	t *testing.T
}

func begin(t *testing.T) scenario { return scenario{newWorld(), t} }

// holding begins with caller a as the owner of token t1 and fence 100.
func holding(t *testing.T) (scenario, *caller) {
	s := begin(t)
	a := s.lock("a")
	s.grant(100)
	s.expect("send wait t1", "a holds 100")
	return s, a
}

// expect checks everything that has happened since it was last called.
func (s scenario) expect(want ...string) {
	s.t.Helper()
	if !slices.Equal(s.log, want) {
		s.t.Fatalf("\n got %q\nwant %q", s.log, want)
	}
	s.log = nil
}

func (s scenario) expectIdle() {
	s.t.Helper()
	if !s.Idle() {
		s.t.Fatal("the machine is not idle")
	}
}

func TestUnlockIsAnsweredOnceRedisHasReleased(t *testing.T) {
	s, a := holding(t)
	s.unlock(a)
	s.expect("send release t1")
	s.reply(cluster.Reply{})
	s.expect("a is done")
	s.expectIdle()
}

func TestRedisReleasesOnlyAtCountZero(t *testing.T) {
	s, a := holding(t)
	inner := s.reenter("inner", a)
	s.unlock(a)
	s.expect("inner re-enters", "a is done")
	s.unlock(inner)
	s.expect("send release t1")
	s.reenter("late", a)
	s.expect("late fails: the owner is gone")
}

func TestHandOffLastsOneTurn(t *testing.T) {
	s, a := holding(t)
	b, _ := s.lock("b"), s.lock("c")
	s.unlock(a)
	s.expect("b holds 101", "a is done")
	s.pass(turn)
	s.unlock(b)
	s.expect("send release t1 up to 101 yield t2")
	s.grant(2100)
	s.expect("b is done", "c holds 2100")
}

func TestHandOffDoesNotOutrunTheServersClock(t *testing.T) {
	s := begin(t)
	a, _ := s.lock("a"), s.lock("b")
	s.reply(cluster.Reply{Held: true, Fence: 9000, Ceiling: 100, Turn: turn})
	s.unlock(a)
	s.expect("send wait t1", "a holds 9000", "send release t1 yield t2")
}

func TestWaiterAsksAgainWhenWokenOrDue(t *testing.T) {
	s := begin(t)
	s.lock("a")
	s.reply(cluster.Reply{RetryAfter: 400 * time.Millisecond})
	s.pass(399 * time.Millisecond)
	s.expect("send wait t1")
	s.pass(time.Millisecond)
	s.Wake(s.now)
	s.expect("send wait t2")
	s.reply(cluster.Reply{RetryAfter: 400 * time.Millisecond}) // older than the wake-up
	s.expect("send wait t3")
}

func TestCancelledWaiterLeavesTheQueue(t *testing.T) {
	s := begin(t)
	a := s.lock("a")
	s.reply(cluster.Reply{RetryAfter: time.Second})
	s.unlock(a)
	s.reply(cluster.Reply{})
	s.expect("send wait t1", "a is done", "send leave")
	s.expectIdle()
}

func TestGrantInFlightIsReleasedAfterCancellation(t *testing.T) {
	s := begin(t)
	s.unlock(s.lock("a"))
	s.grant(100)
	s.expect("send wait t1", "a is done", "send release t1")
}

func TestTryIsNotFailedByAnAnswerOlderThanItself(t *testing.T) {
	s := begin(t)
	s.try("a")
	s.pass(time.Microsecond)
	s.try("b")
	s.reply(cluster.Reply{})
	s.expect("send try t1", "a fails: lock is busy", "send try t2")
	s.grant(100)
	s.try("c")
	s.expect("b holds 100", "c fails: lock is busy")
}

func TestLeaseIsRenewedAndLostAtItsDeadline(t *testing.T) {
	s, _ := holding(t)
	s.lock("b")
	s.pass(ttl / 3)
	s.expect("renew t1")
	s.renewed(cluster.Reply{Held: true})
	s.pass(ttl / 3)
	s.expect("stop renewing", "renew t1")
	s.renewed(cluster.Reply{Err: errNetwork})
	s.pass(ttl*98/100 - ttl/3)
	s.expect()
	s.pass(ttl / 100)
	s.expect("lose: lock was lost: its lease ran out: connection reset", "stop renewing", "send release t1 yield t2")
}

func TestKeyFoundGoneIsLostAtOnce(t *testing.T) {
	s, a := holding(t)
	s.VerifyLease(s.now)
	s.renewed(cluster.Reply{})
	s.unlock(a)
	s.expect("renew t1", "lose: lock was lost: its key was deleted or overwritten", "stop renewing", "send release t1", "a is done")
}

func TestGrantThatAHintOvertookIsCheckedAtOnce(t *testing.T) {
	s := begin(t)
	s.lock("a")
	s.VerifyLease(s.now)
	s.grant(100)
	s.expect("send wait t1", "a holds 100", "renew t1")
}

func TestPausedProcessHandsNothingOn(t *testing.T) {
	s, a := holding(t)
	s.lock("b")
	s.pause(ttl)
	s.unlock(a)
	s.expect("lose: lock was lost: its lease ran out", "a is done", "send release t1 yield t2")
}

func TestLateGrantAdmitsNobody(t *testing.T) {
	s := begin(t)
	s.lock("a")
	s.pass(ttl * 9 / 10)
	s.grant(100)
	s.pass(10 * time.Millisecond)
	s.expect("send wait t1", "send release t1 wait t2")
}

func TestFailedReleaseIsRetriedUntilTheLeaseRunsOut(t *testing.T) {
	s, a := holding(t)
	s.unlock(a)
	s.reply(cluster.Reply{Err: errNetwork})
	s.pass(time.Second)
	s.expect("send release t1", "send release t1", "a is done: redis is unavailable: connection reset")
	s.pause(ttl)
	s.reply(cluster.Reply{Err: errNetwork})
	s.expectIdle()
}

func TestOnlyAFirstReleaseCanProveALoss(t *testing.T) {
	s, a := holding(t)
	s.unlock(a)
	s.reply(cluster.Reply{Missing: true})
	s.expect("send release t1", "lose: lock was lost: its key was deleted or overwritten", "a is done: lock was lost: its key was deleted or overwritten")

	s, a = holding(t)
	s.unlock(a)
	s.reply(cluster.Reply{Err: errNetwork})
	s.pass(10 * time.Millisecond)
	s.reply(cluster.Reply{Missing: true})
	s.expect("send release t1", "send release t1", "a is done")
}

func TestEachWaiterRidesOutAnOutageForItsOwnTime(t *testing.T) {
	s := begin(t)
	s.limits.MaxOutage = time.Second
	s.lock("a")
	s.pass(600 * time.Millisecond)
	s.lock("b")
	s.pass(400 * time.Millisecond)
	s.expect("send wait t1", "a fails: redis is unavailable: no answer in time")
	s.grant(100)
	s.expect("b holds 100", "renew t1") // the lease counts from when the call was sent
}

func TestMaxHoldFreesTheLock(t *testing.T) {
	s := begin(t)
	s.terms.MaxHold = 500 * time.Millisecond
	a := s.lock("a")
	s.grant(100)
	s.start(a)
	s.pass(s.terms.MaxHold)
	s.expect("send wait t1", "a holds 100", "lose: lock was lost: it was held for longer than WithMaxHold allows", "send release t1")
}

func TestFullQueueStillAdmitsReentry(t *testing.T) {
	s, a := holding(t)
	s.limits.MaxWaiters = 1
	s.lock("b")
	s.lock("c")
	s.reenter("inner", a)
	s.expect("c fails: "+rules.ErrTooManyWaiters.Error(), "inner re-enters")
}

func TestCloseNeverFreesAKeyBeforeItsHolder(t *testing.T) {
	s, _ := holding(t)
	s.lock("b")
	s.Close(s.now)
	s.pass(2 * ttl)
	s.expect("interrupt", "b fails: locker is closed", "lose: lock was lost: its lease ran out")
	s.expectIdle()
}

func TestAbortEndsEveryone(t *testing.T) {
	s, _ := holding(t)
	s.lock("b")
	s.Abort(s.now, errNetwork)
	s.expect("lose: lock was lost: connection reset", "b fails: connection reset", "send release t1")
}

func TestReleaseIsRetriedAloneWhileAnUnlockWaits(t *testing.T) {
	s, a := holding(t)
	s.lock("b")
	s.pass(turn)
	s.unlock(a)
	s.reply(cluster.Reply{Err: errNetwork, Clean: true})
	s.pass(10 * time.Millisecond)
	s.reply(cluster.Reply{})
	s.expect("send release t1 yield t2", "send release t1", "a is done", "send wait t3")
}

func TestMinHoldCountsFromTheStartAndShrinksWithEachRetry(t *testing.T) {
	s := begin(t)
	s.terms.MinHold = time.Second
	a, _ := s.lock("a"), s.lock("b")
	s.grant(100)
	s.pass(time.Millisecond)
	s.start(a)
	s.unlock(a)
	s.reply(cluster.Reply{Err: errNetwork, Clean: true})
	s.pass(10 * time.Millisecond)
	s.expect("send wait t1", "a holds 100", "send release t1 keep 1s yield t2", "send release t1 keep 990ms")
}

func TestReservationHasNeitherMinHoldNorMaxHold(t *testing.T) {
	s := begin(t)
	s.terms.MinHold, s.terms.MaxHold = 100*time.Millisecond, 100*time.Millisecond
	a, b := s.lock("a"), s.lock("b")
	s.grant(100)
	s.unlock(a)
	s.pass(ttl / 4)
	s.unlock(b)
	s.expect("send wait t1", "a holds 100", "b holds 101", "a is done", "send release t1 up to 101")
}

func TestCallerWithAnotherTTLGetsALeaseOfItsOwn(t *testing.T) {
	s, a := holding(t)
	s.terms.TTL = 2 * ttl
	b := s.lock("b")
	s.terms.TTL = ttl
	s.lock("c")
	s.unlock(a)
	s.expect("send release t1 yield t2")
	s.unlock(b)
	s.grant(200)
	s.grant(300)
	s.expect("b is done", "a is done", "send release t2 yield t3", "c holds 300")
}

func TestDrainKeepsTheOwnerAndNestedWaiters(t *testing.T) {
	s, a := holding(t)
	s.lock("b")
	s.claim("nested", rules.Claim{Nested: true})
	s.Drain(s.now)
	s.lock("late")
	s.unlock(s.reenter("inner", a))
	s.unlock(a)
	s.expect("b fails: locker is closed", "late fails: locker is closed", "inner re-enters", "inner is done", "nested holds 101", "a is done")
}

func TestReleasesThatSucceedDoNotProlongAnOutageOfAcquisitions(t *testing.T) {
	s := begin(t)
	a, began := s.lock("a"), s.now
	for a.answers == 0 && s.now.Sub(began) < 2*s.limits.MaxOutage {
		switch {
		case len(s.calls) == 0:
			s.pass(10 * time.Millisecond)
		case s.calls[0].Acquire != "":
			s.reply(cluster.Reply{Err: errNetwork})
		default:
			s.reply(cluster.Reply{})
		}
	}
	if !slices.Contains(s.log, "a fails: redis is unavailable: connection reset") || s.now.Sub(began) != s.limits.MaxOutage {
		t.Fatalf("after %v: %q", s.now.Sub(began), s.log)
	}
}

func TestABrokenHolderIsToldSo(t *testing.T) {
	const broken = "lose: lock was lost: someone broke it with Locker.Break or lockctl break"
	s, _ := holding(t)
	s.Broken(s.now)
	s.renewed(cluster.Reply{})
	s.expect("renew t1", broken, "stop renewing", "send release t1")

	s, _ = holding(t)
	s.Broken(s.now) // of an earlier token
	s.renewed(cluster.Reply{Held: true})
	s.VerifyLease(s.now)
	s.renewed(cluster.Reply{})
	s.expect("renew t1", "stop renewing", "renew t1", "lose: lock was lost: its key was deleted or overwritten", "stop renewing", "send release t1")
}

func TestALeaseThatWasBrokenIsNotHandedOn(t *testing.T) {
	s, a := holding(t)
	s.lock("b")
	s.Broken(s.now)
	s.log = nil
	s.unlock(a)
	s.expect("stop renewing", "send release t1 yield t2")
}
