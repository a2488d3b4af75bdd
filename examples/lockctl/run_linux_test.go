package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/actorlock/actorlock/examples/internal/demotest"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
	"github.com/actorlock/actorlock/lockactor"
)

// stubborn ignores TERM, and has children that do, in its group and outside it. It prints their pids.
const stubborn = `trap '' TERM
sleep 100 & a=$!
` + inOtherGroup + `sh -c 'trap "" TERM; echo nested $$; exec sleep 100' & b=$!
` + inOtherSession + `sleep 100 & c=$!
trap 'echo got TERM' TERM
echo pids $$ $a $b $c.
while :; do wait; done`

// A running is a lockctl, or a shell, that runs beside the test.
type running struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.WriteCloser
	exited chan struct{}

	mu     sync.Mutex
	output string
	seen   int // expect goes on from here
}

// runAt starts "lockctl run key" with a shell script, in a session of its own.
func runAt(t *testing.T, address, script string, flags ...string) *running {
	t.Helper()
	r := &running{t: t, cmd: demotest.Command(t, append(append([]string{"-redis", address, "run", "key"}, flags...), "--", "sh", "-c", script)...)}
	r.cmd.Stdout, r.cmd.Stderr, r.cmd.SysProcAttr = r, r, &syscall.SysProcAttr{Setsid: true}
	var err error
	r.input, err = r.cmd.StdinPipe()
	must(t, err)
	return r.start()
}

func (f fleet) run(script string, flags ...string) *running {
	f.t.Helper()
	return runAt(f.t, demotest.URL(f.t, f.topology), script, flags...)
}

func (r *running) start() *running {
	r.t.Helper()
	r.exited = make(chan struct{})
	must(r.t, r.cmd.Start())
	go func() {
		defer close(r.exited)
		_ = r.cmd.Wait()
	}()
	r.t.Cleanup(func() {
		if <-r.exited; r.t.Failed() || strings.Contains(r.printed(), "DATA RACE") {
			r.t.Errorf("it printed:\n%s", r.printed())
		}
	})
	return r
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.output += string(p)
	return len(p), nil
}

func (r *running) printed() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output
}

// find waits for a match in the output from an offset on, and returns its last group and its end.
func (r *running) find(pattern string, from int) (group string, end int) {
	r.t.Helper()
	re := regexp.MustCompile(pattern)
	redistest.Eventually(r.t, "it prints "+pattern, func() bool { return re.MatchString(r.printed()[from:]) })
	output := r.printed()[from:]
	match := re.FindStringSubmatchIndex(output)
	return output[match[len(match)-2]:match[len(match)-1]], from + match[1]
}

// expect waits for a match after the last one.
func (r *running) expect(pattern string) (group string) {
	r.t.Helper()
	group, r.seen = r.find(pattern, r.seen)
	return group
}

func (r *running) send(text string) {
	r.t.Helper()
	_, err := io.WriteString(r.input, text)
	must(r.t, err)
}

func (r *running) signal(sig syscall.Signal) { must(r.t, r.cmd.Process.Signal(sig)) }

func (r *running) exits(status int) {
	r.t.Helper()
	redistest.Receive(r.t, "it to exit", r.exited)
	if got := r.cmd.ProcessState.ExitCode(); got != status {
		r.t.Fatalf("it ended with %v, want status %d", r.cmd.ProcessState, status)
	}
}

// pids returns the processes of stubborn.
func (r *running) pids() []string {
	r.t.Helper()
	own, _ := r.find(`pids ([\d ]+)\.`, 0)
	nested, _ := r.find(`nested (\d+)\n`, 0)
	return append(strings.Fields(own), nested)
}

// stateOf returns a letter such as S, or T for stopped, or "" if the process is dead.
func stateOf(pid string) string {
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	if _, rest, ok := strings.Cut(string(stat), ") "); ok && rest[0] != 'Z' && rest[0] != 'X' {
		return rest[:1]
	}
	return ""
}

