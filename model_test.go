package planlimit_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// A modelLimit is a limit written the slow and obvious way: it keeps every
// admission, and adds them up for each question.
type modelLimit struct {
	period          string        // "Day", "Month", or empty for a rolling limit
	window          time.Duration // of a rolling limit
	included, extra int64         // extra is the cap on overage
	byCost, perKey  bool
	admissions      []admission
}

type admission struct {
	key    string
	amount int64
	expiry time.Time
}

func (m *modelLimit) limit() planlimit.Limit {
	l := planlimit.PerWindow(m.included, m.window)
	switch m.period {
	case "Day":
		l = planlimit.PerDay(m.included).WithOverageCap(m.extra)
	case "Month":
		l = planlimit.PerMonth(m.included).WithOverageCap(m.extra)
	}
	if m.byCost {
		l = l.CountCost()
	}
	if m.perKey {
		l = l.PerKey()
	}
	return l
}

func (m *modelLimit) amount(cost int64) int64 {
	if m.byCost {
		return cost
	}
	return 1
}

// expiry returns when a call made at now stops counting.
func (m *modelLimit) expiry(now time.Time) time.Time {
	switch year, month, day := now.Date(); m.period {
	case "Day":
		return time.Date(year, month, day+1, 0, 0, 0, 0, time.UTC)
	case "Month":
		return time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC)
	}
	return now.Add(m.window)
}

func (m *modelLimit) used(key string, now time.Time) (sum int64) {
	for _, a := range m.admissions {
		if a.expiry.After(now) && (!m.perKey || a.key == key) {
			sum += a.amount
		}
	}
	return sum
}

func (m *modelLimit) left(key string, now time.Time) int64 {
	return m.included + m.extra - m.used(key, now)
}

// frees returns the first time at which amount is left.
func (m *modelLimit) frees(key string, now time.Time, amount int64) time.Time {
	if m.period != "" {
		return m.expiry(now)
	}
	for _, a := range m.admissions {
		if a.expiry.After(now) && m.left(key, a.expiry) >= amount {
			return a.expiry
		}
	}
	return now
}

// A model is a plan, in order of growing period.
type model []*modelLimit

func (plan model) respond(key string, cost int64, now time.Time) (status int, headers fields) {
	var shown *modelLimit
	var reset time.Time
	for _, m := range plan {
		if m.left(key, now) < m.amount(cost) {
			if at := m.frees(key, now, m.amount(cost)); !at.Before(reset) {
				shown, reset = m, at
			}
		}
	}
	status, headers = http.StatusOK, fields{}
	if shown != nil {
		status = map[string]int{"": 429, "Day": 429, "Month": 403}[shown.period]
		headers["Retry-After"] = fmt.Sprint(int64(math.Ceil(reset.Sub(now).Seconds())))
	} else {
		for _, m := range plan {
			m.admissions = append(m.admissions, admission{key, m.amount(cost), m.expiry(now)})
			left := m.left(key, now)
			at := m.frees(key, now, left+1)
			if shown == nil || cmp.Or(cmp.Compare(left, shown.left(key, now)), reset.Compare(at)) < 0 {
				shown, reset = m, at
			}
		}
	}
	headers["Limit"] = fmt.Sprint(shown.included + shown.extra)
	headers["Remaining"] = fmt.Sprint(shown.left(key, now))
	headers["Reset"] = unixText(reset.Add(time.Second - 1))
	for _, m := range plan {
		if used := m.used(key, now); m.period != "" {
			headers["Limit-"+m.period] = fmt.Sprint(m.included)
			headers["Remaining-"+m.period] = fmt.Sprint(max(0, m.included-used))
			if used*5 >= m.included*4 {
				headers["Warning"] = "true"
			}
		}
	}
	return status, headers
}

