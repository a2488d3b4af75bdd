package lockactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/actorlock/actorlock/cluster"
)

// A Process is a holder of a lock or a waiter for it, as it describes itself.
type Process struct {
	Host  string
	PID   int
	Label string // see [WithLabel]
}

// Info is a lock as Redis had it at one moment.
type Info struct {
	Key    string
	Locked bool
	// Foreign says that the holder is another library or a plain SET.
	Foreign bool
	// Holder and Since, which is by the holder's clock, are zero unless the
	// lock is held through actorlock.
	Holder Process
	Since  time.Time
	// LeaseLeft is negative if a foreign key never expires.
	LeaseLeft time.Duration
	// Limit is 0 unless the lock is shared: then it is [Readers] or the semaphore's,
	// Shares has each process that holds it, and Holder is the first of those.
	Limit  int
	Shares []Share
	// Waiting lists the waiting processes, the next one first.
	Waiting []Process
	// LongWaits counts the callers in each process that has waited for over a second,
	// the longest first. Unlike Waiting, it has those behind a holder in their own process.
	LongWaits []LongWait

	value    string
	isString bool
}

// A Share is one process's part of a shared lock.
type Share struct {
	Holder Process
	Since  time.Time // by the holder's clock
	// Permits is how many it has of a semaphore's, and 0 for readers.
	Permits   int
	LeaseLeft time.Duration
}

// KeyState is a key as this process has it.
type KeyState struct {
	Key string
	// Fence is that of the latest local owner, and Count the number of local
	// holds. Both are 0 if there is none.
	Fence int64
	Count int
	// HeldFor is how long the oldest local owner has had the key. TakenAt is the
	// file and line, or the actor, that took a hold which that owner still has.
	HeldFor time.Duration
	TakenAt string
	// Waiting is the number of local callers that wait, and LongestWait how long the first has.
	Waiting     int
	LongestWait time.Duration
	// Limit is 0 unless the key is shared: then it is [Readers] or the semaphore's,
	// and Weight is the number of local readers, or of permits in use here.
	Limit  int
	Weight int
}

// IsLocked asks Redis whether anyone, in any process, holds key.
func (l *Locker) IsLocked(ctx context.Context, key string) (bool, error) {
	return query(ctx, l, key, l.store.IsLocked)
}

// Keys yields each locked key once, in no order and without the prefix. It uses
// SCAN, so a lock taken or freed meanwhile may or may not appear. An error, if
// any, comes last.
func (l *Locker) Keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if l.actors.reached(closed) {
			yield("", fmt.Errorf("actorlock: %w", ErrClosed))
			return
		}
		for key, err := range l.store.Names(ctx) {
			if err != nil {
				err = fmt.Errorf("actorlock: %w", queryError(ctx, err))
			}
			if !yield(key, err) {
				return
			}
		}
	}
}

// Inspect asks Redis who holds key and who waits for it.
func (l *Locker) Inspect(ctx context.Context, key string) (Info, error) {
	info, err := l.inspect(ctx, key)
	if err == nil {
		info.LongWaits = l.longWaits(ctx, key)
	}
	return info, err
}

// inspect leaves out the long waits, which take more calls.
func (l *Locker) inspect(ctx context.Context, key string) (Info, error) {
	state, err := query(ctx, l, key, l.store.Inspect)
	if err != nil {
		return Info{}, err
	}
	info := Info{
		Key: key, Locked: state.Held, Foreign: state.Foreign,
		Holder: processOf(state.Holder), Since: state.Since, LeaseLeft: state.Left,
		value: state.Value, isString: state.IsString,
	}
	if info.Limit = int(state.Limit); info.Limit != 0 {
		for _, h := range state.Holders {
			share := Share{Holder: processOf(h.Process), Since: h.Since, LeaseLeft: h.Left}
			if info.Limit != Readers {
				share.Permits = int(h.Weight)
			}
			info.Shares = append(info.Shares, share)
		}
	}
	for _, waiter := range state.Waiting {
		info.Waiting = append(info.Waiting, processOf(waiter))
	}
	return info, nil
}

func processOf(p cluster.Process) Process { return Process{Host: p.Host, PID: p.PID, Label: p.Label} }

// Break frees a lock by force, if it is still the acquisition that
// [Locker.Inspect] saw, and otherwise returns [ErrNotHeld]. The holder is told
// with [ErrLost] and the key stays blocked for 100 ms, after which Break returns
// and the next owner gets a higher fence. A holder that the message cannot reach
// finds out at its next renewal.
func (l *Locker) Break(ctx context.Context, inspected Info) error {
	if inspected.Foreign && !inspected.isString {
		return &keyError{inspected.Key, errors.New("the key is not a string, so it may be data rather than a lock")}
	}
	broken, err := query(ctx, l, inspected.Key, func(ctx context.Context, key string) (bool, error) {
		if !inspected.isString {
			return false, nil
		}
		return l.store.Break(ctx, key, inspected.value)
	})
	if err == nil && !broken {
		return &keyError{inspected.Key, fmt.Errorf("%w by the holder that was inspected", ErrNotHeld)}
	}
	return err
}

// Snapshot returns the keys that this process holds or waits for, sorted. It does not ask Redis.
func (l *Locker) Snapshot(ctx context.Context) ([]KeyState, error) {
	var states []KeyState
	places := map[place]string{}
	for a := range l.actors.all {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("actorlock: %w", contextError(ctx))
		}
		var state KeyState
		var owner *claim
		if a.visit(func() { state, owner = a.state(), a.oldestOwner() }); owner != nil {
			place := owner.place()
			if places[place] == "" {
				places[place] = place.String()
			}
			state.TakenAt = places[place]
		}
		if state.Count > 0 || state.Waiting > 0 {
			states = append(states, state)
		}
	}
	slices.SortFunc(states, func(a, b KeyState) int { return cmp.Compare(a.Key, b.Key) })
	// An actor may have moved on to a key that was already seen.
	return slices.CompactFunc(states, func(a, b KeyState) bool { return a.Key == b.Key }), nil
}

func (a *keyActor) state() KeyState {
	r := &a.rules
	state := KeyState{Key: a.key, Fence: r.Fence(), Count: r.Count(), Waiting: r.Waiting(), Limit: int(r.Limit()), Weight: int(r.Weight())}
	if owner := a.oldestOwner(); owner != nil {
		state.HeldFor = a.now.Sub(owner.admitted)
	}
	state.LongestWait = max(a.now.Sub(r.WaitingSince()), 0)
	return state
}

func (a *keyActor) oldestOwner() *claim {
	for owner := range a.rules.Owners {
		return owner.Caller.(*claim)
	}
	return nil
}

// query wraps a call about key that goes straight to Redis.
func query[T any](ctx context.Context, l *Locker, key string, ask func(context.Context, string) (T, error)) (answer T, err error) {
	if err := checkKey(key); err != nil {
		return answer, err
	}
	if l.actors.reached(closed) {
		return answer, &keyError{key, ErrClosed}
	}
	if answer, err = ask(ctx, key); err != nil {
		err = &keyError{key, queryError(ctx, err)}
	}
	return answer, err
}
