package singleton_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/asynkron/protoactor-go/actor"
	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/actor/singleton"
	"github.com/actorlock/actorlock/lockactor"
)

func ExampleProps() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	system := actor.NewActorSystem()
	locks, err := lockactor.New(system, rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close(context.Background())

	// Every process does this, and one at a time runs the scheduler.
	news := make(chan string, 2)
	props, err := singleton.Props(locks, "scheduler", func(term context.Context, fence int64) *actor.Props {
		return actor.PropsFromFunc(func(ctx actor.Context) {
			switch ctx.Message().(type) {
			case *actor.Started:
				news <- "elected" // work until term ends, and send fence with each write
			case *actor.Stopped:
				news <- "stepped down"
			}
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	candidate := system.Root.Spawn(props)
	fmt.Println(<-news)
	system.Root.Stop(candidate)
	fmt.Println(<-news)
	// Output:
	// elected
	// stepped down
}
