package planlimit_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// A usagePageRig is a limiter whose caller and time a test sets.
type usagePageRig struct {
	t         *testing.T
	limiter   *planlimit.Limiter
	handler   http.Handler
	caller    planlimit.Caller
	err       error // of identifying
	now       time.Time
	mu        sync.Mutex // for decisions, as holds that are left open end together with the test
	decisions []planlimit.Decision
	log       strings.Builder
}

func usagePageOver(t *testing.T, store planlimit.Store, plans planlimit.Plans, opts ...planlimit.Option) *usagePageRig {
	t.Helper()
	rig := &usagePageRig{
		t: t, caller: planlimit.Caller{Account: "acme", Key: "sk-secret", Plan: "growth"},
		now: time.Date(2026, time.March, 10, 12, 0, 0, 0, time.UTC),
	}
	opts = append(opts,
		planlimit.WithClock(func() time.Time { return rig.now }),
		planlimit.WithLogger(slog.New(slog.NewTextHandler(&rig.log, nil))),
		planlimit.WithObserver(planlimit.Observer{Decision: func(_ context.Context, d planlimit.Decision) {
			rig.mu.Lock()
			defer rig.mu.Unlock()
			rig.decisions = append(rig.decisions, d)
		}}))
	limiter, err := planlimit.New(store, plans, func(*http.Request) (planlimit.Caller, error) { return rig.caller, rig.err }, opts...)
	require.NoError(t, err)
	rig.limiter, rig.handler = limiter, limiter.UsageHandler()
	return rig
}

func usagePagePlan(limits ...planlimit.Limit) planlimit.Plans {
	return planlimit.Plans{"growth": {Limits: limits}}
}

func usagePageOf(t *testing.T, limits ...planlimit.Limit) *usagePageRig {
	t.Helper()
	return usagePageOver(t, planlimit.NewMemoryStore(), usagePagePlan(limits...))
}

func (rig *usagePageRig) spend(cost int64, opts ...planlimit.RouteOption) {
	rig.t.Helper()
	d, err := rig.limiter.Decide(rig.t.Context(), rig.caller, append(opts, planlimit.Cost(cost))...)
	require.NoError(rig.t, err)
	require.True(rig.t, d.Allowed)
	rig.decisions = nil
}

func (rig *usagePageRig) do(method string, accept ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/usage", nil)
	r.Header["Accept"] = accept
	rig.handler.ServeHTTP(w, r)
	return w
}

func (rig *usagePageRig) get(accept ...string) *httptest.ResponseRecorder {
	return rig.do(http.MethodGet, accept...)
}

// field returns one field of the JSON.
func (rig *usagePageRig) field(name string) string {
	rig.t.Helper()
	w := rig.get()
	require.Equal(rig.t, http.StatusOK, w.Code)
	var fields map[string]json.RawMessage
	require.NoError(rig.t, json.Unmarshal(w.Body.Bytes(), &fields))
	return string(fields[name])
}

// text returns the words of the page, without its markup.
func (rig *usagePageRig) text() string {
	rig.t.Helper()
	w := rig.get("text/html")
	require.Equal(rig.t, http.StatusOK, w.Code)
	return usagePageWords(w)
}

func usagePageWords(w *httptest.ResponseRecorder) string {
	_, body, _ := strings.Cut(w.Body.String(), "<body>")
	body = regexp.MustCompile(`</?(b|bdi|time)\b[^>]*>`).ReplaceAllString(body, "")
	return strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(body, " ")), " ")
}

func TestUsageHandlerJSON(t *testing.T) {
	rig := usagePageOver(t, planlimit.NewMemoryStore(), usagePagePlan(
		planlimit.PerWindow(10, 1500*time.Millisecond).PerKey().On("bulk"),
		planlimit.PerDay(planlimit.Unlimited).Keep(24*time.Hour),
		planlimit.PerMonth(100).WithOverage(),
	), planlimit.WithZone(time.FixedZone("JST", 9*60*60)))
	rig.caller.Overrides = []planlimit.Override{{Limit: "month", Max: 150, Until: rig.now.Add(time.Hour)}}
	rig.spend(170, planlimit.Group("bulk"))

	assert.JSONEq(t, `{
		"account": "acme", "plan": "growth", "as_of": "2026-03-10T21:00:00+09:00", "max_batch": 10000,
		"limits": [
			{"name": "bulk-1.5s", "period": "rolling", "window_seconds": 1.5, "group": "bulk", "per_key": true,
			 "max": 10, "max_overage": 0, "used": 1, "overage": 0, "remaining": 9, "warning": false,
			 "resets_at": "2026-03-10T21:00:01.5+09:00"},
			{"name": "day", "period": "day", "per_key": false,
			 "max": null, "max_overage": 0, "used": 170, "overage": 0, "remaining": null, "warning": false,
			 "starts_at": "2026-03-10T00:00:00+09:00", "resets_at": "2026-03-11T00:00:00+09:00"},
			{"name": "month", "period": "month", "per_key": false,
			 "max": 150, "max_overage": null, "used": 170, "overage": 20, "remaining": 0, "warning": true,
			 "starts_at": "2026-03-01T00:00:00+09:00", "resets_at": "2026-04-01T00:00:00+09:00"}
		],
		"overrides": [{"limit": "month", "max": 150, "plan_max": 100, "until": "2026-03-10T22:00:00+09:00"}],
		"history": {"limit": "day", "per_key": false, "days": [
			{"date": "2026-03-09", "used": 0, "overage": 0},
			{"date": "2026-03-10", "used": 170, "overage": 0}
		]}
	}`, rig.get().Body.String())
}

