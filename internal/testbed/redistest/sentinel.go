package redistest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name under which a [Sentinel] knows its primary.
const MasterName = "main"

// A Sentinel is a primary, its replicas and their sentinels, which fail over after a second of silence.
// By default it has one replica and one sentinel, so no vote is split and a failover takes a predictable time.
type Sentinel struct {
	group
	monitors  []*Server
	downAfter time.Duration
}

// NewSentinel starts the servers, and waits until a failover is possible.
func NewSentinel(t T, opts ...Option) *Sentinel {
	t.Helper()
	primary := NewRealServer(t, opts...)
	s := &Sentinel{t: t, servers: []*Server{primary}, downAfter: time.Second}
	for range primary.config.replicas {
		s.servers = append(s.servers, primary.AddReplica())
	}
	for range primary.config.sentinels {
		s.monitors = append(s.monitors, NewRealServer(t, monitoring(primary)))
	}
	s.endpoint = endpointOf(KindSentinel, s.monitors...)
	s.Settle()
	return s
}

func monitoring(primary *Server) Option {
	return func(c *config) {
		c.sentinel, c.network = true, primary.config.network
		c.extra = []string{
			fmt.Sprintf("sentinel monitor %s %s %d %d", MasterName, loopback, primary.port, primary.config.sentinels/2+1),
			fmt.Sprintf("sentinel down-after-milliseconds %s 1000", MasterName),
			fmt.Sprintf("sentinel failover-timeout %s 3000", MasterName),
		}
		if c.secure {
			c.extra = append(c.extra, fmt.Sprintf("sentinel auth-pass %s %s", MasterName, adminPassword))
		}
		if primary.config.rules != "" {
			c.rules = allRights
		}
	}
}

// Monitor returns the first sentinel process.
func (s *Sentinel) Monitor() *Server { return s.monitors[0] }

// Monitors returns the sentinel processes.
func (s *Sentinel) Monitors() []*Server { return s.monitors }

// DownAfter sets how long a server may be silent before the sentinels take it for dead.
func (s *Sentinel) DownAfter(limit time.Duration) {
	s.t.Helper()
	s.downAfter = limit
	for _, monitor := range s.monitors {
		monitor.do("sentinel", "set", MasterName, "down-after-milliseconds", limit.Milliseconds())
	}
}

// Primary implements [Topology]. It waits until a majority of the sentinels name the same server.
func (s *Sentinel) Primary(string) (primary *Server) {
	s.t.Helper()
	Eventually(s.t, "most sentinels agree on the primary", func() bool {
		votes := map[*Server]int{}
		for _, monitor := range s.monitors {
			if primary = s.namedBy(monitor); primary == nil {
				continue
			}
			if votes[primary]++; votes[primary] > len(s.monitors)/2 {
				return true
			}
		}
		return false
	})
	return primary
}

// Failover implements [Failoverer].
func (s *Sentinel) Failover(key string) {
	s.t.Helper()
	old := s.Primary(key)
	old.Kill()
	promoted := s.Replace(old)
	promoted.configure("replicaof no one")
	old.configure(replicaOf(promoted.Addr()))
	old.Start()
	s.Settle()
}

// Switchover orders SENTINEL FAILOVER, and returns the new primary once most sentinels name it.
// The old one goes on as a primary for about ten seconds more; see [Sentinel.Settle].
func (s *Sentinel) Switchover() *Server {
	s.t.Helper()
	old := s.Primary("")
	Eventually(s.t, "the sentinel accepts the failover", func() bool {
		return s.Monitor().admin.Do(context.Background(), "sentinel", "failover", MasterName).Err() == nil
	})
	return s.awaitSuccessor(old)
}

// Replace has the sentinels give up on a primary that they cannot reach, whatever
// [Sentinel.DownAfter] says, and returns the new one once most of them name it.
func (s *Sentinel) Replace(old *Server) *Server {
	s.t.Helper()
	defer s.DownAfter(s.downAfter)
	s.DownAfter(time.Second)
	return s.awaitSuccessor(old)
}

func (s *Sentinel) awaitSuccessor(old *Server) (promoted *Server) {
	s.t.Helper()
	Eventually(s.t, "the sentinels promote a replica", func() bool {
		promoted = s.Primary("")
		return promoted != old
	})
	return promoted
}

// Settle waits until every other server is a replica of the primary, and each sentinel
// knows that and its fellows, so that a failover is possible.
func (s *Sentinel) Settle() {
	s.t.Helper()
	Eventually(s.t, "every sentinel sees healthy replicas and its fellows", func() bool {
		primary := s.Primary("")
		lags := func(server *Server) bool {
			return server != primary && (!primary.showsOnline(server) || !server.replicationSays("master_link_status:up"))
		}
		unready := func(monitor *Server) bool {
			replicas := slices.DeleteFunc(monitor.list("replicas"), func(seen map[string]string) bool {
				return seen["flags"] != "slave" || seen["master-host"] != loopback
			})
			return s.namedBy(monitor) != primary || len(replicas) < len(s.servers)-1 ||
				len(monitor.list("sentinels")) < len(s.monitors)-1
		}
		return !slices.ContainsFunc(s.servers, lags) && !slices.ContainsFunc(s.monitors, unready)
	})
}

// namedBy returns the primary that one sentinel believes in, or nil if it does not answer.
func (s *Sentinel) namedBy(monitor *Server) *Server {
	if !monitor.IsUp() {
		return nil
	}
	addr, err := monitor.admin.Do(context.Background(), "sentinel", "get-master-addr-by-name", MasterName).StringSlice()
	if err != nil {
		return nil
	}
	return s.at(net.JoinHostPort(addr[0], addr[1]))
}

// list returns what a sentinel knows of the "replicas" or the other "sentinels".
func (s *Server) list(what string) []map[string]string {
	ctx := context.Background()
	found := redis.NewMapStringStringSliceCmd(ctx, "sentinel", what, MasterName)
	_ = s.admin.Process(ctx, found)
	return found.Val()
}
