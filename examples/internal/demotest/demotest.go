// Package demotest runs an example from its tests as a user would: as a process, with arguments.
//
//	func TestMain(m *testing.M) { demotest.Main(m, main) }
//
//	func TestExample(t *testing.T) { demotest.Run(t, "-flag").Expect(0, "some output") }
package demotest

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

const envAsProgram = "ACTORLOCK_EXAMPLE_UNDER_TEST"

// Main runs the tests or, in a process made by [Run] and in its children, the example's main.
func Main(m *testing.M, main func()) {
	if os.Getenv(envAsProgram) == "" {
		os.Exit(m.Run())
	}
	main()
	os.Exit(0)
}

// A Result is what a run of the example left.
type Result struct {
	Stdout, Stderr string
	Status         int

	t *testing.T
}

// Command returns the example, not yet started. It is killed after two minutes, or when the test ends.
func Command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	// A process built with -race would otherwise sleep for a second as it exits.
	cmd.Env = append(os.Environ(), envAsProgram+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.WaitDelay = redistest.Patience
	return cmd
}

// Run runs the example to its end.
func Run(t *testing.T, args ...string) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := Command(t, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || strings.Contains(stderr.String(), "DATA RACE") {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode(), t}
}

// Expect fails the test unless the run ended with status and printed all the parts, on either stream.
func (r Result) Expect(status int, parts ...string) Result {
	r.t.Helper()
	output := r.Stdout + r.Stderr
	if r.Status != status {
		r.t.Fatalf("exit status %d, want %d:\n%s", r.Status, status, output)
	}
	for _, part := range parts {
		if !strings.Contains(output, part) {
			r.t.Fatalf("output lacks %q:\n%s", part, output)
		}
	}
	return r
}

// URL returns the address that a user would give for a topology.
// With TLS it makes later runs trust the certificate, so the test cannot be parallel.
func URL(t *testing.T, topology redistest.Topology) string {
	t.Helper()
	endpoint, query := topology.Endpoint(), url.Values{}
	u := url.URL{Scheme: "redis", Host: endpoint.Addrs[0]}
	if endpoint.Username != "" {
		u.User = url.UserPassword(endpoint.Username, endpoint.Password)
	}
	if endpoint.Kind == redistest.KindSentinel {
		query = url.Values{"master_name": {redistest.MasterName}, "username": {endpoint.Username}, "password": {endpoint.Password}}
	}
	if len(endpoint.CertPEM) > 0 {
		file := filepath.Join(t.TempDir(), "cert.pem")
		if err := os.WriteFile(file, endpoint.CertPEM, 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv("SSL_CERT_FILE", file)
		u.Scheme = "rediss"
	}
	u.RawQuery = query.Encode()
	return u.String()
}
