package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// The sentinels go on publishing on the old primary, all in agreement, but about the new one.
func TestNewProcessAtAnAddressThatLagsBehindTheSentinels(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s := newSite(t, redistest.KindSentinel, redistest.Sentinels(3))
	sentinel, old := s.topology.(*redistest.Sentinel), s.shardPrimary()
	sentinel.DownAfter(never)
	s.process().settle()

	// The sentinels cannot demote it, so it serves on.
	s.must(old.Admin().ACLSetUser(background, "default", "-replicaof", "-slaveof").Err())
	sentinel.Switchover()
	late := s.processOn(old.NewClients(), lockactor.WithTTL(shortTTL))
	for end := time.Now().Add(pastEveryPause); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		s.wantError(late.try("k"), lockactor.ErrUnavailable)
	}
}

func TestAddressThatLeadsBackToTheOldPrimaryEndsNoHold(t *testing.T) {
	t.Parallel()
	old := redistest.NewRealServer(t)
	replica, s := old.AddReplica(), site{t, old}
	p, link := s.linked(lockactor.WithTTL(defaultTTL))
	lead := func(to *redistest.Server) {
		link.Redirect(old.Addr(), to)
		link.Reset()
	}
	p.settle()
	replica.Follow(nil)
	lead(replica)
	hold := p.lock("k")

	lead(old)
	s.wantError(p.try("other"), lockactor.ErrUnavailable)
	s.wantKept(time.Second, hold) // the new subscription has it renewed there
	s.wantError(hold.Unlock(), lockactor.ErrUnavailable)
	lead(replica)
	redistest.Eventually(s, "the new primary has the release", func() bool { return !has(replica, prefix+"k") })
}

func TestForbiddenKeyBesideAGrantDoesNotConfirmIt(t *testing.T) {
	t.Parallel()
	s := site{t, redistest.NewRealServer(t, redistest.ACL("~"+prefix+"allowed* ~"+prefix+"~* &* +@all"))}
	p, link := s.linked(lockactor.WithTTL(shortTTL), lockactor.WithReplicas(1))
	link.Delay(5 * time.Millisecond) // so that calls gather
	answers := make(chan error)
	for i := range 40 {
		go func() { answers <- p.try(fmt.Sprint([]string{"allowed", "denied"}[i%2], i)) }()
	}
	for range 40 {
		if redistest.Receive(s, "an answer", answers) == nil {
			t.Error("a lock was granted with no replica")
		}
	}
}

func TestPauseCoversTheLeaseThatIsAskedFor(t *testing.T) {
	t.Parallel()
	s := newSite(t, redistest.KindSingle)
	p := s.acquainted(time.Second)
	victim := s.doomedHold("k", lossTTL) // p has not heard of so long a lease
	victim.strike(flush)
	p.Locker = p.With(lockactor.WithTTL(lossTTL))
	victim.wantWaitedOut(p)
}

func TestUserWhoMayNotHearTheSentinels(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	s := newSite(t, redistest.KindSentinel, redistest.ACL("~"+prefix+"* &"+prefix+"* +@all"))
	primary := s.shardPrimary()
	asksSentinels, oneAddress := s.process(lockactor.WithTTL(shortTTL)), s.processOn(primary.NewClients())
	asksSentinels.settle()
	oneAddress.settle()
	redistest.Eventually(s, "the right is missed before it is needed", func() bool {
		return len(asksSentinels.logs.Lines("grants will stop", "__sentinel__:hello")) == 1
	})

	s.topology.Servers()[1].Kill()
	s.awaitDropped(primary)
	oneAddress.visit("k")
	s.wantError(asksSentinels.try("k"), lockactor.ErrUnavailable, "PSUBSCRIBE")
}
