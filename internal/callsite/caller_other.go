//go:build !amd64 || purego

package callsite

import "runtime"

// Caller returns where the function that calls it was called. That function must be marked go:noinline.
func Caller() Site {
	var pc [1]uintptr
	runtime.Callers(3, pc[:]) // which skips wrappers by itself
	return Site{caller: pc[0]}
}
