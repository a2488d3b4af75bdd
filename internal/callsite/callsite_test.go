package callsite_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/actorlock/actorlock/internal/callsite"
)

type library struct{ calls int }

//go:noinline
func (l *library) call() callsite.Site {
	l.calls++
	return callsite.Caller()
}

func line() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line)
}

func inlined(l *library) (callsite.Site, string) { return l.call(), line() }

// As variables, these cannot be turned into direct calls.
var (
	methodValue                                   = new(library).call
	promoted    interface{ call() callsite.Site } = &struct{ library }{}
)

func TestSiteIsTheLineOfTheCall(t *testing.T) {
	check := func(got callsite.Site, want string) {
		t.Helper()
		if got.String() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	check(new(library).call(), line())
	check(inlined(new(library)))
	check(methodValue(), line())
	check(promoted.call(), line())
	check(callsite.Site{}, "")
}

func BenchmarkCaller(b *testing.B) {
	for l := new(library); b.Loop(); {
		l.call()
	}
}
