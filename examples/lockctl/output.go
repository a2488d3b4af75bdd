package main

import (
	"encoding/json"
	"fmt"
	"os"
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
	return l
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
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\n", l.Name, l.State, l.since(), l.lease(), len(l.Waiting), l.Holder)
	}
	return table.Flush()
}

func printLock(l lock, asJSON bool) error {
	if asJSON {
		return printJSON(l)
	}
	table := newTable()
	fmt.Fprintf(table, "Name:\t%s\nState:\t%s\nHolder:\t%s\nSince:\t%s\nLease:\t%s\nWaiting:\t%d\n",
		l.Name, l.State, l.Holder, l.since(), l.lease(), len(l.Waiting))
	for i, waiter := range l.Waiting {
		fmt.Fprintf(table, "  %d.\t%s\n", i+1, &waiter)
	}
	return table.Flush()
}

func printJSON[V lock | []lock](value V) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }
