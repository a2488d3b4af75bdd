package waits

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

// A sweeping process holds the key of its own name. It surveys and publishes at different moments.
type sweeping struct {
	name     string
	wait     Wait // its ID is 0 while there is none
	surveyed *Report
}

// A fleet is processes whose waits come and go, as one observer sees them.
type fleet struct {
	processes []*sweeping
	published Reports
	rounds    map[string]uint64
	lastID    uint64
	suspects  Suspects
}

func newFleet(size int) *fleet {
	f := &fleet{published: Reports{}, rounds: map[string]uint64{}}
	for i := range size {
		f.processes = append(f.processes, &sweeping{name: strconv.Itoa(i)})
	}
	return f
}

// toggle ends the wait of process i, or has it wait for the next one's key.
func (f *fleet) toggle(i int) {
	if p := f.processes[i]; p.wait.ID != 0 {
		p.wait = Wait{}
	} else {
		f.lastID++
		p.wait = Wait{ID: f.lastID, Key: strconv.Itoa((i + 1) % len(f.processes)), Since: int64(f.lastID), Holder: 1}
	}
}

// sweep has process i publish what it has surveyed, or else survey.
func (f *fleet) sweep(i int) {
	p := f.processes[i]
	if p.surveyed != nil {
		f.published[p.name], p.surveyed = p.surveyed, nil
		f.rounds[p.name]++
		return
	}
	if p.surveyed = new(Report); p.wait.ID != 0 {
		p.surveyed.Waits, p.surveyed.Holders = []Wait{p.wait}, []Holder{{Owns: []Owner{{Key: p.name, Weight: whole}}}}
	}
}

func (f *fleet) observe() (found, confirmed []Deadlock) {
	found = Find(f.published, nil)
	return found, f.suspects.Confirm(found, f.rounds)
}

func (f *fleet) waiting() (n int) {
	for _, p := range f.processes {
		if p.wait.ID != 0 {
			n++
		}
	}
	return n
}

func TestCycleOfDifferentMomentsIsNeverConfirmed(t *testing.T) {
	t.Parallel()
	phantoms := 0
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 3))
		f := newFleet(2 + random.IntN(2))
		for range 500 {
			switch i := random.IntN(len(f.processes)); random.IntN(4) {
			case 0:
				if f.processes[i].wait.ID != 0 || f.waiting() < len(f.processes)-1 { // the ring is never complete
					f.toggle(i)
				}
			case 1:
				found, confirmed := f.observe()
				if phantoms += len(found); len(confirmed) > 0 {
					t.Fatalf("seed %d: confirmed %v", seed, confirmed)
				}
			default:
				f.sweep(i)
			}
		}
	}
	if phantoms < 1000 {
		t.Errorf("only %d cycles appeared", phantoms)
	}
}

func TestCycleIsConfirmedOnceEveryProcessIsTwoRoundsOn(t *testing.T) {
	t.Parallel()
	f := newFleet(3)
	round := func(want int, processes ...int) {
		t.Helper()
		for _, i := range processes {
			f.sweep(i)
			f.sweep(i)
		}
		if found, confirmed := f.observe(); len(found) != 1 || len(confirmed) != want {
			t.Fatalf("found %v and confirmed %v, want %d confirmed", found, confirmed, want)
		}
	}
	for i := range 3 {
		f.toggle(i)
	}
	round(0, 0, 1, 2)
	round(0, 0, 1, 2)
	for range 5 {
		round(0, 0, 1) // the third is cut off
	}
	round(1, 2)
}
