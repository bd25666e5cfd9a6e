package planlimit_test

import (
	"context"
	"fmt"
	"maps"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// newKinds has a limit of each kind that is not plain calls or cost.
var newKinds = onePlan(
	planlimit.PerMinute(50), planlimit.PerMonth(10), planlimit.Concurrent(2),
	planlimit.PerMinute(1000).Of("input_tokens").PerKey(), planlimit.PerMonth(500).Of("usd"),
	planlimit.PerDay(3).Per("project").On("projects"), planlimit.PerMonth(0).Of("credits"),
	planlimit.PerHour(7).Of("gpu").Shared().Named("gpus"),
)

func TestHeadersNeverMixUnits(t *testing.T) {
	g := newRig(t, newKinds, planlimit.WithHeaders(planlimit.XHeaders|planlimit.IETFHeaders))
	g.caller.Grants = []planlimit.Grant{{ID: "a", Limit: "month", Amount: 5}, {ID: "b", Limit: "credits-month", Amount: 9}}
	g.handler = g.Route(planlimit.Use("input_tokens", 999), planlimit.Reserve("usd", 499), planlimit.Use("credits", 2), planlimit.Use("gpu", 6))(answerOK)
	w := g.get()
	assert.Equal(t, fields{
		"Limit": "15", "Remaining": "14", "Reset": unixText(monthEnd), "Limit-Month": "15", "Remaining-Month": "14", "Remaining-Grants": "5",
		"Limit-Concurrent": "2", "Remaining-Concurrent": "1",
		"Limit-Input-Tokens": "1000", "Remaining-Input-Tokens": "1", "Reset-Input-Tokens": unixText(noon.Add(time.Minute)),
		"Limit-Usd": "500", "Remaining-Usd": "1", "Reset-Usd": unixText(monthEnd),
		"Limit-Credits": "9", "Remaining-Credits": "7", "Reset-Credits": unixText(monthEnd), "Remaining-Grants-Credits": "7",
	}, limitFields(w))
	assert.Equal(t, `"minute";q=50;w=60, "month";q=15;w=2678400, "concurrent";q=2;qu="concurrent-requests", `+
		`"input_tokens-minute";q=1000;w=60;qu="input_tokens", "usd-month";q=500;w=2678400;qu="usd", "credits-month";q=9;w=2678400;qu="credits"`,
		w.Header().Get("RateLimit-Policy"))
	assert.NotContains(t, fmt.Sprint(w.Header()), "gpu")
	assert.Subset(t, planlimit.HeaderNames(newKinds), slices.Collect(maps.Keys(w.Header())))

	g.handler = g.Handler(answerOK)
	assert.NotContains(t, limitFields(g.get()), "Limit-Usd", "a request has the headers of the meters that it names")
}

func TestRefusalsOfTheNewKinds(t *testing.T) {
	inProject := route{planlimit.Group("projects"), planlimit.Label("project", "x")}
	job := planlimit.HoldFor(time.Hour)
	tests := []struct {
		name          string
		before, route route // before is called twice, and then the route refused
		status        int
		code          planlimit.Code
		limit         string
		retryAfter    string
		shown         string // X-RateLimit-Limit and -Remaining
		words         []string
	}{
		{"slots", route{job}, nil, 429, planlimit.CodeConcurrencyLimit, "concurrent", "1", "2 0", []string{"at once", "your account"}},
		{"a meter's window", route{planlimit.Use("input_tokens", 400)}, route{planlimit.Use("input_tokens", 400)},
			429, planlimit.CodeRateLimited, "input_tokens-minute", "60", "1000 200", []string{"input_tokens", "this key"}},
		{"a meter's month", route{planlimit.Use("usd", 250)}, route{planlimit.Reserve("usd", 1)},
			403, planlimit.CodeQuotaExceeded, "usd-month", "1857600", "500 0", []string{"usd", "your account"}},
		{"more than the plan allows", nil, route{planlimit.Reserve("usd", 501)}, 403, planlimit.CodeNotAllowed, "usd-month", "", "500 500", []string{"usd"}},
		{"a label", inProject, append(route{planlimit.Cost(2)}, inProject...), 429, planlimit.CodeDailyLimit, "projects-project-day", "43200", "3 1", []string{"project"}},
		{"credit", route{planlimit.Use("credits", 2)}, route{planlimit.Use("credits", 1)}, 403, planlimit.CodeQuotaExceeded, "credits-month", "", "4 0", []string{"credit"}},
		{"a shared limit", route{planlimit.Use("gpu", 3)}, route{planlimit.Use("gpu", 2)}, 429, planlimit.CodeRateLimited, "gpus", "3600", "10 8", []string{"gpu", "all accounts"}},
		{"holds", route{planlimit.Reserve("usd", 200)}, route{planlimit.Use("usd", 101)}, 429, planlimit.CodeRateLimited, "usd-month", "1", "500 100", []string{"reserved", "usd"}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			refuse := func(opts ...planlimit.Option) (*rig, *httptest.ResponseRecorder) {
				plans := newKinds
				if tt.name != "slots" {
					plans = onePlan(slices.Delete(slices.Clone(newKinds["pro"].Limits), 2, 3)...)
				}
				g := newRig(t, plans, opts...)
				g.caller.Key, g.caller.Grants = "k", []planlimit.Grant{{ID: "a", Limit: "credits-month", Amount: 4}}
				for range 2 {
					g.admit(append(route{job}, tt.before...)...)
				}
				before := g.usage("minute").Used
				g.handler = g.Route(tt.route...)(answerOK)
				w := g.get()
				assert.Equal(t, tt.retryAfter, w.Header().Get("Retry-After"))
				g.assertUsed("minute", before, 0)
				return g, w
			}
			g, w := refuse()
			message := assertRefusal(t, w, tt.status, tt.code)
			for _, words := range tt.words {
				assert.Contains(t, message, words)
			}
			assert.Equal(t, tt.shown, limitFields(w)["Limit"]+" "+limitFields(w)["Remaining"])

			d, err := g.Decide(t.Context(), g.caller, tt.route...)
			require.NoError(t, err)
			responded := httptest.NewRecorder()
			assert.False(t, d.Respond(responded, requestWith()))
			assert.Equal(t, message, assertRefusal(t, responded, tt.status, tt.code))
			assert.Equal(t, limitFields(w), limitFields(responded))
			headers, refusal := d.Describe()
			assert.Equal(t, limitFields(w), limitFields(&httptest.ResponseRecorder{HeaderMap: headers})) //nolint:staticcheck // to reuse limitFields
			retryAfter, _ := strconv.ParseInt(tt.retryAfter, 10, 64)
			assert.Equal(t, &planlimit.Refusal{Status: tt.status, Code: tt.code, Message: message, RetryAfter: retryAfter, Violated: []string{tt.limit}}, refusal)

			_, w = refuse(planlimit.WithFormat(planlimit.ExpandFormat))
			assert.Equal(t, `429 {"_tag":"TooManyRequests"}`, fmt.Sprint(w.Code, " ", w.Body))

			_, w = refuse(planlimit.WithFormat(planlimit.ProblemFormat), planlimit.WithHeaders(planlimit.IETFHeaders))
			assert.Equal(t, tt.status, w.Code)
			assert.Contains(t, w.Body.String(), fmt.Sprintf(`"code":%q,"violated-policies":[%q]`, tt.code, tt.limit))
			assert.Equal(t, tt.limit != "gpus", strings.HasPrefix(w.Header().Get("RateLimit"), strconv.Quote(tt.limit)))
		})
	}
}

