package transport

import (
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

// An observer looks at a server whose state the test sets, and shares its record with others through stored.
type observer struct {
	replicaSet
	now    *clock.Time
	server *look
}

func newObserver() *observer {
	return &observer{now: new(clock.Time(time.Hour)), server: &look{RunID: "a"}}
}

func (o *observer) another() *observer { return &observer{now: o.now, server: o.server} }

// after lets d pass, looks, and has the replicas that the server lists acknowledge a write.
func (o *observer) after(d time.Duration) *observer {
	*o.now = o.now.Add(d)
	o.server.uptime = int64(time.Duration(*o.now).Seconds())
	o.update(*o.server, *o.now)
	o.acknowledged(len(o.server.acking), *o.now)
	if o.share() {
		o.server.stored = parseRecord(o.String())
	}
	return o
}

func (o *observer) attach(acking ...string) {
	o.server.syncs++
	o.server.attached++
	o.server.acking, o.server.hasBacklog = append(o.server.acking, acking...), true
}

func (o *observer) detachAll() { o.server.attached, o.server.acking = 0, nil }

func TestWhenAReplicaIsMissing(t *testing.T) {
	const moment, long = InfoLifetime, time.Minute
	for name, c := range map[string]struct {
		story   func(*observer) *observer
		missing bool
	}{
		"there never was one": {func(o *observer) *observer { return o.after(0).after(long) }, false},
		"it acknowledges": {func(o *observer) *observer {
			o.attach("r")
			return o.after(0).after(long)
		}, false},
		"it has left": {func(o *observer) *observer {
			o.attach("r")
			o.after(0).detachAll()
			return o.after(moment)
		}, true},
		"it is back": {func(o *observer) *observer {
			o.attach("r")
			o.after(0).detachAll()
			o.after(moment).attach("r")
			return o.after(long)
		}, false},
		"one of two has left, before this client started": {func(o *observer) *observer {
			o.attach("r1")
			o.attach("r2")
			o.after(0)
			o.server.attached, o.server.acking = 1, []string{"r1"}
			return o.another().after(long)
		}, true},
		"it is still loading": {func(o *observer) *observer {
			o.after(0).attach()
			return o.after(long)
		}, false},
		"it died loading, in plain sight": {func(o *observer) *observer {
			o.attach()
			o.after(0).detachAll()
			return o.after(moment).another().after(long)
		}, false},
		"it came and went unseen": {func(o *observer) *observer {
			o.after(0).attach("r")
			o.detachAll()
			return o.after(long)
		}, true},
		"a backup came and went unseen": {func(o *observer) *observer {
			o.after(0).attach()
			o.detachAll()
			o.server.toolSyncs++
			return o.after(long)
		}, false},
		"the primary has restarted without it": {func(o *observer) *observer {
			o.attach("r")
			o.after(0).server.Info = Info{RunID: "b"}
			return o.after(long)
		}, true},
		"it has been promoted, and is the server now": {func(o *observer) *observer {
			o.attach("r")
			o.after(0).server.Info = Info{RunID: "r", promotedAt: "1", hasBacklog: true}
			return o.after(long)
		}, false},
		"the server has been promoted again": {func(o *observer) *observer {
			o.attach("r")
			o.after(0).detachAll()
			o.after(moment).server.promotedAt = "2"
			return o.after(long)
		}, false},
	} {
		if got := c.story(newObserver()).missing(); got != c.missing {
			t.Errorf("%s: missing is %v", name, got)
		}
	}
}

func TestNewClientKnowsSinceWhenAReplicaIsMissing(t *testing.T) {
	o := newObserver()
	o.attach("r")
	o.after(0).detachAll()
	left := o.after(time.Second).missingSince
	if late := o.another().after(time.Minute).missingSince.Sub(left); late < 0 || late > time.Second {
		t.Fatalf("it takes the replica to have left %v later than it did", late)
	}
}

func TestSentinelsAreCountedOnlyWhileNoReplicaIsMissing(t *testing.T) {
	o := newObserver()
	o.attach("r")
	for _, step := range []struct {
		connected int
		lasts     time.Duration
		want      int
	}{{3, 0, 3}, {6, time.Second, 3}, {1, time.Minute, 3}, {5, time.Minute, 5}, {3, time.Hour, 3}} {
		o.server.sentinels = step.connected
		if got := o.after(time.Second).after(step.lasts).Sentinels; got != step.want {
			t.Fatalf("got %d after %+v", got, step)
		}
	}
	o.detachAll()
	o.server.sentinels = 1
	if got := o.after(time.Second).after(time.Hour).another().after(0).Sentinels; got != 3 {
		t.Fatalf("a partition has left %d sentinels on record", got)
	}
}

func TestSentinelsVouchByAFreshMajorityThatAgrees(t *testing.T) {
	const primary, replica = "10.0.0.1", "10.0.0.2"
	for name, c := range map[string]struct {
		old, fresh []string
		vouch      bool
	}{
		"two of three":         {nil, []string{primary, primary}, true},
		"one of three":         {nil, []string{primary}, false},
		"one, and an old one":  {[]string{primary}, []string{primary}, false},
		"one knows better":     {nil, []string{primary, primary, "10.0.0.3"}, false},
		"all name the replica": {nil, []string{replica, replica, replica}, false},
	} {
		var w sentinelWitness
		for at, hosts := range [][]string{c.old, c.fresh} {
			for i, host := range hosts {
				id := string(rune('a' + 10*at + i))
				w.hear("10.0.1.1,26379,"+id+",1,main,"+host+",6379,1", clock.Time(at))
			}
		}
		if err := w.tally(3, 1, []string{replica + ":6379"}); (err == nil) != c.vouch {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
