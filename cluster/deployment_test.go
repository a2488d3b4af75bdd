package cluster

import (
	"testing"

	"github.com/redis/go-redis/v9"
)

// A client writes to its MaintNotificationsConfig during handshakes, so reading that is a data race.
func TestRedirectLeavesALiveClientsConfigAlone(t *testing.T) {
	const target = "127.0.0.1:2" // nothing is dialled
	live := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1"})
	defer live.Close()
	shards := redis.NewClusterClient(&redis.ClusterOptions{NewClient: func(o *redis.Options) *redis.Client {
		if o.MaintNotificationsConfig == live.Options().MaintNotificationsConfig {
			t.Error("the new client is made from the live one's config")
		}
		return redis.NewClient(o)
	}})
	defer shards.Close()
	d, err := newDeployment(&Store{open: t.Context()}, shards)
	if err != nil {
		t.Fatal(err)
	}
	defer d.close()

	if got := d.redirected(newNode(d, live, live.Options()), target).options.Addr; got != target {
		t.Fatalf("redirected to %s, want %s", got, target)
	}
}
