package cluster

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster/internal/transport"
)

var (
	//go:embed lua/reports.lua
	reportsSource string

	reportsScript = redis.NewScript(reportsSource)
	// It is a script because a client may send plain reads to a replica.
	fetchScript = redis.NewScript(`return redis.call('MGET', unpack(KEYS))`)
)

const (
	// reportLife is how long the report of a process outlasts it.
	reportLife = 5 * time.Second
	// maxOutdated is how many entries a Reporter tries to remove. Older ones expire.
	maxOutdated = 8
	maxFetch    = 500
)

// reportIndex returns the key of the list of reports. All of them share its slot.
func (k keyspace) reportIndex() string {
	return k.prefix + marker + "waits{" + transport.SlotTag(0) + "}"
}

func (k keyspace) report(e ReportEntry) string {
	return fmt.Sprintf("%s%s:%d", k.reportIndex(), e.Process.ID, e.Version)
}

// A ReportEntry says that a process has published a report of its long waits.
type ReportEntry struct {
	Process Process
	// Round rises by one after each publication that is known to have succeeded.
	Round uint64
	// Version rises when the report changes.
	Version uint64
}

func (e ReportEntry) encode() string {
	return fmt.Sprintf("%d %d %s", e.Round, e.Version, e.Process.encode())
}

func parseReportEntry(text string) (e ReportEntry, ok bool) {
	fields := strings.SplitN(text, " ", 3)
	if len(fields) < 3 {
		return e, false
	}
	round, roundErr := strconv.ParseUint(fields[0], 10, 64)
	version, versionErr := strconv.ParseUint(fields[1], 10, 64)
	process, ok := parseProcess(fields[2])
	return ReportEntry{process, round, version}, ok && roundErr == nil && versionErr == nil
}

// A Reporter keeps one process's report in Redis, to which it is only bytes.
// It is for one goroutine at a time.
type Reporter struct {
	store     *Store
	next      ReportEntry
	report    []byte
	stored    bool // a majority has had this version
	published time.Time
	copies    map[*member]*reportCopy
}

// A reportCopy is the report on one member. Its mutex is held during a call.
type reportCopy struct {
	sync.Mutex
	sent []ReportEntry // those that the member may still have
}

// NewReporter returns a Reporter. A Store must have no more than one.
func (s *Store) NewReporter() *Reporter {
	r := &Reporter{store: s, next: ReportEntry{Process: s.self}, copies: map[*member]*reportCopy{}}
	for _, m := range s.members {
		r.copies[m] = new(reportCopy)
	}
	return r
}

// Process returns the process that it reports for.
func (r *Reporter) Process() Process { return r.store.self }

// Fresh reports whether Redis has report, and will for a good while yet.
func (r *Reporter) Fresh(report []byte) bool {
	return r.stored && time.Since(r.published) < reportLife*2/5 && bytes.Equal(report, r.report)
}

// Publish keeps report in Redis for a few seconds more. It sends it only if it has changed.
func (r *Reporter) Publish(ctx context.Context, report []byte) error {
	if !bytes.Equal(report, r.report) {
		r.report, r.stored = report, false
		r.next.Version++
	}
	entry, stored := r.next, r.stored
	err := r.write(ctx, func(ctx context.Context, m *member) (err error) {
		done := false
		if stored {
			done, err = r.run(ctx, m, entry, entry.encode(), nil)
		}
		if err == nil && !done {
			_, err = r.run(ctx, m, entry, entry.encode(), report)
		}
		return err
	})
	if err == nil {
		r.stored, r.published = true, time.Now()
		r.next.Round++
	}
	return err
}

// Withdraw removes the report. If that fails, it expires.
func (r *Reporter) Withdraw(ctx context.Context) {
	if r.report == nil {
		return
	}
	entry := r.next
	r.report = nil
	_ = r.write(ctx, func(ctx context.Context, m *member) error {
		_, err := r.run(ctx, m, entry, "", nil)
		return err
	})
}

// write has one call out to each member at most, or a silent one would use up its client's connections.
func (r *Reporter) write(ctx context.Context, call func(context.Context, *member) error) error {
	_, err := query(ctx, r.store, func(ctx context.Context, m *member) (struct{}, error) {
		if !r.copies[m].TryLock() {
			return struct{}{}, errors.New("the last report has not been answered")
		}
		defer r.copies[m].Unlock()
		return struct{}{}, call(ctx, m)
	}, nil)
	return err
}

// run replaces the entries that m was sent before with indexed, or with none if that is empty.
func (r *Reporter) run(ctx context.Context, m *member, entry ReportEntry, indexed string, report []byte) (done bool, err error) {
	space, sent := r.store.keys, r.copies[m].sent
	keys, args := []string{space.reportIndex(), space.report(entry)}, []any{reportLife.Milliseconds(), indexed, report}
	for _, old := range sent {
		if old.Version != entry.Version {
			keys = append(keys, space.report(old))
		}
		if old.encode() != indexed {
			args = append(args, old.encode())
		}
	}
	if done, err = reportsScript.Run(ctx, m.redis.Client(), keys, args...).Bool(); done {
		sent = nil
	}
	r.copies[m].sent = append(sent[max(len(sent)-maxOutdated, 0):], entry)
	return done, err
}

// ReportEntries returns the latest entry of each process that has a report, by its id.
func (s *Store) ReportEntries(ctx context.Context) (map[string]ReportEntry, error) {
	lists, err := query(ctx, s, func(ctx context.Context, m *member) ([]string, error) {
		return reportsScript.Run(ctx, m.redis.Client(), []string{s.keys.reportIndex()}).StringSlice()
	}, func([][]string) bool { return true })
	entries := map[string]ReportEntry{}
	for _, text := range slices.Concat(lists...) {
		e, ok := parseReportEntry(text)
		if other := entries[e.Process.ID]; ok && e.Round >= other.Round && e.Version >= other.Version {
			entries[e.Process.ID] = e
		}
	}
	return entries, err
}

// Reports returns the report of each entry, or "" if it has been replaced or withdrawn.
func (s *Store) Reports(ctx context.Context, entries []ReportEntry) (reports []string, err error) {
	for entries := range slices.Chunk(entries, maxFetch) {
		keys := make([]string, len(entries))
		for i, e := range entries {
			keys[i] = s.keys.report(e)
		}
		answers, err := query(ctx, s, func(ctx context.Context, m *member) ([]any, error) {
			return fetchScript.Run(ctx, m.redis.Client(), keys).Slice()
		}, func([][]any) bool { return true })
		if err != nil {
			return nil, err
		}
		found := make([]string, len(keys))
		for _, values := range answers {
			for i, value := range values[:min(len(values), len(found))] {
				if report, ok := value.(string); ok {
					found[i] = report
				}
			}
		}
		reports = append(reports, found...)
	}
	return reports, nil
}
