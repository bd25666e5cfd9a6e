package main

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/failover"
	"github.com/planlimit/planlimit/internal/testserver"
)

const soakMinutes = 10

// soakSuite puts mixed traffic on every store at once, in one process, so a leak
// in any of them shows in its heap or goroutines. The store behind failover is
// cut off for five seconds of each minute.
func soakSuite(s *scope) {
	redis, postgres, sqlite := redisClient(s), postgresDB(s), sqliteDB(s)
	proxy := testserver.NewProxy(s, testserver.Redis(s).Addr)
	stores := []planlimit.Store{
		planlimit.NewMemoryStore(), onRedis(s, redis), onPostgres(s, postgres), onSQLite(s, sqlite),
		closing(s, must(failover.New(onRedis(s, testserver.RedisClient(s, proxy.Addr))))),
	}
	ctx, stop := context.WithCancel(context.Background())
	var traffic sync.WaitGroup
	var totals soakTotals
	for _, store := range stores {
		soak(ctx, &traffic, store, &totals)
	}
	rows := func(db *sql.DB) (n int) {
		check(db.QueryRow(`SELECT count(*) FROM planlimit_state`).Scan(&n))
		return n
	}
	table("Soak", "minute", "requests", "503s", "heap, MB", "goroutines", "Redis keys", "PostgreSQL rows", "SQLite rows")
	for minute := 1; minute <= soakMinutes; minute++ {
		time.Sleep(20 * time.Second)
		proxy.Down()
		time.Sleep(5 * time.Second)
		proxy.Up()
		time.Sleep(35 * time.Second)
		row(whole(minute), whole(totals.requests.Load()), whole(totals.unavailable.Load()), fmt.Sprintf("%.1f", float64(liveHeap())/1e6),
			whole(runtime.NumGoroutine()), whole(redis.DBSize(ctx).Val()), whole(rows(postgres)), whole(rows(sqlite)))
	}
	stop()
	traffic.Wait()
}

type soakTotals struct{ requests, unavailable atomic.Int64 }

// soak sends steady customers, refunds, a flood and a stream of one-off callers.
func soak(ctx context.Context, traffic *sync.WaitGroup, store planlimit.Store, totals *soakTotals) {
	refunding := planlimit.WithRefunds(func(status int) bool { return status == http.StatusBadGateway })
	paid := planlimit.Middleware(store, plansOf(fullPlan(true)), identify, refunding)
	working := paid(nothing)
	failing := paid(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	public := planlimit.Middleware(store, plansOf([]rule{{10, time.Second, false}}), identify)(nothing)
	accounts := newIDs(2_000)
	for seed := range 16 {
		traffic.Go(func() {
			for c := newCaller(seed); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				switch id := c.pick(accounts); c.intN(10) {
				case 0:
					c.call(failing, id, id)
				case 1:
					c.call(public, "flood", "")
				case 2:
					c.call(public, strconv.FormatUint(c.random.Uint64(), 36), "")
				default:
					c.call(working, id, id)
				}
				if totals.requests.Add(1); c.status == http.StatusServiceUnavailable {
					totals.unavailable.Add(1)
				}
			}
		})
	}
}
