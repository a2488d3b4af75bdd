//go:build linux || darwin

package main

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// passedOn are the signals that reach the command.
var passedOn = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
	syscall.SIGALRM, syscall.SIGTSTP, syscall.SIGCONT, syscall.SIGWINCH,
}

// notify leaves out a signal that is ignored, as under nohup, so that the command inherits that.
func notify(wanted ...os.Signal) chan os.Signal {
	signals := make(chan os.Signal, 32)
	for _, sig := range wanted {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// childChanges yields each child that has exited or stopped since the last time.
func childChanges(yield func(pid int, change syscall.WaitStatus) bool) {
	for {
		var change syscall.WaitStatus
		if pid, _ := syscall.Wait4(-1, &change, syscall.WNOHANG|syscall.WUNTRACED, nil); pid <= 0 || !yield(pid, change) {
			return
		}
	}
}

func statusOf(exit syscall.WaitStatus) int {
	if exit.Signaled() {
		return exitSignal + int(exit.Signal())
	}
	return exit.ExitStatus()
}

func groupExists(group int) bool { return !errors.Is(syscall.Kill(-group, 0), syscall.ESRCH) }

// isStop is not change.Stopped, which on macOS is false for SIGSTOP.
func isStop(change syscall.WaitStatus) bool { return !change.Exited() && !change.Signaled() }

type descendant struct{ pid, parent, group, session int }

// hasChildInSession cannot miss a child that forks and exits meanwhile, since that stays in /proc until we reap it.
func hasChildInSession() bool {
	self, session := os.Getpid(), ownSession()
	return slices.ContainsFunc(descendants(), func(p descendant) bool { return p.parent == self && p.session == session })
}

// killDescendants returns once none is left.
func killDescendants() {
	reapUntil(func() bool {
		left := descendants()
		for _, p := range left {
			_ = syscall.Kill(p.pid, syscall.SIGKILL)
		}
		return len(left) == 0
	})
}

func reapUntil(done func() bool) {
	for pause := time.Millisecond; !done(); pause = min(2*pause, time.Second) {
		time.Sleep(pause)
		for range childChanges {
		}
	}
}
