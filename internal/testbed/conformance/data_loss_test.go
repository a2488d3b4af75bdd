package conformance

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// lossTTL leaves room for a restart, and for a few calls after it, on a busy machine.
const lossTTL = 6 * time.Second

// A victim is a holder that will not hear that Redis has lost its lock.
type victim struct {
	site
	ledger *ledger
	name   string
	hold   *lockactor.Hold
	link   *redistest.Link
}

func (s site) doomedHold(name string, ttl time.Duration) *victim {
	s.Helper()
	holder, link := s.linked(lockactor.WithTTL(ttl))
	l := s.ledger()
	return &victim{s, l, name, l.lock(holder, name), link}
}

// strike cuts the holder off, and applies lose to the servers that have its lock.
func (l *victim) strike(lose func(*redistest.Server)) {
	l.Helper()
	l.link.Silence()
	for _, server := range l.primaries(l.name) {
		lose(server)
		equal(l.site, "the lock is still in Redis", has(server, prefix+l.name), false)
	}
	l.wantKept(0, l.hold)
}

// wantWaitedOut checks that p gets the lock, and only after its holder has been told.
func (l *victim) wantWaitedOut(p *process) {
	l.Helper()
	l.wantError(p.firstAnswer(l.name), lockactor.ErrBusy)
	l.ledger.lock(p, l.name)
	l.awaitEnd(l.hold, lockactor.ErrLost)
}

// acquainted returns a process that has used the locks' shard.
func (s site) acquainted(ttl time.Duration, options ...lockactor.Option) *process {
	s.Helper()
	p := s.process(append(options, lockactor.WithTTL(ttl))...)
	p.settle()
	return p
}

func flush(server *redistest.Server) { server.Admin().FlushAll(background) }

func TestNobodyEntersAfterDataLossUntilTheHolderIsTold(t *testing.T) {
	t.Parallel()
	for _, kind := range redistest.Kinds {
		for name, lose := range map[string]func(*redistest.Server){
			"Flush":        flush,
			"EmptyRestart": (*redistest.Server).RestartEmpty,
			"StaleRestart": (*redistest.Server).RestartStale,
		} {
			t.Run(string(kind)+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := newSite(t, kind)
				s.forbidFailover()
				b := s.acquainted(lossTTL, lockactor.WithMaxOutage(lossTTL*2/3)) // a pause is no outage
				for _, server := range s.primaries(shardTag) {
					server.Save()
				}
				b.settle()
				l := s.doomedHold(shardTag+"held", lossTTL)
				l.strike(lose)
				l.wantWaitedOut(b)
				if kind == redistest.KindSingle || name == "Flush" && !s.isQuorum() { // elsewhere a replica or a member has its own
					b.wantPauses(1)
				}
				b.wantServed(time.Second)
			})
		}
	}
}

func (s site) forbidFailover() {
	switch topology := s.topology.(type) {
	case *redistest.Sentinel:
		topology.DownAfter(never)
	case *redistest.Cluster:
		for _, server := range topology.Servers() {
			s.configure(server, "cluster-replica-no-failover", "yes")
		}
	}
}

