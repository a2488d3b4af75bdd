package locking

// An inbox holds what lock actors have to tell an actor. They cannot use its
// mailbox, which may block, drop messages or run the actor on their goroutine.
// Instead a doorbell is sent, and each one that arrives delivers one event.
type inbox struct {
	events  []event
	ringing bool // a doorbell is sure to come

	// Shares that went into a mailbox which may drop them, and how many ever did.
	shares     []*share
	sharesSent int
}

// An event runs on the actor's goroutine.
type event interface{ deliver() }

type doorbell struct {
	sharesSent int // before it
}

func (*doorbell) IgnoreDeadLetterLogging() {}

var plainDoorbell = new(doorbell)

func (p *plugin) post(e event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return
	}
	if p.inbox.events = append(p.inbox.events, e); len(p.inbox.events) == 1 {
		p.ring()
	}
}

// ringIfNeeded follows every message, which also makes up for a dropped doorbell.
func (p *plugin) ringIfNeeded() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.inbox.events)+len(p.inbox.shares) > 0 && !p.stopped {
		p.ring()
	}
}

// ring needs p.mu.
func (p *plugin) ring() {
	if p.inbox.ringing {
		return
	}
	p.inbox.ringing = true
	if p.direct {
		p.process.SendUserMessage(p.self, plainDoorbell)
	} else {
		go func() { p.process.SendUserMessage(p.self, &doorbell{p.rung()}) }()
	}
}

// rung allows the next doorbell, and returns how many shares were sent before.
func (p *plugin) rung() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inbox.ringing = false
	return p.inbox.sharesSent
}

// deliverNext delivers an event, if there is one.
func (p *plugin) deliverNext() {
	p.mu.Lock()
	events := p.inbox.events
	if len(events) == 0 {
		p.mu.Unlock()
		return
	}
	e := events[0]
	events[0], p.inbox.events = nil, events[1:]
	if len(events) == 1 {
		p.inbox.events = events[:0] // keeps its room
	}
	p.mu.Unlock()
	e.deliver()
}

// trackShare follows the sending of s.
func (p *plugin) trackShare(s *share) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.direct && !p.stopped {
		p.inbox.shares = append(p.inbox.shares, s)
		p.inbox.sharesSent++
		p.ring()
	}
}

// collectShares turns the shares that bell has overtaken into events: the mailbox has dropped them.
func (p *plugin) collectShares(bell *doorbell) {
	if bell.sharesSent == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	in := &p.inbox
	for len(in.shares) > in.sharesSent-bell.sharesSent {
		if s := in.shares[0]; s.hold.undelivered != nil {
			in.events = append(in.events, s)
		}
		in.shares[0], in.shares = nil, in.shares[1:]
	}
}
