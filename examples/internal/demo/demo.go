// Package demo is the plumbing that the examples share, so that each shows only its own idea:
// a Redis to work on, keys of its own, an actor system, and copies of itself as child processes.
package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/examples/internal/redisurl"
	"github.com/actorlock/actorlock/lockactor"
)

// grace is how long a process may take to wind down.
const grace = 10 * time.Second

// An Env is what one process of an example works with.
type Env struct {
	Name   string // as given to [Env.Start]; empty in the parent
	Redis  redis.UniversalClient
	System *actor.ActorSystem // logs only warnings and errors

	address, prefix string
	fail            context.CancelCauseFunc
	lockers         []*lockactor.Locker
	children        []*Child
}

// A Role is the work of one process. Its context ends on an interrupt; in the parent also when
// a child fails, and in a child also when the parent stops it or dies.
type Role func(ctx context.Context, env *Env) error

// Main parses the flags, adding -redis, and runs parent or, in a process made by [Env.Start], child.
// It exits with status 1 if that fails. An example with one process passes nil for child.
func Main(parent, child Role) {
	address := flag.String("redis", "", "`address` of a Redis to use instead of the embedded one:\n"+redisurl.Help)
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second interrupt ends the process at once
	var err error
	if name := os.Getenv(envName); name != "" {
		err = runChild(ctx, name, child)
	} else {
		err = runParent(ctx, *address, parent)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", cmp.Or(os.Getenv(envName), filepath.Base(os.Args[0])), err)
		os.Exit(1)
	}
}

// Key returns a Redis key that all processes of this run share, and that is deleted after it.
func (e *Env) Key(name string) string { return e.prefix + name }

// NewLocker returns a Locker whose keys belong to this run. It is closed when the role returns.
func (e *Env) NewLocker(opts ...lockactor.Option) (*lockactor.Locker, error) {
	locks, err := lockactor.New(e.System, e.Redis, append(opts, lockactor.WithPrefix(e.Key("lock:")))...)
	if err == nil {
		e.lockers = append(e.lockers, locks)
	}
	return locks, err
}

// Until polls until done reports true or fails, or ctx ends.
func Until(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func runParent(ctx context.Context, address string, role Role) error {
	if address == "" {
		embedded, err := startEmbedded()
		if err != nil {
			return err
		}
		defer embedded.Close()
		address = embedded.Addr()
	}
	env := &Env{address: address, prefix: "actorlock-example:" + rand.Text() + ":"}
	return env.run(ctx, role)
}

func (e *Env) run(ctx context.Context, role Role) (err error) {
	if e.Redis, err = redisurl.Open(ctx, e.address); err != nil {
		return err
	}
	defer e.Redis.Close()
	e.System = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}))
	ctx, e.fail = context.WithCancelCause(ctx)
	defer e.fail(nil)

	if err = role(ctx, e); errors.Is(err, context.Canceled) {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return cmp.Or(err, e.windDown()) // later failures mostly follow from the first
}

func (e *Env) windDown() (err error) {
	for _, child := range e.children {
		err = errors.Join(err, child.Stop())
	}
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	for _, locks := range e.lockers {
		err = errors.Join(err, locks.Close(ctx))
	}
	if e.Name == "" {
		err = errors.Join(err, deleteKeys(e.Redis, e.prefix))
	}
	return err
}
