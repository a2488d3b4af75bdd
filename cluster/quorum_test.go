package cluster

import (
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/redistest"
)

type deaf struct{}

func (deaf) Freed(string)  {}
func (deaf) Broken(string) {}
func (deaf) Subscribed()   {}
func (deaf) Interrupted()  {}

func TestQuorumReleasesAGrantThatComesPastItsDeadline(t *testing.T) {
	members := redistest.NewQuorum(t, 3)
	store, err := OpenQuorum(members.NewClients(), Config{TTL: time.Hour, Logger: slog.New(slog.DiscardHandler), Listener: deaf{}})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()

	answer := make(replies, 1)
	store.Send(&Call{Name: "k", Acquire: store.NewToken(), Deadline: clock.Now()}, answer)
	if reply := redistest.Receive(t, "the reply", answer); reply.Held || !errors.Is(reply.Err, errBacklog) {
		t.Fatalf("got %+v", reply)
	}
	redistest.Eventually(t, "each member has the grant's fence, and not its key", func() bool {
		return !slices.ContainsFunc(members.Servers(), func(server *redistest.Server) bool {
			return !slices.Equal(server.Admin().Keys(t.Context(), "*").Val(), []string{store.keys.mark(0)})
		})
	})
}
