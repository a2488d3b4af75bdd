package cluster

import (
	"context"
	"time"

	"github.com/actorlock/actorlock/cluster/internal/transport"
)

// query asks every member at once and returns the answers of a majority at
// least. It returns as soon as ctx ends, which go-redis does not.
//
// Once a majority has answered, the others get a grace period, unless settled
// says that they could change nothing.
func query[T any](ctx context.Context, s *Store, ask func(context.Context, *member) (T, error), settled func([]T) bool) ([]T, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	type outcome struct {
		answer T
		err    error
	}
	outcomes := make(chan outcome, len(s.members))
	for _, m := range s.members {
		go func() {
			var o outcome
			o.err = transport.Contain(func() (err error) {
				o.answer, err = ask(ctx, m)
				return err
			})
			o.err = m.redis.Classify(o.err)
			outcomes <- o
		}()
	}

	var answers []T
	var failures []error
	var enough <-chan time.Time
	for range s.members {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-enough:
			return answers, nil
		case o := <-outcomes:
			if o.err != nil {
				failures = append(failures, o.err)
			} else {
				answers = append(answers, o.answer)
			}
		}
		switch {
		case len(failures) > len(s.members)-s.majority():
			return nil, s.noMajority(failures)
		case len(answers) < s.majority():
		case settled != nil && settled(answers):
			return answers, nil
		case enough == nil:
			enough = time.After(grace)
		}
	}
	return answers, nil
}
