package main

import (
	"strings"
	"testing"

	"github.com/actorlock/actorlock/examples/internal/demotest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestBooksEveryOrderOnceAndInOrder(t *testing.T) {
	demotest.Run(t, "-orders", "100").Expect(0, "customer:4 has 200 invoices", "booked once, and in order")
}

func TestCheckFindsABadLedger(t *testing.T) {
	for want, ledger := range map[string][]string{
		"used twice":    {"0 desk-1 0", "0 desk-2 0"},
		"0 was due":     {"0 desk-1 1", "1 desk-1 0"},
		"0 orders of 1": {"0 desk-1 0"},
	} {
		if _, err := check(ledger, 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", ledger, err, want)
		}
	}
}

func TestRefusesBadInput(t *testing.T) {
	demotest.Run(t, "-orders", "0").Expect(1, "at least 1")
}