func TestRespondAndDescribeAnAdmission(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(10)))
	d, w := g.spend(9), httptest.NewRecorder()
	assert.True(t, d.Respond(w, requestWith()))
	assert.Equal(t, fields{"Limit": "10", "Remaining": "1", "Reset": unixText(monthEnd), "Limit-Month": "10", "Remaining-Month": "1", "Warning": "true"}, limitFields(w))
	assert.Empty(t, w.Body.String())
	headers, refusal := d.Describe()
	assert.Nil(t, refusal)
	assert.Equal(t, w.Header(), headers)
}

func TestRespondAndDescribeAFailure(t *testing.T) {
	store := newHookedStore()
	store.onCharge = failWith(errOutage)
	g := newRigOn(t, store, onePlan(planlimit.PerMonth(10)))
	for status, caller := range map[int]planlimit.Caller{503: acme, 500: {Plan: "pro"}} {
		d, err := g.Decide(t.Context(), caller)
		require.Error(t, err)
		w := httptest.NewRecorder()
		assert.False(t, d.Respond(w, requestWith()))
		_, refusal := d.Describe()
		assert.Equal(t, refusal.Message, assertRefusal(t, w, status, refusal.Code))
		assert.NotContains(t, refusal.Message, "fire")
	}
}

func TestMeterThatOnlyOtherPlansNameIsNotCounted(t *testing.T) {
	g := newRig(t, planlimit.Plans{"pro": {Limits: limits{planlimit.PerMonth(9)}}, "metered": {Limits: limits{planlimit.PerMonth(1).Of("rows")}}})
	require.NoError(t, g.admit(planlimit.Reserve("rows", 50)).SettleAll(t.Context(), amounts{"rows": 70}))
	assert.Len(t, g.statements(planlimit.StatementQuery{}), 1)
}

func TestLabelOfTheRouteReplacesTheCallers(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(9).Per("project"), planlimit.PerMonth(9).Of("usd").Per("project")))
	g.caller.Labels = fields{"project": "own"}
	g.get()
	g.handler = g.Handler(g.Route(planlimit.Label("project", "route"), planlimit.Cost(2))(settlingAll(t, amounts{"usd": 5})))
	g.get()
	got := map[string]int64{}
	for _, s := range g.statements(planlimit.StatementQuery{}) {
		got[s.Limit+" "+s.Label] = s.Used
	}
	assert.Equal(t, map[string]int64{"project-month own": 1, "project-month route": 2, "project-usd-month route": 5}, got)
}

func TestOutageAtASharedLimitCostsNothing(t *testing.T) {
	store := newHookedStore()
	g := newRigOn(t, store, heldPlan)
	store.onCharge = func(_ context.Context, r *ledger.Request) error {
		if r.Account == "acme" {
			return nil
		}
		return errOutage
	}
	g.handler = g.Route(planlimit.Use("usd", 5))(answerOK)
	assertRefusal(t, g.get(), 503, planlimit.CodeUnavailable)
	store.onCharge = nil
	g.assertFree(0)
}
