package planlimit_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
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
	_, body, _ := strings.Cut(w.Body.String(), "<body>")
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
		{"nearly used up", month, 9999, "99% used 9,999 of 10,000 1 left"},
		{"used up", month, 10_000, "Used up 10,000 of 10,000" + resets},
		{"overage is next", month.WithOverage(), 10_000, "100% used 10,000 of 10,000 0 overage"},
		{"overage", month.WithOverage(), 11_500, "In overage 11,500 of 10,000 1,500 overage" + resets},
		{"overage at its cap", month.WithOverageCap(2000), 12_000, "Used up 12,000 of 10,000 2,000 overage of at most 2,000"},
		{"pay as you go", planlimit.PerMonth(0).WithOverage(), 3, "Pay as you go 3 used 3 overage"},
		{"a limit of 0", planlimit.PerMonth(0), 0, "Not included 0 used"},
		{"the largest amount", planlimit.PerMonth(1 << 53), 1 << 52, "50% used 4,503,599,627,370,496 of 9,007,199,254,740,992"},
		{"unlimited", planlimit.PerDay(planlimit.Unlimited), 1e6, "Daily quota Unlimited 1,000,000 used Resets in 12 hours"},
		{"named", month.Named("tokens").On("chat"), 0, "Monthly quota tokens 0% used 0 of 10,000 on chat routes"},
		{"rolling, idle", planlimit.PerSecond(5).PerKey(), 0, "Per second 0% used 0 of 5 by this key 5 left Rolling window"},
		{"rolling, full", planlimit.PerWindow(1, 15*time.Minute), 1, "Per 15 minutes 15m At the limit 1 of 1 Starts to free up in 15 minutes"},
		{"under a second", planlimit.PerWindow(2, 250*time.Millisecond), 1, "Per 250ms 50% used 1 of 2 1 left Starts to free up in 1 second"},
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
		assert.Contains(t, rig.text(), "month is 25,000 instead of 10,000 Until 10 Mar 2026, 22:00 JST batch is unlimited instead of 10,000 No end date")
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
		{"with a receipt", planlimit.WithDecisionInContext(), 1, 0, 1},
		{"with refunds", planlimit.WithRefunds(func(int) bool { return true }), 1, 0, 1},
		{"without a receipt", planlimit.WithName("plain"), 1, 1, 2},
	} {
		t.Run(test.name, func(t *testing.T) {
			rig := usagePageOver(t, planlimit.NewMemoryStore(), usagePagePlan(planlimit.PerMinute(5), planlimit.PerMonth(5)), test.option)
			rig.handler = rig.limiter.Handler(rig.handler)

			var shown []struct{ Used int64 }
			require.NoError(t, json.Unmarshal([]byte(rig.field("limits")), &shown))
			stored, err := rig.limiter.Usage(t.Context(), rig.caller)
			require.NoError(t, err)
			for i, want := range []int64{test.minute, test.month} {
				assert.Equal(t, want, shown[i].Used, "shown for %s", stored[i].Limit)
				assert.Equal(t, want, stored[i].Used, "stored for %s", stored[i].Limit)
			}
			assert.Len(t, rig.decisions, test.decisions)
		})
	}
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
					assert.True(t, json.Valid(w.Body.Bytes()), "one refusal and no page: %s", w.Body)
					assert.NotContains(t, w.Body.String(), test.cause)
					assert.Contains(t, rig.log.String(), test.cause)
					require.Len(t, rig.decisions, 1)
					assert.EqualError(t, rig.decisions[0].Err, "planlimit: store: "+test.cause)
				})
			})
		}
	}
}
