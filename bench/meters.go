package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
)

// A metered request has three meters and a concurrency limit, as on an AI gateway.
var (
	meteredLimits = []planlimit.Limit{
		planlimit.PerMinute(1e12).Of("input_tokens"), planlimit.PerMinute(1e12).Of("output_tokens"),
		planlimit.PerMonth(1e15).Of("usd_micros"), planlimit.Concurrent(plenty),
	}
	meteredAsk = []planlimit.RouteOption{
		planlimit.Use("input_tokens", 800), planlimit.Reserve("output_tokens", 4000), planlimit.Reserve("usd_micros", 60_000),
	}
	meteredUse = planlimit.Amounts{"output_tokens": 350, "usd_micros": 7_650}
)

var settling = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	if d, _ := planlimit.FromContext(r.Context()); d.SettleAll(r.Context(), meteredUse) != nil {
		w.WriteHeader(http.StatusInternalServerError)
	}
})

func meteredLimiter(store planlimit.Store, more ...planlimit.Limit) *planlimit.Limiter {
	return must(planlimit.New(store, plansOf(nil, slices.Concat(meteredLimits, more)...), identify))
}

func callerOf(account string) planlimit.Caller {
	return planlimit.Caller{Account: account, Key: account, Plan: "plan"}
}

// metering makes a whole metered request, without HTTP.
func metering(l *planlimit.Limiter) decider {
	return func(account string) bool {
		d, _ := l.Decide(context.Background(), callerOf(account), meteredAsk...)
		return d.Allowed && d.SettleAll(context.Background(), meteredUse) == nil
	}
}

func meterSuite(*scope) {
	if wanted("metered in memory") {
		meteredInMemory()
	}
	if wanted("metered on Redis") {
		within(meteredOnRedis)
	}
	started := false
	for _, store := range everyStore {
		for _, c := range crowds {
			if name := store.name + ": " + c.name; wanted(name) {
				if !started {
					table("One caller's metered request in a crowded account", "store: crowd", "with ten", "with all", "ratio")
					started = true
				}
				within(func(s *scope) { row(append([]string{name}, c.compare(store.open(s))...)...) })
			}
		}
	}
}

func meteredInMemory() {
	table("A metered request in memory, settling included, with 1,000 accounts on one core", "through", "ns")
	accounts := newIDs(1_000)
	h, decide := meteredLimiter(planlimit.NewMemoryStore()).Route(meteredAsk...)(settling), metering(meteredLimiter(planlimit.NewMemoryStore()))
	measure := func(name string, op func(c *caller, account string) bool) {
		row(name, whole(nanosPerCall(1, func(c *caller) {
			if !op(c, c.pick(accounts)) {
				panic("a metered request failed")
			}
		})))
	}
	measure("Route", func(c *caller, account string) bool { return c.call(h, account, account) })
	measure("Decide", func(_ *caller, account string) bool { return decide(account) })
}

// A countingStore counts the trips to a store.
type countingStore struct {
	planlimit.Store
	trips atomic.Int64
}

func (s *countingStore) Charge(ctx context.Context, r *ledger.Request) (bool, error) {
	s.trips.Add(1)
	return s.Store.Charge(ctx, r)
}

func (s *countingStore) Adjust(ctx context.Context, r *ledger.Request) error {
	s.trips.Add(1)
	return s.Store.Adjust(ctx, r)
}

func meteredOnRedis(s *scope) {
	table("A metered request on Redis, settling included: "+loads[0].name,
		"round trip", "requests a second", "trips a request", "four redis_rate limits", "planlimit's lead")
	server := testserver.Redis(s)
	proxy := testserver.NewProxy(s, server.Addr)
	proxy.SetDelay(time.Millisecond)
	for _, way := range [][2]string{{"loopback", server.Addr}, {"1 ms", proxy.Addr}} {
		client := testserver.RedisClient(s, way[1])
		check(client.FlushAll(context.Background()).Err())
		store := &countingStore{Store: onRedis(s, client)}
		decide := metering(meteredLimiter(store))
		accounts := loads[0].prepare(decide)
		store.trips.Store(0)
		own := loads[0].run(decide, accounts)
		four := slices.Repeat([]rule{{plenty, time.Minute, false}}, 4)
		peer := loads[0].run(redisPeers(four, "")[0].start(s, client), accounts)
		row(way[0], own.rate(), fmt.Sprintf("%.2f", float64(store.trips.Load())/float64(len(own.sorted))), peer.rate(), times(own.perSecond()/peer.perSecond()))
	}
}

// A crowd is many of something in one account, none of which a request should pay for.
type crowd struct {
	name string
	size int
	open bool                                // its requests are left unsettled
	ask  func(i int) []planlimit.RouteOption // for the i-th of them
}

var crowds = []crowd{
	{"1,000 requests running", 1_000, true, func(int) []planlimit.RouteOption { return nil }},
	{"1,000 jobs", 1_000, true, func(i int) []planlimit.RouteOption {
		return []planlimit.RouteOption{planlimit.HoldFor(time.Hour + time.Duration(i)*time.Minute)}
	}},
	{"10,000 label values", 10_000, false, func(i int) []planlimit.RouteOption {
		return []planlimit.RouteOption{planlimit.Label("project", strconv.Itoa(i))}
	}},
}

func (cr crowd) compare(store planlimit.Store) []string {
	l := meteredLimiter(store, planlimit.PerMonth(plenty).Per("project"))
	var took [2]time.Duration
	for i, size := range []int{10, cr.size} {
		account, open := strconv.Itoa(size), make([]planlimit.Decision, size)
		timeEach(64, size, forever, func(_ *caller, i int) bool {
			ask := slices.Concat(meteredAsk, cr.ask(i))
			for !open[i].Allowed { // filling the account may meet the store timeout
				open[i], _ = l.Decide(context.Background(), callerOf(account), ask...)
			}
			if !cr.open {
				check(open[i].SettleAll(context.Background(), meteredUse))
			}
			return true
		})
		decide := metering(l)
		t := timeEach(1, 1_000_000, *remoteRun/4, func(*caller, int) bool { return decide(account) })
		if t.failed > 0 {
			panic("a metered request failed")
		}
		took[i] = t.sorted[len(t.sorted)/2]
		timeEach(64, size, forever, func(_ *caller, i int) bool { return !cr.open || open[i].Cancel(context.Background()) == nil })
	}
	return []string{short(took[0]), short(took[1]), times(float64(took[1]) / float64(took[0]))}
}
