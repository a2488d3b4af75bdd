package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/actorlock/actorlock/lockactor"
)

func list(ctx context.Context, locks *lockactor.Locker, req request) error {
	held := []lock{}
	for name, err := range locks.Keys(ctx) {
		if err != nil {
			return err
		}
		if !req.filter.matches(name) {
			continue
		}
		info, err := locks.Inspect(ctx, name)
		if err != nil {
			return err
		}
		if info.Locked { // it may have been freed since the scan
			held = append(held, lockOf(info))
		}
	}
	slices.SortFunc(held, func(a, b lock) int { return strings.Compare(a.Name, b.Name) })
	if req.json {
		return printJSON(held)
	}
	return printTable(held)
}

func show(ctx context.Context, locks *lockactor.Locker, req request) error {
	info, err := locks.Inspect(ctx, req.name)
	if err != nil {
		return err
	}
	if err := printLock(lockOf(info), req.json); err != nil {
		return err
	}
	return requireHeld(info)
}

// breakLock prints the hold that it broke. Break refuses if another has taken its place meanwhile.
func breakLock(ctx context.Context, locks *lockactor.Locker, req request) error {
	info, err := locks.Inspect(ctx, req.name)
	if err != nil {
		return err
	}
	if err := requireHeld(info); err != nil {
		return err
	}
	isSince := func(s lockactor.Share) bool { return s.Since.Equal(req.since) }
	if !req.since.IsZero() && !req.since.Equal(info.Since) && !slices.ContainsFunc(info.Shares, isSince) {
		return fmt.Errorf("%s: %w since that time", escapeName(info.Key), lockactor.ErrNotHeld)
	}
	if err := locks.Break(ctx, info); err != nil {
		return err
	}
	broken := lockOf(info)
	broken.State = "broken"
	return printLock(broken, req.json)
}

func requireHeld(info lockactor.Info) error {
	if !info.Locked {
		return fmt.Errorf("%s: %w", escapeName(info.Key), lockactor.ErrNotHeld)
	}
	return nil
}
