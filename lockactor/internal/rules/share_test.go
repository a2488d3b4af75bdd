package rules_test

import (
	"testing"
	"time"

	"github.com/actorlock/actorlock/cluster"
)

const joinFor = 400 * time.Millisecond

// as makes the next claims readers, writers or holders of permits.
func (s scenario) as(limit, weight int64) scenario {
	s.terms.Limit, s.terms.Weight = limit, weight
	return s
}

func (s scenario) reader() scenario { return s.as(cluster.Readers, 1) }
func (s scenario) writer() scenario { return s.as(0, 1) }

func (s scenario) grantShare(fence, weight int64) {
	s.reply(cluster.Reply{Held: true, Fence: fence, Weight: weight, Turn: turn, JoinFor: joinFor})
}

func (s scenario) denyMore(keep int64) {
	s.reply(cluster.Reply{Held: true, Weight: keep, RetryAfter: joinFor})
}

func TestReadersJoinWithNoCallUntilAWriterWaitsElsewhere(t *testing.T) {
	s := begin(t).reader()
	a := s.lock("a")
	s.grantShare(100, 1)
	s.unlock(s.lock("b"))
	s.expect("send wait t1 to read", "a holds 100", "b holds 100", "b is done")

	s.Contended(s.now)
	s.lock("c")
	s.lock("d")
	s.denyMore(0)
	s.unlock(s.reenter("inner", a))
	s.expect("send adjust t1 keeping 0 yield to read", "inner re-enters", "inner is done")
	s.unlock(a)
	s.grantShare(200, 1)
	s.expect("send release t1 yield t2 to read", "a is done", "c holds 200", "d holds 200")
}

func TestHintThatOvertakesAGrantEndsItsTurn(t *testing.T) {
	s := begin(t).reader()
	s.lock("a")
	s.Contended(s.now)
	s.grantShare(100, 1)
	s.lock("b")
	s.expect("send wait t1 to read", "a holds 100", "send adjust t1 keeping 0 yield to read")
}

func TestLocalWriterKeepsLaterReadersOut(t *testing.T) {
	s := begin(t)
	a := s.reader().lock("a")
	s.grantShare(100, 1)
	s.writer().lock("w")
	s.reader().lock("b")
	s.try("c")
	s.unlock(a)
	s.grant(200)
	s.expect("send wait t1 to read", "a holds 100", "c fails: lock is busy", "send release t1 yield t2", "a is done", "w holds 200")
}

func TestReadThatOutlastsItsWriteDowngrades(t *testing.T) {
	s, a := holding(t)
	inner := s.reader().reenter("inner", a)
	s.lock("b")
	s.unlock(a)
	s.expect("inner re-enters", "send up to 101 adjust t1 keeping 0 yield to read")
	s.grantShare(0, 1)
	s.writer().reenter("again", inner)
	s.expect("a is done", "b holds 101", "again fails: deadlock: the caller shares the lock, so it would wait for itself to get all of it")
}

func TestDowngradeWaitsForTheWritersMinHold(t *testing.T) {
	s := begin(t)
	s.terms.MinHold = 100 * time.Millisecond
	a := s.lock("a")
	s.grant(100)
	s.start(a)
	s.reader().reenter("inner", a)
	s.unlock(a)
	s.pass(99 * time.Millisecond)
	s.expect("send wait t1", "a holds 100", "inner re-enters", "a is done")
	s.pass(time.Millisecond)
	s.expect("send up to 101 adjust t1 keeping 0 to read")
}

func TestPermitsPassLocallyForOneTurn(t *testing.T) {
	s := begin(t).as(2, 1)
	a := s.lock("a")
	s.grantShare(100, 1)
	b := s.lock("b")
	s.grantShare(0, 2)
	s.expect("send wait t1 for 1 to 1", "a holds 100", "send adjust t1 keeping 1 wait for 2 to 2", "b holds 100")
	s.lock("c")
	s.lock("d")
	s.unlock(a)
	s.expect("c holds 100", "a is done")
	s.pass(turn)
	s.unlock(b)
	s.expect("b is done", "send adjust t1 keeping 1 yield for 2 to 2")
}

