//go:build linux || darwin

package main

// Run is two processes, so that the command never outlives the lock, whatever
// happens to either. The front is the one that the user started. Its child, the
// holder, has the lock and is the command's parent.
//
//	front ──signals, on a pipe──▶ holder ──▶ command ──▶ ...
//
// Each has a process group of its own, so what stops or kills one spares the others.
//
//	The front is killed:    the pipe closes, and the holder kills the job and unlocks.
//	The front is stopped:   the holder goes on renewing.
//	The holder is killed:   the front kills the job.
//	The holder is stopped:  the front continues it.
//	Both are killed:        the command's group is killed; see killOnExit.

import (
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

const (
	// envPipe makes a process the holder, and has the descriptor of its pipe.
	envPipe = "LOCKCTL_HOLDER_PIPE"
	// holderName differs from ours, so that killall and pkill reach only the front.
	holderName = "lock-holder"
)

func run(req request) (status int, err error) {
	if err := adoptOrphans(); err != nil {
		return exitRunFailed, err
	}
	if fd, err := strconv.Atoi(os.Getenv(envPipe)); err == nil {
		return runHolder(req, fd)
	}
	return runFront()
}

func runFront() (status int, err error) {
	signals, children := notify(passedOn...), notify(syscall.SIGCHLD)
	holder, pipe, err := startHolder()
	if err != nil {
		return exitRunFailed, fmt.Errorf("start the process that holds the lock: %w", err)
	}
	defer pipe.Close()

	var exit *syscall.WaitStatus
	for exit == nil {
		select {
		case received := <-signals:
			sig := received.(syscall.Signal)
			if sig == syscall.SIGTSTP && !canBeContinued(syscall.Getpgrp()) {
				continue
			}
			_, _ = pipe.Write([]byte{byte(sig)}) // it fails only if the holder has exited
			if sig == syscall.SIGTSTP {
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			}
			continue
		case <-children:
		}
		for pid, change := range childChanges {
			if pid == holder && isStop(change) {
				_ = syscall.Kill(holder, syscall.SIGCONT)
			} else if pid == holder {
				exit = &change
			}
		}
	}
	return finishFront(*exit)
}

func startHolder() (pid int, pipe *os.File, err error) {
	self, err := executable()
	if err != nil {
		return 0, nil, err
	}
	// The holder's end keeps its number, so that no descriptor meant for the command is displaced.
	var ends [2]int
	if err := syscall.Pipe(ends[:]); err != nil {
		return 0, nil, err
	}
	defer syscall.Close(ends[0])
	syscall.CloseOnExec(ends[1])
	pid, err = syscall.ForkExec(self, append([]string{holderName}, os.Args[1:]...), &syscall.ProcAttr{
		Env:   append(os.Environ(), fmt.Sprint(envPipe, "=", ends[0])),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true},
	})
	return pid, os.NewFile(uintptr(ends[1]), "pipe to the holder"), err
}

func finishFront(holder syscall.WaitStatus) (status int, err error) {
	if holder.Signaled() || hasChildInSession() {
		killDescendants()
		return exitLost, fmt.Errorf("the process that held the lock died with status %d, so the command was killed", statusOf(holder))
	}
	// A shell goes on with its script or loop after Ctrl-C unless its child dies of the signal.
	if holder.ExitStatus() == exitSignal+int(syscall.SIGINT) && openTerminal().foreground() != 0 && !signal.Ignored(syscall.SIGINT) {
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
		time.Sleep(time.Second) // another thread may get it
	}
	return holder.ExitStatus(), nil
}
