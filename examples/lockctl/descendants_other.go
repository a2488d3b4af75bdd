//go:build darwin || (linux && grouponly)

package main

// macOS cannot follow a command's descendants, so there a job is its process group.
// The build tag grouponly runs this file's code on Linux, to test it.

import (
	"os"
	"strconv"
	"syscall"
)

func executable() (string, error) { return os.Executable() }

func adoptOrphans() error { return nil }

func descendants() []descendant { return nil }

// killOnExit starts a shell that kills a process group when this process ends,
// however it ends: the shell reads a pipe that nothing else has open.
func killOnExit(group int) error {
	var ends [2]int
	if err := syscall.Pipe(ends[:]); err != nil {
		return err
	}
	defer syscall.Close(ends[0])
	syscall.CloseOnExec(ends[1])
	_, err := syscall.ForkExec("/bin/sh", []string{"sh", "-c", `read _; kill -s KILL -- "-$0"`, strconv.Itoa(group)}, &syscall.ProcAttr{
		Files: []uintptr{uintptr(ends[0])},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	return err
}
