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

// revoke is a message to a lock actor, which answers on it.
type revoke chan<- revoked

type revoked struct {
	token cluster.Token
	idle  bool
}

func (l pluginLocker) Revoke(ctx context.Context, key string) error {
	a := l.actors.find(key)
	if a == nil {
		return nil
	}
	for token := string(a.askToRevoke().token); token != ""; time.Sleep(revokePoll) {
		if state, err := l.store.Inspect(ctx, key); err != nil || !strings.Contains(state.Value, token) {
			return err
		}
	}
	return nil
}

func (l pluginLocker) RevokeAll() {
	giveUpAt := clock.Now().Add(maxIdleWait)
	for a := range l.actors.all {
		for !a.askToRevoke().idle && clock.Now() < giveUpAt {
			time.Sleep(revokePoll)
		}
	}
}

func (a *keyActor) askToRevoke() revoked {
	if !a.enter() {
		return revoked{idle: true}
	}
	answer := make(chan revoked, 1)
	a.post(revoke(answer))
	return <-answer
}

func (a *keyActor) receiveRevoke(now clock.Time, answer revoke) {
	a.expected.Add(-1)
	token := a.rules.Revoke(now)
	answer <- revoked{token, a.rules.Idle()}
}