func TestUsageHandlerListsOverridesInForce(t *testing.T) {
	past, future := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		name      string
		overrides []planlimit.Override
		want      string
	}{
		{"ended", []planlimit.Override{{Limit: "month", Max: 5, Until: past}}, `[]`},
		{"not begun", []planlimit.Override{{Limit: "month", Max: 5, From: future}}, `[]`},
		{"of another plan", []planlimit.Override{{Limit: "day", Max: 5}}, `[]`},
		{"the last wins", []planlimit.Override{{Limit: "month", Max: 5}, {Limit: "month", Max: 6}}, `[{"limit":"month","max":6,"plan_max":1000}]`},
		{"unlimited", []planlimit.Override{{Limit: "month", Max: planlimit.Unlimited}}, `[{"limit":"month","max":null,"plan_max":1000}]`},
		{"batch", []planlimit.Override{{Limit: "batch", Max: 5}}, `[{"limit":"batch","max":5,"plan_max":10000}]`},
		{"past the year 9999", []planlimit.Override{{Limit: "month", Max: 5, Until: future.AddDate(9000, 0, 0)}}, `[{"limit":"month","max":5,"plan_max":1000}]`},
	} {
		t.Run(test.name, func(t *testing.T) {
			plans := usagePagePlan(planlimit.PerMonth(1000))
			plans["other"] = planlimit.Plan{Limits: []planlimit.Limit{planlimit.PerDay(1)}}
			rig := usagePageOver(t, planlimit.NewMemoryStore(), plans, planlimit.WithZone(time.FixedZone("", -3600)))
			rig.caller.Overrides = test.overrides
			assert.JSONEq(t, test.want, rig.field("overrides"))
		})
	}
}

func TestUsageHandlerHistory(t *testing.T) {
	const day = 24 * time.Hour
	daily := planlimit.PerDay(planlimit.Unlimited)
	newYork, err := time.LoadLocation("America/New_York") // 8 March 2026 has 23 hours
	require.NoError(t, err)
	for _, test := range []struct {
		name      string
		limits    []planlimit.Limit
		anonymous bool
		want      []int64
	}{
		{"idle days are zero", []planlimit.Limit{daily.Keep(4 * day)}, false, []int64{0, 105, 0, 0, 7}},
		{"forgotten days are left out", []planlimit.Limit{daily.Keep(2 * day)}, false, []int64{0, 0, 7}},
		{"thirty days at most", []planlimit.Limit{daily.Keep(90 * day)}, false, append(make([]int64, 26), 105, 0, 0, 7)},
		{"per key", []planlimit.Limit{daily.Keep(3 * day).PerKey()}, false, []int64{5, 0, 0, 7}},
		{"all routes before a group", []planlimit.Limit{daily.Keep(day).On("bulk"), daily.Keep(day)}, false, []int64{0, 7}},
		{"a group for want of another", []planlimit.Limit{daily.Keep(day).On("bulk"), daily}, false, []int64{0, 0}},
		{"days are not kept", []planlimit.Limit{daily}, false, nil},
		{"no daily quota", []planlimit.Limit{planlimit.PerMonth(planlimit.Unlimited)}, false, nil},
		{"anonymous", []planlimit.Limit{daily.Keep(4 * day)}, true, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			rig := usagePageOver(t, planlimit.NewMemoryStore(), usagePagePlan(test.limits...), planlimit.WithZone(newYork))
			rig.now = rig.now.Add(-3 * day)
			rig.caller = planlimit.Caller{Account: "another", Key: "mine", Plan: "growth", Anonymous: test.anonymous}
			rig.spend(9000)
			rig.caller.Account, rig.caller.Key = "acme", "a colleague's"
			rig.spend(100)
			rig.caller.Key = "mine"
			rig.spend(5)
			rig.now = rig.now.Add(3 * day)
			rig.spend(7)

			var history struct {
				Days []struct {
					Date string
					Used int64
				}
			}
			require.NoError(t, json.Unmarshal([]byte(rig.field("history")), &history))
			var used []int64
			for i, d := range history.Days {
				assert.Equal(t, rig.now.AddDate(0, 0, i+1-len(history.Days)).Format(time.DateOnly), d.Date)
				used = append(used, d.Used)
			}
			assert.Equal(t, test.want, used)
			assert.Equal(t, test.want != nil, strings.Contains(rig.text(), "Recent days"))
		})
	}
}

