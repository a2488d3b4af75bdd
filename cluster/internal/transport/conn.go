package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/internal/clock"
)

// A conn is one connection, to one run of one server.
type conn struct {
	socket net.Conn
	own    *redis.Client   // on the socket
	pipe   redis.Pipeliner // through the user's hooks to own
	server *server
	broken bool
	memo   int64
	since  clock.Time // when it became idle or busy
}

func (c *conn) close() {
	_ = c.socket.Close() // nothing more is asked of either
	_ = Contain(c.own.Close)
}

// run sends the pipeline. The connection is of no more use if it fails, or leads to a replica.
func (c *conn) run() error {
	err := Contain(func() error {
		_, err := c.pipe.Exec(context.Background())
		return err
	})
	c.broken = c.broken || (err != nil && (!fromServer(err) || Says(err, "READONLY")))
	return err
}

// connect opens a connection. A failover client that has never reached a primary is refused
// as replica-only, so it first gets a moment in case its sentinel has not heard of a failover.
func (n *Node) connect() (*conn, error) {
	const tries, pause = 9, 250 * time.Millisecond
	for try := 1; ; try++ {
		c, err := n.connectOnce()
		if err != nil || try == tries || !isFailoverClient(n.options) || n.deployment.sawPrimary.Load() || !c.server.latestInfo().isReplica {
			return c, err
		}
		c.close()
		time.Sleep(pause)
	}
}

// connectOnce opens a connection, and finds out which server it leads to.
func (n *Node) connectOnce() (*conn, error) {
	c, err := n.dial()
	if err != nil {
		return nil, err
	}
	info, err := n.readInfo(c)
	if err != nil {
		c.close()
		if connectionBroke(err) && !n.deployment.sawPrimary.Load() {
			return n.connectCautiously(err)
		}
		return nil, err
	}
	if info.isReplica { // its errors and redirects are still of use
		c.server = &server{info: info}
		return c, nil
	}
	n.deployment.sawPrimary.Store(true)
	var replaced bool
	if c.server, replaced = n.servers.meet(info); replaced {
		n.pool.closeIdle()
	}
	return c, nil
}

func (n *Node) dial() (c *conn, err error) {
	err = Contain(func() error {
		if !n.temporary && isClosed(n.client) {
			return redis.ErrClosed
		}
		socket, err := n.dialSocket()
		if err == nil {
			own := clientOn(socket, clone(n.client).Options())
			c = &conn{socket: socket, own: own, pipe: divert(n.client, own).Pipeline()}
		}
		return err
	})
	return c, err
}

func (n *Node) dialSocket() (net.Conn, error) {
	ctx := context.Background()
	if limit := n.options.DialTimeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	return n.options.Dialer(ctx, n.options.Network, n.options.Addr)
}

func (n *Node) readInfo(c *conn) (Info, error) {
	if info := n.fixedInfo.Load(); info != nil {
		return *info, nil
	}
	cmd, asked := c.pipe.Info(context.Background()), clock.Now()
	switch err := c.run(); {
	case Forbidden(err) && !mentions(err, "'select'", "'client'", "'client|"): // those belong to the handshake
		return Info{forbidden: err}, nil
	case err != nil:
		return Info{}, err
	case cmd.Val() == "":
		return Info{}, errors.New("INFO returned nothing")
	}
	info := parseInfo(cmd.Val(), asked)
	if !info.replicates && !info.MayEvict && info.RunID == "" { // it is not worth asking again
		info.AskedAt = 0
		n.fixedInfo.Store(&info)
	}
	return info, nil
}

// connectCautiously follows a connection that broke before the first answer. Some
// proxies hang up on a command that they lack, which must not pass for an outage.
func (n *Node) connectCautiously(broke error) (*conn, error) {
	switch {
	case n.hangsUpOn(func(c *conn) error { c.pipe.Ping(context.Background()); return c.run() }):
		return nil, Refusal(errors.New("the server hangs up on HELLO, as twemproxy does, and go-redis cannot do without: connect to Redis itself"))
	case n.hangsUpOn(func(c *conn) error { _, err := n.readInfo(c); return err }):
		n.fixedInfo.Store(&Info{forbidden: errors.New("the server hangs up on it")})
		return n.connect()
	}
	return nil, broke
}

// hangsUpOn reports whether ask breaks one new connection after another, while the server is
// well in between. A failover or a bad link breaks a few too.
func (n *Node) hangsUpOn(ask func(*conn) error) bool {
	const tries = 6
	for range tries {
		c, err := n.dial()
		if err != nil {
			return false
		}
		err = ask(c)
		if c.close(); !connectionBroke(err) || !n.answersBarePing() {
			return false
		}
	}
	return true
}

// answersBarePing reports whether the server answers anything, even NOAUTH, without go-redis's handshake.
func (n *Node) answersBarePing() bool {
	return Contain(func() error {
		socket, err := n.dialSocket()
		if err != nil {
			return err
		}
		defer func() { _ = socket.Close() }()
		if err := socket.SetDeadline(time.Now().Add(time.Second)); err != nil {
			return err
		}
		if _, err := io.WriteString(socket, "*1\r\n$4\r\nPING\r\n"); err != nil {
			return err
		}
		answer := make([]byte, len("+PONG"))
		if _, err := io.ReadFull(socket, answer); err != nil {
			return err
		}
		if text := string(answer); text != "+PONG" && text != "-NOAU" {
			return errors.New(text) // such as a full server's farewell
		}
		return nil
	}) == nil
}
