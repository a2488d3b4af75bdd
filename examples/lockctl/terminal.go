//go:build linux || darwin

package main

import (
	"golang.org/x/sys/unix"
)

// A terminal is a descriptor that may lead to the controlling terminal.
type terminal int

func openTerminal() terminal {
	fd, _ := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0) // -1 if there is none
	return terminal(fd)
}

// foreground returns the process group that may read the terminal and gets its Ctrl-C, or 0 if t is no such terminal.
func (t terminal) foreground() int {
	group, err := unix.IoctlGetInt(int(t), unix.TIOCGPGRP)
	if err != nil {
		return 0
	}
	return int(int32(group) | int32(int64(group)>>32)) // four bytes, at either end of an int
}

func (t terminal) giveTo(group int) {
	_ = unix.IoctlSetPointerInt(int(t), unix.TIOCSPGRP, group) // it fails only if the terminal or the group is gone
}

// canBeContinued reports whether a shell stands above a group of our session.
// None does under ssh -t or docker run -t, where Ctrl-Z must do nothing.
func canBeContinued(group int) bool { return group != ownSession() }

func ownSession() int {
	session, _ := unix.Getsid(0) // cannot fail
	return session
}
