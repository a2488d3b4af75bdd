//go:build !purego

package callsite

// Caller returns where the function that calls it was called. That function must be marked go:noinline.
//
// It follows the frame pointer, which takes about a hundredth of the time of runtime.Callers.
func Caller() Site
