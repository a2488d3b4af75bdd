// Lockctl lists, shows and breaks the locks in a Redis, and runs commands under
// them. Run it with -h for help.
//
//	go run ./examples/lockctl -redis redis://host:6379 list
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"
	"unicode"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/actorlock/actorlock/examples/internal/redisurl"
	"github.com/actorlock/actorlock/lockactor"
)

const (
	exitFailed  = 1
	exitUsage   = 2
	exitNotHeld = 3
)

const help = `Usage: lockctl -redis ADDRESS [flags] COMMAND

Commands:
  list [PATTERN]   the held locks whose names begin with PATTERN, or match it if it has a *
  show NAME        a lock's holders, lease and waiting processes
  break NAME       free a lock by force; all its holders are told, and the next fence is higher
  run NAME -- COMMAND [ARGUMENT...]
                   run a command under a lock, with the fence in $LOCKCTL_FENCE, and kill it if
                   the lock is lost (Linux and macOS)

ADDRESS has no default. It is one of:
%s
Odd bytes in names and labels are printed as %%XX. Type a name as list prints it.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 not held (or no longer held since -since).
That of run is the command's, or: 2 wrong usage, 69 Redis is unavailable, 75 the lock is busy,
76 the lock was lost, 125 failed, 126 cannot execute, 127 not found, 128+n ended by signal n.

Flags:
`

var errUsage = errors.New("wrong usage")

// A request is a command line.
type request struct {
	address, prefix string
	json            bool
	timeout         time.Duration
	since           time.Time
	command, name   string
	filter          filter
	runOptions
}

func main() {
	status, err := execute(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "lockctl:", escape(err.Error(), unicode.IsPrint))
	}
	if isUsage(err) {
		fmt.Fprintln(os.Stderr, "Run lockctl -h for help.")
	}
	os.Exit(status)
}

func execute(args []string) (status int, err error) {
	req, err := parse(args)
	if err == nil && req.command == "run" {
		return run(req)
	} else if err == nil {
		err = manage(req)
	}
	switch {
	case err == nil, errors.Is(err, flag.ErrHelp):
		return 0, nil
	case errors.Is(err, lockactor.ErrNotHeld):
		return exitNotHeld, err
	case isUsage(err):
		return exitUsage, err
	}
	return exitFailed, err
}

func isUsage(err error) bool {
	return errors.Is(err, errUsage) || errors.Is(err, redisurl.ErrInvalid) || errors.Is(err, lockactor.ErrInvalidKey)
}

func parse(args []string) (req request, err error) {
	flags := flag.NewFlagSet("lockctl", flag.ContinueOnError)
	flags.StringVar(&req.address, "redis", "", "the Redis `address` (required)")
	flags.StringVar(&req.prefix, "prefix", "redis_lock:", "the key `prefix` that the application uses")
	flags.BoolVar(&req.json, "json", false, "print JSON instead of a table")
	flags.DurationVar(&req.timeout, "timeout", time.Minute, "give up after this long; for run it bounds only the wait, and only if given")
	flags.Func("since", "break only the hold that began at this `time`, as list or show printed it", func(text string) error {
		return req.since.UnmarshalText([]byte(text))
	})
	req.define(flags)

	words, err := parseAnywhere(flags, args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Printf(help, redisurl.Help)
		flags.SetOutput(os.Stdout)
		flags.PrintDefaults()
		return req, err
	}
	if err == nil {
		given := map[string]bool{}
		flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
		err = req.complete(words, given)
	}
	if err != nil {
		return req, fmt.Errorf("%w: %w", errUsage, err)
	}
	return req, nil
}

// parseAnywhere accepts flags before, between and after the words that it returns.
// Those of run end where its command begins.
func parseAnywhere(flags *flag.FlagSet, args []string) (words []string, err error) {
	flags.SetOutput(io.Discard)
	for {
		if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
			return words, err
		}
		parsed := args[:len(args)-flags.NArg()]
		switch isRun := len(words) > 0 && words[0] == "run"; {
		case isRun && len(words) == 2:
			return append(words, flags.Args()...), nil
		case isRun && len(parsed) > 0 && parsed[len(parsed)-1] == "--":
			return nil, errors.New("run needs the lock's NAME before the --")
		}
		words, args = append(words, flags.Arg(0)), flags.Args()[1:]
	}
}

func (r *request) complete(words []string, given map[string]bool) (err error) {
	switch {
	case len(words) == 1 && words[0] == "list":
	case len(words) == 2 && words[0] == "list":
		r.filter, err = parseFilter(words[1])
	case len(words) == 2 && (words[0] == "show" || words[0] == "break"):
		r.name, err = parseName(words[1])
	case len(words) > 2 && words[0] == "run":
		r.argv = words[2:]
		r.name, err = parseName(words[1])
	default:
		err = errors.New("the command must be list [PATTERN], show NAME, break NAME or run NAME -- COMMAND")
	}
	if err != nil {
		return err
	}
	r.command = words[0]
	switch {
	case r.address == "":
		return errors.New("-redis is required")
	case !r.since.IsZero() && r.command != "break":
		return errors.New("-since goes with break")
	case r.command == "run":
		return r.completeRun(given)
	case r.timeout <= 0:
		return errors.New("-timeout must be positive")
	}
	for _, name := range runFlags {
		if given[name] {
			return fmt.Errorf("-%s goes with run", name)
		}
	}
	return nil
}

func parseName(typed string) (string, error) {
	name, err := unescape(typed)
	if err != nil {
		return "", errors.New("write a % in a name as %25")
	}
	return name, nil
}

// manage carries out every command but run.
func manage(req request) error {
	ctx, cancel := context.WithTimeout(context.Background(), req.timeout)
	defer cancel()
	locks, disconnect, err := connect(ctx, req)
	if err != nil {
		return err
	}
	defer disconnect()

	switch req.command {
	case "list":
		return list(ctx, locks, req)
	case "show":
		return show(ctx, locks, req)
	default:
		return breakLock(ctx, locks, req)
	}
}

func connect(ctx context.Context, req request, options ...lockactor.Option) (locks *lockactor.Locker, disconnect func(), err error) {
	rdb, err := redisurl.Open(ctx, req.address)
	if err != nil {
		return nil, nil, err
	}
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
	if locks, err = lockactor.New(system, rdb, append(options, lockactor.WithPrefix(req.prefix))...); err != nil {
		_ = rdb.Close()
		return nil, nil, fmt.Errorf("%w: %w", errUsage, err)
	}
	return locks, func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = locks.Close(ctx) // what it cannot release expires
		_ = rdb.Close()
	}, nil
}
