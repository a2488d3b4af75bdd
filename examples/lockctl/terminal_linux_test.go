package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/actorlock/actorlock/examples/internal/demotest"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

const (
	ctrlC, ctrlZ = "\x03", "\x1a"
	// The scripts print what cannot be mistaken for the echo of their own text.
	echoLines       = `echo pid $$.; while read line; do echo "<$line>"; done`
	countInterrupts = `n=0; trap 'n=$((n+1)); echo "<int $n>"' INT; echo pid $$.; until read line; do :; done; echo "<$line $n>"`
)

// onTerminal starts cmd as the session leader of a new pseudo-terminal.
func onTerminal(t *testing.T, cmd *exec.Cmd) *running {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { _ = master.Close() })
	must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(t, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	defer tty.Close()

	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	r := &running{t: t, cmd: cmd, input: master}
	go func() { _, _ = io.Copy(r, master) }()
	return r.start()
}

// shell starts an interactive bash, in which $RUN runs a command under the key.
func (f fleet) shell() *running {
	f.t.Helper()
	if _, err := exec.LookPath("bash"); err != nil {
		f.t.Skip(err)
	}
	lockctl := demotest.Command(f.t, "-redis", demotest.URL(f.t, f.topology), "run", "key", "--")
	bash := exec.CommandContext(f.t.Context(), "bash", "--norc", "--noediting", "-b", "+o", "history", "-i")
	bash.Env = append(lockctl.Env, "RUN="+strings.Join(lockctl.Args, " "), "PS1=prompt:", "LINES_BACK="+echoLines, "COUNT="+countInterrupts)
	r := onTerminal(f.t, bash)
	r.expect("prompt:")
	return r
}

func (r *running) lastStatus(want int) {
	r.t.Helper()
	r.expect("prompt:")
	r.send("echo status $?.\n")
	if got := r.expect(`status (\d+)\.`); got != fmt.Sprint(want) {
		r.t.Fatalf("status %s, want %d", got, want)
	}
	r.expect("prompt:")
}

func TestTheCommandReadsTheTerminalAndGetsEachCtrlCOnce(t *testing.T) {
	f, _ := newFleet(t)
	sh := f.shell()
	for _, line := range []string{
		`$RUN sh -c "$COUNT"`,
		`$RUN sh -c "$COUNT" | (trap '' INT; cat)`,
		`bash -c '$RUN sh -c "$COUNT"; exit'`,
	} {
		sh.send(line + "\n")
		pid := sh.expect(`pid (\d+)\.`)
		for n := 1; n <= 2; n++ {
			redistest.Eventually(t, "the command reads", func() bool { return stateOf(pid) == "S" })
			sh.send(ctrlC)
			sh.expect(fmt.Sprintf("<int %d>", n))
		}
		sh.send("done\n")
		sh.expect("<done 2>")
		sh.lastStatus(0)
	}
}

func TestCtrlCEndsTheScriptOrLoopAroundLockctl(t *testing.T) {
	f, _ := newFleet(t)
	sh := f.shell()
	for _, line := range []string{
		`while :; do $RUN sh -c "$LINES_BACK"; done`,
		`bash -c 'while :; do $RUN sh -c "$LINES_BACK"; done'`,
		`bash -c 'while :; do $RUN sh -c "echo \<a\$1\>; exec sleep 100"; done'`, // it never asks for the terminal
	} {
		sh.send(line + "\na\n")
		sh.expect("<a>")
		sh.send(ctrlC)
		sh.lastStatus(exitSignal + int(syscall.SIGINT))
		f.lockctl("show", "key").Expect(exitNotHeld)
	}
}

func TestCtrlZSuspendsTheCommandAndKeepsTheLock(t *testing.T) {
	f, _ := newFleet(t)
	sh := f.shell()
	for _, line := range []string{`$RUN sh -c "$LINES_BACK"`, `bash -c '$RUN sh -c "$LINES_BACK"; exit'`} {
		sh.send(line + "\nbefore\n")
		pid := sh.expect(`pid (\d+)\.`)
		sh.expect("<before>")
		sh.send(ctrlZ)
		sh.expect("Stopped")
		if state := stateOf(pid); state != "T" {
			t.Errorf("the command is in state %q", state)
		}
		f.lockctl("show", "key").Expect(0, "held")
		sh.send("fg\nafter\n")
		sh.expect("<after>")
		sh.send("\x04")
		sh.lastStatus(0)
	}

	sh.send(`$RUN sh -c "$LINES_BACK" &` + "\n")
	sh.expect("Stopped")
	sh.send("fg\nlater\n")
	sh.expect("<later>")
}

func TestCtrlZLeavesTheQueueUntilLockctlIsContinued(t *testing.T) {
	f, _ := newFleet(t)
	sh, locks := f.shell(), f.process()
	hold := f.hold(locks, "key")
	sh.send(`$RUN sh -c "$LINES_BACK"` + "\n")
	f.awaitWaiters(locks, 1)
	sh.send(ctrlZ)
	sh.expect("Stopped")
	f.awaitWaiters(locks, 0)
	must(t, hold.Unlock())
	sh.send("fg\nafter\n")
	sh.expect("<after>")
}

func TestCtrlZDoesNothingWithNoShellToContinue(t *testing.T) {
	_, server := newFleet(t)
	r := onTerminal(t, demotest.Command(t, "-redis", server.Addr(), "run", "key", "sh", "-c", echoLines))
	r.expect("pid")
	r.send(ctrlZ + "after\n")
	r.expect("<after>")
	r.send("\x04")
	r.exits(0)
}
