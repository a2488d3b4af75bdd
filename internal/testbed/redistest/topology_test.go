package redistest_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

func TestRestartKeepsOrLosesData(t *testing.T) {
	server := redistest.NewServer(t)
	client := server.NewClient()
	client.Set(ctx, "k", "v", 0)
	server.Restart()
	equal(t, "after Restart", client.Get(ctx, "k").Val(), "v")
	server.RestartEmpty()
	equal(t, "after RestartEmpty", client.Get(ctx, "k").Err(), error(redis.Nil))
}

func TestFrozenServerAnswersOnlyAfterThaw(t *testing.T) {
	server := redistest.NewRealServer(t)
	server.Freeze()
	fails(t, server.NewClient(noRetries, impatient).Ping(ctx))
	server.Thaw()
	equal(t, "ping", server.NewClient().Ping(ctx).Err(), nil)
}

func TestACLBindsClientsButNotTheAdmin(t *testing.T) {
	server := redistest.NewServer(t, redistest.ACL("~mine +@all"))
	equal(t, "own key", server.NewClient().Incr(ctx, "mine").Err(), nil)
	fails(t, server.NewClient().Incr(ctx, "theirs"))
	equal(t, "admin", server.Admin().Incr(ctx, "theirs").Err(), nil)
}

func TestPromotionLosesWhatCutReplicationHeldBack(t *testing.T) {
	pair := redistest.NewPair(t)
	writeToReplica(t, pair.Primary("k"), "early")
	pair.Replication.Silence()
	equal(t, "late write", pair.NewClients()[0].Set(ctx, "k", "late", 0).Err(), nil)
	pair.Promote()
	equal(t, "value", pair.NewClients()[0].Get(ctx, "k").Val(), "early")
}

func TestClientsFollowRepeatedFailovers(t *testing.T) {
	redistest.Slow(t)
	for _, kind := range []redistest.Kind{redistest.KindSentinel, redistest.KindCluster} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			topology := redistest.NewTopology(t, kind).(redistest.Failoverer)
			for round := range 2 {
				old, value := topology.Primary("k"), fmt.Sprint("round ", round)
				writeToReplica(t, old, value)
				topology.Failover("k")
				equal(t, "same primary", topology.Primary("k") == old, false)
				client := topology.NewClients(redistest.Through(redistest.NewLink(t)))[0]
				equal(t, "value", client.Get(ctx, "k").Val(), value)
			}
		})
	}
}

func TestSlotMigratesInStepsAndSwitchesOver(t *testing.T) {
	t.Parallel()
	cluster := redistest.NewCluster(t)
	client := cluster.NewClients()[0]
	equal(t, "write", client.MSet(ctx, "{k}a", "a", "{k}b", "b").Err(), nil)

	migration := cluster.BeginMigration("k")
	migration.Move("{k}a")
	equal(t, "only b is left", slices.Equal(migration.Keys(), []string{"{k}b"}), true)
	equal(t, "redirected", redis.HasErrorPrefix(migration.From.Admin().Get(ctx, "{k}a").Err(), "ASK"), true)
	migration.Finish()
	equal(t, "owner", cluster.Primary("k"), migration.To)

	cluster.Switchover("k")
	equal(t, "same primary", cluster.Primary("k") == migration.To, false)
	equal(t, "keys", client.Exists(ctx, "{k}a", "{k}b").Val(), 2)
}

func TestRunCleansUpAndReturnsTheFailure(t *testing.T) {
	cleaned := false
	err := redistest.Run(func(t redistest.T) {
		t.Cleanup(func() { cleaned = true })
		t.Fatalf("broke %d", 1)
	})
	equal(t, "error", fmt.Sprint(err), "broke 1")
	equal(t, "cleaned", cleaned, true)
}

func TestSystemLogsCanBeRead(t *testing.T) {
	system, logs := redistest.NewSystem(t)
	equal(t, "lines at first", len(logs.Lines()), 0)
	system.Logger().Warn("careful", "key", "a")
	equal(t, "about a", len(logs.Lines("level=WARN", "key=a")), 1)
	equal(t, "about b", len(logs.Lines("key=b")), 0)
}

func writeToReplica(t *testing.T, primary *redistest.Server, value string) {
	t.Helper()
	pipe := primary.Admin().Pipeline()
	pipe.Set(ctx, "k", value, 0)
	acks := pipe.Do(ctx, "wait", 1, 2500)
	_, err := pipe.Exec(ctx)
	equal(t, "write", err, nil)
	equal(t, "acknowledgements", fmt.Sprint(acks.Val()), "1")
}
