//go:build !grouponly

package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// executable works even if the file has been replaced.
func executable() (string, error) { return "/proc/self/exe", nil }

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

// killOnExit has the kernel kill a process group when this process ends, however
// it ends. Closing either end of a pipe signals the owner of the other.
func killOnExit(group int) error {
	var ends [2]int
	if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
		return err
	}
	for _, end := range ends {
		_, _ = unix.FcntlInt(uintptr(end), unix.F_SETOWN, -group)
		_, _ = unix.FcntlInt(uintptr(end), unix.F_SETSIG, int(syscall.SIGKILL))
		_, _ = unix.FcntlInt(uintptr(end), unix.F_SETFL, unix.O_ASYNC)
	}
	return nil
}
