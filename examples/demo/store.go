package main

import (
	"context"
	"database/sql"
	"errors"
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
		return store, func() error { return errors.Join(store.Close(), db.Close()) }, err
	}
	return planlimit.NewMemoryStore(), func() error { return nil }, nil
}

// spendSome gives Growth two weeks of history and leaves Free five calls this
// month, unless the store has their usage from an earlier run.
func spendSome(ctx context.Context, store planlimit.Store) error {
	now := time.Now()
	at := now
	clock, patience := planlimit.WithClock(func() time.Time { return at }), planlimit.WithStoreTimeout(5*time.Second)
	lim, err := planlimit.New(store, planlimit.DefaultPlans(), identify, planlimit.WithName(limiterName), clock, patience)
	if err != nil {
		return err
	}
	free, growth := customers["free-key"], customers["growth-key"]
	for _, err := range lim.Statements(ctx, planlimit.StatementQuery{Account: free.Account, EndsAfter: now}) {
		return err
	}
	for daysAgo := 14; daysAgo >= 0; daysAgo-- {
		at = now.AddDate(0, 0, -daysAgo)
		if _, err := lim.Decide(ctx, growth, planlimit.Cost(int64(3_000+at.YearDay()*2_711%5_000))); err != nil {
			return err
		}
	}

	// That is more than Free may use in a day, and today may be the month's first.
	free.Overrides = []planlimit.Override{{Limit: "day", Max: planlimit.Unlimited}}
	if _, err := lim.Decide(ctx, free, planlimit.Cost(995)); err != nil {
		return err
	}
	return lim.Reset(ctx, free, "day")
}
