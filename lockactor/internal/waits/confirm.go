package waits

import "slices"

// Suspects tells real deadlocks from those that only appear because reports were
// made at different moments. The zero value is ready.
//
// A process numbers its reports in rounds, and begins one only when the last is
// published. So a report that is two rounds after one that we read was begun after
// our reading. Waits that are in both all existed at that moment. A process that has
// died or is cut off gets no further, and confirms nothing.
type Suspects struct {
	firstSeen map[Step]map[Step]uint64 // by the wait to fail: each wait's round
}

// Confirm takes the deadlocks in the latest reports and the rounds of those, and returns the real ones.
func (s *Suspects) Confirm(found []Deadlock, rounds map[string]uint64) (confirmed []Deadlock) {
	earlier := s.firstSeen
	s.firstSeen = make(map[Step]map[Step]uint64, len(found))
	for _, d := range found {
		seen := earlier[d.Cycle[0]]
		switch {
		case slices.ContainsFunc(d.Waits, func(w Step) bool { _, known := seen[w]; return !known }):
			seen = make(map[Step]uint64, len(d.Waits))
			for _, w := range d.Waits {
				seen[w] = rounds[w.Process]
			}
		case !slices.ContainsFunc(d.Waits, func(w Step) bool { return rounds[w.Process] < seen[w]+2 }):
			confirmed = append(confirmed, d)
		}
		s.firstSeen[d.Cycle[0]] = seen
	}
	return confirmed
}
