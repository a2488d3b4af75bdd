package plug

import (
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"
)

// StopSurely is middleware that logs a panic in Stopping or Stopped and goes on.
// The runtime would revive the actor or leave it half dead, with its lock.
func StopSurely(next actor.ReceiverFunc) actor.ReceiverFunc {
	return func(ctx actor.ReceiverContext, envelope *actor.MessageEnvelope) {
		switch envelope.Message.(type) {
		case *actor.Stopping, *actor.Stopped:
			defer func() {
				if reason := recover(); reason != nil {
					ctx.Logger().Error("actorlock: an actor panicked while stopping", slog.Any("actor", ctx.Self()), slog.Any("reason", reason))
				}
			}()
		}
		next(ctx, envelope)
	}
}