func requireDead(t *testing.T, pids []string) {
	t.Helper()
	for i, pid := range pids {
		if state := stateOf(pid); state != "" {
			t.Errorf("process %d of %v is in state %s", i+1, pids, state)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f fleet) inspect(locks *lockactor.Locker) lockactor.Info {
	f.t.Helper()
	info, err := locks.Inspect(f.t.Context(), "key")
	must(f.t, err)
	return info
}

func (f fleet) awaitWaiters(locks *lockactor.Locker, n int) {
	f.t.Helper()
	redistest.Eventually(f.t, fmt.Sprint(n, " processes wait"), func() bool { return len(f.inspect(locks).Waiting) == n })
}

// rival waits for the key, and checks the moment it enters that the processes are dead.
func (f fleet) rival(pids []string) (entered <-chan error) {
	locks, result := f.process(), make(chan error, 1)
	go func() {
		hold, err := locks.Lock(f.t.Context(), "key")
		if err == nil {
			requireDead(f.t, pids)
			hold.Release()
		}
		result <- err
	}()
	return result
}

func newFleet(t *testing.T) (fleet, *redistest.Server) {
	t.Parallel()
	server := redistest.NewRealServer(t)
	return fleet{t, server}, server
}

func TestRunWaitsAndPassesEverythingOnOnEveryTopology(t *testing.T) {
	t.Parallel()
	for _, kind := range []redistest.Kind{redistest.KindSingle, redistest.KindSentinel, redistest.KindCluster} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			f := fleet{t, redistest.NewTopology(t, kind)}
			locks := f.process()
			before := f.hold(locks, "key")
			r := f.run(`echo "fence $LOCKCTL_FENCE$LOCKCTL_HOLDER_PIPE."; read line; echo "read $line" >&2; exit 3`)
			f.awaitWaiters(locks, 1)
			must(t, before.Unlock())

			fence, err := strconv.ParseInt(r.expect(`fence (\d+)\.`), 10, 64)
			if info := f.inspect(locks); err != nil || fence <= before.Fence() || info.Holder.Label != "sh" {
				t.Fatalf("fence %d follows %d (%v), under %+v", fence, before.Fence(), err, info)
			}
			r.send("this\n")
			r.expect("read this")
			if r.exits(3); f.inspect(locks).Locked {
				t.Error("the lock is still held")
			}
		})
	}
}

func TestRunTakesFlagsUpToTheCommand(t *testing.T) {
	f, server := newFleet(t)
	for _, line := range []string{
		"-try run key -- echo -h -- x", "run -try key -- echo -h -- x", "run key --try -- echo -h -- x",
		"run key echo -h -- x", "run key -timeout 1ns echo -h -- x",
	} {
		if got := f.lockctl(strings.Fields(line)...).Expect(0); got.Stdout != "-h -- x\n" || got.Stderr != "" {
			t.Errorf("%s printed %+v", line, got)
		}
	}
	demotest.Run(t, "run", "key", "-redis", server.Addr(), "true").Expect(0)
	for line, message := range map[string]string{
		"run key --": "run NAME -- COMMAND", "run -- echo x": "NAME before the --", "run ~actorlock~ true": "reserved",
		"run key -try -timeout 1s true": "-try", "run key -shared -semaphore 2 true": "not both", "run key -semaphore 0 true": "from 1",
		"run key -weight 2 true": "-weight", "run key -ttl 10ms true": "at least", "run key -grace 11s true": "third",
		"run key -timeout -1s true": "negative", "run key -json true": "-json", "list -try": "goes with run",
	} {
		f.lockctl(strings.Fields(line)...).Expect(exitUsage, message)
	}
}

func TestRunSaysWhyTheCommandDidNotRun(t *testing.T) {
	f, server := newFleet(t)
	script := filepath.Join(t.TempDir(), "script")
	must(t, os.WriteFile(script, []byte("kill -TERM $$\n"), 0o600))
	f.hold(f.process(), "key")

	f.lockctl("run", "key", "no-such-command").Expect(exitNotFound, "no-such-command")
	f.lockctl("run", "key", script+"x").Expect(exitNotFound)
	f.lockctl("run", "key", script).Expect(exitCannotExecute)
	f.lockctl("run", "key", filepath.Dir(script)).Expect(exitCannotExecute)
	for _, flag := range []string{"-try", "-timeout=0", "-timeout=50ms"} {
		f.lockctl("run", "key", flag, "true").Expect(exitBusy, "busy")
	}
	must(t, os.Chmod(script, 0o700))
	f.lockctl("run", "free", script).Expect(exitSignal + int(syscall.SIGTERM))
	demotest.Run(t, "-redis", "redis://nobody:wrong@"+server.Addr(), "run", "key", "true").Expect(exitRunFailed, "WRONGPASS")

	waiter := f.run("true", "-timeout", "2s")
	f.awaitWaiters(f.process(), 1)
	server.Kill()
	f.lockctl("run", "key", "true").Expect(exitUnavailable, "unavailable")
	waiter.exits(exitUnavailable)
	server.Start() // for the release of the test's own hold
}