func TestUsageHandlerPage(t *testing.T) {
	const resets = " Resets in 22 days, on 1 Apr 2026, 00:00 UTC"
	month := planlimit.PerMonth(10_000)
	for _, test := range []struct {
		name  string
		limit planlimit.Limit
		spent int64
		want  string
	}{
		{"some used", month, 1234, "Monthly quota 12% used 1,234 of 10,000 8,766 left" + resets},
		{"nearly used up", month, 9999, "Nearly used up 9,999 of 10,000 1 left"},
		{"used up", month, 10_000, "Used up 10,000 of 10,000" + resets},
		{"overage is next", month.WithOverage(), 10_000, "Overage is next 10,000 of 10,000 0 overage"},
		{"overage", month.WithOverage(), 11_500, "In overage 11,500 of 10,000 1,500 overage" + resets},
		{"overage at its cap", month.WithOverageCap(2000), 12_000, "Used up 12,000 of 10,000 2,000 overage of at most 2,000"},
		{"pay as you go", planlimit.PerMonth(0).WithOverage(), 3, "Pay as you go 3 used 3 overage"},
		{"a limit of 0", planlimit.PerMonth(0), 0, "Not included 0 used"},
		{"the largest amount", planlimit.PerMonth(1 << 53), 1 << 52, "50% used 4,503,599,627,370,496 of 9,007,199,254,740,992"},
		{"unlimited", planlimit.PerDay(planlimit.Unlimited), 1e6, "Daily use Unlimited 1,000,000 used Resets in 12 hours"},
		{"named", month.Named("tokens").On("chat"), 0, "Monthly quota for chat calls tokens 0% used 0 of 10,000"},
		{"rolling, idle", planlimit.PerSecond(5).PerKey(), 0, "Calls per second with this key 0% used 0 of 5 5 left Rolling window"},
		{"rolling, full", planlimit.PerWindow(1, 15*time.Minute), 1, "Calls per 15 minutes At the limit 1 of 1 Starts to free up in 15 minutes"},
		{"under a second", planlimit.PerWindow(2, 250*time.Millisecond), 1, "Calls per 250ms 50% used 1 of 2 1 left Starts to free up in 1 second"},
		{"chart", planlimit.PerDay(1000).WithOverage().Keep(24 * time.Hour), 1100, "1,100 used in 2 days 100 overage 2,000 1,000 0"},
	} {
		t.Run(test.name, func(t *testing.T) {
			rig := usagePageOf(t, test.limit)
			if test.spent > 0 {
				rig.spend(test.spent)
			}
			assert.Contains(t, rig.text(), test.want)
		})
	}

	t.Run("override", func(t *testing.T) {
		rig := usagePageOver(t, planlimit.NewMemoryStore(), usagePagePlan(month), planlimit.WithZone(time.FixedZone("JST", 9*60*60)))
		rig.caller.Overrides = []planlimit.Override{{Limit: "month", Max: 25_000, Until: rig.now.Add(time.Hour)}, {Limit: "batch", Max: planlimit.Unlimited}}
		assert.Contains(t, rig.text(), "Monthly quota: 25,000 in place of 10,000 Until 10 Mar 2026, 22:00 JST "+
			"Records in a batch: unlimited in place of 10,000 No end date")
	})
}

