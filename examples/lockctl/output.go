package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/actorlock/actorlock/lockactor"
)

// A lock is what gets printed. Its strings are already escaped.
type lock struct {
	Name    string    `json:"name"`
	State   string    `json:"state"`                   // held, foreign, free or broken
	Holder  *process  `json:"holder,omitempty"`        // absent if free or foreign
	Since   time.Time `json:"since,omitzero"`          // by the holder's clock
	LeaseMS *int64    `json:"lease_left_ms,omitempty"` // absent if free or without expiry
	Waiting []process `json:"waiting"`                 // the next one first
	// Callers is how many wait at least, in all processes, the holder's too.
	Callers   int        `json:"callers_waiting"`
	LongWaits []longWait `json:"long_waits,omitempty"` // the longest first

	// These are absent unless the lock is shared. Holder and Since are then the first share's.
	Mode   string  `json:"mode,omitempty"`  // readers or semaphore
	Limit  int     `json:"limit,omitempty"` // of a semaphore
	Shares []share `json:"shares,omitempty"`
}

// A share is one process's part of a shared lock.
type share struct {
	Holder  process   `json:"holder"`
	Since   time.Time `json:"since"`
	Permits int       `json:"permits,omitempty"` // of a semaphore
	LeaseMS int64     `json:"lease_left_ms"`
}

// A longWait is the callers in one process, if the first has waited for over a second.
type longWait struct {
	Process process   `json:"process"`
	Callers int       `json:"callers"`
	Since   time.Time `json:"since"` // by that process's clock
}

type process struct {
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	Label string `json:"label,omitempty"`
}

func lockOf(info lockactor.Info) lock {
	l := lock{Name: escapeName(info.Key), State: "free", Waiting: []process{}}
	switch {
	case info.Foreign:
		l.State = "foreign"
	case info.Locked:
		l.State, l.Holder, l.Since = "held", new(processOf(info.Holder)), info.Since.UTC()
	}
	if info.Locked && info.LeaseLeft >= 0 {
		l.LeaseMS = new(info.LeaseLeft.Milliseconds())
	}
	for _, waiter := range info.Waiting {
		l.Waiting = append(l.Waiting, processOf(waiter))
	}
	for _, w := range info.LongWaits {
		l.LongWaits = append(l.LongWaits, longWait{processOf(w.Process), w.Callers, w.Since.UTC()})
	}
	for _, w := range l.waiters() {
		l.Callers += w.Callers
	}
	if info.Limit == lockactor.Readers {
		l.Mode = "readers"
	} else if info.Limit != 0 {
		l.Mode, l.Limit = "semaphore", info.Limit
	}
	for _, s := range info.Shares {
		l.Shares = append(l.Shares, share{processOf(s.Holder), s.Since.UTC(), s.Permits, s.LeaseLeft.Milliseconds()})
	}
	return l
}

// waiters returns the processes in Redis's queue, each of which has one caller at
// least, and then those whose callers wait only behind a holder of their own.
func (l lock) waiters() (all []longWait) {
	rest := slices.Clone(l.LongWaits)
	for _, p := range l.Waiting {
		w := longWait{Process: p, Callers: 1}
		if i := slices.IndexFunc(rest, func(w longWait) bool { return w.Process == p }); i >= 0 {
			w = rest[i]
			rest = slices.Delete(rest, i, i+1)
		}
		all = append(all, w)
	}
	return append(all, rest...)
}

// waiting never says 0 of a held lock: callers behind a holder in their own process show only after a second.
func (l lock) waiting() string {
	if l.Callers == 0 && l.State != "free" {
		return "-"
	}
	return strconv.Itoa(l.Callers)
}

func (w longWait) String() string {
	if w.Since.IsZero() {
		return w.Process.String()
	}
	return fmt.Sprintf("%s, callers %d, since %s", &w.Process, w.Callers, w.Since.Format(time.RFC3339Nano))
}

// holders describes who has the lock, in one line.
func (l lock) holders() string {
	if l.Mode == "" {
		return l.Holder.String()
	}
	who := l.Holder.String()
	if len(l.Shares) > 1 {
		who = fmt.Sprint(len(l.Shares), " processes")
	}
	if l.Limit == 0 {
		return "readers in " + who
	}
	permits := 0
	for _, s := range l.Shares {
		permits += s.Permits
	}
	return fmt.Sprintf("%d of %d permits in %s", permits, l.Limit, who)
}

func (s share) String() string {
	text := fmt.Sprintf("%s, since %s, lease %s", &s.Holder, s.Since.Format(time.RFC3339Nano), time.Duration(s.LeaseMS)*time.Millisecond)
	if s.Permits > 0 {
		text += fmt.Sprint(", permits ", s.Permits)
	}
	return text
}

func processOf(p lockactor.Process) process {
	return process{Host: escapeName(p.Host), PID: p.PID, Label: escapeText(p.Label)}
}

func (p *process) String() string {
	switch {
	case p == nil:
		return "-"
	case p.Label == "":
		return fmt.Sprintf("%s pid %d", p.Host, p.PID)
	}
	return fmt.Sprintf("%s pid %d (%s)", p.Host, p.PID, p.Label)
}

func (l lock) since() string {
	if l.Since.IsZero() {
		return "-"
	}
	return l.Since.Format(time.RFC3339Nano)
}

func (l lock) lease() string {
	switch {
	case l.LeaseMS != nil:
		return (time.Duration(*l.LeaseMS) * time.Millisecond).String()
	case l.State == "free":
		return "-"
	}
	return "forever"
}

func printTable(locks []lock) error {
	table := newTable()
	fmt.Fprintln(table, "NAME\tSTATE\tSINCE\tLEASE\tWAITING\tHOLDER")
	for _, l := range locks {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", l.Name, l.State, l.since(), l.lease(), l.waiting(), l.holders())
	}
	return table.Flush()
}

func printLock(l lock, asJSON bool) error {
	if asJSON {
		return printJSON(l)
	}
	table := newTable()
	fmt.Fprintf(table, "Name:\t%s\nState:\t%s\nHolder:\t%s\n", l.Name, l.State, l.holders())
	for i, share := range l.Shares {
		fmt.Fprintf(table, "  %d.\t%s\n", i+1, share)
	}
	fmt.Fprintf(table, "Since:\t%s\nLease:\t%s\nWaiting:\t%s\n", l.since(), l.lease(), l.waiting())
	for i, waiter := range l.waiters() {
		fmt.Fprintf(table, "  %d.\t%s\n", i+1, waiter)
	}
	return table.Flush()
}

func printJSON[V lock | []lock](value V) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }
