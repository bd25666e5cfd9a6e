package planlimit_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

func TestBadPlans(t *testing.T) {
	day, hour := planlimit.PerDay(1), planlimit.PerHour(1)
	oneName := func(a, b planlimit.Limit) planlimit.Plans {
		return planlimit.Plans{"a": {Limits: limits{a.Named("calls")}}, "b": {Limits: limits{b.Named("calls")}}}
	}
	tests := []struct {
		plans planlimit.Plans
		want  string
	}{
		{nil, "there are no plans: pass DefaultPlans()"},
		{onePlan(), `plan "pro": it has no limits`},
		{onePlan(planlimit.Limit{}), "it is the zero Limit"},
		{onePlan(planlimit.PerDay(-1)), `plan "pro": limit "day": the amount is -1: use from 0 to 2^53, or Unlimited`},
		{onePlan(planlimit.PerDay(1<<53 + 1)), `limit "day": the amount is 9007199254740993`},
		{onePlan(planlimit.PerDay(1).WithOverageCap(-1)), `limit "day": the overage cap is -1`},
		{onePlan(planlimit.PerDay(1), planlimit.PerDay(2).PerKey()), `limit "day": it appears twice`},
		{onePlan(planlimit.PerWindow(1, time.Millisecond-1)), "use from 1ms to 366 days"},
		{onePlan(planlimit.PerWindow(1, 367*24*time.Hour)), "use from 1ms to 366 days"},
		{onePlan(planlimit.PerSecond(1).WithOverage()), `limit "second": a rolling limit cannot have overage`},
		{onePlan(planlimit.PerSecond(1).Keep(time.Hour)), `limit "second": a rolling limit has no periods to keep`},
		{onePlan(planlimit.PerDay(1).Keep(-1)), "use from 0 to 100 years"},
		{onePlan(planlimit.PerDay(1).Named(`a"b`)), "bad name"},
		{onePlan(planlimit.PerDay(1).On("a b")), `bad group "a b"`},
		{onePlan(planlimit.PerDay(1).Named("batch")), "overrides use that name"},
		{planlimit.Plans{"pro": {MaxBatch: -1, Limits: limits{planlimit.PerDay(1)}}}, `plan "pro": MaxBatch is -1`},

		{oneName(day, hour), `plan "b": limit "calls": it is per hour here but per day in plan "a"`},
		{oneName(hour, planlimit.Concurrent(1)), `it is per concurrent here but per hour in plan "a"`},
		{oneName(day, day.PerKey()), `plan "b": limit "calls": it counts cost of each key here but cost in plan "a": tell them apart with Named`},
		{oneName(hour, hour.CountCost()), `it counts cost here but calls in plan "a"`},
		{oneName(day.Of("rows"), day.Of("tokens")), `it counts tokens here but rows in plan "a"`},
		{oneName(day, day.Per("project")), `it counts cost for each project here but cost in plan "a"`},
		{oneName(hour, hour.Shared()), `it counts calls of all accounts here but calls in plan "a"`},

		{onePlan(day.Of("input tokens")), `bad meter "input tokens"`},
		{onePlan(day.Of("Month")), `the meter "Month" would take the headers of "month"`},
		{onePlan(day.Of("grants_left")), `the meter "grants_left" would take the headers of "grants"`},
		{onePlan(day.Of("in_tokens"), hour.Of("In-Tokens")), `the meters "In-Tokens" and "in_tokens" would have the same headers`},
		{onePlan(day.Of("cents").Unit("USD", 2), hour.Of("cents").Unit("EUR", 2)), `limit "cents-hour": it gives the meter "cents" another unit than the limit "cents-day"`},
		{onePlan(day.Unit("USD", 16)), "the unit has 16 decimals"},
		{onePlan(day.Unit("US\nD", 2)), "without control characters"},
		{onePlan(day.Per("a/b")), `bad label "a/b"`},
		{onePlan(day.Shared()), "only a rolling or concurrency limit can be shared"},
		{onePlan(hour.Shared().PerKey()), "and not per key"},
		{onePlan(planlimit.Concurrent(1).Of("rows")), `limit "rows-concurrent": a concurrency limit counts requests`},
		{onePlan(planlimit.Concurrent(1).CountCost()), "a concurrency limit counts requests"},
		{onePlan(planlimit.Concurrent(1).WithOverage()), "a concurrency limit counts requests"},
		{onePlan(planlimit.Concurrent(1).Keep(time.Hour)), "a concurrency limit counts requests"},
	}
	for _, tt := range tests {
		_, err := planlimit.New(planlimit.NewMemoryStore(), tt.plans, always(acme))
		if assert.ErrorContains(t, err, tt.want) {
			assert.PanicsWithError(t, err.Error(), func() { planlimit.Middleware(planlimit.NewMemoryStore(), tt.plans, always(acme)) })
		}
	}
}

