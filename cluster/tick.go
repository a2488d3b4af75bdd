package cluster

// A job's lock has a record beside it: the latest tick that has begun, and the
// attempt that began it. An attempt wins a tick if a majority of the members have
// recorded it. Any two majorities share a member, which refuses the second attempt.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/actorlock/actorlock/cluster/internal/transport"
	"github.com/actorlock/actorlock/internal/clock"
)

const (
	// MaxTickAge is how old a tick may be. Its record may expire after that.
	MaxTickAge = 35 * 24 * time.Hour
	// MaxTickLead is how far ahead a tick may be, and so how long a wrong one can block its job.
	MaxTickLead = time.Minute
)

// ErrTokenGone says that a tick was not recorded because too few members have the holder's token.
var ErrTokenGone = errors.New("the lock's key lacks the holder's token")

var errTickForgotten = transport.Refusal(errors.New("the server has lost or evicted data, so it cannot tell whether this tick has run: " +
	"later ones will run, and WithDataLossAccepted runs them all"))

// A Tick is one attempt to begin a run of the job under a lock.
type Tick struct {
	Name    string
	Time    time.Time     // it counts in microseconds
	Attempt string        // unique to the caller, and the same when it tries again
	Token   Token         // under which the caller holds the lock
	TTL     time.Duration // of the caller's lease
}

// The outcomes of lua/tick.lua.
const (
	tickRecorded = iota + 1
	tickTaken
	tickOutOfRange
	tickForgotten
	tickNotHeld
)

// CheckTick says why tick is out of range by a clock that shows now, or returns nil.
func CheckTick(tick, now time.Time) error {
	switch {
	case tick.IsZero():
		return errors.New("the tick is the zero time")
	case tick.Before(now.Add(-MaxTickAge)):
		return fmt.Errorf("the tick %v is over %d days old, so its record may have expired", tick.UTC(), MaxTickAge/(24*time.Hour))
	case tick.After(now.Add(MaxTickLead)):
		return fmt.Errorf("the tick %v is over %v ahead, and would block the ticks before it", tick.UTC(), MaxTickLead)
	}
	return nil
}

// RecordTick reports whether the attempt has won its tick. If not, that tick or a
// later one has begun. After an error that is not [Misconfigured] it may be repeated.
func (s *Store) RecordTick(ctx context.Context, tick Tick) (won bool, err error) {
	hasWon := func(replies []tickReply) bool {
		recorded := 0
		for _, reply := range replies {
			if reply.outcome == tickRecorded {
				recorded++
			}
		}
		return recorded >= s.majority()
	}
	replies, err := query(ctx, s, func(ctx context.Context, m *member) (tickReply, error) {
		return m.recordTick(ctx, tick)
	}, hasWon)
	if err != nil || hasWon(replies) {
		return err == nil, err
	}
	var failures []error
	for _, reply := range replies {
		switch reply.outcome {
		case tickTaken:
			return false, nil
		case tickOutOfRange:
			failures = append(failures, transport.Refusal(fmt.Errorf("by the server's clock, %w", CheckTick(tick.Time, reply.clock))))
		case tickForgotten:
			failures = append(failures, errTickForgotten)
		case tickNotHeld:
			failures = append(failures, ErrTokenGone)
		}
	}
	if len(replies) < len(s.members) {
		failures = append(failures, errors.New("a member has not answered"))
	}
	return false, s.noMajority(failures)
}

// LatestTick returns the latest tick that is known to have begun, or the zero time. It needs no lock.
func (s *Store) LatestTick(ctx context.Context, name string) (time.Time, error) {
	key := s.keys.tick(transport.SlotOf(s.keys.lock(name)), name)
	ticks, err := query(ctx, s, func(ctx context.Context, m *member) (time.Time, error) {
		record, err := m.redis.Client().Get(ctx, key).Result()
		if errors.Is(err, redis.Nil) {
			return time.Time{}, nil
		}
		var micros int64
		if err == nil {
			_, err = fmt.Sscan(record, &micros)
		}
		return time.UnixMicro(micros), err
	}, nil)
	if err != nil {
		return time.Time{}, err
	}
	return slices.MaxFunc(ticks, time.Time.Compare), nil
}

// A tickRequest is a Tick on its way to one member.
type tickRequest struct {
	Tick
	request transport.Request
	reply   tickReply
	done    chan error
}

type tickReply struct {
	outcome int64
	clock   time.Time
}

func (t *tickRequest) Failed(err error, _ bool) { t.done <- err }

func (m *member) recordTick(ctx context.Context, tick Tick) (tickReply, error) {
	t := &tickRequest{Tick: tick, done: make(chan error, 1)}
	t.request = transport.Request{Key: m.store.keys.lock(tick.Name), Sender: t, Deadline: clock.Now().Add(tick.TTL)}
	m.redis.Send(&t.request)
	select {
	case err := <-t.done:
		return t.reply, err
	case <-ctx.Done():
		return tickReply{}, ctx.Err()
	}
}
