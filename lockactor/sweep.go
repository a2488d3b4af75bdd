package lockactor

// A sweep tries all of a hold's keys at once, which takes one round trip instead
// of one for each key. Tries do not wait, so they cannot deadlock. If one fails,
// the hold gives back the keys that sort after it, and waits for that one.
type sweep uint8

const (
	unswept sweep = iota
	sweeping
	balked // a try has failed
	swept
)

// maxSweeps keeps the work linear: after that, the keys are taken one by one.
const maxSweeps = 4

// trySweep unlocks h.mu.
func (h *Hold) trySweep() {
	h.sweep = sweeping
	h.sweeps++
	for i := h.next; i < len(h.claims) && h.sweep == sweeping; i++ {
		c := &h.claims[i]
		if c.owner != nil {
			continue
		}
		if h.pending++; !h.send(c, true) {
			h.pending--
			break
		}
		if h.mu.Lock(); h.phase != waiting {
			h.mu.Unlock()
			return
		}
	}
	h.proceed()
}

// retreat gives back what the sweep took beyond the next key. It unlocks h.mu.
func (h *Hold) retreat() {
	h.sweep = swept
	taken := map[*claim]*keyActor{}
	for i := h.next; i < len(h.claims); i++ {
		if c := &h.claims[i]; c.owner != nil && c.Owner == 0 {
			c.leave()
			taken[c] = c.actor
			c.owner, c.actor, c.retreating = nil, nil, true
		}
	}
	h.pending += len(taken)
	h.mu.Unlock()
	for c, a := range taken {
		a.release(c)
	}
	h.resume()
}

func (c *claim) retreated() {
	c.retreating = false
	c.hold.resume()
}

// resume counts one answer, unless the hold has been given up.
func (h *Hold) resume() {
	if h.mu.Lock(); h.phase == waiting {
		h.proceed()
	} else {
		h.mu.Unlock()
	}
}
