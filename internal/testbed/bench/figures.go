package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// figures are what one trial measured. Times are in seconds.
type figures map[*metric]float64

type metric struct {
	name           string
	format         func(float64) string
	higherIsBetter bool
}

var (
	rate       = &metric{"grants/s", number, true}
	elapsed    = &metric{"time", seconds, false}
	timeEach   = &metric{"time each", seconds, false}
	waitP50    = &metric{"median wait", seconds, false}
	waitP99    = &metric{"p99 wait", seconds, false}
	waitMax    = &metric{"max wait", seconds, false}
	leastShare = &metric{"least share", number, true}
	redisCPU   = &metric{"Redis CPU each", seconds, false}
	redisCalls = &metric{"Redis calls each", number, false}
	allocs     = &metric{"allocations each", number, false}
	bytesEach  = &metric{"bytes a lock", number, false}
	goroutines = &metric{"goroutines a lock", number, false}
	lost       = &metric{"lost", number, false}
	watchCalls = &metric{"calls/s of all watchers", number, false}
	idleCalls  = &metric{"calls/s an idle waiter", number, false}

	refused      = &metric{"refused", number, false}
	resident     = &metric{"peak resident memory", func(v float64) string { return number(v/1e9) + " GB" }, false}
	holdsPerCore = &metric{"holds a core keeps", number, true}
	keysAhead    = &metric{"keys taken ahead", number, false}

	writerP99   = &metric{"writer's p99 wait", seconds, false}
	writes      = &metric{"writes/s", number, true}
	permitsUsed = &metric{"share of permits in use", number, true}

	metrics = []*metric{
		rate, elapsed, timeEach, waitP50, waitP99, waitMax, writerP99, writes, permitsUsed, leastShare,
		redisCPU, redisCalls, allocs, bytesEach, goroutines, lost, refused, resident, holdsPerCore, idleCalls, watchCalls, keysAhead,
	}
)

func medians(repeats []figures) figures {
	f := figures{}
	for m := range repeats[0] {
		var values []float64
		for _, repeat := range repeats {
			values = append(values, repeat[m])
		}
		slices.Sort(values)
		f[m] = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return f
}

// compare orders the better value first.
func (m *metric) compare(a, b float64) int {
	if m.higherIsBetter {
		return cmp.Compare(b, a)
	}
	return cmp.Compare(a, b)
}

// number keeps three digits.
func number(v float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", v), 64)
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	for at := len(text) - 3; rounded >= 1000 && !math.IsInf(v, 0) && at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func seconds(v float64) string {
	for _, unit := range []string{" s", " ms", " µs"} {
		if v >= 1 {
			return number(v) + unit
		}
		v *= 1000
	}
	return number(v) + " ns"
}

// A cost is what Redis and this program spent.
type cost struct {
	redisCPU, redisCalls, allocs float64
}

// per spreads the cost over a number of operations.
func (c cost) per(operations float64) figures {
	n := max(operations, 1)
	return figures{redisCPU: c.redisCPU / n, redisCalls: c.redisCalls / n, allocs: c.allocs / n}
}
