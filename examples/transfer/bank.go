package main

import (
	"errors"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/actor/locking"
	"github.com/actorlock/actorlock/examples/internal/demo"
	"github.com/actorlock/actorlock/lockactor"
)

// A transfer travels with the lock on its accounts: coordinator, debit, credit, audit.
// Only the last writes, so a panic on the way changes no balance.
type transfer struct {
	from, to string
	amount   int
	crashIn  string         // the actor that will panic, if any
	balances map[string]int // as they will be
}

// The answer to a transfer is committed or an error.
type committed struct{}

var (
	errOverdrawn = errors.New("the account would be overdrawn")
	errCrashed   = errors.New("an actor panicked")
)

type bank struct {
	env                  *demo.Env
	plugin               actor.PropsOption
	debit, credit, audit *actor.PID
}

func newBank(env *demo.Env, locks *lockactor.Locker) *bank {
	b := &bank{env: env, plugin: locking.Plugin(locks)}
	b.audit = b.spawnStage("audit", b.commit)
	b.credit = b.spawnStage("credit", func(ctx actor.Context, t *transfer) error {
		return b.adjust(ctx, t, t.to, t.amount, b.audit)
	})
	b.debit = b.spawnStage("debit", func(ctx actor.Context, t *transfer) error {
		return b.adjust(ctx, t, t.from, -t.amount, b.credit)
	})
	return b
}

// coordinate is the actor of one transfer. It locks both accounts, in whatever order they come
// and even if they are the same, and hands the lock to the first stage.
func (b *bank) coordinate(ctx actor.Context) {
	switch msg := ctx.Message().(type) {
	case *transfer:
		locking.AcquireAll(ctx, []string{msg.from, msg.to}, msg)
	case *locking.Granted[*transfer]:
		defer ctx.Stop(ctx.Self())
		msg.Value.crashIfDue(ctx, "coordinator")
		if err := msg.Hold.HandOver(ctx, b.debit, msg.Value); err != nil {
			ctx.Respond(err)
		}
	case *locking.Failed[*transfer]:
		defer ctx.Stop(ctx.Self())
		ctx.Respond(msg.Err)
	}
}

// spawnStage starts an actor that works on each transfer under the hold that comes with it.
// That hold ends when work returns or panics, unless it has been handed on.
func (b *bank) spawnStage(name string, work func(actor.Context, *transfer) error) *actor.PID {
	alwaysRestart := b.env.System.Root.Copy().WithGuardian(actor.RestartingSupervisorStrategy())
	return alwaysRestart.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if t, ok := ctx.Message().(*transfer); ok {
			t.crashIfDue(ctx, name)
			if err := work(ctx, t); err != nil {
				ctx.Respond(err)
			}
		}
	}, b.plugin))
}

// adjust works out one account's new balance, and passes the transfer on.
func (b *bank) adjust(ctx actor.Context, t *transfer, account string, by int, next *actor.PID) (err error) {
	balance, known := t.balances[account]
	if !known {
		if balance, err = b.env.Redis.HGet(locking.Context(ctx), b.env.Key("balances"), account).Int(); err != nil {
			return err
		}
	}
	t.balances[account] = balance + by
	return locking.Current(ctx).HandOver(ctx, next, t)
}

// commit writes both balances in one step, if the transfer is in order.
func (b *bank) commit(ctx actor.Context, t *transfer) error {
	if t.balances[t.from] < 0 {
		return errOverdrawn
	}
	err := b.env.Redis.HSet(locking.Context(ctx), b.env.Key("balances"), t.from, t.balances[t.from], t.to, t.balances[t.to]).Err()
	if err == nil {
		ctx.Respond(committed{})
	}
	return err
}

func (t *transfer) crashIfDue(ctx actor.Context, name string) {
	if t.crashIn == name {
		ctx.Respond(errCrashed) // spares the client a timeout
		panic(name + " panics while it holds the lock")
	}
}
