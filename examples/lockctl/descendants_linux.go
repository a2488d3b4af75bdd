package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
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

// adoptOrphans makes this process the parent of descendants that lose theirs, so that it can always find them.
func adoptOrphans() error {
	if self, err := os.Readlink("/proc/self"); err != nil || self != strconv.Itoa(os.Getpid()) {
		return errors.New("run needs /proc, to find the processes that the command starts")
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("run cannot follow the processes that the command starts: %w", err)
	}
	strangers = descendants()
	return nil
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

type descendant struct{ pid, parent, group, session int }

func (p descendant) goesWith(other descendant) bool {
	return p.pid == other.pid || p.group == other.group
}

// strangers are the processes that a shell started before it became lockctl, as with exec > >(tee log).
var strangers []descendant

// descendants returns parents before their children. It leaves out the strangers and their groups.
func descendants() []descendant {
	if err := unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil); errors.Is(err, syscall.ECHILD) {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	children := map[int][]descendant{}
	for _, entry := range entries {
		if p, ok := readProcess(entry.Name()); ok && !slices.ContainsFunc(strangers, p.goesWith) {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
	}
	return found
}

func readProcess(name string) (p descendant, ok bool) {
	var err error
	if p.pid, err = strconv.Atoi(name); err != nil {
		return p, false
	}
	stat, _ := os.ReadFile("/proc/" + name + "/stat") // empty if it has gone
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	var state string
	_, err = fmt.Sscan(string(afterName), &state, &p.parent, &p.group, &p.session)
	return p, err == nil
}

// hasChildInSession cannot miss a child that forks and exits meanwhile, since that stays in /proc until we reap it.
func hasChildInSession() bool {
	self, session := os.Getpid(), ownSession()
	return slices.ContainsFunc(descendants(), func(p descendant) bool { return p.parent == self && p.session == session })
}

// killDescendants returns once none is left.
func killDescendants() {
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		left := descendants()
		if len(left) == 0 {
			return
		}
		for _, p := range left {
			_ = syscall.Kill(p.pid, syscall.SIGKILL)
		}
		time.Sleep(pause)
		for range childChanges {
		}
	}
}