func TestResponsesMatchABruteForceModel(t *testing.T) {
	const highestCost = 3
	pauses := []time.Duration{1, 1, time.Millisecond, time.Second, time.Second, 5 * time.Second, time.Minute, 20 * time.Hour}
	statuses := tally{}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		coin := func() bool { return random.IntN(2) == 0 }
		plan := model{
			{window: time.Second, included: 1 + random.Int64N(5), perKey: coin()},
			{window: time.Minute, included: highestCost + random.Int64N(20), byCost: coin(), perKey: coin()},
			{period: "Day", included: highestCost + random.Int64N(30), extra: random.Int64N(2) * 4, byCost: true, perKey: coin()},
			{period: "Month", included: highestCost + random.Int64N(150), extra: random.Int64N(2) * 9, byCost: true},
		}
		var all limits
		for _, m := range plan {
			all = append(all, m.limit())
		}
		g := newRig(t, onePlan(all...))
		g.clock.set(monthEnd.Add(-5 * 24 * time.Hour))
		var cost int64 = 1
		priced := seed%2 == 0
		if priced {
			g.handler = g.Route(planlimit.CostFunc(func(*http.Request) int64 { return cost }))(answerOK)
		}

		r := requestWith()
		for step := range 300 {
			g.clock.advance(time.Duration(random.Int64N(int64(pauses[random.IntN(len(pauses))]))))
			g.caller.Key = strconv.Itoa(random.IntN(2))
			if priced {
				cost = random.Int64N(highestCost + 1)
			}
			status, headers := plan.respond(g.caller.Key, cost, g.clock.now())
			w := g.send(r)
			require.Equal(t, status, w.Code, "seed %d, step %d", seed, step)
			require.Equal(t, headers, limitFields(w), "seed %d, step %d", seed, step)
			statuses[status]++
		}
	}
	for _, status := range []int{200, 403, 429} {
		assert.Greater(t, statuses[status], 500, "the run must exercise status %d", status)
	}
}

// A limiter reuses memory from one request to the next. So its answers must be those
// of limiters that each serve one request.
func TestNothingOfOneCallerReachesTheNext(t *testing.T) {
	month := planlimit.PerMonth(60).WithOverageCap(10)
	plans := planlimit.Plans{
		"plain":    {Limits: limits{planlimit.PerMinute(9).PerKey(), planlimit.PerDay(30).Keep(time.Hour), month}},
		"labelled": {Limits: limits{planlimit.PerMonth(30).Per("project"), month, planlimit.PerDay(40).Of("usd")}},
		"shared":   {Limits: limits{planlimit.PerMinute(2).Shared().Named("all"), month}},
		"slots":    {Limits: limits{planlimit.Concurrent(1).PerKey(), planlimit.PerMonth(2).WithOverage()}},
		"closed":   {Limits: limits{planlimit.PerMonth(0)}},
	}
	names := slices.Sorted(maps.Keys(plans))
	mounts := []func(*rig) http.Handler{
		func(g *rig) http.Handler { return g.Handler(answerOK) },
		func(g *rig) http.Handler { return g.Route(planlimit.Cost(3), planlimit.Use("usd", 2))(answerOK) },
		func(g *rig) http.Handler { return g.Route(planlimit.Cost(2))(settlingAll(t, amounts{"usd": 3})) },
		func(g *rig) http.Handler { return g.Handler(g.Route(planlimit.Reserve("usd", 1))(settling(t, 4))) },
	}
	for seed := range uint64(8) {
		random, twin := rand.New(rand.NewPCG(seed, 3)), planlimit.NewMemoryStore()
		sometimes := func() bool { return random.IntN(5) == 0 }
		g := newRig(t, plans)
		clock := planlimit.WithClock(g.clock.now)
		var handlers []http.Handler
		for _, mount := range mounts[:1+seed%4] {
			handlers = append(handlers, mount(g))
		}
		for step := range 400 {
			if sometimes() {
				g.clock.advance(time.Duration(random.Int64N(1<<random.IntN(19))) * time.Second)
			}
			if sometimes() || step == 0 {
				g.caller.Plan = names[random.IntN(len(names))]
			}
			c := planlimit.Caller{Account: strconv.Itoa(random.IntN(4)), Plan: g.caller.Plan}
			if sometimes() {
				c.Key = strconv.Itoa(random.IntN(2))
			}
			if sometimes() {
				c.BillingAnchor = noon.AddDate(0, 0, random.IntN(9)-3)
			} else if sometimes() {
				c.Account, c.Anonymous = "anonymous", true
			}
			if sometimes() {
				c.Overrides = []planlimit.Override{{Limit: "month", Max: random.Int64N(3) * 50}}
			}
			if sometimes() {
				c.Grants = []planlimit.Grant{{ID: "a", Limit: "month", Amount: 20}}
			}
			if sometimes() {
				c.Labels = fields{"project": "x"}
			}
			fresh, i := newRigOn(t, twin, plans, clock), random.IntN(len(handlers))
			g.caller, g.handler, fresh.caller, fresh.handler = c, handlers[i], c, mounts[i](fresh)
			want, got := fresh.get(), g.get()
			require.Equal(t, fmt.Sprint(want.Code, limitFields(want)), fmt.Sprint(got.Code, limitFields(got)), "seed %d, step %d", seed, step)
			if step%50 == 49 {
				require.ElementsMatch(t, fresh.statements(planlimit.StatementQuery{}), g.statements(planlimit.StatementQuery{}), "seed %d, step %d", seed, step)
			}
		}
	}
}
