//go:build linux || darwin

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/actorlock/actorlock/lockactor"
)

const (
	// killTime is how long before the hold would end the job is killed.
	killTime = 100 * time.Millisecond
	// No signal says that a background process has become a daemon, so the holder looks this often.
	daemonPoll = 100 * time.Millisecond
)

var errNotRenewed = fmt.Errorf("%w: its lease could not be renewed in time", lockactor.ErrLost)

// runHolder takes the lock, and keeps it until the job is over.
func runHolder(req request, pipe int) (status int, err error) {
	defer signal.Ignore(syscall.SIGTTOU) // the last message comes from a background group
	signals := receiveSignals(pipe)
	_ = os.Unsetenv(envPipe)
	_ = os.WriteFile("/proc/self/comm", []byte(holderName), 0) // on Linux, ps would show "exe"

	path, err := exec.LookPath(req.argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // a shell would run it
		return startStatus(err), err
	}
	hold, disconnect, sig, err := await(req, signals)
	if sig != 0 {
		return exitSignal + int(sig), nil
	} else if err != nil {
		return runStatus(err), err
	}
	defer disconnect()
	defer hold.Release()

	_ = os.Setenv(envFence, strconv.FormatInt(hold.Fence(), 10))
	children := notify(syscall.SIGCHLD)
	j, err := startJob(path, req.argv)
	if err != nil {
		return startStatus(err), fmt.Errorf("exec: %q: %w", path, err)
	}
	lost := supervise(j, hold, req.grace, signals, children)
	j.finish()
	if err := hold.Unlock(); errors.Is(err, lockactor.ErrLost) || lost != nil {
		return exitLost, cmp.Or(lost, err)
	}
	return statusOf(*j.exit), nil
}

func startStatus(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound
	}
	return exitCannotExecute
}

// receiveSignals returns the holder's own signals and the front's. The front's death is a SIGKILL.
func receiveSignals(pipe int) <-chan os.Signal {
	syscall.CloseOnExec(pipe)
	signals, front := notify(passedOn...), os.NewFile(uintptr(pipe), "pipe from the front")
	go func() {
		for sig := make([]byte, 1); ; signals <- syscall.Signal(sig[0]) {
			if _, err := front.Read(sig); err != nil {
				signals <- syscall.SIGKILL
				return
			}
		}
	}()
	return signals
}

// await is take, until a signal ends it. A suspended lockctl leaves the queue, and joins it again when continued.
func await(req request, signals <-chan os.Signal) (hold *lockactor.Hold, disconnect func(), sig syscall.Signal, err error) {
	var giveUpAt time.Time
	if req.timeout > 0 {
		giveUpAt = time.Now().Add(req.timeout)
	}
	for {
		ctx, cancel := context.WithCancel(context.Background())
		taken := make(chan struct{})
		go func() {
			defer close(taken)
			hold, disconnect, err = take(ctx, req, giveUpAt)
		}()
		sig = nextSignal(signals, taken, syscall.SIGCONT)
		cancel()
		if <-taken; sig == 0 {
			return hold, disconnect, 0, err
		}
		if err == nil {
			hold.Release()
			disconnect()
		}
		if sig == syscall.SIGTSTP {
			sig = nextSignal(signals, nil, syscall.SIGTSTP)
		}
		if sig != syscall.SIGCONT {
			return nil, nil, sig, nil
		}
	}
}

// nextSignal returns the next signal but for skipped and SIGWINCH, or 0 once done is closed.
func nextSignal(signals <-chan os.Signal, done <-chan struct{}, skipped syscall.Signal) syscall.Signal {
	for {
		select {
		case sig := <-signals:
			if sig != skipped && sig != syscall.SIGWINCH {
				return sig.(syscall.Signal)
			}
		case <-done:
			return 0
		}
	}
}

// supervise returns once the job is over, with an error if it had to end it.
//
// While the lease lasts nobody else can enter, so one that is running out leaves
// time for SIGTERM. A lock that is broken or gone leaves none.
func supervise(j *job, hold *lockactor.Hold, grace time.Duration, signals, children <-chan os.Signal) (lost error) {
	ended := hold.Context()
	var killAt time.Time
	for j.reap(); !j.over(); j.reap() {
		left := hold.LeaseLeft() - killTime
		if lost == nil && left > 0 && left <= grace {
			lost, killAt = errNotRenewed, time.Now().Add(left)
			j.signal(syscall.SIGTERM)
			j.signal(syscall.SIGCONT)
		}
		next := left - grace
		if lost != nil {
			next = min(left, time.Until(killAt))
		}
		if next <= 0 {
			j.kill()
			return cmp.Or(hold.Err(), errNotRenewed)
		}
		if j.exit != nil {
			next = min(next, daemonPoll)
		}
		select {
		case sig := <-signals:
			if sig == syscall.SIGKILL {
				j.kill()
			} else {
				j.signal(sig.(syscall.Signal))
			}
		case <-children:
		case <-ended.Done():
		case <-time.After(next):
		}
	}
	return lost
}