func TestBadArguments(t *testing.T) {
	plans := planlimit.DefaultPlans()
	for _, store := range []planlimit.Store{nil, (*planlimit.MemoryStore)(nil), new(planlimit.MemoryStore)} {
		_, err := planlimit.New(store, plans, always(acme))
		assert.ErrorContains(t, err, "pass NewMemoryStore()")
	}
	worker, err := planlimit.New(planlimit.NewMemoryStore(), plans, nil)
	require.NoError(t, err, "a limiter that serves no HTTP identifies nobody")
	for _, mount := range []func(){
		func() { worker.Handler(answerOK) }, func() { worker.Route() }, func() { worker.UsageHandler() },
		func() { planlimit.Middleware(planlimit.NewMemoryStore(), plans, nil) },
	} {
		assert.PanicsWithError(t, "planlimit: the identify function is nil: to serve HTTP, pass APIKey(lookup), ByAddress or your own", mount)
	}

	for want, opt := range map[string]planlimit.Option{
		`WithName("a:b")`:           planlimit.WithName("a:b"),
		"WithShadow needs WithName": planlimit.WithShadow(),
		"WithClock":                 planlimit.WithClock(nil),
		"WithZone":                  planlimit.WithZone(nil),
		"WithStoreTimeout(0s)":      planlimit.WithStoreTimeout(0),
		"WithWarningAt(0)":          planlimit.WithWarningAt(0),
		"WithWarningAt(101)":        planlimit.WithWarningAt(101),
		"WithSkip":                  planlimit.WithSkip(nil),
		"WithRefunds":               planlimit.WithRefunds(nil),
		"WithFormat":                planlimit.WithFormat(nil),
		"WithHeaders":               planlimit.WithHeaders(4),
		"WithRequestID":             planlimit.WithRequestID(nil),
		"WithBodyMemory(0)":         planlimit.WithBodyMemory(0),
		"WithLogger":                planlimit.WithLogger(nil),
	} {
		_, err := planlimit.New(planlimit.NewMemoryStore(), plans, always(acme), opt)
		assert.ErrorContains(t, err, want)
	}

	for name, call := range map[string]func(){
		"APIKey":          func() { planlimit.APIKey(nil) },
		"ByKeyFunc":       func() { planlimit.ByKeyFunc("pro", nil) },
		"ByAddress":       func() { planlimit.ByAddress("pro", nil) },
		"WithGuard":       func() { planlimit.WithGuard(5, time.Minute, nil) },
		"WithMaxAccounts": func() { planlimit.WithMaxAccounts(0) },
		"CostFunc":        func() { planlimit.CostFunc(nil) },
		"Batch":           func() { planlimit.Batch(nil) },
		"MaxBody":         func() { planlimit.MaxBody(0) },
		"JSONArray":       func() { planlimit.JSONArray("a,b") },
	} {
		assert.Panics(t, call, name)
	}
}

func TestLimitNames(t *testing.T) {
	for want, limit := range map[string]planlimit.Limit{
		"second":      planlimit.PerWindow(1, time.Second),
		"minute":      planlimit.PerMinute(1),
		"hour":        planlimit.PerHour(1),
		"day":         planlimit.PerDay(1),
		"month":       planlimit.PerMonth(1),
		"500ms":       planlimit.PerWindow(1, 500*time.Millisecond),
		"1m30s":       planlimit.PerWindow(1, 90*time.Second),
		"10m":         planlimit.PerWindow(1, 10*time.Minute),
		"24h":         planlimit.PerWindow(1, 24*time.Hour),
		"bulk-second": planlimit.PerSecond(1).On("bulk"),
		"tokens":      planlimit.PerMonth(1).On("chat").Named("tokens"),
		"concurrent":  planlimit.Concurrent(1),

		"input_tokens-minute":       planlimit.PerMinute(1).Of("input_tokens"),
		"chat-project-tokens-month": planlimit.PerMonth(1).Of("tokens").Per("project").On("chat"),
	} {
		usage, err := newRig(t, onePlan(limit)).Usage(t.Context(), acme)
		require.NoError(t, err)
		assert.Equal(t, want, usage[0].Limit)
	}
}

func TestSharedLimitMakesWayForAnotherOfItsName(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerHour(1).Shared(), planlimit.PerHour(5)))
	g.spend(1)
	d, err := g.Decide(t.Context(), acme)
	require.NoError(t, err)
	assert.Equal(t, "shared-hour", d.Limit)
	g.assertUsed("hour", 1, 0)
}

func TestUsageCarriesOverToAnotherPlan(t *testing.T) {
	g := newRig(t, planlimit.DefaultPlans())
	g.caller.Plan = "growth"
	g.spend(5_000)
	g.caller.Plan = "free"
	w := g.get()
	assertRefusal(t, w, 403, planlimit.CodeQuotaExceeded)
	assert.Equal(t, "0", w.Header().Get("X-RateLimit-Remaining"))
	g.assertUsed("month", 5_000, 0)

	g.caller.Plan = "growth"
	g.spend(94_995)
	g.burst(10)
	g.assertUsed("month", 100_005, 5)
	g.caller.Plan = "enterprise"
	g.burst(10)
	g.assertUsed("month", 100_015, 5)
}

func TestSetPlans(t *testing.T) {
	bulk := planlimit.PerSecond(1).On("bulk")
	plans := onePlan(planlimit.PerMonth(2), bulk)
	g := newRig(t, plans)
	g.Route(planlimit.Group("bulk"))
	plans["pro"].Limits[0] = planlimit.PerMonth(5)
	assert.Equal(t, tally{200: 2, 403: 1}, g.burst(3), "the limiter has its own copy")

	require.NoError(t, g.SetPlans(plans))
	assert.Equal(t, tally{200: 3, 403: 1}, g.burst(4))

	assert.ErrorContains(t, g.SetPlans(nil), "there are no plans")
	assert.ErrorContains(t, g.SetPlans(onePlan(planlimit.PerMonth(9))), `the group "bulk"`)
	assert.EqualValues(t, 5, g.usage("month").Max, "after an error the old table stays")
}

func TestSetPlansWhileServing(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(1_000)))
	g.handler = g.Handler(g.Route(planlimit.Cost(3))(answerOK))
	inParallel(100, func(i int) {
		assert.NoError(t, g.SetPlans(onePlan(planlimit.PerMonth(int64(1_000+i)))))
		assert.Equal(t, http.StatusOK, g.get().Code)
	})
	g.assertUsed("month", 300, 0)
}
