package cluster

import (
	"log/slog"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

type deaf struct{}

func (deaf) Freed(string)     {}
func (deaf) Broken(string)    {}
func (deaf) Contended(string) {}
func (deaf) Gone(string)      {}
func (deaf) Subscribed()      {}
func (deaf) Interrupted()     {}
func (deaf) InUse() bool      { return true }

var longLease = Config{Logger: slog.New(slog.DiscardHandler), Listener: deaf{}}

type replies chan Reply

func (r replies) Replied(call *Call) { r <- call.Reply }

// replyTo sends call and waits for it.
func replyTo(t *testing.T, store *Store, call Call) Reply {
	t.Helper()
	answer := make(replies, 1)
	call.TTL = time.Hour
	store.Send(&call, answer)
	return redistest.Receive(t, "a reply", answer)
}
