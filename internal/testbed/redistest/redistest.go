// Package redistest starts Redis servers on loopback and breaks them on purpose.
// It serves tests, benchmarks and, through [Run], ordinary programs.
//
//	server := redistest.NewServer(t)
//	link := redistest.NewLink(t)
//	rdb := server.NewClient(redistest.Through(link))
//	link.Silence()
//
// A [Server] is one process, a [Topology] is a deployment of several, and a [Link] is the
// way between them and one client. A [Network] splits servers and clients into two sides.
// Everything stops in the cleanup of the [T] that made it.
//
// The environment chooses what runs:
//
//	ACTORLOCK_TEST_SERVER         the server's binary; redis-server on the PATH by default
//	ACTORLOCK_TEST_REQUIRE_REDIS  1 fails where a missing server would mean miniredis or a skip
//	ACTORLOCK_TEST_PROTOCOL       2 or 3, the clients' RESP version
//	ACTORLOCK_TEST_SECURE         1 puts real servers behind TLS and an ACL user
//	ACTORLOCK_TEST_SLOW           1 also runs the tests that take over 10 s
package redistest

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

const (
	envServer   = "ACTORLOCK_TEST_SERVER"
	envRequire  = "ACTORLOCK_TEST_REQUIRE_REDIS"
	envProtocol = "ACTORLOCK_TEST_PROTOCOL"
	envSecure   = "ACTORLOCK_TEST_SECURE"
	envSlow     = "ACTORLOCK_TEST_SLOW"
)

// Patience bounds every wait in this package. It is generous because only a failure uses it up.
const Patience = 30 * time.Second

// go-redis logs every failed dial to one global logger, which is only safe to replace before use.
func init() { logging.Disable() }

// T is the part of [testing.TB] that this package needs.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Run gives fn a [T] outside a test and runs its cleanups afterwards.
// Fatalf and Skipf end fn and become the error; on another goroutine they end the program.
func Run(fn func(T)) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case abort:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	var p program
	defer p.cleanUp()
	fn(&p)
	return nil
}

// Slow skips a test that takes over 10 s, unless the environment asks for those.
func Slow(t T) {
	t.Helper()
	if os.Getenv(envSlow) != "1" {
		t.Skipf("slow: set %s=1", envSlow)
	}
}

// RaceDetector reports whether the program has it, and so needs several times the CPU.
func RaceDetector() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// TestsPerCore sets the default of -parallel, in TestMain. Tests that wait for leases and
// failovers can share a core, but too many at once starve each other.
func TestsPerCore(tests, underRace int) {
	if RaceDetector() {
		tests = underRace
	}
	if err := flag.Set("test.parallel", strconv.Itoa(tests*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
}

// Eventually waits until cond holds, and fails t if that takes longer than [Patience].
// what completes the sentence "timed out waiting until".
func Eventually(t T, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// Receive returns the next value from ch, and fails t if none comes within [Patience].
func Receive[V any](t T, what string, ch <-chan V) (value V) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(Patience):
		t.Fatalf("timed out waiting for %s", what)
	}
	return value
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("redistest: %v", err)
	}
}

type abort struct{ error }

type program struct {
	mu       sync.Mutex
	cleanups []func()
}

func (*program) Helper()                            {}
func (*program) Fatalf(format string, args ...any)  { panic(abort{fmt.Errorf(format, args...)}) }
func (p *program) Skipf(format string, args ...any) { p.Fatalf(format, args...) }

func (p *program) Cleanup(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, fn)
}

func (p *program) cleanUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, fn := range p.cleanups {
		defer fn()
	}
}
