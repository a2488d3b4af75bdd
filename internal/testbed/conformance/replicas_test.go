package conformance

import (
	"strings"
	"testing"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func TestPromotionAfterCutReplication(t *testing.T) {
	t.Parallel()
	holders := func(t *testing.T, options ...lockactor.Option) (count int) {
		pair := redistest.NewPair(t)
		s := site{t, pair}
		before := s.process(options...)
		before.visit("warm-up")

		pair.Replication.Silence()
		first, err := before.TryLock(s.bounded(), "k")
		pair.Promote()
		second := s.process(options...).lock("k")
		s.wantKept(0, second)
		if err != nil {
			s.wantError(err, lockactor.ErrUnavailable, "no replica acknowledged")
			return 1
		}
		defer first.Release()
		s.wantKept(0, first)
		return 2
	}
	t.Run("OneHolderByDefault", func(t *testing.T) { equal(site{T: t}, "holders", holders(t), 1) })
	t.Run("TwoHoldersWithReplicas0", func(t *testing.T) {
		equal(site{T: t}, "holders", holders(t, lockactor.WithReplicas(0)), 2)
	})
}

func TestUnacknowledgedRenewalDoesNotExtend(t *testing.T) {
	t.Parallel()
	pair := redistest.NewPair(t)
	s := site{t, pair}
	careless := s.process(lockactor.WithTTL(shortTTL), lockactor.WithReplicas(0)).lock("careless")
	p := s.process(lockactor.WithTTL(shortTTL))
	careful := p.lock("careful")

	pair.Replication.Silence()
	waiter := p.ask("free")
	s.awaitEnd(careful, lockactor.ErrLost)
	s.wantKept(shortTTL/4, careless)
	equal(s, "answers without a replica's word", len(waiter), 0)

	pair.Replication.Heal()
	p.granted(waiter)
}

func TestWithReplicasIsStrict(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	pair := redistest.NewPair(t)
	s := site{t, pair}
	byDefault, strict := s.process(), s.process(lockactor.WithReplicas(1))
	byDefault.visit("default")
	strict.visit("one")
	s.wantError(s.process(lockactor.WithReplicas(2)).try("two"), lockactor.ErrUnavailable, "1 of 2", "WithReplicas")

	pair.Replica().Kill()
	awaitReplicas(s, "connected_slaves:0")
	byDefault.visit("default")
	s.wantError(strict.try("alone"), lockactor.ErrUnavailable, "0 of 1", "WithReplicas")

	pair.Replica().Start()
	awaitReplicas(s, "state=online")
	strict.visit("one")
	pair.Replication.Silence()
	redistest.Eventually(s, "the default minds the returned replica", func() bool { return byDefault.try("again") != nil })
	s.wantError(byDefault.try("once more"), lockactor.ErrUnavailable, "no replica acknowledged")
}

func awaitReplicas(s site, text string) {
	s.Helper()
	redistest.Eventually(s, "the primary reports "+text, func() bool {
		return strings.Contains(s.topology.Primary("").Admin().Info(background, "replication").Val(), text)
	})
}

func TestBatchSharesOneWait(t *testing.T) {
	t.Parallel()
	s := site{t, redistest.NewPair(t)}
	if waits := s.burst(numbered("burst ", 300))[s.topology.Primary("").Addr()]; waits == 0 || waits > 20 {
		t.Fatalf("300 locks took %d WAIT commands", waits)
	}
}

func TestNoWaitWithoutAReplica(t *testing.T) {
	t.Parallel()
	s := site{t, redistest.NewServer(t)}
	link := redistest.NewLink(t)
	waits, scripts := link.Record(redistest.Named("wait")), link.Record(redistest.ScriptOn(prefix+"k"))
	p := s.processOn(s.clients(redistest.Through(link)), lockactor.WithTTL(shortTTL))
	p.visit("k")
	p.lock("k")
	acquired := len(scripts.Commands())
	redistest.Eventually(s, "the lease is renewed", func() bool { return len(scripts.Commands()) > acquired })
	equal(s, "WAIT commands", len(waits.Commands()), 0)
}

func TestForbiddenInfoOrWaitNamesTheOption(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"INFO", "WAIT"} {
		t.Run(command, func(t *testing.T) {
			s := site{t, redistest.NewPair(t, redistest.ACL("~* &* +@all -"+command))}
			_, err := s.process().Lock(s.bounded(), "k")
			s.wantRefusal(err, command, "WithReplicas(0)")
			s.process(lockactor.WithReplicas(0)).visit("k")
			if command == "INFO" {
				s.process(lockactor.WithReplicas(1)).visit("k")
			}
		})
	}
}
