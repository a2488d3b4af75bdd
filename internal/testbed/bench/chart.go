package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// chart draws the rate of ours, of the best peer and of the limit, on a logarithmic scale.
func chart(results []result) string {
	const (
		left, decade, decades = 190.0, 100.0, 5 // the scale runs from 100 to 10,000,000
		top, rowHeight, width = 64, 40, 900
		blue, grey, black     = "#1f6feb", "#9aa4af", "#1f2328"
	)
	x := func(rate float64) float64 { return left + decade*min(max(math.Log10(rate)-2, 0), decades) }
	var body strings.Builder
	text := func(x float64, y int, anchor, words string) {
		fmt.Fprintf(&body, `<text x="%.0f" y="%d" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(words))
	}
	box := func(x float64, y int, width float64, height int, colour string) {
		fmt.Fprintf(&body, `<rect x="%.0f" y="%d" width="%.0f" height="%d" fill="%s"/>`+"\n", x, y, width, height, colour)
	}

	var rows []result
	for _, r := range results {
		if _, compared := r.ratio(rate); compared && r.charted() {
			rows = append(rows, r)
		}
	}
	bottom := top + rowHeight*len(rows)
	text(left-10, 22, "end", "grants a second")
	for i, key := range [][2]string{{blue, "actorlock"}, {grey, "best peer"}, {black, "physical limit"}} {
		box(left+float64(i)*110, 12, 12, 12, key[0])
		text(left+float64(i)*110+18, 22, "start", key[1])
	}
	for i := range decades + 1 {
		tick := math.Pow10(i + 2)
		box(x(tick), top-8, 1, bottom-top, "#e1e4e8")
		text(x(tick), top-14, "middle", number(tick))
	}
	for i, r := range rows {
		y, labels := top+i*rowHeight, left+decade*decades+12
		own, peer := r.find("ours"), r.bestPeer(rate)
		ratio, _ := r.ratio(rate)
		text(left-10, y+17, "end", r.name)
		box(left, y, x(own.figures[rate])-left, 12, blue)
		text(labels, y+10, "start", fmt.Sprintf("%s (%sx)", number(own.figures[rate]), number(ratio)))
		box(left, y+14, x(peer.figures[rate])-left, 12, grey)
		text(labels, y+24, "start", number(peer.figures[rate])+" "+peer.name)
		if limit := r.find("limit"); limit != nil {
			box(x(limit.figures[rate]), y-2, 2, 30, black)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="%s">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, width, bottom, black, &body)
}
