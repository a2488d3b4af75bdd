package main

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// escapeName makes a lock's name one word that is safe on a terminal, in JSON and in a shell,
// by writing every doubtful byte as %XX. Commands take names back in that form.
func escapeName(name string) string {
	punctuation := "-_.:/@+="
	if !strings.Contains(name, "..") { // a shell would expand {1..3}
		punctuation += "{}"
	}
	escaped := escape(name, func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(punctuation, r)
	})
	if rest, looksLikeFlag := strings.CutPrefix(escaped, "-"); looksLikeFlag {
		return "%2D" + rest
	}
	return escaped
}

// escapeText is escapeName for prose, such as a label: it keeps spaces and punctuation.
func escapeText(text string) string {
	return escape(text, func(r rune) bool { return r != '%' && unicode.IsPrint(r) })
}

func unescape(typed string) (string, error) { return url.PathUnescape(typed) }

func escape(text string, keep func(rune) bool) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		invisible := unicode.Is(unicode.Other_Default_Ignorable_Code_Point, r)
		if r != utf8.RuneError && !invisible && keep(r) {
			out.WriteRune(r)
		} else {
			for _, b := range []byte(text[:size]) {
				fmt.Fprintf(&out, "%%%02X", b)
			}
		}
		text = text[size:]
	}
	return out.String()
}
