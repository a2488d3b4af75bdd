//go:build unix

package demo

import "syscall"

// Freeze suspends the child, as a long pause of its machine would.
func (c *Child) Freeze() error { return c.process.Signal(syscall.SIGSTOP) }

// Thaw resumes a frozen child.
func (c *Child) Thaw() error { return c.process.Signal(syscall.SIGCONT) }
