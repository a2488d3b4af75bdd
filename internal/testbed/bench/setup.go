package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

// describeSetup says what a reader needs to repeat the run and to read its tables.
func describeSetup() (string, error) {
	var binary string
	if err := redistest.Run(func(t redistest.T) { binary = redistest.RequireReal(t) }); err != nil {
		return "", err
	}
	version, err := exec.Command(binary, "--version").Output()
	if err != nil {
		return "", err
	}
	server, _, _ := strings.Cut(string(version), " sha=")
	command := "go run -C internal/testbed/bench ."
	flag.Visit(func(f *flag.Flag) {
		if f.Name != "out" { // where the tables go says nothing about them
			command += fmt.Sprintf(" -%s '%s'", f.Name, f.Value)
		}
	})
	return fmt.Sprintf(`# Benchmark

- Command: %s
- Hardware: %s, %d cores shared by clients and servers, %s/%s
- Versions: %s, %s, %s
- Each figure is the median of %d interleaved repeats of %v. A wait still pending at the end counts with its length so far.
- A row compares actorlock with the fastest peer, also in its waits ("ours vs the peer's"). A target compares with the peer that is best in that figure.
- The 1 ms link holds back each reply for 1 ms. The wait of a row's PING limit is its measured round trip.
- A process has its own connections and lock client, within one program. Least share is the smallest process's part of an equal share.
- A Redis call is one read by a server: a command or a pipeline. "mutex" is redislock-1ms behind a sync.Mutex for each key.
- "sorted-set" is written in the benchmark: a script for each acquire and release over a sorted set of holders, retried every millisecond.
  "gated" is that behind a local semaphore of the same limit.
`, "`"+command+"`", processor(), runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH,
		runtime.Version(), server, strings.Join(libraries(), ", "), *repeats, *duration), nil
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		return string(model[1])
	}
	return "unknown processor"
}

func libraries() (versions []string) {
	relevant := regexp.MustCompile(`/(redsync|redislock|rueidis|go-redis|protoactor-go)(/v\d+)?$`)
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if name := relevant.FindStringSubmatch(module.Path); name != nil {
				versions = append(versions, name[1]+" "+module.Version)
			}
		}
	}
	return versions
}
