//go:build !linux

package main

import (
	"errors"
	"time"
)

var errNeedsLinux = errors.New("this workload needs Linux, to measure its own memory and CPU")

func preciseSleep() func(time.Duration) { return time.Sleep }
func ownCPU() (float64, error)          { return 0, errNeedsLinux }
func resetPeakResident() error          { return errNeedsLinux }
func peakResident() (float64, error)    { return 0, errNeedsLinux }
