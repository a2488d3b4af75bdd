package conformance

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// A cache shares a server with the locks, from another database.
type cache struct {
	site    site
	server  *redistest.Server
	client  *redis.Client
	entries int
}

func newCache(t *testing.T, policy string) *cache {
	server := redistest.NewRealServer(t, redistest.Config("maxmemory 8mb", "maxmemory-policy "+policy))
	return &cache{site: site{t, server}, server: server, client: server.NewClient(inDatabase(1))}
}

func inDatabase(db int) redistest.ClientOption { return func(o *redis.UniversalOptions) { o.DB = db } }

// fill writes half a megabyte.
func (c *cache) fill() {
	c.site.Helper()
	pipe := c.client.Pipeline()
	for range 8 {
		c.entries++
		key := fmt.Sprint("entry ", c.entries)
		pipe.SetRange(background, key, 64<<10, "x")
		pipe.Expire(background, key, time.Hour)
	}
	_, err := pipe.Exec(background)
	c.site.must(err)
}

func (c *cache) fillUntil(cond func() bool) {
	c.site.Helper()
	redistest.Eventually(c.site, "the server has evicted enough", func() bool {
		c.fill()
		return cond()
	})
}

// evict fills the server until the lock k is gone. It must not look at that key, which would count as a use.
func (c *cache) evict(server *redistest.Server) {
	c.fillUntil(func() bool { return len(server.Admin().Keys(background, prefix+"k").Val()) == 0 })
}

func (c *cache) hasEvicted() bool {
	count, _ := strconv.Atoi(c.server.Admin().InfoMap(background, "stats").Item("Stats", "evicted_keys"))
	return count > 0
}

func (c *cache) empty() { c.site.must(c.client.FlushDB(background).Err()) }

func TestServerThatEvictsTheFirstProbeNamesTheWaysOut(t *testing.T) {
	t.Parallel()
	s := newCache(t, "allkeys-random").site
	clients := s.clients()
	clients[0].AddHook(hook(func(place string, cmds ...redis.Cmder) {
		for _, cmd := range cmds {
			if args := cmd.Args(); place == "before" && cmd.Name() == "set" && strings.Contains(fmt.Sprint(args[1]), "probe") {
				args[1] = "never stored under its own name"
			}
		}
	}))
	s.wantError(s.processOn(clients).try("k"), lockactor.ErrUnavailable, "noeviction", "WithDataLossAccepted")
}

func TestEvictingServerGrantsNothing(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "volatile-ttl", "allkeys-lru", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			c := newCache(t, policy)
			s := c.site
			b, l := s.acquainted(lossTTL), s.doomedHold("k", lossTTL)
			l.strike(c.evict)

			for _, p := range []*process{s.process(lockactor.WithTTL(lossTTL)), b} {
				s.wantError(p.try("k"), lockactor.ErrUnavailable, "noeviction", "WithDataLossAccepted")
			}
			next := b.ask("k")
			c.empty()
			l.ledger.add("k", b.granted(next))
			s.awaitEnd(l.hold, lockactor.ErrLost)
			b.wantServed(time.Second)
		})
	}
}

func TestEvictionThatIsOverStillKeepsOthersOut(t *testing.T) {
	t.Parallel()
	c := newCache(t, "volatile-ttl")
	b, l := c.site.acquainted(lossTTL), c.site.doomedHold("k", lossTTL)
	l.strike(c.evict)
	c.empty()
	l.ledger.lock(b, "k")
	b.wantPauses(1)
}

func TestServerThatKeepsEvictingStaysShut(t *testing.T) {
	t.Parallel()
	c := newCache(t, "volatile-lru")
	b := c.site.acquainted(lossTTL / 2)
	c.fillUntil(c.hasEvicted)
	for end := time.Now().Add(lossTTL); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		c.fill()
		c.site.wantError(b.try("k"), lockactor.ErrUnavailable, "noeviction")
	}
	b.wantPauses(1)
	c.site.must(c.site.process(lockactor.WithDataLossAccepted()).try("k"))
}

func TestEvictingPolicyWithRoomToSpareWorks(t *testing.T) {
	t.Parallel()
	c := newCache(t, "allkeys-lru")
	a := c.site.process(lockactor.WithTTL(shortTTL))
	hold := a.lock("held")
	c.fill()
	a.wantServed(shortTTL * 5 / 4)
	c.site.wantKept(0, hold)
	a.wantPauses(0)
}
