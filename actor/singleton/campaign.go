package singleton

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/lockactor"
)

// retryDelay follows an error that ends Lead. A candidate has no caller to return it to, so it tries again.
const retryDelay = time.Second

// A term passes from the goroutine that runs Lead to the candidate.
type term struct {
	ctx   context.Context
	fence int64
	// settled is set by the candidate as it accepts the term, or by the goroutine as it withdraws it.
	settled atomic.Bool
	over    chan struct{} // closed when the child has stopped
}

// The messages from that goroutine.
type (
	elected struct{ *term }
	deposed struct{ *term }
)

func (*term) IgnoreDeadLetterLogging() {}

func (c *candidate) beginCampaign(ctx actor.Context) {
	campaign, end := context.WithCancel(context.Background())
	c.endCampaign = end
	root, self, logger := ctx.ActorSystem().Root, ctx.Self(), c.locks.Plug().Logger()
	serve := func(held context.Context) error {
		fence, _ := lockactor.Fence(held, c.key)
		(&term{ctx: held, fence: fence, over: make(chan struct{})}).serve(root, self)
		return nil
	}
	go func() {
		for {
			err := c.locks.Lead(campaign, c.key, serve)
			if campaign.Err() != nil || errors.Is(err, lockactor.ErrClosed) {
				return
			}
			logger.Warn("singleton: the campaign failed", slog.Any("error", err))
			select {
			case <-time.After(retryDelay):
			case <-campaign.Done():
			}
		}
	}()
}

// serve offers the term to the candidate, and returns once no child runs under it.
func (t *term) serve(root *actor.RootContext, candidate *actor.PID) {
	root.Send(candidate, elected{t})
	select {
	case <-t.over:
	case <-t.ctx.Done():
		if !t.settled.Swap(true) {
			return
		}
		if !errors.Is(context.Cause(t.ctx), context.Canceled) { // a candidate that retires knows
			root.Send(candidate, deposed{t})
		}
		<-t.over
	}
}

// accept refuses a term that has ended, as those of a candidate that has restarted have.
func (t *term) accept() bool { return t.ctx.Err() == nil && !t.settled.Swap(true) }
