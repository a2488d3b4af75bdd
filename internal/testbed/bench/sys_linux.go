package main

import (
	"errors"
	"os"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// preciseSleep uses a timerfd, because an idle Go runtime rounds time.Sleep up to a millisecond.
func preciseSleep() func(time.Duration) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return time.Sleep
	}
	timer, expirations := os.NewFile(uintptr(fd), "timerfd"), make([]byte, 8)
	return func(d time.Duration) {
		if unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) != nil {
			time.Sleep(d)
			return
		}
		_, _ = timer.Read(expirations)
	}
}

// ownCPU returns the seconds of CPU that this program has used.
func ownCPU() (float64, error) {
	var usage unix.Rusage
	err := unix.Getrusage(unix.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds(), err
}

func resetPeakResident() error { return os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) }

// peakResident returns the most bytes that this program has had in memory since resetPeakResident.
func peakResident() (float64, error) {
	status, err := os.ReadFile("/proc/self/status")
	field := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if field == nil {
		return 0, errors.Join(errors.New("no VmHWM in /proc/self/status"), err)
	}
	kibibytes, err := strconv.ParseFloat(string(field[1]), 64)
	return kibibytes * 1024, err
}
