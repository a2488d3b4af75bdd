package conformance

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/proxies"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func TestUnknownErrorIsAnOutage(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"upstream failure", "no upstream host", // Envoy
		"ERR Connection refused",      // twemproxy
		"ERR redis temporary failure", // Tair
		"NEWCODE that nobody has seen",
	} {
		for _, runs := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/runs=%t", text, runs), func(t *testing.T) {
				t.Parallel()
				s := hosting{service: proxies.Service{Shards: 1}}.start(t)
				p, newcomer := s.hosted(), s.hosted()
				kept, released := p.lock("kept"), p.lock("released")

				outage := s.proxy.Fail(text, runs)
				waiting, first := p.ask("waiting"), newcomer.ask("first")
				released.Release()
				s.wantError(p.try("tried"), lockactor.ErrUnavailable, text)
				_, err := p.IsLocked(s.bounded(), "kept")
				s.wantError(err, lockactor.ErrUnavailable, text)
				s.wantKept(300*time.Millisecond, kept)
				outage.End()

				// No lease runs out here, so each token that was stored must have been released.
				p.unlock(p.granted(waiting))
				newcomer.unlock(newcomer.granted(first))
				s.wantExcluded(newcomer, "kept")
				p.unlock(kept)
				s.awaitNothingLeft()
			})
		}
	}
}

func TestRenewalOutlastsAnUnknownError(t *testing.T) {
	t.Parallel()
	s := hosting{service: proxies.Service{Shards: 1}}.start(t)
	const ttl = 3 * shortTTL
	hold := s.hosted(lockactor.WithTTL(ttl)).lock("k")
	firstLease := time.Now().Add(ttl)
	outage := s.proxy.Fail("upstream failure", false)
	s.wantKept(ttl/3+300*time.Millisecond, hold) // renewal is due after a third
	redistest.Eventually(s, "renewal has failed", func() bool { return outage.Failures() > 0 })
	outage.End()
	s.wantKept(time.Until(firstLease), hold)
}

func TestWAITOnADemotedPrimaryIsAnOutage(t *testing.T) {
	t.Parallel()
	pair, link := redistest.NewPair(t), redistest.NewLink(t)
	s := site{t, pair}
	p := s.processOn(s.clients(patient, redistest.Through(link)))
	waits := link.Record(redistest.Named("wait"))
	redistest.Eventually(s, "grants wait for the replica", func() bool { return p.try("warm-up") == nil && len(waits.Commands()) > 0 })

	asked := false // a late renewal of the warm-up has a WAIT too
	trap, result := link.HoldCommand(func(c redistest.Command) bool {
		asked = asked || redistest.ScriptOn(prefix+"k")(c)
		return asked && c.Is("wait")
	}), make(chan error, 1)
	go func() {
		_, err := p.TryLock(background, "k")
		result <- err
	}()
	trap.Wait()
	old := pair.Primary("").Admin()
	redistest.Eventually(s, "the script has run", func() bool { return old.Exists(background, prefix+"k").Val() == 1 })
	pair.Promote()
	host, port, _ := strings.Cut(pair.Replica().Addr(), ":")
	s.must(old.Do(background, "replicaof", host, port).Err())
	trap.Release()

	err := redistest.Receive(s, "TryLock", result)
	s.wantError(err, lockactor.ErrUnavailable)
	if strings.Contains(err.Error(), "WithReplicas(0)") {
		t.Fatalf("a failover is no reason to do without replicas: %v", err)
	}
	s.must(old.Do(background, "replicaof", "no", "one").Err()) // so that Close has somewhere to release
}

// naming matches a command's name in an error, but not the same word in a sentence.
func naming(command string) *regexp.Regexp {
	return regexp.MustCompile(`\b` + strings.ToUpper(command) + `\b|'` + command + `'`)
}

// commandsOf returns the commands that ACL rules allow, with exceptions.
func commandsOf(rules string, except ...string) (commands []string) {
	for rule := range strings.FieldsSeq(rules) {
		if command, ok := strings.CutPrefix(rule, "+"); ok && !slices.Contains(except, command) {
			commands = append(commands, command)
		}
	}
	return commands
}

func TestErrorNamesTheForbiddenCommand(t *testing.T) {
	t.Parallel()
	const rules = baseRules + " +wait"
	// Wake-ups and the check of their connection are hints, without which nothing fails.
	for _, command := range commandsOf(rules, "publish", "ping") {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			kind := redistest.KindSingle
			if command == "wait" {
				kind = redistest.KindReplica
			}
			s := site{t, redistest.NewTopology(t, kind, redistest.ACL(rules+" -"+command))}
			a, b := s.process(lockactor.WithTTL(shortTTL)), s.process(lockactor.WithTTL(shortTTL))
			round := 0
			redistest.Eventually(s, "an error or a warning names the command", func() bool {
				round++
				errs := failuresOfEverything(a, b, fmt.Sprint("k", round))
				for _, err := range errs {
					s.wantRefusal(err)
					if !naming(command).MatchString(err.Error()) {
						t.Fatalf("the error does not name %s: %v", command, err)
					}
				}
				return len(errs) > 0 || slices.ContainsFunc(slices.Concat(a.logs.Lines(), b.logs.Lines()), naming(command).MatchString)
			})
		})
	}
}

// failuresOfEverything has b list, inspect and wait for a lock that a holds, and returns the errors.
func failuresOfEverything(a, b *process, name string) (errs []error) {
	ctx := a.site.bounded()
	hold, err := a.Lock(ctx, name)
	if err != nil {
		return []error{err}
	}
	for _, err := range b.Keys(ctx) {
		errs = append(errs, err)
	}
	next := b.ask(name)
	redistest.Eventually(a.site, "the rival waits or has failed", func() bool {
		info, err := a.Inspect(ctx, name)
		errs = append(errs, err)
		return err != nil || len(info.Waiting) > 0 || len(next) > 0
	})
	errs = append(errs, hold.Unlock())
	got := redistest.Receive(a.site, "the rival's Lock", next)
	if got.err == nil {
		got.err = got.hold.Unlock()
	}
	return slices.DeleteFunc(append(errs, got.err), func(err error) bool { return err == nil })
}

func TestLossNamesTheCommandThatRenewalMayNotUse(t *testing.T) {
	t.Parallel()
	server := redistest.NewServer(t, redistest.ACL(baseRules))
	s := site{t, server}
	p := s.process(lockactor.WithTTL(shortTTL))
	hold := p.lock("k")
	s.setRules(server, "-pexpire")
	s.awaitEnd(hold, lockactor.ErrLost)
	if told := fmt.Sprint(context.Cause(hold.Context()), p.logs.Lines()); !naming("pexpire").MatchString(told) {
		t.Fatalf("neither the cause nor the log names PEXPIRE: %s", told)
	}
}

// A script that is stopped halfway keeps what it has written.
func TestRefusedLockLeavesNoToken(t *testing.T) {
	t.Parallel()
	const rules = baseRules + " +wait"
	s := site{t, redistest.NewPair(t, redistest.ACL(rules))}
	primary := s.topology.Primary("")
	// Without these nothing can be released.
	for _, command := range commandsOf(rules, "mget", "del") {
		s.run(command, func(s site) {
			s.setRules(primary, rules+" -"+command)
			defer s.setRules(primary, rules)
			p := s.process()
			if hold, err := p.TryLock(s.bounded(), command); err == nil {
				s.setRules(primary, rules)
				p.unlock(hold)
			}
			redistest.Eventually(s, "the lock is free", func() bool { return primary.Admin().Exists(background, prefix+command).Val() == 0 })
		})
	}
}