func TestUnlockOfAnUnwantedPermitWaitsForRedis(t *testing.T) {
	s := begin(t).as(3, 1)
	a, _ := s.lock("a"), s.lock("b")
	s.grantShare(100, 2)
	s.unlock(a)
	s.reply(cluster.Reply{Err: errNetwork})
	s.pass(10 * time.Millisecond)
	s.expect("send wait t1 for 1 to 1", "a holds 100", "b holds 100", "send adjust t1 keeping 1", "send adjust t1 keeping 1")
	s.denyMore(1)
	s.expect("a is done")
}

func TestLightWaiterAsksAtOnceWhenTheHeavyOneLeaves(t *testing.T) {
	s := begin(t)
	heavy := s.as(5, 5).lock("heavy")
	s.as(5, 1).lock("light")
	s.reply(cluster.Reply{RetryAfter: joinFor})
	s.unlock(heavy)
	s.expect("send wait t1 for 5 to 5", "heavy is done", "send wait t2 for 1 to 1")
}

func TestReadersTryIsNotFailedByAWritersTry(t *testing.T) {
	s := begin(t)
	s.try("w")
	s.reader().try("r")
	s.reply(cluster.Reply{})
	s.expect("send try t1", "w fails: lock is busy", "send try t2 to read")
}

func TestMaxHoldEndsOneOwnerOfAShare(t *testing.T) {
	s := begin(t).reader()
	s.lock("a")
	s.grantShare(100, 1)
	s.terms.MaxHold = 10 * time.Millisecond
	s.start(s.lock("b"))
	s.pass(joinFor)
	s.expect("send wait t1 to read", "a holds 100", "b holds 100", "lose: lock was lost: it was held for longer than WithMaxHold allows")
	if s.Count() != 1 {
		t.Fatalf("%d claims are left, want 1", s.Count())
	}
}

func TestMinHoldKeepsEachPermitForItsOwnTime(t *testing.T) {
	s := begin(t).as(2, 1)
	s.terms.MinHold = 100 * time.Millisecond
	a, b := s.lock("a"), s.lock("b")
	s.grantShare(100, 2)
	s.start(a)
	s.pass(40 * time.Millisecond)
	s.start(b)
	s.unlock(b)
	s.unlock(a)
	s.pass(59 * time.Millisecond)
	s.expect("send wait t1 for 1 to 1", "a holds 100", "b holds 100", "b is done", "a is done")
	s.pass(time.Millisecond)
	s.Close(s.now)
	s.expect("send adjust t1 keeping 1", "send release t1 keep 40ms")
}

func TestUnlockIsAnsweredThoughItsPermitIsTakenBeforeItGoesBack(t *testing.T) {
	s := begin(t).as(5, 1)
	a, b, _ := s.lock("a"), s.lock("b"), s.lock("c")
	s.grantShare(100, 3)
	s.unlock(a)
	s.pass(time.Microsecond)
	s.unlock(b)
	s.lock("d")
	s.log = nil
	s.denyMore(2)
	s.denyMore(2)
	s.expect("a is done", "send adjust t1 keeping 2", "b is done")
}

func TestReadersAskRedisAgainAfterAThousandHaveJoined(t *testing.T) {
	s := begin(t).reader()
	s.lock("a")
	s.grantShare(100, 1)
	for range 2 {
		for range 1000 {
			s.log = nil
			s.unlock(s.lock("b"))
			s.expect("b holds 100", "b is done")
		}
		s.lock("c")
		s.grantShare(0, 1)
		s.expect("send adjust t1 keeping 0 yield to read", "c holds 100")
	}
}

// failingToGiveBack begins with an Unlock whose adjustment has failed, and a caller that waits for more permits.
func failingToGiveBack(t *testing.T) scenario {
	s := begin(t).as(4, 1)
	a, _ := s.lock("a"), s.lock("b")
	s.grantShare(100, 2)
	s.unlock(a)
	s.as(4, 3).lock("heavy")
	s.reply(cluster.Reply{Err: errNetwork})
	return s
}

func TestPermitGoesBackAloneWhileAskingForMoreFails(t *testing.T) {
	s := failingToGiveBack(t)
	s.log = nil
	s.pass(10 * time.Millisecond)
	s.expect("send adjust t1 keeping 1")
}

func TestPermitsThatGoBackDoNotProlongAnOutageOfGrants(t *testing.T) {
	s := failingToGiveBack(t)
	s.pass(10 * time.Millisecond)
	s.denyMore(1)
	s.reply(cluster.Reply{Err: errNetwork})
	s.log = nil
	s.pass(10 * time.Millisecond)
	s.expect() // the back-off has doubled, as the outage goes on
}
