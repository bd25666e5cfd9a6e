package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/redisstore"
	"github.com/planlimit/planlimit/sqlstore"
)

func openStore(ctx context.Context, redisAddr, sqliteFile string) (planlimit.Store, func() error, error) {
	switch {
	case redisAddr != "" && sqliteFile != "":
		return nil, nil, errors.New("give -redis or -sqlite, not both")
	case redisAddr != "":
		client := redis.NewClient(&redis.Options{Addr: redisAddr})
		store, err := redisstore.New(client)
		return store, func() error { return errors.Join(store.Close(), client.Close()) }, err
	case sqliteFile != "":
		db, err := sql.Open("sqlite", sqliteFile)
		if err != nil {
			return nil, nil, err
		}
		store, err := sqlstore.NewSQLite(ctx, db)
		if err != nil {
			return nil, nil, errors.Join(fmt.Errorf("opening %s: %w", sqliteFile, err), db.Close())
		}
		return store, func() error { return errors.Join(store.Close(), db.Close()) }, nil
	}
	return planlimit.NewMemoryStore(), func() error { return nil }, nil
}

// seed gives Growth two weeks of history and leaves Free five calls this month,
// unless the store has usage from an earlier run.
func seed(ctx context.Context, store planlimit.Store, now time.Time) error {
	now = now.UTC()
	at := now
	lim, err := planlimit.New(store, planlimit.DefaultPlans(), nil, planlimit.WithName(limiterName),
		planlimit.WithClock(func() time.Time { return at }), planlimit.WithStoreTimeout(5*time.Second))
	if err != nil {
		return err
	}
	free, growth := onDay(now, customers["free-key"]), customers["growth-key"]
	for _, err := range lim.Statements(ctx, planlimit.StatementQuery{Account: growth.Account}) {
		return err
	}

	const days = 14
	freeDays := min(days, now.Day())
	for daysAgo := days - 1; daysAgo >= 0; daysAgo-- {
		at = now.AddDate(0, 0, -daysAgo)
		if _, err := lim.Decide(ctx, growth, planlimit.Cost(int64(3_000+at.YearDay()*2_711%5_000))); err != nil {
			return err
		}
		if daysAgo >= freeDays {
			continue
		}
		calls := 1_000 / freeDays
		if daysAgo == 0 {
			calls = 995 - calls*(freeDays-1)
		}
		if _, err := lim.Decide(ctx, free, planlimit.Cost(int64(calls))); err != nil {
			return err
		}
	}
	return nil
}
