package cron

import (
	"context"
	"log/slog"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/actorlock/actorlock/lockactor"
)

func scheduleBilling(s gocron.Scheduler, locks *lockactor.Locker, crontab string, bill func(context.Context) error) error {
	tickAt, err := cronTicks(crontab, time.Now())
	if err != nil {
		return err
	}
	_, err = s.NewJob(gocron.CronJob(crontab, true), gocron.NewTask(func(ctx context.Context) {
		if ran, err := locks.Once(ctx, "billing", tickAt(time.Now()), bill); err != nil {
			slog.Error("billing failed", "ran", ran, "error", err)
		}
	}), gocron.WithSingletonMode(gocron.LimitModeReschedule))
	return err
}

// cronTicks returns a function that gives the latest tick that is due.
func cronTicks(crontab string, start time.Time) (func(now time.Time) time.Time, error) {
	cron := gocron.NewDefaultCron(true)
	if err := cron.IsValid(crontab, time.UTC, start); err != nil {
		return nil, err
	}
	tick, next := time.Time{}, cron.Next(start)
	return func(now time.Time) time.Time {
		for next.Before(now.Add(100 * time.Millisecond)) { // a timer can ring just before the wall clock's time
			tick, next = next, cron.Next(next)
		}
		return tick
	}, nil
}
