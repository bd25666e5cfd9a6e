package main

import (
	"context"
	"encoding/binary"
	"net/http"
	"slices"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/planlimit/planlimit"
)

const (
	day   = 24 * time.Hour
	month = 30 * day // to the peers, which know no calendar

	plenty    = 100_000_000 // more than any run reaches
	unlimited = int(planlimit.Unlimited)
)

// A rule is a limit in terms that every limiter has.
type rule struct {
	n      int
	period time.Duration
	perKey bool
}

func oneLimit(perKey bool) []rule { return []rule{{plenty, time.Second, perKey}} }

func fullPlan(perKey bool) []rule {
	return append(oneLimit(perKey), rule{plenty, day, false}, rule{plenty, month, false})
}

func (r rule) counted() func(*http.Request) string {
	if r.perKey {
		return keyOf
	}
	return accountOf
}

func (r rule) keyFunc() func(*http.Request) (string, error) {
	counted := r.counted()
	return func(r *http.Request) (string, error) { return counted(r), nil }
}

func plansOf(rules []rule, more ...planlimit.Limit) planlimit.Plans {
	var limits []planlimit.Limit
	for _, r := range rules {
		limit := planlimit.PerWindow(int64(r.n), r.period)
		switch r.period {
		case day:
			limit = planlimit.PerDay(int64(r.n)).Keep(35 * day)
		case month:
			limit = planlimit.PerMonth(int64(r.n))
		}
		if r.perKey {
			limit = limit.PerKey()
		}
		limits = append(limits, limit)
	}
	return planlimit.Plans{"plan": {Limits: append(limits, more...)}}
}

func identify(r *http.Request) (planlimit.Caller, error) {
	return planlimit.Caller{Account: accountOf(r), Key: keyOf(r), Plan: "plan"}, nil
}

// A contender wraps a handler in a limiter with its default options.
type contender struct {
	name string
	wrap func(s *scope, rules []rule, next http.Handler) http.Handler
}

// stacked makes a contender of a peer that takes one limit at a time.
func stacked(name string, limit func(*scope, rule) func(http.Handler) http.Handler) contender {
	return contender{name, func(s *scope, rules []rule, next http.Handler) http.Handler {
		for _, r := range slices.Backward(rules) {
			next = limit(s, r)(next)
		}
		return next
	}}
}

var (
	ours = contender{"planlimit", func(_ *scope, rules []rule, next http.Handler) http.Handler {
		return planlimit.Middleware(planlimit.NewMemoryStore(), plansOf(rules), identify)(next)
	}}
	// billed is planlimit as a paid API runs it: with an API key, a billing anchor, an
	// override, a cost and refunds. Beside it the peers still count three plain limits.
	billed = contender{"planlimit", func(_ *scope, rules []rule, next http.Handler) http.Handler {
		overrides := []planlimit.Override{{Limit: "month", Max: 20 * plenty}}
		lookUp := func(_ context.Context, key string) (planlimit.Caller, error) {
			anchor := time.Unix(1_700_000_000+int64(binary.BigEndian.Uint32([]byte(key[:4]))%30_000_000), 0) // each has its own
			return planlimit.Caller{Account: key, Key: key, Plan: "plan", BillingAnchor: anchor, Overrides: overrides}, nil
		}
		refunds := planlimit.WithRefunds(func(status int) bool { return status >= 500 })
		return must(planlimit.New(planlimit.NewMemoryStore(), plansOf(rules), planlimit.APIKey(lookUp), refunds)).Route(planlimit.Cost(5))(next)
	}}
	httpratePeer = stacked("httprate", func(_ *scope, r rule) func(http.Handler) http.Handler {
		return httprate.LimitBy(r.n, r.period, r.keyFunc())
	})
	throttledPeer = stacked("throttled", func(_ *scope, r rule) func(http.Handler) http.Handler {
		quota := throttled.RateQuota{MaxRate: throttled.PerDuration(r.n, r.period), MaxBurst: r.n - 1}
		gcra := must(throttled.NewGCRARateLimiterCtx(must(memstore.NewCtx(0)), quota))
		return (&throttled.HTTPRateLimiterCtx{RateLimiter: gcra, VaryBy: &throttled.VaryBy{Custom: r.counted()}}).RateLimit
	})
	sethvargoPeer = stacked("go-limiter", func(s *scope, r rule) func(http.Handler) http.Handler {
		store := must(memorystore.New(&memorystore.Config{Tokens: uint64(r.n), Interval: r.period}))
		s.Cleanup(func() { check(store.Close(context.Background())) })
		return must(httplimit.NewMiddleware(store, r.keyFunc())).Handle
	})
	ululePeer = stacked("ulule", func(_ *scope, r rule) func(http.Handler) http.Handler {
		limiter := ulule.New(ululememory.NewStore(), ulule.Rate{Period: r.period, Limit: int64(r.n)})
		return ululehttp.NewMiddleware(limiter, ululehttp.WithKeyGetter(r.counted())).Handler
	})
)

// contenders returns planlimit and then its peers.
func contenders() []contender {
	if *alone {
		return []contender{ours}
	}
	return []contender{ours, httpratePeer, throttledPeer, sethvargoPeer, ululePeer}
}

func columns(first string, last ...string) []string {
	names := []string{first}
	for _, c := range contenders() {
		names = append(names, c.name)
	}
	return append(names, last...)
}
