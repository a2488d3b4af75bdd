package lockactor

import (
	"context"
	"slices"
	"time"

	"github.com/actorlock/actorlock/cluster"
	"github.com/actorlock/actorlock/lockactor/internal/waits"
)

// A LongWait is the callers of one process that wait for a lock, if the first has for over a second.
type LongWait struct {
	Process Process
	Callers int
	Since   time.Time // of the first, by that process's clock
}

// A reportSet is what the processes have published about their long waits, by their ids. It never changes.
type reportSet map[string]publishedReport

type publishedReport struct {
	cluster.ReportEntry
	*waits.Report
}

// readReports returns the reports of all processes but one. It fetches only those that differ from the known ones.
func readReports(ctx context.Context, store *cluster.Store, known reportSet, except string) (reportSet, error) {
	// A report may be replaced between the two calls.
	for tries, complete := 0, false; tries < 3 && !complete; tries++ {
		entries, err := store.ReportEntries(ctx)
		if err != nil {
			return nil, err
		}
		delete(entries, except)
		set := reportSet{}
		var changed []cluster.ReportEntry
		for id, entry := range entries {
			if old, ok := known[id]; ok && old.Version == entry.Version {
				set[id] = publishedReport{entry, old.Report}
			} else {
				changed = append(changed, entry)
			}
		}
		fetched, err := store.Reports(ctx, changed)
		if err != nil {
			return nil, err
		}
		for i, encoded := range fetched {
			if report, err := waits.Decode(encoded); err == nil {
				set[changed[i].Process.ID] = publishedReport{changed[i], report}
			}
		}
		known, complete = set, !slices.Contains(fetched, "")
	}
	return known, nil
}

// longWaits returns those for key, the longest first. On Redis Cluster the reports
// are on one shard, without which other locks can still be inspected and broken.
func (l *Locker) longWaits(ctx context.Context, key string) (found []LongWait) {
	ctx, cancel := context.WithTimeout(ctx, maxSweepCall)
	defer cancel()
	var known reportSet
	if last := l.inspected.Load(); last != nil {
		known = *last
	}
	reports, err := readReports(ctx, l.store, known, "")
	if err != nil {
		return nil
	}
	l.inspected.Store(&reports)
	for _, r := range reports {
		if k, ok := r.Key(key); ok {
			found = append(found, LongWait{processOf(r.Process), k.Callers, time.UnixMicro(k.Since)})
		}
	}
	slices.SortFunc(found, func(a, b LongWait) int { return a.Since.Compare(b.Since) })
	return found
}
