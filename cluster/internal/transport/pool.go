package transport

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/actorlock/actorlock/internal/clock"
)

const (
	// When a connection has been silent for this long, those that were idle meanwhile may be dead too.
	suspiciousSilence = 250 * time.Millisecond
	// Firewalls forget idle connections without telling either side.
	maxIdleTime = time.Minute
	// While one dial is under way, the next waits this long for a connection to come back.
	dialStagger = 100 * time.Millisecond
)

// A pool has a node's connections. They are the library's own, so the
// application cannot use them up, and each is known to lead to one server.
type pool struct {
	dials atomic.Int32

	mu         sync.Mutex
	idle, busy []*conn      // the oldest first
	waiting    []chan *conn // each has room for one
}

// borrow returns a connection, for giveBack. With none idle it takes whichever
// comes first, a new one or one that is given back, since a dial may hang.
func (n *Node) borrow() (*conn, error) {
	c, returned := n.pool.take()
	if c != nil {
		return c, nil
	}
	defer func() {
		if n.pool.stopWaiting(returned); len(returned) > 0 {
			n.giveBack(<-returned)
		}
	}()
	if n.pool.dials.Load() > 0 {
		select {
		case c := <-returned:
			return c, nil
		case <-time.After(dialStagger):
		}
	}

	opened, failed, abandoned := make(chan *conn), make(chan error, 1), make(chan struct{})
	defer close(abandoned)
	n.pool.dials.Add(1)
	go func() {
		c, err := n.connect()
		if n.pool.dials.Add(-1); err != nil {
			failed <- err
			return
		}
		select {
		case opened <- c:
		case <-abandoned:
			n.giveBack(c)
		}
	}()
	select {
	case c = <-returned:
	case c = <-opened:
		n.pool.markBusy(c)
	case err := <-failed:
		return nil, err
	}
	return c, nil
}

func (n *Node) giveBack(c *conn) {
	if c.broken {
		n.pool.closeIdle() // whatever broke it has most likely broken those too
	}
	n.resources.want(n.open)
	n.pool.put(c, func() bool { return !c.broken && n.open.Err() == nil && n.servers.isCurrent(c.server) })
}

// take returns the most recently used connection, or else a channel for the next that is given back.
func (p *pool) take() (*conn, chan *conn) {
	now := clock.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	tooOld := now.Add(-maxIdleTime)
	if len(p.busy) > 0 && now.Sub(p.busy[0].since) > suspiciousSilence {
		tooOld = now.Add(-suspiciousSilence)
	}
	for len(p.idle) > 0 && p.idle[0].since < tooOld {
		go p.idle[0].close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	last := len(p.idle) - 1
	if last < 0 {
		returned := make(chan *conn, 1)
		p.waiting = append(p.waiting, returned)
		return nil, returned
	}
	c := p.idle[last]
	c.since, p.idle, p.busy = now, slices.Delete(p.idle, last, last+1), append(p.busy, c)
	return c, nil
}

func (p *pool) markBusy(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.since, p.busy = clock.Now(), append(p.busy, c)
}

func (p *pool) stopWaiting(returned chan *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(other chan *conn) bool { return other == returned })
}

// put takes a connection back, or closes it if keep says no.
// keep runs under the mutex, so that a closeIdle which follows its change cannot be missed.
func (p *pool) put(c *conn, keep func() bool) {
	p.mu.Lock()
	p.busy = slices.DeleteFunc(p.busy, func(other *conn) bool { return other == c })
	kept := keep()
	switch c.since = clock.Now(); {
	case kept && len(p.waiting) > 0:
		p.waiting[0] <- c
		p.waiting, p.busy = slices.Delete(p.waiting, 0, 1), append(p.busy, c)
	case kept:
		p.idle = append(p.idle, c)
	}
	p.mu.Unlock()
	if !kept {
		c.close()
	}
}

func (p *pool) closeIdle() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, c := range idle {
		c.close()
	}
}
