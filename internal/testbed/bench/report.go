package main

import (
	"fmt"
	"slices"
	"strings"
)

// A result is a workload with the medians of the contenders that ran.
type result struct {
	workload
	scores []*score
}

type score struct {
	contender
	figures figures
}

func (r result) find(name string) *score {
	if i := slices.IndexFunc(r.scores, func(s *score) bool { return s.name == name }); i >= 0 {
		return r.scores[i]
	}
	return nil
}

// bestPeer is chosen for each metric anew, which is the strictest comparison.
func (r result) bestPeer(m *metric) (best *score) {
	for _, s := range r.scores {
		value, measured := s.figures[m]
		if measured && s.name != "ours" && s.name != "limit" && (best == nil || m.compare(value, best.figures[m]) < 0) {
			best = s
		}
	}
	return best
}

func (r result) ratio(m *metric) (ratio float64, compared bool) {
	own, peer := r.find("ours"), r.bestPeer(m)
	if own == nil || peer == nil {
		return 0, false
	}
	return own.figures[m] / peer.figures[m], true
}

// A target bounds one of our figures, or its ratio to the best peer's.
type target struct {
	metric   *metric
	bound    float64
	relative bool
}

func timesPeer(m *metric, bound float64) target   { return target{m, bound, true} }
func noWorseThan(m *metric, bound float64) target { return target{m, bound, false} }

// A verdict is a target beside what was measured.
type verdict struct{ figure, goal, measured, outcome string }

const met, missed = "met", "**missed**"

func (t target) judge(r result) verdict {
	format := t.metric.format
	value, judged := r.find("ours").figures[t.metric]
	if t.relative {
		value, judged = r.ratio(t.metric)
		format = times
	}
	v := verdict{t.metric.name, "≤ " + format(t.bound), format(value), missed}
	if t.metric.higherIsBetter {
		v.goal = "≥ " + format(t.bound)
	}
	if !judged {
		v.measured, v.outcome = "", "not compared"
	} else if t.metric.compare(value, t.bound) <= 0 {
		v.outcome = met
	}
	return v
}

func times(ratio float64) string { return number(ratio) + "x" }

func (r result) verdicts() (verdicts []verdict) {
	if r.find("ours") != nil {
		for _, t := range r.targets {
			verdicts = append(verdicts, t.judge(r))
		}
	}
	return verdicts
}

// outcome sums the verdicts up in a phrase.
func (r result) outcome() string {
	byOutcome := map[string][]string{}
	for _, v := range r.verdicts() {
		byOutcome[v.outcome] = append(byOutcome[v.outcome], v.figure)
	}
	switch {
	case len(byOutcome[missed]) > 0:
		return missed + ": " + strings.Join(byOutcome[missed], ", ")
	case len(byOutcome) == 1 && len(byOutcome[met]) > 0:
		return met
	default:
		return ""
	}
}

// headline is the figure that sums a contender up.
func (s *score) headline() (*metric, string) {
	if s == nil {
		return nil, ""
	}
	units := map[*metric]string{rate: "/s", bytesEach: " B a lock", resident: " resident", redisCPU: " of Redis CPU a lock"}
	for _, m := range []*metric{rate, elapsed, bytesEach, resident, redisCPU} {
		if value, ok := s.figures[m]; ok {
			return m, m.format(value) + units[m]
		}
	}
	return nil, ""
}

// summary has a table for each group of workloads, and a last one of their targets.
func summary(results []result) string {
	var out strings.Builder
	var rows, targets [][]string
	for i, r := range results {
		rows = append(rows, r.cells())
		if i+1 == len(results) || results[i+1].table != r.table {
			out.WriteString(table(r.table, summaryTitles, rows))
			rows = nil
		}
		for _, v := range r.verdicts() {
			targets = append(targets, []string{"`" + r.name + "`", v.figure, v.goal, v.measured, v.outcome})
		}
	}
	return out.String() + table("Every target", []string{"Workload", "Figure", "Target", "Measured", "Outcome"}, targets)
}

var summaryTitles = []string{
	"Workload", "actorlock", "Compared with", "Ratio", "Median wait", "p99 wait", "Time each", "Physical limit", "Targets",
}

// cells has the waits of the peer that is best in the headline, so that a row compares two real contenders.
func (r result) cells() []string {
	own := r.find("ours")
	m, headline := own.headline()
	peer := r.bestPeer(m)
	var peerCell, ratioCell, limitCell string
	if ratio, compared := r.ratio(m); compared {
		peerCell, ratioCell = peer.describe(peer.name), times(ratio)
	}
	if limit := r.find("limit"); limit != nil && !r.charted() {
		limitCell = limit.describe(limit.note)
	}
	both := func(m *metric) string {
		if theirs := peer.cell(m); theirs != "" {
			return own.cell(m) + " vs " + theirs
		}
		return own.cell(m)
	}
	return []string{r.title(), headline, peerCell, ratioCell, both(waitP50), both(waitP99), both(timeEach), limitCell, r.outcome()}
}

func (w workload) title() string { return "`" + w.name + "`: " + w.about }

// charted rows have their limit in the chart, which keeps the first tables narrow.
func (w workload) charted() bool { return w.table == leadTable || w.table == targetTable }

func (s *score) describe(label string) string {
	_, headline := s.headline()
	return headline + ", " + label
}

func (s *score) cell(m *metric) string {
	if s != nil {
		if value, measured := s.figures[m]; measured {
			return m.format(value)
		}
	}
	return ""
}

// details has every figure of every contender.
func (r result) details() string {
	titles := []string{"Contender"}
	for _, m := range metrics {
		titles = append(titles, m.name)
	}
	var rows [][]string
	for _, s := range r.scores {
		cells := []string{strings.TrimSuffix(s.name+": "+s.note, ": ")}
		for _, m := range metrics {
			cells = append(cells, s.cell(m))
		}
		rows = append(rows, cells)
	}
	var out strings.Builder
	out.WriteString(table(r.title(), titles, rows) + "\n")
	for _, v := range r.verdicts() {
		fmt.Fprintf(&out, "- %s %s: %s\n", v.figure, v.goal, strings.TrimSuffix(v.outcome+", "+v.measured, ", "))
	}
	return strings.TrimRight(out.String(), "\n") + "\n"
}

// table writes Markdown under a heading, and leaves out the columns that are empty.
func table(heading string, titles []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("\n## " + heading + "\n\n")
	for _, cells := range slices.Concat([][]string{titles, slices.Repeat([]string{"---"}, len(titles))}, rows) {
		for i, cell := range cells {
			if slices.ContainsFunc(rows, func(row []string) bool { return row[i] != "" }) {
				out.WriteString("| " + cell + " ")
			}
		}
		out.WriteString("|\n")
	}
	return out.String()
}
