package main

import (
	"errors"
	"strings"
)

// A filter is the texts between a pattern's stars. The nil filter matches every name.
type filter []string

// parseFilter takes a pattern with no star as a prefix. Stars are found before
// the text is unescaped, so a name as list prints it has no wildcard.
func parseFilter(pattern string) (f filter, err error) {
	if strings.ContainsAny(pattern, "?[") {
		return nil, errors.New("only * is a wildcard: write a ? in a name as %3F, and a [ as %5B")
	}
	if !strings.Contains(pattern, "*") {
		pattern += "*"
	}
	f = strings.Split(pattern, "*")
	for i := range f {
		if f[i], err = parseName(f[i]); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (f filter) matches(name string) bool {
	if f == nil {
		return true
	}
	rest, ok := strings.CutPrefix(name, f[0])
	for i := 1; ok && i < len(f)-1; i++ {
		_, rest, ok = strings.Cut(rest, f[i])
	}
	return ok && strings.HasSuffix(rest, f[len(f)-1])
}
