package demo

import "context"

// Meet waits until n processes have come to the same place, so that they go on together.
func (e *Env) Meet(ctx context.Context, place string, n int) error {
	key := e.Key("meet:" + place)
	if err := e.Redis.SAdd(ctx, key, e.Name).Err(); err != nil {
		return err
	}
	return Until(ctx, func() (bool, error) {
		present, err := e.Redis.SCard(ctx, key).Result()
		return int(present) >= n, err
	})
}

// RunAll starts a child for each name, and waits until all have ended by themselves.
func (e *Env) RunAll(ctx context.Context, names ...string) error {
	for _, name := range names {
		if _, err := e.Start(name); err != nil {
			return err
		}
	}
	return e.Wait(ctx)
}
