package conformance

import (
	"errors"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

const healTTL = 3 * time.Second

// awaitHealed is awaitEverywhere for a hold of k, which must last meanwhile.
func (s site) awaitHealed(hold *lockactor.Hold) {
	s.Helper()
	for _, server := range s.topology.Servers() {
		redistest.Eventually(s, "every member has the lock again", func() bool {
			s.wantKept(0, hold)
			return has(server, prefix+"k")
		})
	}
}

// lockEverywhere locks k, and waits until no acquisition is on its way to any member. A grant can take two rounds,
// and the second would store the key anew. Members get their calls in order, so once a later lock is on all, both are done.
func (p *process) lockEverywhere() *lockactor.Hold {
	p.site.Helper()
	hold, later := p.lock("k"), uuid.NewString()
	defer p.unlock(p.lock(later))
	awaitEverywhere(p.site, later)
	awaitEverywhere(p.site, "k")
	return hold
}

func TestQuorumHoldSurvivesARollingOutage(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	for name, config := range map[string]string{"WithAOF": "appendonly yes", "WithoutData": "appendonly no"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := site{t, redistest.NewQuorum(t, 3, redistest.Config(config))}
			o := newStandoff("k", s.process(lockactor.WithTTL(healTTL)), s.process(lockactor.WithTTL(healTTL)))
			for _, server := range s.topology.Servers() {
				s.awaitHealed(o.hold)
				server.Kill()
				s.wantKept(healTTL*9/8, o.hold)
				server.Start()
			}
			s.awaitHealed(o.hold)
			o.resolve()
		})
	}
}

func TestQuorumHealsABareMajority(t *testing.T) {
	s, servers := newQuorum(t, 3)
	s.must(servers[0].Admin().Set(background, prefix+"k", "a contender's", 0).Err())
	p := s.process(lockactor.WithTTL(healTTL))
	hold := p.lock("k")
	s.wantKept(healTTL/2, hold)
	equal(s, "the other's key after a renewal", servers[0].Admin().Get(background, prefix+"k").Val(), "a contender's")

	s.must(servers[0].Admin().Del(background, prefix+"k").Err())
	s.awaitHealed(hold)
	servers[1].Kill()
	s.wantKept(healTTL*5/4, hold)
	s.wantError(s.process().try("k"), lockactor.ErrBusy)

	p.unlock(hold)
	s.wantAbove(s.process().visit("k"), hold.Fence())
}

// An unconfirmed renewal is repeated several times in the round trips that healing takes.
func TestQuorumHealsOverASlowLinkWhileAMemberIsDown(t *testing.T) {
	const ttl = 4 * healTTL
	redistest.Slow(t)
	s, servers := newQuorum(t, 3)
	p, link := s.linked(lockactor.WithTTL(ttl))
	p.settle()
	hold := p.lockEverywhere()
	link.Delay(ttl / 40)
	servers[1].Kill()
	s.must(servers[0].Admin().Del(background, prefix+"k").Err())
	s.wantKept(ttl*9/8, hold)
}

func TestQuorumDoesNotHealALockThatAMajorityLacks(t *testing.T) {
	s, servers := newQuorum(t, 3)
	p, link := s.linked(lockactor.WithTTL(lossTTL))
	hold := p.lockEverywhere()
	link.Silence()
	for _, server := range servers[:2] {
		s.must(server.Admin().Del(background, prefix+"k").Err())
	}
	s.process().visit("k")
	link.Heal()
	s.awaitEnd(hold, lockactor.ErrLost)
	for _, server := range servers[:2] {
		redistest.Eventually(s, "the member is free", func() bool { return !has(server, prefix+"k") })
	}
}

func TestQuorumHealingLeavesNothingAfterUnlock(t *testing.T) {
	s, servers := newQuorum(t, 3)
	p := s.process(lockactor.WithTTL(lossTTL))
	p.settle() // or the renewal that follows a new subscription may reach a member before the lock, so that two lack it
	hold := p.lockEverywhere()
	s.must(servers[0].Admin().Del(background, prefix+"k").Err())
	s.awaitHealed(hold)
	p.unlock(hold)
	s.must(p.Close(s.bounded()))
	for _, server := range servers {
		for end := time.Now().Add(lossTTL / 3); has(server, prefix+"k"); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(end) {
				t.Fatalf("the lock is left to expire on %s", server.Addr())
			}
		}
	}
}

// Member 0 confirms a renewal, the key is deleted on 0 and 1, and only then does 1 answer.
func TestQuorumDoesNotHealALockDeletedDuringARenewal(t *testing.T) {
	const ttl = 4 * healTTL // no second renewal falls due meanwhile
	s, servers := newQuorum(t, 3)
	link := redistest.NewLink(s, servers[1].Addr())
	p, rival := s.processOn(s.clients(redistest.Through(link), patient), lockactor.WithTTL(ttl)), s.process()
	p.settle()
	rival.visit("k")
	hold := p.lockEverywhere()
	awaitRenewal(s, hold) // so that the script is loaded
	for _, server := range servers {
		redistest.Eventually(s, "each member has renewed", func() bool { return server.Admin().PTTL(background, prefix+"k").Val() > ttl*3/4 })
	}
	renewal := link.HoldCommand(redistest.ScriptOn(prefix + "k"))
	awaitRenewal(s, hold)
	renewal.Wait()

	for _, server := range servers[:2] {
		s.must(server.Admin().Del(background, prefix+"k").Err())
	}
	rival.visit("k")
	renewal.Release()
	s.awaitEnd(hold, lockactor.ErrLost)
}

func awaitRenewal(s site, hold *lockactor.Hold) {
	s.Helper()
	left := hold.LeaseLeft()
	redistest.Eventually(s, "the lease is renewed", func() bool {
		before := left
		left = hold.LeaseLeft()
		return left > before
	})
}

// A busy machine can make the slower member look out of reach, so one good round is enough.
func TestQuorumReleaseWaitsForTheMemberThatDecidesALoss(t *testing.T) {
	s, servers := newQuorum(t, 3)
	link := redistest.NewLink(s, servers[1].Addr())
	p := s.processOn(s.clients(redistest.Through(link)))
	link.Delay(10 * time.Millisecond)
	p.settle()
	redistest.Eventually(s, "Unlock reports the loss", func() bool {
		hold := p.lockEverywhere()
		for _, server := range servers[:2] {
			s.must(server.Admin().Del(background, prefix+"k").Err())
		}
		return hold.Err() == nil && errors.Is(hold.Unlock(), lockactor.ErrLost)
	})
}
