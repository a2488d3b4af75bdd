package lockactor

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/actorlock/actorlock/internal/plug"
)

// A callSite is the program counter of a call in the user's code.
type callSite uintptr

// caller returns where the function that calls it was called.
func caller() callSite {
	var pc [1]uintptr
	runtime.Callers(3, pc[:])
	return callSite(pc[0])
}

// String returns the file and line, or "" for the zero callSite.
func (s callSite) String() string {
	frame, _ := runtime.CallersFrames([]uintptr{uintptr(s)}).Next()
	switch frame.Function {
	case "":
		return ""
	case "runtime.goexit": // the goroutine has no frame of the user's
		return "a go statement"
	}
	return fmt.Sprintf("%s:%d", frame.File, frame.Line)
}

// A place says where a lock was taken: at a line, or by an actor.
type place struct {
	site  callSite
	actor plug.Placer
}

func (p place) String() string {
	if p.actor != nil {
		return p.actor.Place()
	}
	return p.site.String()
}

// calledAt returns a view whose holds count as taken at site, for a method that locks on its caller's behalf.
func (l *Locker) calledAt(site callSite) *Locker {
	view := *l
	view.site = site
	return &view
}

// place returns where a hold that keeps the owner c alive was taken.
func (c *claim) place() place {
	c.hold.mu.Lock()
	defer c.hold.mu.Unlock()
	h := c.hold
	if h.request.Over() {
		h = cmp.Or(h.reentryOf(c), h)
	}
	actor, _ := h.pluginListener().(plug.Placer)
	return place{cmp.Or(h.locker.site, h.site), actor}
}

// pluginListener returns the listener as the plugin gave it, or nil.
func (h *Hold) pluginListener() plug.EndListener {
	switch wrapper := h.listener.(type) {
	case timedListener:
		return wrapper.Listener
	case cloneListener:
		return wrapper.EndListener
	}
	return h.listener
}

// reentryOf returns a hold inside h that has re-entered owner and is still held, or nil.
func (h *Hold) reentryOf(owner *claim) *Hold {
	for inner := range h.inner.All {
		for i := range inner.claims {
			if inner.claims[i].owner == owner && inner.request.Held() {
				return inner
			}
		}
		if found := inner.reentryOf(owner); found != nil {
			return found
		}
	}
	return nil
}
