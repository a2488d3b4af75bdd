package redistest

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	shardCount = 3
	slotCount  = 16384
)

// A Cluster is a Redis Cluster of three primaries, each with one replica.
// A node counts as failed after 1.5 s, and the other shards go on without it.
type Cluster struct {
	group // the primaries that it began with, then their replicas in the same order
	ids   map[*Server]string
	opts  []Option
}

// NewCluster starts a cluster, and waits until every node knows every other's role.
func NewCluster(t T, opts ...Option) *Cluster {
	t.Helper()
	opts = slices.Concat([]Option{Config("cluster-enabled yes", "cluster-node-timeout 1500",
		"cluster-require-full-coverage no", "cluster-replica-validity-factor 0",
		"cluster-allow-replica-migration no")}, opts)
	c := &Cluster{t: t, ids: map[*Server]string{}, opts: opts}
	for i := range 2 * shardCount {
		s := NewRealServer(t, opts...)
		id, err := s.admin.Do(context.Background(), "cluster", "myid").Text()
		must(t, err)
		s.do("cluster", "set-config-epoch", i+1)
		if i < shardCount {
			must(t, s.admin.ClusterAddSlotsRange(context.Background(), i*slotCount/shardCount, (i+1)*slotCount/shardCount-1).Err())
		}
		for _, earlier := range c.servers {
			s.do("cluster", "meet", loopback, earlier.port)
		}
		c.servers, c.ids[s] = append(c.servers, s), id
	}
	for _, replica := range c.servers[shardCount:] {
		c.replicate(c.Partner(replica), replica)
	}
	for _, primary := range c.servers[:shardCount] {
		c.AwaitShard(primary)
	}
	c.endpoint = endpointOf(KindCluster, c.servers...)
	return c
}

// AddPrimary starts a node with no slots and no replica, and waits until it has joined.
func (c *Cluster) AddPrimary() *Server {
	c.t.Helper()
	ctx := context.Background()
	s := NewRealServer(c.t, c.opts...)
	id, err := s.admin.Do(ctx, "cluster", "myid").Text()
	must(c.t, err)
	for _, other := range c.up() {
		s.do("cluster", "meet", loopback, other.port)
	}
	c.servers, c.ids[s] = append(c.servers, s), id
	Eventually(c.t, "every node knows the new one", func() bool {
		return c.everyNode(func(other *Server) bool {
			return strings.Contains(other.admin.ClusterNodes(ctx).Val(), id) &&
				strings.Contains(s.admin.ClusterNodes(ctx).Val(), c.ids[other]) &&
				strings.Contains(other.admin.ClusterInfo(ctx).Val(), "cluster_state:ok")
		})
	})
	return s
}

// AddReplica gives primary a further replica. [Cluster.Failover] and [Cluster.Switchover]
// know only the first.
func (c *Cluster) AddReplica(primary *Server) *Server {
	c.t.Helper()
	replica := c.AddPrimary()
	c.replicate(primary, replica)
	c.awaitKnown(primary, replica)
	return replica
}

func (c *Cluster) replicate(primary, replica *Server) {
	c.t.Helper()
	Eventually(c.t, "the replica meets its primary", func() bool {
		return replica.admin.ClusterReplicate(context.Background(), c.ids[primary]).Err() == nil
	})
}

// Slot returns the hash slot of a Redis key.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	slot, err := c.up()[0].admin.ClusterKeySlot(context.Background(), key).Result()
	must(c.t, err)
	return int(slot)
}

// Primary implements [Topology]. It waits until the running nodes agree.
func (c *Cluster) Primary(key string) (primary *Server) {
	c.t.Helper()
	slot := c.Slot(key)
	Eventually(c.t, "the nodes agree on the slot's owner", func() bool {
		primary = c.owner(c.up()[0], slot)
		return primary != nil && c.everyNode(func(s *Server) bool { return c.owner(s, slot) == primary })
	})
	return primary
}

// Failover implements [Failoverer].
func (c *Cluster) Failover(key string) {
	c.t.Helper()
	old := c.Primary(key)
	old.Kill()
	Eventually(c.t, "the replica takes over", func() bool { return c.Primary(key) != old })
	old.Start()
	c.AwaitShard(c.Partner(old))
}

// Switchover makes the key's primary and its replica swap roles by CLUSTER FAILOVER,
// which loses no write.
func (c *Cluster) Switchover(key string) {
	c.t.Helper()
	replica := c.Partner(c.Primary(key))
	var asked time.Time
	Eventually(c.t, "the replica takes over", func() bool {
		if c.Primary(key) == replica {
			return true
		}
		// An attempt lapses after 5 s, as when the voters have just voted on this shard.
		if time.Since(asked) > 6*time.Second {
			asked = time.Now()
			replica.do("cluster", "failover")
		}
		return false
	})
	c.AwaitShard(replica)
}