func TestRunSharesAndCountsPermits(t *testing.T) {
	f, _ := newFleet(t)
	reader := f.run("echo in; cat", "-shared")
	reader.expect("in")
	f.lockctl("run", "key", "-try", "-shared", "true").Expect(0)
	f.lockctl("run", "key", "-try", "true").Expect(exitBusy)
	must(t, reader.input.Close())
	reader.exits(0)

	f.run("echo in; cat", "-semaphore", "3", "-weight", "2").expect("in")
	f.lockctl("run", "key", "-try", "-semaphore", "3", "true").Expect(0)
	f.lockctl("run", "key", "-try", "-semaphore", "3", "-weight", "2", "true").Expect(exitBusy)
	f.lockctl("run", "key", "-semaphore", "4", "true").Expect(exitRunFailed, "another limit")
}

func TestRunPassesSignalsOnAndKeepsTheLockMeanwhile(t *testing.T) {
	f, _ := newFleet(t)
	r := f.run(`for s in USR1 QUIT TERM; do trap "echo got $s" $s; done; echo in; until read line; do :; done`)
	r.expect("in")
	for name, sig := range map[string]syscall.Signal{"USR1": syscall.SIGUSR1, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM} {
		r.signal(sig)
		r.expect("got " + name)
	}
	f.lockctl("show", "key").Expect(0, "held")
	r.send("\n")
	r.exits(0)

	r = f.run(inOtherGroup + `sh -c 'echo in; exec sleep 100'; :`)
	r.expect("in")
	r.signal(syscall.SIGTERM)
	r.exits(exitSignal + int(syscall.SIGTERM))
}

func TestASignalEndsTheWait(t *testing.T) {
	f, server := newFleet(t)
	locks := f.process()
	f.hold(locks, "key")
	r := f.run("echo ran")
	f.awaitWaiters(locks, 1)
	r.signal(syscall.SIGTERM)
	if r.exits(exitSignal + int(syscall.SIGTERM)); len(f.inspect(locks).Waiting) > 0 || r.printed() != "" {
		t.Error("it is still in the queue, or printed something")
	}

	r = f.run("echo ran")
	f.awaitWaiters(locks, 1)
	r.signal(syscall.SIGKILL)
	f.awaitWaiters(locks, 0)

	link := redistest.NewLink(t)
	server.Freeze()
	defer server.Thaw()
	r = runAt(t, link.Proxy(server.Addr()), "echo ran")
	redistest.Eventually(t, "it connects", func() bool { return link.Conns() > 0 })
	r.signal(syscall.SIGTERM)
	r.exits(exitSignal + int(syscall.SIGTERM))
}

func TestRunKeepsTheLockForBackgroundChildrenButNotForDaemons(t *testing.T) {
	f, _ := newFleet(t)
	for _, child := range []string{"head -n 1", inOtherGroup + "head -n 1"} {
		r := f.run(`exec 3<&0; setsid sleep 100 >&- 2>&- & echo daemon $!.; ` + child + ` <&3 & echo pids $$ $!.; exit 4`)
		daemon, pids := r.expect(`daemon (\d+)\.`), strings.Fields(r.expect(`pids ([\d ]+)\.`))
		redistest.Eventually(t, "the command exits", func() bool { return stateOf(pids[0]) == "" })
		f.lockctl("run", "key", "-timeout", "200ms", "true").Expect(exitBusy)

		entered := f.rival(pids)
		r.send("\n")
		must(t, redistest.Receive(t, "the rival's turn", entered))
		r.exits(4)
		pid, _ := strconv.Atoi(daemon)
		if stateOf(daemon) == "" {
			t.Fatal("the daemon was killed")
		}
		must(t, syscall.Kill(pid, syscall.SIGKILL))
	}
}

func TestRunInheritsFromAShellAndLeavesItsOtherChildrenAlone(t *testing.T) {
	f, _ := newFleet(t)
	lockctl := demotest.Command(t, "-redis", demotest.URL(t, f.topology), "run", "key", "sh", "-c", "kill -HUP $$; echo survived >&3")
	script := `trap '' HUP; exec 3>&1; timeout 100 sleep 100 >&- 2>&- 3>&- & echo other $!.; exec "$@"`
	r := &running{t: t, cmd: exec.CommandContext(t.Context(), "sh", append([]string{"-c", script, "sh"}, lockctl.Args...)...)}
	r.cmd.Env, r.cmd.Stdout, r.cmd.Stderr = lockctl.Env, r, r
	other, _ := strconv.Atoi(r.start().expect(`other (\d+)\.`))
	r.expect("survived")
	r.exits(0)
	must(t, syscall.Kill(other, syscall.SIGTERM))
}

