package main

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const linkDelay = time.Millisecond

// dialOverLink returns a connection whose round trip is linkDelay longer. Delaying only the replies
// gives the same order of events as half the delay each way. A redistest.Link would cost several
// times a call's CPU, and so favour the contenders that send the fewest pipelines.
func dialOverLink(ctx context.Context, network, addr string) (net.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	arrived := make(chan []byte, 1024)
	go func() {
		buffer := make([]byte, 64<<10)
		for {
			n, err := socket.Read(buffer)
			inFlight() <- packet{bytes.Clone(buffer[:n]), now() + linkDelay, arrived, err != nil}
			if err != nil {
				return
			}
		}
	}()
	go func() {
		defer far.Close()
		for data := range arrived {
			_, _ = far.Write(data) // fails only once the client has closed
		}
	}()
	return &linkConn{socket, near}, nil
}

type packet struct {
	data []byte
	due  time.Duration
	to   chan<- []byte
	last bool
}

// inFlight is the queue of all connections. Each packet has the same delay, so none waits for a later one.
var inFlight = sync.OnceValue(func() chan<- packet {
	packets := make(chan packet, 1<<14)
	go func() {
		sleep := preciseSleep()
		for p := range packets {
			if left := p.due - now(); left > 0 {
				sleep(left)
			}
			if len(p.data) > 0 {
				p.to <- p.data
			}
			if p.last {
				close(p.to)
			}
		}
	}()
	return packets
})

// A linkConn writes to the socket, and reads what the link has delivered.
type linkConn struct {
	net.Conn
	replies net.Conn
}

func (c *linkConn) Read(p []byte) (int, error)        { return c.replies.Read(p) }
func (c *linkConn) SetReadDeadline(t time.Time) error { return c.replies.SetReadDeadline(t) }
func (c *linkConn) Close() error                      { return errors.Join(c.replies.Close(), c.Conn.Close()) }

func (c *linkConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}
