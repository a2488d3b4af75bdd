package lockactor

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// Watch yields who holds key now, as [Locker.Inspect] does but without LongWaits, and
// again whenever that has changed. It never takes the key or waits for it. All of a
// Locker's watchers of a key share three readings a second, so a briefer hold can go
// unseen, and a slow loop skips to the latest.
//
// An outage yields [ErrUnavailable] once, and the present holder when it is over. Any
// other error is the last: that of ctx, [ErrClosed], or one such as a wrong password.
func (l *Locker) Watch(ctx context.Context, key string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		if ctx == nil {
			yield(Info{}, errors.New("actorlock: the context is nil"))
			return
		}
		w := l.watches.join(key, l.read)
		defer l.watches.leave(key, w)
		for last := (*reading)(nil); ; {
			var next reading
			select {
			case next = <-w:
			case <-l.actors.gone:
				next.err = &keyError{key, ErrClosed}
			case <-ctx.Done():
			}
			if ctx.Err() != nil {
				yield(Info{}, &keyError{key, contextError(ctx)})
				return
			}
			if next.err != nil && !errors.Is(next.err, ErrUnavailable) {
				yield(Info{}, next.err)
				return
			}
			if last == nil || next.differsFrom(last) {
				if last = &next; !yield(next.info.clone(), next.err) {
					return
				}
			}
		}
	}
}

// A reading is one answer of Redis's.
type reading struct {
	info Info
	err  error
}

func (r *reading) differsFrom(last *reading) bool {
	a, b := &r.info, &last.info
	switch {
	case r.err != nil || last.err != nil:
		return r.err == nil || last.err == nil
	case a.Locked != b.Locked || a.Foreign != b.Foreign || a.Limit != b.Limit:
		return true
	case a.Foreign || a.Limit != 0:
		return a.value != b.value
	}
	// Not the value, which also changes when a minimum hold keeps the key.
	return a.Holder != b.Holder || !a.Since.Equal(b.Since)
}

func (i Info) clone() Info {
	i.Shares, i.Waiting = slices.Clone(i.Shares), slices.Clone(i.Waiting)
	return i
}

func (l *Locker) read(ctx context.Context, key string) reading {
	info, err := l.inspect(ctx, key)
	if err != nil && ctx.Err() != nil {
		err = &keyError{key, fmt.Errorf("%w: no answer in %v", ErrUnavailable, pollTimeout)}
	}
	return reading{info, err}
}
