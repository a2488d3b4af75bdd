//go:build !grouponly

package main

// These begin a command that leaves the job's process group.
const (
	inOtherGroup   = "timeout -s KILL 100 "
	inOtherSession = "setsid "
)
