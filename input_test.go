package planlimit_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// strictPlan has something for every kind of input to go wrong with.
var strictPlan = onePlan(planlimit.PerHour(99), planlimit.PerMonth(99), planlimit.Concurrent(9), planlimit.PerMonth(99).Of("usd").Per("project"))

func (g *rig) allUsage() []planlimit.Usage {
	all, err := g.Usage(g.t.Context(), acme)
	require.NoError(g.t, err)
	return all
}

func TestBadRequestsNameTheCauseAndChangeNoCount(t *testing.T) {
	grants := func(grants ...planlimit.Grant) planlimit.Caller { return planlimit.Caller{Grants: grants} }
	var tooManyGrants []planlimit.Grant
	var tooManyLabels route
	for i := range 65 {
		tooManyGrants = append(tooManyGrants, planlimit.Grant{ID: strconv.Itoa(i), Limit: "month", Amount: 1})
		tooManyLabels = append(tooManyLabels, planlimit.Label("l"+strconv.Itoa(i), ""))
	}
	tests := []struct {
		cause  string
		caller planlimit.Caller
		route  route
	}{
		{cause: `meter "usdd"`, route: route{planlimit.Use("usdd", 1)}},
		{cause: `meter ""`, route: route{planlimit.Reserve("", 1)}},
		{cause: "usd is -1", route: route{planlimit.Reserve("usd", -1)}},
		{cause: "2^53", route: route{planlimit.Use("usd", 1<<53+1)}},
		{cause: "2^53", route: route{planlimit.Reserve("usd", planlimit.Unlimited)}},
		{cause: "HoldFor", route: route{planlimit.HoldFor(0)}},
		{cause: "HoldFor", route: route{planlimit.HoldFor(-time.Second)}},
		{cause: "366 days", route: route{planlimit.HoldFor(math.MaxInt64)}},
		{cause: `label "project"`, route: route{planlimit.Label("project", strings.Repeat("é", 65))}},
		{cause: `label "project"`, route: route{planlimit.Label("project", "a\nb")}},
		{cause: "16 labels", route: tooManyLabels},
		{cause: `label "project"`, caller: planlimit.Caller{Labels: fields{"project": "\xff"}}},
		{cause: "repeated", caller: grants(tooManyGrants[0], tooManyGrants[0])},
		{cause: "empty", caller: grants(planlimit.Grant{Limit: "month", Amount: 1})},
		{cause: "its id", caller: grants(planlimit.Grant{ID: strings.Repeat("x", 129), Limit: "month"})},
		{cause: "-5", caller: grants(planlimit.Grant{ID: "a", Limit: "month", Amount: -5})},
		{cause: "2^53", caller: grants(planlimit.Grant{ID: "a", Limit: "month", Amount: planlimit.Unlimited})},
		{cause: "64 grants", caller: grants(tooManyGrants...)},
	}
	for _, tt := range tests {
		t.Run(tt.cause, func(t *testing.T) {
			g := newRig(t, strictPlan)
			before, opts := g.allUsage(), append(route{planlimit.Use("usd", 1)}, tt.route...)
			g.caller.Labels, g.caller.Grants = tt.caller.Labels, tt.caller.Grants
			_, err := g.Decide(t.Context(), g.caller, opts...)
			require.ErrorContains(t, err, tt.cause)
			if tt.route == nil {
				require.ErrorContains(t, g.Check(g.caller), tt.cause)
			} else {
				assert.PanicsWithError(t, err.Error(), func() { g.Route(opts...) })
			}

			g.handler = g.Handler(g.Route(planlimit.PerRequest(func(*http.Request) (route, error) { return opts, nil }))(answerOK))
			assertRefusal(t, g.get(), 500, planlimit.CodeInternal)
			assert.Contains(t, strings.ReplaceAll(g.logs.String(), `\"`, `"`), tt.cause)
			assert.Equal(t, before, g.allUsage())
		})
	}
}

func TestBadCallsNameTheCauseAndChangeNoCount(t *testing.T) {
	g, ctx := newRig(t, strictPlan), t.Context()
	d := g.admit(planlimit.Reserve("usd", 5))
	before := g.allUsage()
	_, needsHTTP := g.Decide(ctx, acme, byModel)
	for cause, err := range map[string]error{
		`meter "usdd"`:        d.SettleAll(ctx, amounts{"usd": 1, "usdd": 1}),
		"usd is -1":           d.SettleAll(ctx, amounts{"usd": -1}),
		"cost is -1":          d.Settle(ctx, -1),
		"only an admitted":    planlimit.Decision{}.Cancel(ctx),
		"an HTTP request":     needsHTTP,
		`no limit "monthly"`:  g.SetUsage(ctx, acme, "monthly", 1),
		"usage is -1":         g.SetUsage(ctx, acme, "month", -1),
		"needs a quota":       g.SetUsage(ctx, acme, "hour", 1),
		"running requests":    g.SetUsage(ctx, acme, "concurrent", 0),
		"end by themselves":   g.Reset(ctx, acme, "concurrent"),
		"account is empty":    g.Erase(ctx, ""),
		"store to copy to is": g.CopyTo(ctx, nil),
	} {
		assert.ErrorContains(t, err, cause)
	}
	assert.Equal(t, before, g.allUsage())
	require.NoError(t, d.SettleAll(ctx, nil), "an error does not use up the one settlement")
	assert.ErrorIs(t, d.Cancel(ctx), planlimit.ErrSettled)
	g.assertUsed("project-usd-month", 5, 0)
}