func TestDataLoss(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(site){
		"OfAProcessThatLastCameBeforeTheHolder": func(s site) {
			b := s.acquainted(lossTTL)
			l := s.doomedHold("k", lossTTL)
			l.strike(flush)
			l.wantWaitedOut(b)
		},
		"WhileAProcessWaits": func(s site) {
			l, b := s.doomedHold("k", lossTTL), s.process(lockactor.WithTTL(lossTTL))
			next := b.ask("k")
			b.awaitQueue("k", 1)
			time.Sleep(time.Second) // its first answer has surely arrived
			l.strike(flush)
			l.ledger.add("k", b.granted(next))
			b.wantPauses(1)
		},
		"FreshProcessObeysTheWordOfOneThatHasGone": func(s site) {
			l, b := s.doomedHold("k", lossTTL), s.acquainted(lossTTL)
			l.strike(flush)
			s.wantError(b.try("other"), lockactor.ErrBusy)
			s.must(b.Close(s.bounded()))
			fresh := s.process(lockactor.WithTTL(time.Second))
			l.wantWaitedOut(fresh)
			fresh.wantPauses(1)
		},
		"FreshProcessThatComesFirstHidesNothing": func(s site) {
			l, b := s.doomedHold("k", lossTTL), s.acquainted(lossTTL)
			l.strike(flush)
			fresh := s.acquainted(lossTTL)
			s.wantError(b.try("k"), lockactor.ErrBusy)
			l.wantWaitedOut(fresh)
		},
		"ShortLeaseWaitsForALongOne": func(s site) {
			l, b := s.doomedHold("k", lossTTL), s.acquainted(time.Second)
			l.strike(flush)
			l.wantWaitedOut(b)
		},
		"ShortLeaseWaitsForALongOneOfAView": func(s site) {
			holder, link := s.linked(lockactor.WithTTL(time.Second))
			holder.settle()
			holder.Locker = holder.With(lockactor.WithTTL(lossTTL))
			l := &victim{site: s, ledger: s.ledger(), name: "k", link: link}
			l.hold = l.ledger.lock(holder, "k")
			b := s.acquainted(time.Second)
			l.strike(flush)
			l.wantWaitedOut(b)
		},
		"WithDataLossAcceptedIgnoresThePause": func(s site) {
			careful, careless := s.acquainted(lossTTL), s.acquainted(lossTTL, lockactor.WithDataLossAccepted())
			flush(s.shardPrimary())
			s.must(careless.try("k"))
			s.wantError(careful.try("k"), lockactor.ErrBusy)
			careless.wantServed(time.Second)
			careless.wantPauses(0)
			s.wantError(careful.try("k"), lockactor.ErrBusy)
		},
		"ShortPauseIsExtendedByWhoeverKnowsBetter": func(s site) {
			early := s.acquainted(time.Second)
			l, late := s.doomedHold("k", lossTTL), s.acquainted(time.Second)
			l.strike(flush)
			s.wantError(early.try("other"), lockactor.ErrBusy)
			s.wantError(late.try("other"), lockactor.ErrBusy)
			l.wantWaitedOut(early)
		},
		"SecondFlushDoesNotEndThePause": func(s site) {
			l, b := s.doomedHold("k", lossTTL), s.acquainted(time.Second)
			l.strike(flush)
			s.wantError(b.try("other"), lockactor.ErrBusy)
			l.strike(flush)
			s.wantError(b.try("other"), lockactor.ErrBusy)
			l.wantWaitedOut(s.process(lockactor.WithTTL(time.Second)))
		},
		"EachLossHasItsOwnPause": func(s site) {
			b := s.acquainted(lossTTL / 2)
			for _, name := range numbered("k", 2) {
				l := s.doomedHold(name, lossTTL/2)
				l.strike(flush)
				l.wantWaitedOut(b)
			}
			b.wantPauses(2)
		},
		"FairProcess": func(s site) {
			l, b := s.doomedHold("k", lossTTL), s.acquainted(lossTTL, lockactor.WithFair())
			l.strike(flush)
			l.wantWaitedOut(b)
		},
		"ProcessThatWaitsForNoReplica": func(s site) {
			l, b := s.doomedHold("k", lossTTL), s.acquainted(lossTTL, lockactor.WithReplicas(0))
			l.strike(flush)
			l.wantWaitedOut(b)
		},
		"ProcessThatHasLongBeenIdle": func(s site) {
			redistest.Slow(s)
			b := s.acquainted(lossTTL)
			redistest.Eventually(s, "it has dropped its subscription", func() bool { return s.subscribers(s.shardPrimary()) == 0 })
			l := s.doomedHold("k", lossTTL)
			l.strike(flush)
			l.wantWaitedOut(b)
		},
		"SnapshotFromBeforeARenewal": func(s site) { // the key comes back, and expires before the holder's deadline
			l, b := s.doomedHold("k", lossTTL), s.process(lockactor.WithTTL(lossTTL))
			server := s.shardPrimary()
			server.Save()
			s.wantKept(lossTTL/2, l.hold)
			b.settle()
			l.link.Silence()
			server.RestartStale()
			l.wantWaitedOut(b)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(site{t, redistest.NewRealServer(t)})
		})
	}
}

