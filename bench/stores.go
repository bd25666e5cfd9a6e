package main

import (
	"context"
	"database/sql"
	"io"
	"os"
	"path/filepath"

	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/redisstore"
	"github.com/planlimit/planlimit/sqlstore"
)

// closing closes c when the scope ends.
func closing[C io.Closer](s *scope, c C) C {
	s.Cleanup(func() { check(c.Close()) })
	return c
}

func sqliteDB(s *scope) *sql.DB {
	dir := must(os.MkdirTemp("", "planlimit-"))
	s.Cleanup(func() { check(os.RemoveAll(dir)) })
	return closing(s, must(sql.Open("sqlite", filepath.Join(dir, "usage.db"))))
}

func postgresDB(s *scope) *sql.DB {
	return closing(s, must(sql.Open("pgx", testserver.PostgresURL(testserver.Postgres(s).Addr))))
}

func redisClient(s *scope) *redis.Client {
	return testserver.RedisClient(s, testserver.Redis(s).Addr)
}

func onRedis(s *scope, client redis.UniversalClient) planlimit.Store {
	return closing(s, must(redisstore.New(client)))
}

func onSQLite(s *scope, db *sql.DB) planlimit.Store {
	return closing(s, must(sqlstore.NewSQLite(context.Background(), db)))
}

func onPostgres(s *scope, db *sql.DB) planlimit.Store {
	return closing(s, must(sqlstore.NewPostgres(context.Background(), db)))
}

var everyStore = []struct {
	name string
	open func(*scope) planlimit.Store
}{
	{"memory", func(*scope) planlimit.Store { return planlimit.NewMemoryStore() }},
	{"Redis", func(s *scope) planlimit.Store { return onRedis(s, redisClient(s)) }},
	{"PostgreSQL", func(s *scope) planlimit.Store { return onPostgres(s, postgresDB(s)) }},
	{"SQLite", func(s *scope) planlimit.Store { return onSQLite(s, sqliteDB(s)) }},
}

// A decider makes one decision for an account, whose key has the same id.
type decider func(account string) (admitted bool)

func deciding(store planlimit.Store, rules []rule) decider {
	l := must(planlimit.New(store, plansOf(rules), identify))
	return func(account string) bool {
		d, _ := l.Decide(context.Background(), callerOf(account))
		return d.Allowed
	}
}

// A load is a number of callers that pick among a number of accounts.
type load struct {
	name              string
	callers, accounts int
}

var loads = []load{
	{"64 callers, 10,000 accounts", 64, 10_000},
	{"64 callers, one account", 64, 1},
	{"one caller, 10,000 accounts", 1, 10_000},
}

// prepare makes the first call of each account.
func (l load) prepare(decide decider) ids {
	accounts := newIDs(l.accounts)
	timeEach(64, l.accounts, forever, func(_ *caller, i int) bool { return decide(accounts.at(i)) })
	return accounts
}

func (l load) run(decide decider, accounts ids) timing {
	return timeEach(l.callers, 5_000_000, *remoteRun, func(c *caller, _ int) bool { return decide(c.pick(accounts)) })
}
