package conformance

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

const (
	baseRules = "~redis_lock:* &redis_lock:* " +
		"+evalsha +eval +info +subscribe +ping +scan " +
		"+time +get +mget +set +del +exists +pexpire +pttl +publish " +
		"+zadd +zrem +zrange +zrangebyscore +zscore +zmscore"
	replicaRules  = "+wait +pubsub"
	helloRules    = "+psubscribe &__sentinel__:hello"
	clusterRules  = "+wait +cluster|slots +cluster|shards +asking"
	sentinelRules = "&+switch-master &+slave-reconf-done +subscribe +ping " +
		"+sentinel|get-master-addr-by-name +sentinel|sentinels"
)

var leastACL = map[redistest.Kind]string{
	redistest.KindSingle:   baseRules,
	redistest.KindQuorum:   baseRules,
	redistest.KindReplica:  baseRules + " " + replicaRules,
	redistest.KindSentinel: baseRules + " " + replicaRules + " " + helloRules,
	redistest.KindCluster:  baseRules + " " + clusterRules,
}

func TestLeastACLIsEnough(t *testing.T) {
	t.Parallel()
	for _, kind := range redistest.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			if t.Parallel(); kind != redistest.KindSingle {
				redistest.Slow(t)
			}
			s := site{t, redistest.NewTopology(t, kind, redistest.ACL(leastACL[kind]))}
			if sentinel, ok := s.topology.(*redistest.Sentinel); ok {
				s.setRules(sentinel.Monitor(), "resetchannels -@all "+sentinelRules)
			}
			s.conform()
			if cluster, ok := s.topology.(*redistest.Cluster); ok {
				s.run("Resharding", func(s site) { reshard(s, "{slot}", cluster.BeginMigration) })
			}
			for _, server := range s.topology.Servers() {
				equal(s, "denied", strings.Join(s.denied(server), " "), "")
			}
			if sentinel, ok := s.topology.(*redistest.Sentinel); ok {
				equal(s, "denied by the sentinel", strings.Join(s.denied(sentinel.Monitor()), " "), "")
			}
		})
	}
}

func TestLeastACLHasNoSpareCommand(t *testing.T) {
	t.Parallel()
	rules := leastACL[redistest.KindReplica]
	s := site{t, redistest.NewPair(t, redistest.ACL(rules))}
	primary := s.topology.Primary("")
	for rule := range strings.FieldsSeq(rules) {
		command, isCommand := strings.CutPrefix(rule, "+")
		if !isCommand {
			continue
		}
		s.run(command, func(s site) {
			s.must(primary.Admin().ScriptFlush(background).Err())
			s.must(primary.Admin().FlushAll(background).Err())
			s.setRules(primary, rules+" -"+command)
			defer s.setRules(primary, rules)
			a, b := s.process(lockactor.WithTTL(shortTTL)), s.process(lockactor.WithTTL(shortTTL))
			redistest.Eventually(s, "the command is missed", func() bool {
				useEverything(a, b)
				return slices.Contains(s.denied(primary), command)
			})
		})
	}
}

// useEverything holds, waits and lists, whatever fails.
func useEverything(a, b *process) {
	ctx, cancel := context.WithTimeout(background, 50*time.Millisecond)
	defer cancel()
	a.Keys(ctx)(func(string, error) bool { return true })
	_ = a.Do(ctx, "k", func(context.Context) error {
		return b.Do(ctx, "k", func(context.Context) error { return nil })
	})
}

func TestLeastACLIsTheDocumentedOne(t *testing.T) {
	page, err := os.ReadFile("../../../docs/deployment.md")
	site{T: t}.must(err)
	text := strings.Join(strings.Fields(strings.ReplaceAll(string(page), `\|`, "|")), " ")
	for _, rules := range []string{baseRules, replicaRules, helloRules, clusterRules, sentinelRules} {
		if !strings.Contains(text, rules) {
			t.Errorf("the page lacks %q", rules)
		}
	}
}

func (s site) setRules(server *redistest.Server, rules string) {
	s.Helper()
	s.must(server.Admin().ACLSetUser(background, s.topology.Endpoint().Username, strings.Fields(rules)...).Err())
}

// denied returns what a server has refused, except for commands that go-redis
// tries on its own account and does without.
func (s site) denied(server *redistest.Server) (objects []string) {
	s.Helper()
	entries, err := server.Admin().ACLLog(background, 128).Result()
	s.must(err)
	for _, entry := range entries {
		if command, _, _ := strings.Cut(entry.Object, "|"); command != "client" && command != "command" {
			objects = append(objects, command)
		}
	}
	return objects
}
