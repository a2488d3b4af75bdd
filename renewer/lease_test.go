package renewer_test

import (
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/renewer"
)

func TestLeaseIsRenewedThenClosedToNewOwnersThenEndsBeforeTheKey(t *testing.T) {
	for _, ttl := range []time.Duration{renewer.MinTTL, 777 * time.Millisecond, 30 * time.Second, 24 * time.Hour} {
		lease := renewer.Lease{Sent: clock.Time(123456789), TTL: ttl}
		if after := lease.RenewAt().Sub(lease.Sent); after > ttl/3 || after < ttl*3/10 {
			t.Errorf("TTL %v: renewed after %v", ttl, after)
		}
		if !lease.Usable(lease.Sent.Add(ttl/2)) || lease.Usable(lease.Deadline().Add(-ttl/10)) {
			t.Errorf("TTL %v: want it usable half way, and not near the deadline", ttl)
		}
		// A server whose clock runs 1% fast expires the key this early.
		if lease.Deadline() >= lease.Sent.Add(ttl*99/100) {
			t.Errorf("TTL %v: the deadline leaves no margin", ttl)
		}
	}
}
