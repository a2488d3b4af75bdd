package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/lockactor"
)

// The statuses of run beside the command's own. They follow sysexits.h, timeout(1) and the shells.
const (
	exitUnavailable   = 69
	exitBusy          = 75
	exitLost          = 76
	exitRunFailed     = 125
	exitCannotExecute = 126
	exitNotFound      = 127
	exitSignal        = 128 // plus its number
)

const (
	envFence = "LOCKCTL_FENCE"
	minTTL   = time.Second
	// maxTryTime is how long Redis may take to say whether a lock is free.
	maxTryTime = 5 * time.Second
	maxLabel   = 256
)

// runOptions are the part of a command line that only run has.
type runOptions struct {
	try, shared       bool
	semaphore, weight int
	ttl, grace        time.Duration
	label             string
	argv              []string
}

var runFlags = []string{"try", "shared", "semaphore", "weight", "ttl", "grace", "label"}

func (o *runOptions) define(flags *flag.FlagSet) {
	flags.BoolVar(&o.try, "try", false, "run: do not wait if the lock is busy")
	flags.BoolVar(&o.shared, "shared", false, "run: share the lock with other readers")
	flags.IntVar(&o.semaphore, "semaphore", 0, "run: take one of this many `permits`")
	flags.IntVar(&o.weight, "weight", 1, "run: take this many `permits` of the semaphore")
	flags.DurationVar(&o.ttl, "ttl", 30*time.Second, "run: the lease, or how long a dead machine keeps the lock")
	flags.DurationVar(&o.grace, "grace", 0, "run: the time from TERM to KILL when the lease cannot be renewed (default a sixth of -ttl)")
	flags.StringVar(&o.label, "label", "", "run: a `text` that list shows beside the holder (default the command's name)")
}

func (r *request) completeRun(given map[string]bool) error {
	if !given["grace"] {
		r.grace = r.ttl / 6
	}
	if !given["label"] {
		r.label = filepath.Base(r.argv[0])
		r.label = r.label[:min(len(r.label), maxLabel)]
	}
	switch {
	case r.timeout < 0:
		return errors.New("-timeout must not be negative")
	case r.try && given["timeout"] && r.timeout > 0:
		return errors.New("-try does not wait, so it takes no -timeout")
	case r.shared && given["semaphore"]:
		return errors.New("give -shared or -semaphore, not both")
	case given["semaphore"] && (r.semaphore < 1 || r.semaphore > lockactor.MaxLimit):
		return fmt.Errorf("-semaphore must be from 1 to %d", lockactor.MaxLimit)
	case given["weight"] && (r.weight < 1 || r.weight > r.semaphore):
		return errors.New("-weight must be from 1 to -semaphore")
	case r.ttl < minTTL:
		return fmt.Errorf("-ttl must be at least %v", minTTL)
	case r.grace < 0 || r.grace > r.ttl/3:
		return errors.New("-grace must be from 0 to a third of -ttl")
	case r.json:
		return errors.New("-json does not go with run")
	}
	if r.try = r.try || r.timeout == 0; !given["timeout"] {
		r.timeout = 0
	}
	return nil
}

// take connects and gets the lock. Unless giveUpAt is zero, it waits only until
// then. If it succeeds, disconnect must follow the hold's Unlock.
func take(ctx context.Context, req request, giveUpAt time.Time) (hold *lockactor.Hold, disconnect func(), err error) {
	connecting, cancel := context.WithTimeout(ctx, maxTryTime)
	defer cancel()
	locks, disconnect, err := connect(connecting, req, lockactor.WithTTL(req.ttl), lockactor.WithLabel(req.label))
	if err != nil {
		return nil, nil, asOutage(err)
	}
	if req.shared {
		locks = locks.Shared()
	} else if req.semaphore > 0 {
		locks = locks.Semaphore(req.semaphore).With(lockactor.WithWeight(req.weight))
	}

	err = context.DeadlineExceeded
	if left := time.Until(giveUpAt); !req.try && giveUpAt.IsZero() {
		hold, err = locks.Lock(ctx, req.name)
	} else if !req.try && left > 0 {
		hold, err = locks.With(lockactor.WithMaxWait(left)).Lock(ctx, req.name)
	}
	// A wait that has timed out does not say whether the lock was busy or Redis silent. A try does.
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, lockactor.ErrUnavailable) {
		if hold, err = locks.With(lockactor.WithMaxWait(maxTryTime)).TryLock(ctx, req.name); errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("%w: no answer in %v", lockactor.ErrUnavailable, maxTryTime)
		}
	}
	if err != nil {
		disconnect()
		return nil, nil, err
	}
	return hold, disconnect, nil
}

// asOutage marks a failure to connect as ErrUnavailable, unless trying later would not help.
func asOutage(err error) error {
	_, refused := errors.AsType[redis.Error](err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	if isUsage(err) || badCertificate || (refused && !redis.IsLoadingError(err) && !redis.IsMaxClientsError(err)) {
		return err
	}
	return fmt.Errorf("%w: %w", lockactor.ErrUnavailable, err)
}

// runStatus returns the exit status for an error that ended run.
func runStatus(err error) int {
	switch {
	case isUsage(err):
		return exitUsage
	case errors.Is(err, lockactor.ErrLost):
		return exitLost
	case errors.Is(err, lockactor.ErrBusy):
		return exitBusy
	case errors.Is(err, lockactor.ErrUnavailable):
		return exitUnavailable
	}
	return exitRunFailed
}
