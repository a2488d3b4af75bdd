//go:build !linux && !darwin

package main

import "errors"

func run(request) (status int, err error) {
	return exitRunFailed, errors.New("run needs Linux or macOS")
}
