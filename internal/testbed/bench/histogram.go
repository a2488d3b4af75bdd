package main

import (
	"math/bits"
	"time"
)

// A histogram counts durations in buckets at most 3% wide. It belongs to one goroutine.
type histogram struct {
	buckets [(maxBits - subBits + 1) << subBits]uint32
	max     time.Duration
}

const (
	subBits = 5  // each doubling is split into 32 buckets
	maxBits = 40 // 18 minutes; anything longer counts as that
)

func (h *histogram) add(d time.Duration) {
	h.max = max(h.max, d)
	d = min(d, 1<<maxBits-1)
	shift := max(bits.Len64(uint64(d))-subBits-1, 0)
	h.buckets[shift<<subBits+int(d>>shift)]++
}

func (h *histogram) merge(other *histogram) {
	for i, n := range other.buckets {
		h.buckets[i] += n
	}
	h.max = max(h.max, other.max)
}

// quantile interpolates within the bucket that holds the q-quantile.
func (h *histogram) quantile(q float64) time.Duration {
	var total, seen float64
	for _, n := range h.buckets {
		total += float64(n)
	}
	for i, n := range h.buckets {
		if seen += float64(n); n > 0 && seen >= q*total {
			shift := max(i>>subBits-1, 0)
			low := time.Duration(i-shift<<subBits) << shift
			width := time.Duration(1) << shift
			return min(low+time.Duration(float64(width-1)*(1-(seen-q*total)/float64(n))), h.max)
		}
	}
	return h.max
}