func TestUsageHandlerNotices(t *testing.T) {
	type limits = []planlimit.Limit
	now := time.Date(2026, time.March, 10, 12, 0, 0, 0, time.UTC)
	const april, tomorrow = " until 1 Apr 2026, 00:00 UTC. ", " until 11 Mar 2026, 00:00 UTC. "
	month, day, prepaid := planlimit.PerMonth(1000), planlimit.PerDay(1000), planlimit.PerMonth(0)
	credit := planlimit.Grant{ID: "paid", Limit: "month", Amount: 1000}
	for _, test := range []struct {
		name      string
		limits    limits
		spent     int64
		grants    []planlimit.Grant
		overrides []planlimit.Override
		want      string
	}{
		{name: "all is well", limits: limits{month, day}, spent: 799},
		{name: "near", limits: limits{month}, spent: 995, want: "Your monthly quota is nearly used up. You have 5 left."},
		{name: "near overage", limits: limits{month.WithOverage()}, spent: 995, want: "Your monthly quota is nearly used up. You have 5 left before overage."},
		{
			name: "in overage", limits: limits{month.WithOverageCap(50)}, spent: 1020,
			want: "You are past your monthly quota. Calls are still served, and count as overage: 20 of at most 50.",
		},
		{name: "the month", limits: limits{planlimit.PerDay(1001), month}, spent: 1000, want: "Your calls are refused" + april + "The monthly quota is used up."},
		{name: "the day", limits: limits{day, planlimit.PerMonth(9000)}, spent: 1000, want: "Your calls are refused" + tomorrow + "The daily quota is used up."},
		{name: "both", limits: limits{day, month}, spent: 1000, want: "Your calls are refused" + april + "The monthly quota is used up."},
		{name: "two alike", limits: limits{month, month.Named("twin")}, spent: 1000, want: "Your calls are refused" + april + "The monthly quota is used up."},
		{
			name: "a group", limits: limits{month.On("bulk").PerKey()}, spent: 1000,
			want: "Your bulk calls with this key are refused" + april + "The monthly quota is used up.",
		},
		{
			name: "a meter and a label", limits: limits{month.Of("input_tokens").Per("project")}, spent: 1000,
			want: "Your calls that use input tokens for project “lab” are refused" + april + "The monthly quota of input tokens is used up.",
		},
		{name: "a feature of other plans", limits: limits{prepaid.On("bulk"), month}},
		{name: "a grant is left", limits: limits{month}, grants: []planlimit.Grant{credit}, spent: 1000},
		{name: "little credit", limits: limits{prepaid}, grants: []planlimit.Grant{credit}, spent: 800, want: "Your credit is nearly used up. You have 200 left."},
		{
			name: "no credit", limits: limits{prepaid, day}, grants: []planlimit.Grant{credit}, spent: 1000,
			want: "Your calls are refused until you add credit. The credit is used up.",
		},
		{
			name: "expired credit", limits: limits{prepaid}, grants: []planlimit.Grant{{ID: "trial", Limit: "month", Amount: 5, Until: now}},
			want: "Your calls are refused until you add credit. The credit is used up.",
		},
		{
			name: "credit to come", limits: limits{prepaid}, grants: []planlimit.Grant{{ID: "next", Limit: "month", Amount: 5, From: now.Add(12 * time.Hour)}},
			want: "Your calls are refused" + tomorrow + "The credit is used up.",
		},
		{
			name: "an override that ends", limits: limits{month}, overrides: []planlimit.Override{{Limit: "month", Max: 10, Until: now.Add(12 * time.Hour)}}, spent: 10,
			want: "Your calls are refused" + tomorrow + "The monthly quota is used up.",
		},
		{
			name: "a raise that ends", limits: limits{month}, overrides: []planlimit.Override{{Limit: "month", Max: 2000, Until: now.Add(12 * time.Hour)}}, spent: 2000,
			want: "Your calls are refused" + april + "The monthly quota is used up.",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			plans := usagePagePlan(test.limits...)
			plans["other"] = planlimit.Plan{Limits: limits{day.On("bulk"), day.Of("input_tokens")}}
			rig := usagePageOver(t, planlimit.NewMemoryStore(), plans)
			rig.caller.Grants, rig.caller.Overrides, rig.caller.Labels = test.grants, test.overrides, map[string]string{"project": "lab"}
			if test.spent > 0 {
				rig.spend(test.spent, planlimit.Group("bulk"), planlimit.Use("input_tokens", test.spent))
			}
			_, rest, _ := strings.Cut(rig.text(), "Batch size 10,000")
			top, _, _ := strings.Cut(rest, "Quotas")
			assert.Equal(t, test.want, strings.TrimSpace(top))
		})
	}
}

func TestUsageHandlerPromisesNothingBesideAUsedUpMonth(t *testing.T) {
	rig := usagePageOf(t, planlimit.PerSecond(20), planlimit.PerDay(500), planlimit.PerMonth(5))
	rig.spend(4)
	assert.Contains(t, rig.get("text/html").Body.String(), `aria-valuetext="4 of 5: Nearly used up"`)
	rig.spend(1)
	text := rig.text()
	assert.Contains(t, text, "Daily quota Not available 5 of 500 Waits for the monthly quota, which is used up")
	assert.NotContains(t, text, "left")
	assert.NotContains(t, text, "hours")
}

