package main

import (
	"context"
	"fmt"
	"runtime/metrics"
	"time"

	"github.com/planlimit/planlimit"
)

// copySuite moves 100,000 accounts, each with a day and a month, from memory to
// SQLite, and from there to each server.
func copySuite(s *scope) {
	accounts, ctx := newIDs(100_000), context.Background()
	limiterOn := func(store planlimit.Store) *planlimit.Limiter {
		return must(planlimit.New(store, plansOf(fullPlan(true)), identify))
	}
	table("CopyTo, with 100,000 accounts", "from, to", "seconds", "most extra live heap, MB", "calls in the copy")
	move := func(name string, from, to planlimit.Store) {
		before, began := liveHeap(), time.Now()
		var most uint64
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		check(limiterOn(from).CopyTo(ctx, to, func(int) {
			metrics.Read(live)
			most = max(most, live[0].Value.Uint64())
		}))
		took := time.Since(began)
		var calls int64
		for statement, err := range limiterOn(to).Statements(ctx, planlimit.StatementQuery{Limit: "month"}) {
			check(err)
			calls += statement.Used
		}
		row(name, fmt.Sprintf("%.1f", took.Seconds()), whole(max(0, float64(most)-float64(before))/1e6), whole(calls))
	}

	sqlite := onSQLite(s, sqliteDB(s))
	within(func(*scope) {
		memory := planlimit.NewMemoryStore()
		decide := deciding(memory, fullPlan(true))
		timeEach(1, accounts.len(), forever, func(_ *caller, i int) bool { return decide(accounts.at(i)) })
		move("memory, SQLite", memory, sqlite)
	})
	for _, to := range everyStore[1:3] {
		if wanted(to.name) {
			within(func(s *scope) { move("SQLite, "+to.name, sqlite, to.open(s)) })
		}
	}
}