// A Migration is a slot on its way from one primary to another.
type Migration struct {
	From, To *Server
	cluster  *Cluster
	slot     int
}

// BeginMigration marks the key's slot as migrating to the next shard, and moves nothing yet.
func (c *Cluster) BeginMigration(key string) *Migration {
	c.t.Helper()
	from := c.Primary(key)
	to := c.servers[(slices.Index(c.servers, from)+1)%shardCount]
	if !to.IsUp() || !to.IsPrimary() {
		to = c.Partner(to)
	}
	return c.BeginMigrationTo(key, to)
}

// BeginMigrationTo is [Cluster.BeginMigration] to a given primary.
func (c *Cluster) BeginMigrationTo(key string, to *Server) *Migration {
	c.t.Helper()
	from := c.Primary(key)
	m := &Migration{From: from, To: to, cluster: c, slot: c.Slot(key)}
	to.do("cluster", "setslot", m.slot, "importing", c.ids[from])
	from.do("cluster", "setslot", m.slot, "migrating", c.ids[to])
	return m
}

// Keys returns the slot's keys that have not moved yet.
func (m *Migration) Keys() []string {
	m.cluster.t.Helper()
	keys, err := m.From.admin.ClusterGetKeysInSlot(context.Background(), m.slot, math.MaxInt32).Result()
	must(m.cluster.t, err)
	return keys
}

// Move moves some keys. Clients then meet ASK for them, and TRYAGAIN when they use keys on both sides.
func (m *Migration) Move(keys ...string) {
	m.cluster.t.Helper()
	for _, key := range keys {
		args := []any{"migrate", loopback, m.To.port, key, 0, Patience.Milliseconds(), "replace"}
		if m.To.config.secure {
			args = append(args, "auth", adminPassword)
		}
		m.From.do(args...)
	}
}

// Finish moves the remaining keys and hands the slot over. Clients then meet MOVED.
func (m *Migration) Finish() {
	c := m.cluster
	c.t.Helper()
	for keys := m.Keys(); len(keys) > 0; keys = m.Keys() {
		m.Move(keys...)
	}
	m.To.do("cluster", "setslot", m.slot, "node", c.ids[m.To])
	m.From.do("cluster", "setslot", m.slot, "node", c.ids[m.To])
	Eventually(c.t, "every node knows the slot's new owner", func() bool {
		return c.everyNode(func(s *Server) bool { return c.owner(s, m.slot) == m.To })
	})
}

// Partner returns the other server of s's shard.
func (c *Cluster) Partner(s *Server) *Server {
	return c.servers[(slices.Index(c.servers, s)+shardCount)%(2*shardCount)]
}

// owner returns the primary of a slot as one node sees it, or nil.
func (c *Cluster) owner(asked *Server, slot int) *Server {
	//nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS.
	for _, span := range asked.admin.ClusterSlots(context.Background()).Val() {
		if span.Start <= slot && slot <= span.End {
			return c.at(span.Nodes[0].Addr)
		}
	}
	return nil
}

func (c *Cluster) up() []*Server {
	return slices.DeleteFunc(slices.Clone(c.servers), func(s *Server) bool { return !s.IsUp() })
}

func (c *Cluster) everyNode(holds func(*Server) bool) bool {
	return !slices.ContainsFunc(c.up(), func(s *Server) bool { return !holds(s) })
}

// AwaitShard waits until primary could fail over: nodes vote only for a replica that they know.
func (c *Cluster) AwaitShard(primary *Server) {
	c.t.Helper()
	c.awaitKnown(primary, c.Partner(primary))
}

func (c *Cluster) awaitKnown(primary, replica *Server) {
	c.t.Helper()
	ctx := context.Background()
	awaitSync(primary, replica)
	healthy := regexp.MustCompile(c.ids[replica] + ` \S+ (myself,)?slave(,nofailover)? ` + c.ids[primary])
	Eventually(c.t, fmt.Sprintf("every node is ready and knows the replica of %s", primary.Addr()), func() bool {
		return c.everyNode(func(s *Server) bool {
			return healthy.MatchString(s.admin.ClusterNodes(ctx).Val()) &&
				strings.Contains(s.admin.ClusterInfo(ctx).Val(), "cluster_state:ok")
		})
	})
}