func TestUsageHandlerUnits(t *testing.T) {
	for _, test := range []struct {
		limit planlimit.Limit
		used  int64
		want  string
	}{
		{planlimit.PerMonth(50_000_000).Unit("USD", 6), 12_500_000, "Monthly quota 25% used 12.50 of 50.00 USD 37.50 USD left"},
		{planlimit.PerMonth(5_000_000_000).Unit("USD", 6), 1_500, "0.0015 of 5,000.00 USD 4,999.9985 USD left"},
		{planlimit.PerMonth(1<<53).Unit("PB", 15), 1, "0.000000000000001 of 9.007199254740992 PB"},
		{planlimit.PerMonth(100).Unit("hours", 1), 15, "1.5 of 10.0 hours"},
		{planlimit.PerMinute(9000).Unit("credits", 0), 1000, "Credits per minute 11% used 1,000 of 9,000 credits"},
		{planlimit.PerMinute(9000), 1000, "Input tokens per minute 11% used 1,000 of 9,000 8,000 left"},
		{planlimit.PerDay(planlimit.Unlimited).Keep(time.Hour).Unit("EUR", 2), 1999, "19.99 EUR used today 20.00 10.00 0"},
	} {
		rig := usagePageOf(t, test.limit.Of("input_tokens"))
		rig.spend(1, planlimit.Use("input_tokens", test.used))
		assert.Contains(t, rig.text(), test.want)
	}

	rig := usagePageOf(t, planlimit.PerSecond(1000), planlimit.PerMonth(100).Of("stored").Unit("GB", 1), planlimit.PerMonth(100).Of("sent").Unit("GB", 1))
	rig.caller.Overrides = []planlimit.Override{{Limit: "second", Max: 5000}, {Limit: "sent-month", Max: 250}}
	assert.Contains(t, rig.text(), "Calls per second: 5,000 in place of 1,000 No end date Monthly quota of sent: 25.0 GB in place of 10.0 GB",
		"meters with the same unit are told apart")
}

func TestUsageHandlerKnowsHoldsAndGrants(t *testing.T) {
	rig := usagePageOf(t, planlimit.PerMonth(100).Of("cents").Unit("USD", 2).Per("project"), planlimit.Concurrent(3), planlimit.PerSecond(77).Shared())
	rig.caller.Labels = map[string]string{"project": "lab"}
	rig.caller.Grants = []planlimit.Grant{
		{ID: "private-paid", Limit: "project-cents-month", Amount: 500},
		{ID: "private-promotion", Limit: "project-cents-month", Amount: 200, Until: rig.now.Add(time.Hour)},
		{ID: "private-expired", Limit: "project-cents-month", Amount: 900, Until: rig.now},
	}
	done, err := rig.limiter.Decide(t.Context(), rig.caller, planlimit.Reserve("cents", 1))
	require.NoError(t, err)
	require.NoError(t, done.SettleAll(t.Context(), planlimit.Amounts{"cents": 150}))
	rig.spend(1, planlimit.Reserve("cents", 40))

	assert.JSONEq(t, `[
		{"name": "project-cents-month", "period": "month", "per_key": false, "meter": "cents",
		 "unit": {"name": "USD", "decimals": 2}, "label": {"name": "project", "value": "lab"},
		 "max": 100, "max_overage": 0, "used": 150, "overage": 0, "granted": 50, "grants_left": 650, "held": 40, "remaining": 610,
		 "warning": false, "starts_at": "2026-03-01T00:00:00Z", "resets_at": "2026-04-01T00:00:00Z"},
		{"name": "concurrent", "period": "concurrent", "per_key": false,
		 "max": 3, "max_overage": 0, "used": 1, "overage": 0, "remaining": 2, "warning": false}
	]`, rig.field("limits"))
	assert.JSONEq(t, `[
		{"limit": "project-cents-month", "amount": 200, "used": 50, "remaining": 150, "until": "2026-03-10T13:00:00Z"},
		{"limit": "project-cents-month", "amount": 500, "used": 0, "remaining": 500}
	]`, rig.field("grants"))
	assert.Contains(t, rig.text(), "Monthly quota for project “lab” 18% used 1.50 of 8.00 USD 6.10 USD left 0.40 USD reserved for work in progress "+
		"Resets in 22 days, on 1 Apr 2026, 00:00 UTC Credit: 1.50 of 2.00 USD left Expires 10 Mar 2026, 13:00 UTC Credit: 5.00 of 5.00 USD left Does not expire "+
		"Rate limits Calls at once 33% used 1 of 3 2 left")
	assert.NotContains(t, rig.get("text/html").Body.String(), "private")

	rig.spend(1, planlimit.Reserve("cents", 610))
	assert.Contains(t, rig.text(), "All reserved")
	assert.NotContains(t, rig.text(), "refused", "holds may end at any time")
}

