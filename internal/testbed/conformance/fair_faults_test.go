package conformance

import (
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// A line is fair processes that wait for k behind a holder.
type line struct {
	holder  *process
	hold    *lockactor.Hold
	waiters []<-chan answer
}

// newLine queues first, and then three more.
func (s site) newLine(first *process) line {
	s.Helper()
	l := line{holder: s.process(lockactor.WithFair())}
	l.hold = l.holder.lock("k")
	l.waiters = append(l.waiters, first.queue("k", 1))
	for place := 2; place <= 4; place++ {
		l.waiters = append(l.waiters, s.process(lockactor.WithFair()).queue("k", place))
	}
	return l
}

// wantOrder times out if anyone enters out of turn, since that one keeps the lock.
func (l line) wantOrder() {
	l.holder.site.Helper()
	hold := l.hold
	for _, next := range l.waiters {
		hold.Release()
		hold = l.holder.granted(next)
	}
}

func TestFairWaiterThatWasPassedOverGetsItsPlaceBack(t *testing.T) {
	t.Parallel()
	server := redistest.NewServer(t)
	s := site{t, server}
	first, link := s.linked(lockactor.WithFair())
	l := s.newLine(first)
	queued := func() int64 {
		queues := server.Admin().Keys(background, prefix+"~actorlock~queue*").Val()
		if len(queues) == 0 {
			return 0
		}
		return server.Admin().ZCount(background, queues[0], "0", "+inf").Val()
	}
	asked := link.Record(redistest.ScriptOn(prefix + "k"))
	redistest.Eventually(s, "the first knows its place", func() bool { return len(asked.Commands()) > 0 })

	link.Silence()
	redistest.Eventually(s, "the first is dropped", func() bool { return queued() == 3 })
	link.Heal()
	redistest.Eventually(s, "the first is back", func() bool { return queued() == 4 })
	l.wantOrder()
}

func TestFairOrderOutlastsAServerThatStalls(t *testing.T) {
	t.Parallel()
	server := redistest.NewRealServer(t)
	s := site{t, server}
	first, link := s.linked(lockactor.WithFair())
	l := s.newLine(first)

	link.Silence() // so that the others are heard before it
	server.Freeze()
	l.hold.Release()
	time.Sleep(1100 * time.Millisecond) // the fault: longer than a waiter may be silent
	server.Thaw()
	link.Heal()
	l.wantOrder()
}

func TestFairWaiterKeepsItsPlaceWhenItsGrantIsNotReplicated(t *testing.T) {
	t.Parallel()
	pair := redistest.NewPair(t)
	s := site{t, pair}
	first := s.process(lockactor.WithFair())
	l := s.newLine(first)

	pair.Replication.Silence()
	l.hold.Release()
	redistest.Eventually(s, "the first's grant has failed", func() bool { return len(first.logs.Lines("grants pause")) > 0 })
	pair.Replication.Heal()
	l.wantOrder()
}

func TestWaiterWhoseGrantsAllFailLetsTheOthersPass(t *testing.T) {
	t.Parallel()
	s := site{t, redistest.NewPair(t)}
	l := s.newLine(s.process(lockactor.WithFair(), lockactor.WithReplicas(2), lockactor.WithTTL(time.Second)))
	l.hold.Release()
	l.holder.granted(l.waiters[1])
}
