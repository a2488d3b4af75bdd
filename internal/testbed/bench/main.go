// Bench compares actorlock with other Redis locks, on redis-server processes that it starts itself.
//
//	go run -C internal/testbed/bench .                                   # all but the slow rows
//	go run -C internal/testbed/bench . -run '.|million'                  # a slow row runs only if named
//	go run -C internal/testbed/bench . -run '^fan-in$' -contenders ours  # one row
//	go run -C internal/testbed/bench . -run '^service$' -duration 3s -cpuprofile cpu.prof
//	go run -C internal/testbed/bench . -list
//
// Relative paths start in internal/testbed/bench. It prints Markdown tables, and fails if a contender
// does or if more holders overlap than a lock allows. A missed target is reported, and is no failure.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

var (
	pattern    = flag.String("run", "", "run only workloads whose name matches this `regexp`")
	chosen     = flag.String("contenders", "", "run only these comma-separated `names`, such as ours,mutex,limit")
	duration   = flag.Duration("duration", 300*time.Millisecond, "length of one timed loop")
	repeats    = flag.Int("repeats", 3, "interleaved repeats of each contender, of which the median counts")
	outDir     = flag.String("out", "", "write summary.md, details.md and chart.svg to this `directory`")
	cpuProfile = flag.String("cpuprofile", "", "write a CPU profile to this `file`; only ours runs, unless -contenders is given")
	memProfile = flag.String("memprofile", "", "like -cpuprofile, but write an allocation profile to this `file`")
	list       = flag.Bool("list", false, "list the workloads and their contenders, and run nothing")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	if *repeats < 1 || *duration <= 0 || flag.NArg() > 0 {
		return errors.New("want a positive -repeats and -duration, and no arguments")
	}
	if *chosen == "" && *cpuProfile+*memProfile != "" {
		*chosen = "ours"
	}
	selected, err := choose(*pattern, *chosen)
	if err != nil {
		return err
	}
	if *list {
		for _, w := range selected {
			fmt.Printf("%-22s %s (%s)\n", w.name, w.about, strings.Join(w.names(), ", "))
		}
		return nil
	}
	if *outDir != "" {
		if err := os.MkdirAll(*outDir, 0o755); err != nil {
			return err
		}
	}
	setup, err := describeSetup()
	if err != nil {
		return err
	}
	fmt.Print(setup)
	return profiled(func() error { return report(setup, selected) })
}

func choose(pattern, contenders string) (selected []workload, err error) {
	matcher, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	wanted := strings.FieldsFunc(contenders, func(r rune) bool { return r == ',' })
	unknown := slices.Clone(wanted)
	for _, w := range workloads() {
		unknown = slices.DeleteFunc(unknown, func(name string) bool { return slices.Contains(w.names(), name) })
		w.contenders = slices.DeleteFunc(w.contenders, func(c contender) bool { return len(wanted) > 0 && !slices.Contains(wanted, c.name) })
		allowed := !w.slow || *list || strings.Contains(pattern, w.name)
		if allowed && matcher.MatchString(w.name) && len(w.contenders) > 0 {
			selected = append(selected, w)
		}
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("no contender is called %q; see -list", unknown[0])
	}
	if len(selected) == 0 {
		return nil, errors.New("no workload matches; see -list")
	}
	return selected, nil
}

// report goes on after a failed workload, so that one fault does not cost the whole run.
func report(setup string, selected []workload) error {
	var results []result
	var errs []error
	var details strings.Builder
	for _, w := range selected {
		r, err := w.measure(*duration, *repeats)
		text := r.details()
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", w.name, err))
			text = fmt.Sprintf("\n## `%s` failed\n\n%v\n", w.name, err)
		} else {
			results = append(results, r)
		}
		fmt.Print(text)
		details.WriteString(text)
	}
	if len(results) > 1 {
		fmt.Print(summary(results))
	}
	if *outDir != "" {
		for name, text := range map[string]string{
			"summary.md": setup + summary(results), "details.md": setup + details.String(), "chart.svg": chart(results),
		} {
			errs = append(errs, os.WriteFile(filepath.Join(*outDir, name), []byte(text), 0o644))
		}
	}
	return errors.Join(errs...)
}

// measure interleaves the contenders' repeats, so that a slow spell of the machine hits them alike.
func (w workload) measure(duration time.Duration, repeats int) (result, error) {
	r := result{workload: w}
	err := redistest.Run(func(t redistest.T) {
		site := w.topology.start(t)
		trials := make([][]figures, len(w.contenders))
		for range repeats {
			for i, c := range w.contenders {
				f, err := site.measure(c.run, duration)
				if err != nil {
					t.Fatalf("%s: %v", c.name, err)
				}
				trials[i] = append(trials[i], f)
			}
		}
		for i, c := range w.contenders {
			r.scores = append(r.scores, &score{c, medians(trials[i])})
		}
	})
	return r, err
}

func profiled(do func() error) error {
	if *cpuProfile != "" {
		file, err := os.Create(*cpuProfile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	if *memProfile == "" {
		return do()
	}
	file, err := os.Create(*memProfile)
	if err != nil {
		return err
	}
	err = do()
	runtime.GC() // the profile is as of the last collection
	return errors.Join(err, pprof.Lookup("allocs").WriteTo(file, 0), file.Close())
}
