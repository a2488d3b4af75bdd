//go:build linux || darwin

package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
)

// A job is the command and every process that it starts.
type job struct {
	group    int                 // the command's process group, and its pid
	exit     *syscall.WaitStatus // nil while the command runs
	terminal terminal
	front    int // the front's process group
	// eager says that the command gets the terminal before it asks: no script or pipeline shares it.
	eager bool
}

func startJob(path string, argv []string) (j *job, err error) {
	j = &job{terminal: openTerminal()}
	if j.front, err = syscall.Getpgid(os.Getppid()); err != nil {
		return nil, err
	}
	j.eager = j.front == os.Getppid() && terminal(0).foreground() != 0 && terminal(1).foreground() != 0
	attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{
		Setpgid: true, Foreground: j.eager && j.terminal.foreground() == j.front, Ctty: int(j.terminal),
	}}
	j.group, err = syscall.ForkExec(path, argv, attr)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		j.group, err = syscall.ForkExec("/bin/sh", append([]string{"sh", "--", path}, argv[1:]...), attr)
	}
	// This lets us move the terminal from the background. Any earlier, and the command would inherit it.
	signal.Ignore(syscall.SIGTTOU)
	if err == nil {
		if err = killOnExit(j.group); err != nil {
			j.kill()
		}
	}
	if err != nil {
		j.returnTerminal()
		return nil, err
	}
	return j, nil
}

// reap notes what has become of the command, and collects the orphans that have exited.
func (j *job) reap() {
	for pid, change := range childChanges {
		switch {
		case pid != j.group || j.exit != nil:
		case isStop(change):
			j.stopped(change.StopSignal())
		default:
			j.exit = &change
		}
	}
}

// over reports whether all have exited but daemons, which have started a session of their own.
func (j *job) over() bool { return j.exit != nil && !groupExists(j.group) && !hasChildInSession() }

// signal sends sig to the command's group, as a terminal would. A request to end
// also goes to processes that have left the group, as timeout(1) does.
func (j *job) signal(sig syscall.Signal) {
	if sig == syscall.SIGCONT && j.eager && j.terminal.foreground() == j.front {
		j.terminal.giveTo(j.group)
	}
	if err := syscall.Kill(-j.group, sig); err != nil || sig == syscall.SIGTERM || sig == syscall.SIGHUP {
		for _, p := range descendants() {
			if p.group != j.group {
				_ = syscall.Kill(p.pid, sig)
			}
		}
	}
}

// kill returns once every process is dead, daemons too.
func (j *job) kill() {
	_ = syscall.Kill(-j.group, syscall.SIGKILL)
	killDescendants()
	reapUntil(func() bool { return !groupExists(j.group) })
	if j.exit == nil {
		j.exit = new(syscall.WaitStatus(syscall.SIGKILL))
	}
}

// stopped does for the command what a shell would have done.
func (j *job) stopped(by syscall.Signal) {
	wantsTerminal := by == syscall.SIGTTIN || by == syscall.SIGTTOU
	switch foreground := j.terminal.foreground(); {
	case wantsTerminal && foreground == j.front:
		j.terminal.giveTo(j.group)
		j.signal(syscall.SIGCONT)
	case foreground == j.group && (wantsTerminal || !canBeContinued(j.front)):
		j.signal(syscall.SIGCONT)
	case foreground == j.group || wantsTerminal:
		j.returnTerminal()
		_ = syscall.Kill(-j.front, syscall.SIGTSTP)
	}
}

// finish gives the terminal back, along with a Ctrl-C that only the command got.
func (j *job) finish() {
	interrupted := j.exit.Signaled() && j.exit.Signal() == syscall.SIGINT
	if j.returnTerminal() && interrupted {
		_ = syscall.Kill(-j.front, syscall.SIGINT)
	}
}

// returnTerminal reports whether the job had the terminal.
func (j *job) returnTerminal() bool {
	foreground := j.terminal.foreground()
	had := foreground != 0 && (foreground == j.group || !groupExists(foreground))
	if had {
		j.terminal.giveTo(j.front)
	}
	return had
}
