package redistest

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// A Link is a network between clients and servers that fails on request. It behaves like TCP:
// each connection keeps its order, and data is only lost together with its connection.
// Give it to a client with [Through]. Its methods are safe for concurrent use.
type Link struct {
	t       T
	only    []string
	workers sync.WaitGroup
	done    chan struct{}

	mu         sync.Mutex // guards the fields below, and the state of every wire and trap
	wires      map[*wire]struct{}
	host       Host
	redirects  map[string]string
	silent     bool
	dialsHang  bool
	closed     bool
	delay      time.Duration
	sent       int
	traps      []*Trap
	recordings []*Recording
}

// NewLink returns a healthy link. Given server addresses, it carries only the traffic to those,
// and its clients reach all other servers directly.
func NewLink(t T, only ...string) *Link {
	l := &Link{t: t, only: only, done: make(chan struct{}), wires: map[*wire]struct{}{}, redirects: map[string]string{}}
	t.Cleanup(func() {
		close(l.done)
		l.change(func() { l.closed = true })
		l.Reset()
		l.workers.Wait()
	})
	return l
}

// Silence holds back all traffic, on new connections too, and tells neither side.
func (l *Link) Silence() { l.change(func() { l.silent = true }) }

// Heal ends a silence and delivers what it held back, even from clients that have given up.
// Call [Link.Reset] first to lose that instead.
func (l *Link) Heal() { l.change(func() { l.silent = false }) }

// Forget silences the open connections for good, as a NAT does that has dropped them. New ones work.
func (l *Link) Forget() {
	l.change(func() {
		for w := range l.wires {
			w.forgotten = true
		}
	})
}

// HangDials decides whether a dial that begins from now on gets no answer.
// It fails when its context ends, or after 5 s as go-redis's own dialer would.
func (l *Link) HangDials(hang bool) { l.change(func() { l.dialsHang = hang }) }

// Redirect makes new connections to addr lead to another server, as when a DNS name moves.
func (l *Link) Redirect(addr string, to *Server) { l.change(func() { l.redirects[addr] = to.Addr() }) }

// From makes new connections come from a host of a [Network].
func (l *Link) From(host Host) { l.change(func() { l.host = host }) }

// Delay makes traffic from now on take oneWay in each direction. Pipelined commands share the wait.
func (l *Link) Delay(oneWay time.Duration) { l.change(func() { l.delay = oneWay }) }

// Reset breaks every open connection and loses what is in flight.
func (l *Link) Reset() { l.reset(func(*wire) bool { return true }) }

// ResetSubscribers breaks only the connections that have subscribed, and returns their number.
func (l *Link) ResetSubscribers() int { return l.reset(func(w *wire) bool { return w.subscriber }) }

// Sent returns how many commands clients have sent, handshakes included.
func (l *Link) Sent() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent
}

// Conns returns the number of open connections.
func (l *Link) Conns() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.wires)
}

// Dialer returns a go-redis Dialer for clients made without [Through]. With a TLS configuration
// the link does the encryption itself, so that it can still read commands.
func (l *Link) Dialer(secure *tls.Config) Dialer {
	return func(ctx context.Context, network, dialed string) (net.Conn, error) {
		l.mu.Lock()
		carried := len(l.only) == 0 || slices.Contains(l.only, dialed)
		host, hangs := l.host, l.dialsHang && carried
		addr := cmp.Or(l.redirects[dialed], dialed)
		l.mu.Unlock()
		if hangs {
			select {
			case <-ctx.Done():
			case <-time.After(5 * time.Second):
			case <-l.done:
			}
			return nil, &net.OpError{Op: "dial", Net: network, Err: os.ErrDeadlineExceeded}
		}
		server, err := host.dialer(secure)(ctx, network, addr)
		if err != nil || !carried {
			return server, err
		}
		near, far, err := socketPair()
		if err != nil {
			_ = server.Close()
			return nil, err
		}
		made := &wire{link: l, addr: addr, client: far, server: server}
		l.connect(made)
		// A Redirect and a Reset during the dial would leave this one connection to the old server.
		l.reset(func(w *wire) bool { return w == made && cmp.Or(l.redirects[dialed], dialed) != addr })
		return disguised{near, server.RemoteAddr()}, nil
	}
}

// Proxy returns a loopback address that leads to addr over the link, for a replica or another
// process. That traffic can be silenced, delayed and reset, but is not counted, recorded or trapped.
func (l *Link) Proxy(addr string) string {
	l.t.Helper()
	listener, err := net.Listen("tcp", address(0))
	must(l.t, err)
	closing(l.t, listener)
	l.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", addr); err == nil {
				l.connect(&wire{link: l, addr: addr, client: client, server: server, opaque: true})
			} else {
				_ = client.Close()
			}
		}
	})
	return listener.Addr().String()
}

// change applies fn and lets every connection look at the result.
func (l *Link) change(fn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fn()
	for w := range l.wires {
		w.wake()
	}
}

func (l *Link) reset(chosen func(*wire) bool) (count int) {
	l.change(func() {
		for w := range l.wires {
			if chosen(w) {
				w.cut()
				count++
			}
		}
	})
	return count
}

func (l *Link) connect(w *wire) {
	w.commands.changed.L, w.replies.changed.L = &l.mu, &l.mu
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		w.cut()
		return
	}
	l.wires[w] = struct{}{}
	l.workers.Go(func() { w.receive(w.client, &w.commands, w.onCommand) })
	l.workers.Go(func() { w.receive(w.server, &w.replies, w.onReply) })
	l.workers.Go(w.deliverCommands)
	l.workers.Go(w.deliverReplies)
}

// socketPair returns real sockets, so that go-redis sees the errors of a real network.
func socketPair() (near, far *net.TCPConn, err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback)})
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	if near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)); err != nil {
		return nil, nil, err
	}
	if far, err = listener.AcceptTCP(); err != nil {
		_ = near.Close()
	}
	return near, far, err
}

// disguised reports the server's address, by which a Sentinel client finds its stale connections.
type disguised struct {
	*net.TCPConn
	server net.Addr
}

func (d disguised) RemoteAddr() net.Addr { return d.server }
