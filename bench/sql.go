package main

import (
	"database/sql"
	"fmt"

	"github.com/planlimit/planlimit"
)

func sqlSuite(*scope) {
	for _, database := range []struct {
		name  string
		open  func(*scope) *sql.DB
		store func(*scope, *sql.DB) planlimit.Store
		pools []int // sizes to try for the baseline
	}{
		{"PostgreSQL", postgresDB, onPostgres, []int{16, 64}},
		{"SQLite", sqliteDB, onSQLite, []int{1}},
	} {
		for _, l := range loads {
			if title := database.name + ": " + l.name; wanted(title) {
				table(title, "limiter", "decisions a second", "planlimit's lead", "p50", "p99")
				within(func(s *scope) {
					db := database.open(s)
					var own float64
					measure := func(name string, decide decider) {
						t := l.run(decide, l.prepare(decide))
						if own == 0 {
							own = t.perSecond()
						}
						row(name, t.rate(), times(own/t.perSecond()), t.quantile(0.5), t.quantile(0.99))
					}
					within(func(s *scope) { measure("planlimit, full plan", deciding(database.store(s, db), fullPlan(true))) })
					for _, pool := range database.pools {
						if !*alone {
							db.SetMaxOpenConns(pool)
							db.SetMaxIdleConns(pool)
							createUsageTable(db)
							measure(fmt.Sprintf("one UPSERT, pool of %d", pool), upserting(s, db))
						}
					}
				})
			}
		}
	}
}

func createUsageTable(db *sql.DB) {
	must(db.Exec(`DROP TABLE IF EXISTS usage`))
	must(db.Exec(`CREATE TABLE usage (account text, month text, used bigint NOT NULL, PRIMARY KEY (account, month))`))
}

// upserting is the usual hand-written monthly quota. It runs in the database that
// the store has used, so its commits are just as durable.
func upserting(s *scope, db *sql.DB) decider {
	upsert := closing(s, must(db.Prepare(`
		INSERT INTO usage VALUES ($1, '2028-01', 1)
		ON CONFLICT (account, month) DO UPDATE SET used = usage.used + 1 WHERE usage.used < $2 RETURNING used`)))
	return func(account string) bool {
		var used int64
		return upsert.QueryRow(account, plenty).Scan(&used) == nil
	}
}
