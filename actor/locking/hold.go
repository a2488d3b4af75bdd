package locking

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/internal/list"
	"github.com/actorlock/actorlock/internal/plug"
	"github.com/actorlock/actorlock/lockactor"
)

// A Hold is one actor's share in a lock, which is free once every share is
// released. Its methods never wait for Redis, and those that take no
// actor.Context are safe for concurrent use.
type Hold struct {
	request  *request
	plugin   *plugin
	released atomic.Bool

	// These belong to the actor.
	kept        bool // it lasts until Release
	guarded     bool // a guard took it
	rejected    bool // its message has been, after it began to run
	uses        int  // the handler and continuations that it lasts for otherwise
	undelivered *actor.MessageEnvelope

	inPlugin  list.Node[Hold] // under plugin.mu
	inRequest list.Node[Hold] // under request.mu, like the rest
	ctx       context.Context
	cancel    context.CancelFunc
}

// Lost tells an actor that a lock which it still holds can no longer be relied
// on. Err wraps [lockactor.ErrLost] or [lockactor.ErrClosed]. The hold's context
// has ended already. Stop the work, and release the hold as usual.
type Lost struct {
	Hold *Hold
	Err  error
}

// Fence returns the lock's fence; see [lockactor.Hold.Fence].
func (h *Hold) Fence() int64 { return h.request.lock.Fence() }

// Keys returns the lock's keys, sorted. For a guarded message that is the guard's
// key, even if the message came with other keys, which last as long.
func (h *Hold) Keys() []string { return h.request.lock.Keys() }

// Context returns a context that owns the lock, for [lockactor.Fence] and for
// the work done under it. It ends when the hold is released or the lock is lost,
// so an actor that is too busy to read its mail can still notice.
func (h *Hold) Context() context.Context {
	r := h.request
	lock := r.lock.Context()
	r.mu.Lock()
	defer r.mu.Unlock()
	if h.ctx == nil {
		h.ctx, h.cancel = plug.WithCancel(lock)
		if h.released.Load() {
			h.cancel()
		}
	}
	return h.ctx
}

// Release gives up the share. It does nothing the second time.
func (h *Hold) Release() {
	if h.released.Swap(true) {
		return
	}
	p, r := h.plugin, h.request
	p.mu.Lock()
	p.holds.Remove(&h.inPlugin)
	p.mu.Unlock()

	r.mu.Lock()
	r.holders.Remove(&h.inRequest)
	last, cancel := r.holders.Len() == 0, h.cancel
	r.mu.Unlock()

	if cancel != nil {
		cancel()
	}
	if last {
		r.release()
	}
}

// join makes h a share of r's lock that belongs to p. The message that h travels in, if any, is parcel.
func (r *request) join(h *Hold, p *plugin, parcel *actor.MessageEnvelope) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return r.err
	}
	if parcel != nil && r.holders.Len() == 0 {
		return r.keyError(lockactor.ErrNotHeld)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return fmt.Errorf("%w: %v", ErrStopped, p.self)
	}
	h.request, h.plugin, h.undelivered = r, p, parcel
	p.holds.Push(&h.inPlugin, h)
	r.holders.Push(&h.inRequest, h)
	return nil
}

// use runs fn under the hold, which then ends unless it is kept or in other use.
func (h *Hold) use(fn func()) {
	h.uses++
	defer h.finishUse()
	fn()
}

func (h *Hold) finishUse() {
	if h.uses--; h.uses == 0 && !h.kept {
		h.Release()
	}
}

type loss struct{ hold *Hold }

func (l loss) deliver() {
	// A share that is still in the mailbox will be rejected instead.
	if h := l.hold; !h.released.Load() && h.undelivered == nil && !h.plugin.leaving {
		h.plugin.handle(&actor.MessageEnvelope{Message: &Lost{h, h.request.ended()}}, nil)
	}
}
