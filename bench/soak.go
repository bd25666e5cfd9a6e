package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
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

// soakSuite puts mixed traffic on every store at once, in one process, so a leak
// in any of them shows in its heap or goroutines. The store behind failover is
// cut off for a twelfth of each tenth of the run. Ten minutes show a slow leak.
func soakSuite(s *scope) {
	redis, postgres, sqlite := redisClient(s), postgresDB(s), sqliteDB(s)
	proxy := testserver.NewProxy(s, testserver.Redis(s).Addr)
	stores := []planlimit.Store{
		planlimit.NewMemoryStore(), onRedis(s, redis), onPostgres(s, postgres), onSQLite(s, sqlite),
		closing(s, must(failover.New(onRedis(s, testserver.RedisClient(s, proxy.Addr)), failover.WithLogger(slog.New(slog.DiscardHandler))))),
	}
	ctx, stop := context.WithCancel(context.Background())
	var traffic sync.WaitGroup
	var totals soakTotals
	var audits []func() (miscounted, held int64)
	for _, store := range stores {
		soak(ctx, &traffic, store, &totals)
		audits = append(audits, soakMeters(ctx, &traffic, store, &totals))
	}
	rows := func(db *sql.DB) (n int) {
		check(db.QueryRow(`SELECT count(*) FROM planlimit_state`).Scan(&n))
		return n
	}
	table("Soak", "after", "requests", "503s", "heap, MB", "goroutines", "Redis keys", "PostgreSQL rows", "SQLite rows")
	for step, done := *soakFor/10, time.Duration(0); done < *soakFor; {
		time.Sleep(step * 4 / 12)
		proxy.Down()
		time.Sleep(step / 12)
		proxy.Up()
		time.Sleep(step * 7 / 12)
		done += step
		row(done.String(), whole(totals.requests.Load()), whole(totals.unavailable.Load()), fmt.Sprintf("%.1f", float64(liveHeap())/1e6),
			whole(runtime.NumGoroutine()), whole(redis.DBSize(ctx).Val()), whole(rows(postgres)), whole(rows(sqlite)))
	}
	stop()
	traffic.Wait()
	time.Sleep(2 * time.Second) // for the last hand-over
	table("Metered requests of the soak, against the statements", "store", "miscounted", "still held")
	for i, name := range []string{"memory", "Redis", "PostgreSQL", "SQLite", "failover"} {
		miscounted, held := audits[i]()
		row(name, whole(miscounted), whole(held))
	}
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

// soakMeters sends streams and jobs that draw on grants, and that settle, cancel or
// just end. It returns how to check the outcome.
func soakMeters(ctx context.Context, traffic *sync.WaitGroup, store planlimit.Store, totals *soakTotals) func() (miscounted, held int64) {
	const accounts, reserved, used = 50, 100, 7
	l := must(planlimit.New(store, plansOf(nil,
		planlimit.Concurrent(3), planlimit.PerMonth(500).Of("usd").WithOverage(), planlimit.PerMonth(planlimit.Unlimited).Of("usd").Per("project"),
	), nil, planlimit.WithName("meters")))
	callerFor := func(i int) planlimit.Caller {
		caller := callerOf(strconv.Itoa(i))
		caller.Grants = []planlimit.Grant{{ID: "trial", Limit: "usd-month", Amount: 1_000}, {ID: "paid", Limit: "usd-month", Amount: 50_000}}
		return caller
	}
	var billed atomic.Int64
	request := func(c *caller) {
		ctx, end := context.WithCancel(context.Background())
		defer end()
		ask, kind := []planlimit.RouteOption{planlimit.Reserve("usd", reserved), planlimit.Label("project", strconv.Itoa(c.intN(20)))}, c.intN(1000)
		if kind < 100 {
			ask = append(ask, planlimit.HoldFor(time.Hour))
		}
		d, err := l.Decide(ctx, callerFor(c.intN(accounts)), ask...)
		if totals.requests.Add(1); err != nil {
			totals.unavailable.Add(1)
		}
		switch {
		case !d.Allowed:
		case kind >= 900:
			check(d.Cancel(ctx))
		case kind >= 800:
			billed.Add(reserved)
		default:
			if kind == 100 {
				time.Sleep(10 * time.Second) // through a renewal
			}
			for d.SettleAll(ctx, planlimit.Amounts{"usd": used}) != nil { // a job waits for the end of an outage
				time.Sleep(100 * time.Millisecond)
			}
			billed.Add(used)
		}
	}
	for seed := range 8 {
		traffic.Go(func() {
			for c := newCaller(seed); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				request(c)
			}
		})
	}
	return func() (miscounted, held int64) {
		for statement, err := range l.Statements(context.Background(), planlimit.StatementQuery{Limit: "usd-month"}) {
			check(err)
			miscounted += statement.Used
		}
		for i := range accounts {
			for _, u := range must(l.Usage(context.Background(), callerFor(i))) {
				held += u.Held
			}
		}
		return miscounted - billed.Load(), held
	}
}