func TestUsageHandlerPrepaid(t *testing.T) {
	rig := usagePageOf(t, planlimit.PerMonth(0).Unit("USD", 2))
	rig.caller.Grants = []planlimit.Grant{{ID: "paid", Limit: "month", Amount: 1000}}
	rig.spend(850)
	rig.now = rig.now.AddDate(0, 1, 0)
	rig.spend(25)
	text := rig.text()
	assert.Contains(t, text, "Credit Nearly used up 1.25 USD left 0.25 USD used this month 1.25 of 10.00 USD left Does not expire")
	assert.NotContains(t, text, "Resets")
}

func TestUsageHandlerBreakdown(t *testing.T) {
	rig := usagePageOf(t, planlimit.PerDay(planlimit.Unlimited).Per("user").Keep(24*time.Hour))
	rig.spend(1000, planlimit.Label("user", "yesterday's"))
	rig.now = rig.now.Add(24 * time.Hour)
	for i := range int64(21) {
		rig.spend(i+1, planlimit.Label("user", fmt.Sprint("<u", i+1, ">")))
	}
	rig.spend(30)

	var limits []struct {
		Breakdown struct {
			Used, More int
			Values     []struct {
				Value string
				Used  int
			}
		}
	}
	require.NoError(t, json.Unmarshal([]byte(rig.field("limits")), &limits))
	b := limits[0].Breakdown
	require.Len(t, b.Values, 20)
	assert.Equal(t, "261 2 [{ 30} {<u21> 21}]", fmt.Sprint(b.Used, b.More, b.Values[:2]))
	assert.Contains(t, rig.text(), "Daily use by user Unlimited 261 used Resets in 12 hours, on 12 Mar 2026, 00:00 UTC No user 30 &lt;u21&gt; 21")
	assert.Contains(t, rig.text(), "&lt;u3&gt; 3 And 2 more Recent days 1,261 used in 2 days")

	rig.caller.Labels = map[string]string{"user": "<u7>"}
	assert.Contains(t, rig.text(), "Daily use for user “&lt;u7&gt;” Unlimited 7 used")
	assert.Contains(t, rig.text(), "7 used in 2 days")
	assert.NotContains(t, rig.text()+rig.field("limits"), "u21", "a caller with a value of its own sees no other")
}

func TestUsageHandlerRefusesBrowsersWithAPage(t *testing.T) {
	for name, opts := range map[string][]planlimit.Option{
		"default": nil, "expand": {planlimit.WithFormat(planlimit.ExpandFormat)}, "problem": {planlimit.WithFormat(planlimit.ProblemFormat)},
	} {
		t.Run(name, func(t *testing.T) {
			rig := usagePageOver(t, planlimit.NewMemoryStore(), usagePagePlan(planlimit.PerMonth(1)), opts...)
			for range 60 {
				rig.get()
			}
			for _, test := range []struct {
				err    error
				status int
				want   string
			}{
				{nil, 429, "Please wait a moment Too many requests. Please slow down. Reload this page in 60 seconds."},
				{planlimit.ErrInvalidKey, 401, "Sign in to see your usage The API key is not valid."},
				{&planlimit.Refusal{Status: 402, Message: "Pay <i>now</i>."}, 402, "Your usage cannot be displayed Pay &lt;i&gt;now&lt;/i&gt;."},
				{errors.New("a secret cause"), 500, "Your usage cannot be displayed Something went wrong on our side."},
			} {
				rig.err = test.err
				w := rig.get("text/html")
				assert.Equal(t, test.status, w.Code)
				assert.Equal(t, "text/html; charset=utf-8", w.Header().Get("Content-Type"))
				assert.Equal(t, test.want+" If you ask for help, quote "+w.Header().Get("X-Request-Id"), usagePageWords(w))
				assert.True(t, json.Valid(rig.get().Body.Bytes()), "programs still get JSON")
			}
		})
	}

	t.Run("a format that serves browsers itself", func(t *testing.T) {
		toSignIn := func(w http.ResponseWriter, r *http.Request, _ planlimit.Refusal) {
			http.Redirect(w, r, "/sign-in", http.StatusSeeOther)
		}
		rig := usagePageOver(t, planlimit.NewMemoryStore(), usagePagePlan(planlimit.PerMonth(1)), planlimit.WithFormat(toSignIn))
		rig.err = planlimit.ErrMissingKey
		w := rig.get("text/html")
		assert.Equal(t, http.StatusSeeOther, w.Code)
		assert.Equal(t, `<a href="/sign-in">See Other</a>.`, strings.TrimSpace(w.Body.String()))
	})
}

