package cluster

import (
	"testing"

	"github.com/actorlock/actorlock/cluster/internal/transport"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

func TestAResentAcquisitionDoesNotFollowItsRelease(t *testing.T) {
	members := redistest.NewQuorum(t, 3)
	slow := members.Servers()[2]
	link := redistest.NewLink(t, slow.Addr())
	store, err := OpenQuorum(members.NewClients(redistest.Through(link)), longLease)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	acquire := func(name string) Token {
		token := store.NewToken()
		if reply := replyTo(t, store, Call{Name: name, Acquire: token, Mode: Wait}); !reply.Held {
			t.Fatalf("got %+v for %s", reply, name)
		}
		return token
	}
	awaitSlow := func(name string) {
		redistest.Eventually(t, "the slow member has "+name, func() bool { return slow.Admin().Exists(t.Context(), name).Val() == 1 })
	}
	acquire("first")
	awaitSlow("first")

	// While the member is held up, these calls gather for one pipeline. The script fails at "bad".
	slow.Admin().Set(t.Context(), store.keys.queue(transport.SlotOf("bad"), "bad"), "no queue", 0)
	trap := link.HoldCommand(redistest.ScriptOn("held up"))
	acquire("held up")
	trap.Wait()
	acquire("bad")
	replyTo(t, store, Call{Name: "k", Release: acquire("k")})
	trap.Deliver()

	acquire("last")
	awaitSlow("last")
	if value := slow.Admin().Get(t.Context(), "k").Val(); value != "" {
		t.Fatalf("the released token %q is back", value)
	}
}