func TestDataLossInASlotThatTheProcessNeverUsed(t *testing.T) {
	t.Parallel()
	s := site{t, redistest.NewCluster(t)}
	var neighbour, elsewhere string
	for _, name := range numbered("k", 30) {
		if s.topology.Primary(prefix+name) == s.shardPrimary() {
			neighbour = name
		} else {
			elsewhere = name
		}
	}
	b := s.acquainted(lossTTL)
	b.visit(elsewhere)
	l := s.doomedHold(neighbour, lossTTL)
	l.strike(flush)
	s.wantError(b.try(neighbour), lockactor.ErrBusy)
	s.must(b.try(elsewhere)) // another shard has lost nothing
	l.wantWaitedOut(s.process(lockactor.WithTTL(lossTTL)))
}

func TestPromotionOfAReplicaThatWasGivenUpIsDataLoss(t *testing.T) {
	redistest.Slow(t)
	t.Parallel()
	pair := redistest.NewPair(t)
	s, old := site{t, pair}, pair.Primary("")
	b, link := s.linked(lockactor.WithTTL(lossTTL))
	b.settle()
	pair.Replication.Silence()
	warm := b.ask("alone")
	l := s.doomedHold("k", lossTTL)
	b.unlock(b.granted(warm))

	l.link.Silence()
	old.Kill()
	pair.Promote()
	link.Redirect(old.Addr(), pair.Replica())
	l.wantWaitedOut(b)
}

func TestQuorumThatLosesTheDataOfABareMajority(t *testing.T) {
	s, servers := newQuorum(t, 3)
	b := s.acquainted(lossTTL)
	l := s.doomedHold("k", lossTTL)
	awaitEverywhere(s, "k")
	l.link.Silence()
	flush(servers[0])
	b.visit("one member's loss stops nobody")
	flush(servers[1])
	l.wantWaitedOut(b)
}

func TestNoPauseWithoutDataLoss(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind    redistest.Kind
		config  []string
		disturb func(site)
	}{
		"Restart":     {redistest.KindSingle, nil, func(s site) { s.shardPrimary().Restart() }},
		"ScriptFlush": {redistest.KindSingle, nil, func(s site) { s.shardPrimary().Admin().ScriptFlush(background) }},
		"CrashWithAOF": {redistest.KindSingle, []string{"appendonly yes", "appendfsync always"}, func(s site) {
			s.shardPrimary().RestartEmpty()
		}},
		"FlushOfAnotherDatabase": {redistest.KindSingle, nil, func(s site) {
			s.must(s.shardPrimary().NewClient(inDatabase(1)).FlushDB(background).Err())
		}},
		"LongAbsenceAmongOthers": {redistest.KindSingle, nil, func(s site) {
			redistest.Slow(s)
			for end := time.Now().Add(12 * time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
				p := s.process(lockactor.WithTTL(time.Second))
				p.visit("k")
				s.must(p.Close(s.bounded()))
			}
		}},
		"QuorumRestart": {redistest.KindQuorum, nil, func(s site) {
			for _, server := range s.topology.Servers() {
				server.Restart()
			}
		}},
		"ReshardingOfEverySlotInUse": {redistest.KindCluster, nil, func(s site) {
			cluster, from := s.topology.(*redistest.Cluster), s.shardPrimary()
			for _, key := range from.Admin().Keys(background, "*").Val() {
				if cluster.Primary(key) == from && cluster.Slot(key) != cluster.Slot(shardTag) {
					cluster.BeginMigration(key).Finish()
				}
			}
		}},
		"ReshardingOfTheLocksSlot": {redistest.KindCluster, nil, func(s site) {
			s.topology.(*redistest.Cluster).BeginMigration(prefix + shardTag).Finish()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.kind, redistest.Config(c.config...))
			a := s.process(lockactor.WithTTL(defaultTTL))
			a.wantServed(500 * time.Millisecond) // from the very first call
			c.disturb(s)
			s.must(a.firstAnswer(shardTag + "after"))
			a.wantServed(time.Second)
			a.wantPauses(0)
		})
	}
}

// Each process leaves a stamp, which must not pile up as keys.
func TestProcessesThatComeAndGoLeaveNoKeysOfTheirOwn(t *testing.T) {
	t.Parallel()
	server := redistest.NewRealServer(t)
	s := site{t, server}
	keysAfter := func(processes int) string {
		for range processes {
			p := s.process(lockactor.WithTTL(shortTTL))
			p.visit("k")
			s.must(p.Close(s.bounded()))
		}
		return strings.Join(slices.Sorted(slices.Values(server.Admin().Keys(background, "*").Val())), " ")
	}
	first := keysAfter(1)
	equal(s, "keys", keysAfter(20), first)
}