func TestUsageHandlerPageIsInert(t *testing.T) {
	const hostile = `</title></style><script>alert("&")</script>`
	rig := usagePageOver(t, planlimit.NewMemoryStore(), planlimit.Plans{hostile: planlimit.DefaultPlans()["growth"]})
	rig.caller.Account, rig.caller.Plan = hostile, hostile
	rig.spend(150_000)
	w := rig.get("text/html")
	page := w.Body.String()

	assert.Equal(t, 3, strings.Count(page, "&lt;/title&gt;&lt;/style&gt;&lt;script&gt;"), "in the title, account and plan")
	assert.NotRegexp(t, `<script|\b(style|src|href)=|url\(|@import|ZgotmplZ|NaN`, page)
	assert.NotContains(t, page, rig.caller.Key)

	sum := sha256.Sum256([]byte(regexp.MustCompile(`(?s)<style>(.*)</style>`).FindStringSubmatch(page)[1]))
	assert.Equal(t, "default-src 'none'; style-src 'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+
		"'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'", w.Header().Get("Content-Security-Policy"))
}

func TestUsageHandlerNegotiates(t *testing.T) {
	const asHTML, asJSON = "text/html; charset=utf-8", "application/json"
	rig := usagePageOf(t, planlimit.PerMonth(1))
	for accept, want := range map[string]string{
		"":                                  asJSON,
		"*/*":                               asJSON,
		"image/png":                         asJSON,
		"application/json, text/plain, */*": asJSON,
		"text/html, application/json":       asJSON,
		"text/html;q=0.5, */*":              asJSON,
		"text/html;q=0":                     asJSON,
		"text/*, text/html;q=0":             asJSON,
		"text/html;q=NaN":                   asJSON,
		"text/html;q=7, ;;,":                asJSON,
		"TEXT/HTML":                         asHTML,
		"text/*":                            asHTML,
		"text/html, */*":                    asHTML,
		"application/json;q=0, */*":         asHTML,
		"application/json;q=0.9\ntext/html": asHTML,
		"text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8": asHTML,
	} {
		assert.Equal(t, want, rig.get(strings.Split(accept, "\n")...).Header().Get("Content-Type"), "Accept: %s", accept)
	}
}

func TestUsageHandlerStatusAndHeaders(t *testing.T) {
	for _, test := range []struct {
		name, method, plan string
		err                error
		status             int
		header, value      string
	}{
		{"GET", http.MethodGet, "growth", nil, http.StatusOK, "X-RateLimit-Limit", "60"},
		{"HEAD", http.MethodHead, "growth", nil, http.StatusOK, "Content-Type", "application/json"},
		{"POST", http.MethodPost, "growth", nil, http.StatusMethodNotAllowed, "Allow", "GET, HEAD"},
		{"no key", http.MethodGet, "growth", planlimit.ErrMissingKey, http.StatusUnauthorized, "WWW-Authenticate", `Bearer realm="api"`},
		{"unknown plan", http.MethodGet, "gone", nil, http.StatusInternalServerError, "Content-Type", "application/json"},
	} {
		t.Run(test.name, func(t *testing.T) {
			rig := usagePageOf(t, planlimit.PerMonth(1))
			rig.caller.Plan, rig.err = test.plan, test.err
			w := rig.do(test.method)
			assert.Equal(t, test.status, w.Code)
			for name, want := range map[string]string{
				test.header: test.value, "Vary": "Accept", "Cache-Control": "no-store",
				"X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
			} {
				assert.Equal(t, want, w.Header().Get(name), name)
			}
		})
	}
}

func TestUsageHandlerHasItsOwnLimit(t *testing.T) {
	plans := usagePagePlan(planlimit.PerMinute(1), planlimit.PerMonth(1), planlimit.PerDay(0).On("closed"))
	rig := usagePageOver(t, planlimit.NewMemoryStore(), plans, planlimit.WithFormat(planlimit.ExpandFormat))
	rig.spend(1)
	before := rig.field("limits")
	for range 59 {
		require.Equal(t, before, rig.field("limits"), "looking spends nothing")
	}

	rig.caller.Key = "another key of the account"
	w := rig.get()
	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	assert.Equal(t, "60", w.Header().Get("Retry-After"))
	assert.JSONEq(t, `{"_tag":"TooManyRequests"}`, w.Body.String())
	require.Len(t, rig.decisions, 61)
	assert.Equal(t, "usage:minute", rig.decisions[60].Limit)

	rig.caller.Account = "another"
	assert.Equal(t, http.StatusOK, rig.get().Code)
	rig.caller.Account, rig.now = "acme", rig.now.Add(time.Minute)
	assert.Equal(t, http.StatusOK, rig.get().Code)
}

