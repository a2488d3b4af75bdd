package rules

import (
	"errors"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/internal/clock"
)

var errRevoked = lost(errors.New("the test took it away"))

// Revoke ends the owners with a loss, and asks Redis at once to release the
// token that it returns, and for the key if any claim waits. It serves package locktest.
func (k *Key) Revoke(now clock.Time) cluster.Token {
	k.expire(now)
	token := k.lease.token
	if k.hasLease() {
		k.lease.keepUntil = 0
		k.lose(now, errRevoked)
	}
	k.Wake(now)
	return token
}
