//go:build !linux

package main

import "errors"

func run(request) (status int, err error) {
	return exitRunFailed, errors.New("run needs Linux, where it can find and stop every process that a command starts")
}
