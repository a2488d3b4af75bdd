package cluster

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A subscription that is silent for this long gets a ping, and as long again to answer.
	pingInterval = 2 * time.Second

	minResubscribeDelay = 10 * time.Millisecond
	maxResubscribeDelay = 500 * time.Millisecond
)

// The first byte of a message; the lock's key follows.
const (
	freedMessage  = 'w'
	brokenMessage = 'b'
)

// listen keeps the node's one subscription up until the node is closed.
func (n *node) listen() {
	delay := minResubscribeDelay
	for n.open.Err() == nil {
		began := time.Now()
		connected, err := n.receive()
		n.listening.Store(false)
		if errors.Is(err, redis.ErrClosed) {
			n.deployment.forget(n)
			return
		}
		if connected && n.open.Err() == nil {
			// Each start and each break renews every hold, so a brief connection does not end the back-off.
			if time.Since(began) > maxResubscribeDelay {
				delay = minResubscribeDelay
			}
			n.deployment.refresh()
			n.store.cfg.Listener.Interrupted()
		}
		select {
		case <-time.After(delay):
		case <-n.open.Done():
		}
		delay = min(2*delay, maxResubscribeDelay)
	}
}

// receive passes on the messages of one connection until it breaks.
func (n *node) receive() (connected bool, err error) {
	ctx, listener := n.open, n.store.cfg.Listener
	subscription := n.client.Subscribe(ctx)
	hangUp := func() { _ = subscription.Close() } // twice is harmless
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	if err := subscription.Subscribe(ctx, n.store.keys.channelPrefix()+n.store.process[:idLength]); err != nil {
		return false, err
	}
	for pinged := false; ; {
		message, err := subscription.ReceiveTimeout(ctx, pingInterval)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged {
			pinged = true
			if err = subscription.Ping(ctx); err == nil {
				continue
			}
		}
		if err != nil && (!fromServer(err) || (!connected && passing(err))) {
			return connected, err
		}
		if !connected {
			// Even without the right to subscribe, the connection shows a restart by breaking.
			if err != nil {
				n.store.warnOnce("cannot subscribe to wake-ups, so waiters poll", slog.Any("error", err))
			}
			n.listening.Store(err == nil)
			listener.Subscribed()
		}
		connected, pinged = true, false
		if message, ok := message.(*redis.Message); ok && message.Payload != "" {
			n.hear(message.Payload[0], message.Payload[1:])
		}
	}
}

func (n *node) hear(kind byte, key string) {
	name, ok := n.store.keys.name(key)
	// Redis Cluster delivers a message on every node, and one copy is enough.
	if primary, err := n.deployment.primaryOf(key); !ok || (err == nil && primary != n) {
		return
	}
	switch kind {
	case freedMessage:
		n.store.cfg.Listener.Freed(name)
	case brokenMessage:
		n.store.cfg.Listener.Broken(name)
	}
}