func TestALeaseThatRunsOutBringsTermAndThenKillBeforeTheRivalEnters(t *testing.T) {
	f, server := newFleet(t)
	link := redistest.NewLink(t)
	r := runAt(t, link.Proxy(server.Addr()), stubborn, "-ttl", "3s", "-grace", "1s")
	pids := r.pids()
	entered := f.rival(pids)

	link.Silence()
	r.expect("got TERM")
	if stateOf(pids[0]) == "" {
		t.Error("TERM came with no grace")
	}
	must(t, redistest.Receive(t, "the rival's turn", entered))
	r.exits(exitLost)
	r.expect("lock was lost")
}

func TestBreakKillsBeforeTheRivalEntersEvenIfLockctlIsStopped(t *testing.T) {
	f, _ := newFleet(t)
	locks, r := f.process(), f.run(stubborn)
	entered := f.rival(r.pids())
	f.awaitWaiters(locks, 1)

	r.signal(syscall.SIGSTOP)
	must(t, locks.Break(t.Context(), f.inspect(locks)))
	must(t, redistest.Receive(t, "the rival's turn", entered))
	r.signal(syscall.SIGCONT)
	r.exits(exitLost)
}

func TestALossThatOnlyTheReleaseRevealsIsReported(t *testing.T) {
	f, server := newFleet(t)
	r := f.run("echo in; read line")
	r.expect("in")
	must(t, server.Admin().Del(t.Context(), "redis_lock:key").Err())
	r.send("\n")
	r.exits(exitLost)
}

func TestStoppingEitherProcessKeepsTheLock(t *testing.T) {
	f, _ := newFleet(t)
	locks, r := f.process(), f.run("echo in; read line", "-ttl", "2s")
	r.expect("in")
	holder := f.inspect(locks).Holder.PID
	must(t, syscall.Kill(holder, syscall.SIGSTOP))
	redistest.Eventually(t, "the lease runs down", func() bool { return f.inspect(locks).LeaseLeft < 1700*time.Millisecond })
	redistest.Eventually(t, "it is renewed", func() bool { return f.inspect(locks).LeaseLeft > 1700*time.Millisecond })

	r.signal(syscall.SIGSTOP)
	if _, err := locks.With(lockactor.WithMaxWait(2500*time.Millisecond)).Lock(t.Context(), "key"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the rival got %v", err)
	}
	r.signal(syscall.SIGCONT)
	r.send("\n")
	r.exits(0)
}

func TestKillingEitherProcessKillsTheJobBeforeTheRivalEnters(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"front", "holder"} {
		t.Run(victim, func(t *testing.T) {
			f, _ := newFleet(t)
			r := f.run(stubborn, "-ttl", map[string]string{"front": "1h", "holder": "2s"}[victim])
			entered := f.rival(r.pids())
			if victim == "front" {
				must(t, syscall.Kill(-r.cmd.Process.Pid, syscall.SIGKILL))
			} else {
				must(t, syscall.Kill(f.inspect(f.process()).Holder.PID, syscall.SIGKILL))
				r.exits(exitLost)
			}
			must(t, redistest.Receive(t, "the rival's turn", entered))
		})
	}
}

func TestKillingBothProcessesKillsTheCommandsGroup(t *testing.T) {
	f, _ := newFleet(t)
	r := f.run(`trap '' HUP; sleep 100 & echo pids $$ $! $PPID.; wait`, "-ttl", "2s")
	pids := strings.Fields(r.expect(`pids ([\d ]+)\.`))
	holder, entered := f.inspect(f.process()).Holder.PID, f.rival(pids)

	r.signal(syscall.SIGSTOP) // so that it cannot act in between
	redistest.Eventually(t, "the front stops", func() bool { return stateOf(strconv.Itoa(r.cmd.Process.Pid)) == "T" })
	must(t, syscall.Kill(holder, syscall.SIGKILL))
	r.signal(syscall.SIGKILL)
	must(t, redistest.Receive(t, "the rival's turn", entered))
}
