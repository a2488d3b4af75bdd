package conformance

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

func TestDeadlockEndsOnEachTopologyUnderTheLeastACL(t *testing.T) {
	t.Parallel()
	for _, kind := range redistest.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := site{t, redistest.NewTopology(t, kind, redistest.ACL(leastACL[kind]))}
			s.deadlockEnds(s.process(), s.process())
			s.awaitNothingLeft()
			for _, server := range s.topology.Servers() {
				equal(s, "denied", strings.Join(s.denied(server), " "), "")
			}
		})
	}
}

// deadlockEnds has two processes nest two keys in opposite orders.
func (s site) deadlockEnds(a, b *process) {
	s.Helper()
	results := make(chan error, 2)
	nest := func(p *process, hold *lockactor.Hold, name string) {
		err := p.Do(hold.Context(), name, func(context.Context) error { return nil })
		results <- errors.Join(err, hold.Unlock())
	}
	left, right := a.lock("left"), b.lock("right")
	go nest(a, left, "right")
	go nest(b, right, "left")

	first, second := redistest.Receive(s, "a caller", results), redistest.Receive(s, "the other caller", results)
	if first == nil {
		first, second = second, first
	}
	s.wantError(first, lockactor.ErrDeadlock, `holds "left"`, `holds "right"`)
	s.must(second)
}