func TestUsageHandlerBeneathHandler(t *testing.T) {
	for _, test := range []struct {
		name          string
		option        planlimit.Option
		minute, month int64
		decisions     int
	}{
		{"skipped", planlimit.WithSkip(func(*http.Request) bool { return true }), 0, 0, 1},
		{"with the decision in context", planlimit.WithDecisionInContext(), 1, 0, 1},
		{"with refunds", planlimit.WithRefunds(func(int) bool { return true }), 1, 0, 1},
		{"with default options", planlimit.WithName("plain"), 1, 0, 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			rig := usagePageOver(t, planlimit.NewMemoryStore(), usagePagePlan(planlimit.PerMinute(5), planlimit.PerMonth(5)), test.option)
			rig.handler = rig.limiter.Handler(rig.handler)

			var listed []struct{ Used int64 }
			require.NoError(t, json.Unmarshal([]byte(rig.field("limits")), &listed))
			stored, err := rig.limiter.Usage(t.Context(), rig.caller)
			require.NoError(t, err)
			for i, want := range []int64{test.minute, test.month} {
				assert.Equal(t, want, listed[i].Used, "listed for %s", stored[i].Limit)
				assert.Equal(t, want, stored[i].Used, "stored for %s", stored[i].Limit)
			}
			assert.Len(t, rig.decisions, test.decisions)
		})
	}
}

func TestUsageHandlerForAPlanOfSharedLimitsAlone(t *testing.T) {
	rig := usagePageOver(t, planlimit.NewMemoryStore(), usagePagePlan(planlimit.PerSecond(5).Shared()))
	assert.JSONEq(t, "[]", rig.field("limits"))
}

// A usagePageStore calls fail in place of the step that it names.
type usagePageStore struct {
	planlimit.Store
	step string
	fail func(context.Context) error
}

func (s usagePageStore) Charge(ctx context.Context, r *ledger.Request) (bool, error) {
	if reading := r.Charges[0].Amount == 0; s.step == "read" && reading || s.step == "charge" {
		return false, s.fail(ctx)
	}
	return s.Store.Charge(ctx, r)
}

func (s usagePageStore) Periods(ctx context.Context, _ ledger.Query) iter.Seq2[ledger.Period, error] {
	return func(yield func(ledger.Period, error) bool) { yield(ledger.Period{}, s.fail(ctx)) }
}

func TestUsageHandlerWaitsForALongListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := func(ctx context.Context) error { time.Sleep(time.Second); return ctx.Err() }
		rig := usagePageOver(t, usagePageStore{planlimit.NewMemoryStore(), "history", slow}, planlimit.DefaultPlans())
		assert.Equal(t, http.StatusOK, rig.get().Code)
	})
}

func TestUsageHandlerWhenTheStoreFails(t *testing.T) {
	fails := func(context.Context) error { return errors.New("disk on fire") }
	hangs := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	for _, test := range []struct {
		name  string
		fail  func(context.Context) error
		opts  []planlimit.Option
		cause string
	}{
		{"error", fails, nil, "disk on fire"},
		{"timeout", hangs, nil, "context deadline exceeded"},
		{"shadow", fails, []planlimit.Option{planlimit.WithName("trial"), planlimit.WithShadow()}, "disk on fire"},
	} {
		for _, step := range []string{"charge", "read", "history"} {
			t.Run(test.name+"/"+step, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					rig := usagePageOver(t, usagePageStore{planlimit.NewMemoryStore(), step, test.fail}, planlimit.DefaultPlans(), test.opts...)
					w := rig.get("text/html")
					assert.Equal(t, http.StatusServiceUnavailable, w.Code)
					assert.Equal(t, "1", w.Header().Get("Retry-After"))
					assert.Regexp(t, `^Your usage is unavailable for now The service is unavailable\. Please try again\. `+
						`Reload this page in 1 second\. If you ask for help, quote req_\w+$`, usagePageWords(w))
					assert.NotContains(t, w.Body.String(), test.cause)
					assert.Contains(t, rig.log.String(), test.cause)
					require.Len(t, rig.decisions, 1)
					assert.EqualError(t, rig.decisions[0].Err, "planlimit: store: "+test.cause)
				})
			})
		}
	}
}
