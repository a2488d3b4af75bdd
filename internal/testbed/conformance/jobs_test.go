package conformance

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

var firstTick = time.Now().Add(-time.Hour)

func nthTick(n int) time.Time { return firstTick.Add(time.Duration(n) * time.Second) }

func (p *process) wantOnce(name string, tick time.Time, want bool) {
	p.site.Helper()
	ran, err := p.Once(p.site.bounded(), name, tick, func(context.Context) error { return nil })
	p.site.must(err)
	equal(p.site, fmt.Sprintf("%q ran", name), ran, want)
}

func TestJobsOnEachTopologyUnderTheLeastACL(t *testing.T) {
	t.Parallel()
	for _, kind := range redistest.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := site{t, redistest.NewTopology(t, kind, redistest.ACL(leastACL[kind]))}
			s.run("SkewedSchedulers", skewedSchedulers)
			s.run("OddJobNames", oddJobNames)
			s.run("WatchedLeaders", watchedLeaders)
			if topology, ok := s.topology.(redistest.Failoverer); ok {
				s.run("Failover", func(s site) { tickOutlivesAFailover(s, topology) })
			}
			if cluster, ok := s.topology.(*redistest.Cluster); ok {
				s.run("Resharding", func(s site) { tickMovesWithItsSlot(s, cluster) })
			}
		})
	}
}

// Three schedulers are several periods apart. One run lasts until the next tick waits for it.
func skewedSchedulers(s site) {
	const ticks, period, overruns = 12, 100 * time.Millisecond, 4
	var (
		mu         sync.Mutex
		runs       []int
		running    atomic.Int32
		schedulers sync.WaitGroup
	)
	began := time.Now()
	for _, skew := range []time.Duration{0, 0, 2 * time.Second} {
		p := s.process()
		job := func(ctx context.Context, n int) error {
			defer running.Add(-1)
			if running.Add(1) > 1 {
				return errors.New("it ran beside another")
			}
			mu.Lock()
			runs = append(runs, n)
			mu.Unlock()
			for n == overruns {
				if info, err := p.Inspect(ctx, "job"); err != nil || len(info.Waiting) > 0 {
					time.Sleep(3 * period)
					return err
				}
				time.Sleep(period / 10)
			}
			time.Sleep(time.Millisecond)
			return nil
		}
		schedulers.Go(func() {
			for n := range ticks {
				time.Sleep(time.Until(began.Add(skew + time.Duration(n)*period)))
				if _, err := p.Once(s.bounded(), "job", nthTick(n), func(ctx context.Context) error { return job(ctx, n) }); err != nil {
					s.Errorf("tick %d: %v", n, err)
				}
			}
		})
	}
	schedulers.Wait()
	equal(s, "runs", fmt.Sprint(runs), "[0 1 2 3 4 5 6 7 8 9 10 11]")
}

func oddJobNames(s site) {
	a, b := s.process(), s.process()
	for _, name := range []string{"}", "{}", "{tag}a", "{tag}b", "a b\n\x00\xff", "*"} {
		a.wantOnce(name, firstTick, true)
		b.wantOnce(name, firstTick, false)
	}
	tagged := s.process(lockactor.WithPrefix(prefix + "{jobs}:"))
	tagged.wantOnce("*", firstTick, true)
	tagged.wantOnce("*", firstTick, false)
	redistest.Eventually(s, "no key is listed", func() bool {
		for _, err := range tagged.Keys(background) {
			s.must(err)
			return false
		}
		return true
	})
}

func watchedLeaders(s site) {
	next, stop := iter.Pull2(s.process().Watch(s.bounded(), "leader"))
	defer stop()
	standing := map[string]context.CancelFunc{}
	var candidates sync.WaitGroup
	defer candidates.Wait()
	for _, label := range numbered("node", 3) {
		p := s.process(lockactor.WithLabel(label))
		ctx, cancel := context.WithCancel(s.bounded())
		standing[label] = cancel
		candidates.Go(func() {
			if err := p.Lead(ctx, "leader", func(term context.Context) error { <-term.Done(); return nil }); !errors.Is(err, context.Canceled) {
				s.Errorf("Lead: %v", err)
			}
		})
	}
	for {
		info, err, _ := next()
		s.must(err)
		if resign, stands := standing[info.Holder.Label]; stands {
			resign()
			delete(standing, info.Holder.Label)
		} else if !info.Locked && len(standing) == 0 {
			return
		}
	}
}

func tickOutlivesAFailover(s site, topology redistest.Failoverer) {
	a, b := s.process(), s.process()
	ran, err := a.Once(background, "billing", nthTick(0), func(context.Context) error {
		topology.Failover(prefix + "billing")
		return nil
	})
	s.must(err)
	equal(s, "ran", ran, true)
	b.wantOnce("billing", nthTick(0), false)
	a.wantOnce("billing", nthTick(1), true)
}

func tickMovesWithItsSlot(s site, cluster *redistest.Cluster) {
	a, b := s.process(), s.process()
	a.visit(numbered("every shard", 30)...)
	a.wantOnce("moving", nthTick(0), true)
	hold := a.lock("moving")
	migration := cluster.BeginMigration(prefix + "moving")
	migration.Move(migration.Keys()...)
	for _, want := range []bool{true, false} { // by ASK
		ran, err := a.Once(hold.Context(), "moving", nthTick(1), func(context.Context) error { return nil })
		s.must(err)
		equal(s, "ran", ran, want)
	}
	migration.Finish()
	a.unlock(hold)
	b.wantOnce("moving", nthTick(1), false)
	b.wantOnce("moving", nthTick(2), true)
}

func TestJobDoesNotRunUntilTheReplicaHasItsTick(t *testing.T) {
	t.Parallel()
	pair := redistest.NewPair(t)
	s := site{t, pair}
	p := s.process(lockactor.WithReplicas(1))
	hold := p.lock("job")
	pair.Replication.Silence()
	heal := time.AfterFunc(500*time.Millisecond, pair.Replication.Heal)
	defer heal.Stop()
	var records []string
	_, err := p.Once(hold.Context(), "job", firstTick, func(ctx context.Context) (err error) {
		records, err = pair.Replica().Admin().Keys(ctx, "*~tick{*").Result()
		return err
	})
	s.must(err)
	equal(s, "records on the replica", len(records), 1)
}

func TestJobRunsOnceWhicheverMajorityIsUp(t *testing.T) {
	t.Parallel()
	s := site{t, redistest.NewQuorum(t, 3)}
	servers := s.topology.Servers()
	// Each process reaches only two of the three.
	var processes []*process
	for _, server := range servers {
		link := redistest.NewLink(t, server.Addr())
		link.Silence()
		processes = append(processes, s.processOn(s.clients(redistest.Through(link))))
		t.Cleanup(link.Reset)
		t.Cleanup(link.Heal)
	}
	for n, first := range processes {
		first.wantOnce("job", nthTick(n), true)
		for _, p := range slices.Backward(processes) {
			p.wantOnce("job", nthTick(n), false)
		}
	}
}

func TestJobGoesOnWhenAMemberOfAQuorumLosesItsData(t *testing.T) {
	t.Parallel()
	s := site{t, redistest.NewQuorum(t, 3)}
	p := s.process()
	p.wantOnce("job", nthTick(0), true)
	s.must(s.topology.Servers()[0].Admin().FlushAll(background).Err())
	p.wantOnce("job", nthTick(0), false)
	p.wantOnce("job", nthTick(1), true)
}