func TestStaleDataDoesNotTakeACustomerDown(t *testing.T) {
	ended := noon.AddDate(-1, 0, 0)
	tests := []struct {
		name      string
		overrides []planlimit.Override
		grants    []planlimit.Grant
		logged    bool
	}{
		{"an ended override of a removed limit", []planlimit.Override{{Limit: "gone", Max: 5, Until: ended}}, nil, true},
		{"one in force", []planlimit.Override{{Limit: "gone", Max: 5}}, nil, true},
		{"an ended one with a bad amount", []planlimit.Override{{Limit: "month", Max: -1, Until: ended}}, nil, false},
		{"one that ends before it starts", []planlimit.Override{{Limit: "month", From: noon, Until: ended}}, nil, false},
		{"a grant on a removed limit", nil, []planlimit.Grant{{ID: "a", Limit: "gone", Amount: 5}}, true},
		{"a grant on a rolling limit", nil, []planlimit.Grant{{ID: "a", Limit: "hour", Amount: 5}}, true},
	}
	for _, tt := range tests {
		g := newRig(t, onePlan(planlimit.PerHour(9), planlimit.PerMonth(2)))
		g.caller.Overrides, g.caller.Grants = tt.overrides, tt.grants
		assert.Equal(t, tally{200: 2, 403: 1}, g.burst(3), tt.name)
		assert.Equal(t, tt.logged, strings.Contains(g.logs.String(), "acme"), tt.name)
		assert.Error(t, g.Check(g.caller), tt.name)
	}
}

func TestCheckReportsAllThatIsWrong(t *testing.T) {
	store := newHookedStore()
	store.onCharge = failWith(errOutage)
	g := newRigOn(t, store, strictPlan)
	require.NoError(t, g.Check(acme))
	err := g.Check(planlimit.Caller{
		Plan: "gold", Overrides: []planlimit.Override{{Limit: "gone"}, {Limit: "hour", Max: -7}},
		Grants: []planlimit.Grant{{ID: "a", Limit: "month", Amount: -8}}, Labels: fields{"project": "\x00"},
	})
	for _, cause := range []string{"account is empty", "gold", "gone", "-7", "-8", `label "project"`} {
		assert.ErrorContains(t, err, cause)
	}
}

func TestOneNameCountsOneThing(t *testing.T) {
	hour := planlimit.PerHour(5).Named("limit")
	for _, other := range (limits{hour.PerKey(), hour.CountCost(), hour.Of("rows"), hour.Per("project"), hour.Shared(), planlimit.Concurrent(5).Named("limit")}) {
		_, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.Plans{"a": {Limits: limits{hour}}, "b": {Limits: limits{other}}}, nil)
		require.Error(t, err)
		assert.Regexp(t, `plan "b".*"limit".*plan "a"`, err.Error())
	}
}

func TestIdentifyMayRefuse(t *testing.T) {
	suspended := &planlimit.Refusal{Status: http.StatusPaymentRequired, Code: "SUSPENDED", Message: `Pay "now" <b>.`, RetryAfter: 60}
	refuse := func(err error, opts ...planlimit.Option) (*rig, *httptest.ResponseRecorder) {
		g := newRig(t, strictPlan, opts...)
		g.identify = planlimit.APIKey(func(context.Context, string) (planlimit.Caller, error) { return acme, err })
		return g, g.send(requestWith("X-API-Key", "sk_secret"))
	}
	var j journal
	g, w := refuse(fmt.Errorf("looking up: %w", suspended), j.option())
	assert.Equal(t, suspended.Message, assertRefusal(t, w, 402, "SUSPENDED"))
	assert.Equal(t, fields{"Retry-After": "60"}, limitFields(w))
	assert.EqualValues(t, "SUSPENDED", j.decisions[0].Code)
	assert.Empty(t, g.logs.String(), "it is no fault")
	g.assertUsed("hour", 0, 0)

	_, w = refuse(suspended, planlimit.WithFormat(planlimit.ExpandFormat))
	assert.Regexp(t, `^402 .*"_tag":"PaymentRequired"`, fmt.Sprint(w.Code, " ", w.Body))
	_, w = refuse(suspended, planlimit.WithFormat(planlimit.ProblemFormat))
	assert.Regexp(t, `^402 .*"about:blank".*"code":"SUSPENDED"`, fmt.Sprint(w.Code, " ", w.Body))
	_, w = refuse(&planlimit.Refusal{Status: http.StatusOK})
	assertRefusal(t, w, 403, "FORBIDDEN")
}

func TestLimiterWithoutIdentifyServesNoHTTP(t *testing.T) {
	lim, err := planlimit.New(planlimit.NewMemoryStore(), onePlan(planlimit.PerMonth(1)), nil)
	require.NoError(t, err)
	d, err := lim.Decide(t.Context(), acme)
	require.NoError(t, err)
	assert.True(t, d.Allowed)
	for _, mount := range []func(){func() { lim.Handler(answerOK) }, func() { lim.Route() }, func() { lim.UsageHandler() }} {
		assert.Panics(t, mount)
	}
}
