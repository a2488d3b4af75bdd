package locking

import (
	"fmt"
	"reflect"
)

// These implement [plug.Placer]. They read only what is set before the lock is asked for.

func (r *reservation) Place() string {
	return fmt.Sprintf("actor %s, guarding %v", r.message.plugin.self.GetId(), r.message.kind)
}

func (a *acquisition) Place() string {
	return fmt.Sprintf("actor %s, by Acquire for %v", a.hold.plugin.self.GetId(), a.answers.valueType())
}

func (l *lossListener) Place() string {
	return fmt.Sprintf("actor %s, by a share or Go", l.plugin.self.GetId())
}

func (*acquisitionOf[T]) valueType() reflect.Type { return reflect.TypeFor[T]() }

// Retreats implements [plug.Retreater].
func (r *reservation) Retreats() bool { return !r.message.reenters }
