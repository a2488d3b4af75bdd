package locking

// An inbox holds what lock actors have to tell an actor. They cannot use its
// mailbox, which may block, drop messages or run the actor on their goroutine.
// Instead a doorbell is sent, and each one that arrives delivers one event.
type inbox struct {
	events  []event
	ringing bool // a doorbell is sure to come
}

// An event runs on the actor's goroutine.
type event interface{ deliver() }

type doorbell struct{}

func (doorbell) IgnoreDeadLetterLogging() {}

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
	if len(p.inbox.events) > 0 && !p.stopped {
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
		p.process.SendUserMessage(p.self, doorbell{})
		return
	}
	go func() {
		p.mu.Lock()
		p.inbox.ringing = false
		p.mu.Unlock()
		p.process.SendUserMessage(p.self, doorbell{})
	}()
}

// deliverNext delivers an event, if there is one.
func (p *plugin) deliverNext(rang bool) {
	p.mu.Lock()
	if rang && p.direct {
		p.inbox.ringing = false
	}
	if len(p.inbox.events) == 0 {
		p.mu.Unlock()
		return
	}
	e := p.inbox.events[0]
	p.inbox.events[0] = nil
	p.inbox.events = p.inbox.events[1:]
	p.mu.Unlock()
	e.deliver()
}
