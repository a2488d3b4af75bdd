package waits

import (
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

func decode(t *testing.T, encoded []byte) *Report {
	t.Helper()
	r, err := Decode(string(encoded))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestReportKeepsAnyBytesOfAKey(t *testing.T) {
	t.Parallel()
	r := &Report{Keys: []Key{{"\x00\xff\n", 3, 7, 1}}}
	r.add(0, "\xfe ", "\x00\xff\n")
	if got := decode(t, r.Encode()); !reflect.DeepEqual(got, r) {
		t.Errorf("got %+v, want %+v", got, r)
	}
}

func TestOversizedReportKeepsItsOldestWaits(t *testing.T) {
	t.Parallel()
	r, long := new(Report), strings.Repeat("k", 4000)
	for i := range 3000 {
		r.add(0, long+strconv.Itoa(i), long+strconv.Itoa(i^1))
	}
	encoded := r.Encode()
	got := decode(t, encoded)
	if n := len(got.Waits); len(encoded) > MaxSize || n < 2000 || !reflect.DeepEqual(got.Waits, r.Waits[:n]) {
		t.Errorf("%d waits in %d bytes", n, len(encoded))
	}
}

func TestDecodeRefusesWhatFindCouldNotFollow(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*Report){
		"a holder inside itself": func(r *Report) { r.Holders[0].Outer = 1 },
		"a wait with no holder":  func(r *Report) { r.Waits[0].Holder = 0 },
		"a negative weight":      func(r *Report) { r.Holders[0].Owns[0].Weight = -1 },
		"a wait without room":    func(r *Report) { r.Waits[0].Room = -1 },
		"a key without room":     func(r *Report) { r.Keys = []Key{{Name: "b", Room: -1}} },
	} {
		r := new(Report)
		r.add(0, "a", "b")
		spoil(r)
		if _, err := Decode(string(r.Encode())); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestNonsenseIsRefusedOrHarmless(t *testing.T) {
	t.Parallel()
	var refused, accepted int
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 2))
		w := newWorld(random)
		encoded := w.reports["p0"].Encode()
		if _, err := Decode(string(encoded[:random.IntN(len(encoded))])); err == nil {
			t.Fatalf("seed %d: part of a report was accepted", seed)
		}
		encoded[len(encoded)-1-random.IntN(40)] = byte(random.IntN(1 << (1 + random.IntN(8)))) // the types come first
		r, err := Decode(string(encoded))
		if err != nil {
			refused++
			continue
		}
		accepted++
		w.reports["p0"] = r
		QueuesNeeded(w.reports)
		for _, d := range Find(w.reports, w.queues) {
			if len(d.Cycle) == 0 {
				t.Fatalf("seed %d: a deadlock has no victim", seed)
			}
		}
	}
	if min(refused, accepted) < 100 {
		t.Errorf("too few cases: %d refused, %d accepted", refused, accepted)
	}
}
