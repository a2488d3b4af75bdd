package main

import (
	"strings"
	"testing"

	"github.com/actorlock/actorlock/examples/internal/demotest"
	"github.com/actorlock/actorlock/internal/testbed/redistest"
)

func TestListFiltersByPrefixOrStars(t *testing.T) {
	t.Parallel()
	server := redistest.NewRealServer(t)
	f := fleet{t, server}
	locks := f.process()
	for _, name := range []string{"order:1", "order:12/eu", "user:1", "a*b", "axb", "a?[", "aa", "\xffz"} {
		f.hold(locks, name)
	}
	for pattern, want := range map[string]string{
		"order:": "order:1 order:12/eu", "order:*": "order:1 order:12/eu", "*:1": "order:1 user:1", "o*1*u": "order:12/eu",
		"a*b": "a%2Ab axb", "a%2Ab": "a%2Ab", "a%3F%5B": "a%3F%5B", "aa*a": "", "%FF": "%FFz", "rder": "",
	} {
		var names []string
		for _, listed := range decode[[]lock](t, f.lockctl("list", pattern, "-json").Expect(0)) {
			names = append(names, listed.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s lists %q, want %q", pattern, got, want)
		}
	}
	f.lockctl("list", "order:?").Expect(exitUsage, "only * is a wildcard")
	f.lockctl("list", "5%").Expect(exitUsage, "%25")

	// This user would be refused if it inspected any other lock.
	if err := server.Admin().ACLSetUser(t.Context(), "narrow", "on", ">secret", "+@all", "~*user:1").Err(); err != nil {
		t.Fatal(err)
	}
	address := "redis://narrow:secret@" + server.Addr()
	demotest.Run(t, "-redis", address, "list", "user").Expect(0, "user:1")
	demotest.Run(t, "-redis", address, "list").Expect(exitFailed, "NOPERM")
}
