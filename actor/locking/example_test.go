package locking_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/asynkron/protoactor-go/actor"
	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/lockactor"
)

type Order struct{ Customer, Item string }

func ExampleAcquire() {
	system, locks, stop := start()
	defer stop()

	shop := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch msg := ctx.Message().(type) {
		case Order:
			locking.Acquire(ctx, "stock:"+msg.Item, msg, locking.Timeout(time.Minute))
		case *locking.Granted[Order]:
			defer msg.Hold.Release()
			ctx.Respond("reserved " + msg.Value.Item)
		case *locking.Failed[Order]:
			ctx.Respond(msg.Err)
		}
	}, locking.Plugin(locks)))

	fmt.Println(system.Root.RequestFuture(shop, Order{Item: "tea"}, time.Minute).Result())
	// Output: reserved tea <nil>
}

func ExampleGuard() {
	system, locks, stop := start()
	defer stop()

	byCustomer := locking.Guard(func(order Order) string { return "customer:" + order.Customer })
	shop := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if order, ok := ctx.Message().(Order); ok {
			// No guarded actor, in any process, is serving this customer now.
			ctx.Respond(order.Item + " for customer " + order.Customer)
		}
	}, locking.Plugin(locks, byCustomer)))

	fmt.Println(system.Root.RequestFuture(shop, Order{"42", "tea"}, time.Minute).Result())
	// Output: tea for customer 42 <nil>
}

func ExampleHold_HandOver() {
	system, locks, stop := start()
	defer stop()

	packer := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if order, ok := ctx.Message().(Order); ok {
			_, held := lockactor.Fence(locking.Context(ctx), "stock:"+order.Item)
			ctx.Respond(fmt.Sprintf("packed %s, under the lock: %t", order.Item, held))
		}
	}, locking.Plugin(locks)))

	byItem := locking.Guard(func(order Order) string { return "stock:" + order.Item })
	shop := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if order, ok := ctx.Message().(Order); ok {
			if err := locking.Current(ctx).HandOver(ctx, packer, order); err != nil {
				ctx.Respond(err)
			}
		}
	}, locking.Plugin(locks, byItem)))

	fmt.Println(system.Root.RequestFuture(shop, Order{Item: "tea"}, time.Minute).Result())
	// Output: packed tea, under the lock: true <nil>
}

// start returns an actor system, and a Locker on an embedded Redis.
func start() (system *actor.ActorSystem, locks *lockactor.Locker, stop func()) {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	system, rdb := actor.NewActorSystem(), redis.NewClient(&redis.Options{Addr: server.Addr()})
	if locks, err = lockactor.New(system, rdb); err != nil {
		log.Fatal(err)
	}
	return system, locks, func() {
		defer server.Close()
		defer rdb.Close()
		defer locks.Close(context.Background())
	}
}
