package lockactor

import (
	"context"
	"strings"
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
	"github.com/actorlock/actorlock/internal/plug"
)

// This file lets package locktest take locks away; see [plug.Faults].

var _ plug.Faults = pluginLocker{}

const (
	revokePoll = 200 * time.Microsecond
	// A key whose callers retry without pause may never be idle.
	maxIdleWait = time.Second
)

func (l pluginLocker) Revoke(ctx context.Context, key string) error {
	a := l.actors.find(key)
	if a == nil {
		return nil
	}
	for token, _ := a.revoke(); token != ""; time.Sleep(revokePoll) {
		if state, err := l.store.Inspect(ctx, key); err != nil || !strings.Contains(state.Value, string(token)) {
			return err
		}
	}
	return nil
}

func (l pluginLocker) RevokeAll() {
	giveUpAt := clock.Now().Add(maxIdleWait)
	for a := range l.actors.all {
		for _, idle := a.revoke(); !idle && clock.Now() < giveUpAt; _, idle = a.revoke() {
			time.Sleep(revokePoll)
		}
	}
}

// revoke returns the token that the key had, and whether the actor has nothing left to do.
func (a *keyActor) revoke() (token cluster.Token, idle bool) {
	idle = true
	a.visit(func() { token, idle = a.rules.Revoke(a.now), a.rules.Idle() })
	return token, idle
}
