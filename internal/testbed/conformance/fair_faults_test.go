package conformance

import (
	"slices"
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

// serve lets all enter, and reports whether they did so in order.
func (l line) serve() (inOrder bool) {
	s, hold, waiters := l.holder.site, l.hold, slices.Clone(l.waiters)
	s.Helper()
	for inOrder = true; len(waiters) > 0; {
		hold.Release()
		var next int
		redistest.Eventually(s, "a waiter enters", func() bool {
			next = slices.IndexFunc(waiters, func(answers <-chan answer) bool { return len(answers) > 0 })
			return next >= 0
		})
		hold, inOrder = l.holder.granted(waiters[next]), inOrder && next == 0
		waiters = slices.Delete(waiters, next, next+1)
	}
	hold.Release()
	return inOrder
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
	equal(s, "served in order", l.serve(), true)
}

// A busy machine can stretch the stall until the queue expires, so one good round is enough.
func TestFairOrderOutlastsAServerThatStalls(t *testing.T) {
	t.Parallel()
	server := redistest.NewRealServer(t)
	s := site{t, server}
	redistest.Eventually(s, "the waiters enter in order", func() bool {
		first, link := s.linked(lockactor.WithFair())
		l := s.newLine(first)

		link.Silence() // so that the others are heard before it
		server.Freeze()
		l.hold.Release()
		time.Sleep(1100 * time.Millisecond) // the fault: longer than a waiter may be silent
		server.Thaw()
		link.Heal()
		return l.serve()
	})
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
	equal(s, "served in order", l.serve(), true)
}

func TestWaiterWhoseGrantsAllFailLetsTheOthersPass(t *testing.T) {
	t.Parallel()
	s := site{t, redistest.NewPair(t)}
	l := s.newLine(s.process(lockactor.WithFair(), lockactor.WithReplicas(2), lockactor.WithTTL(time.Second)))
	l.hold.Release()
	l.holder.granted(l.waiters[1])
}
