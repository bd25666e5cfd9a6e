package planlimit_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit"
)

func newShadow(t *testing.T, store planlimit.Store, plans planlimit.Plans) (*rig, *journal) {
	seen := new(journal)
	return newRigOn(t, store, plans, planlimit.WithShadow(), planlimit.WithName("trial"), seen.option()), seen
}

func TestShadowServesWhatItWouldRefuse(t *testing.T) {
	const body = "[1,2,3,4]"
	tests := []struct {
		name    string
		route   []planlimit.RouteOption
		arrange func(*rig, *hookedStore)
		code    planlimit.Code
	}{
		{name: "nothing"},
		{name: "a quota", route: bulkRoute, arrange: func(g *rig, _ *hookedStore) { g.spend(100) }, code: planlimit.CodeQuotaExceeded},
		{name: "a route's cost", route: []planlimit.RouteOption{planlimit.Cost(101)}, code: planlimit.CodeNotAllowed},
		{name: "a batch", route: bulkRoute, code: planlimit.CodeBatchTooLarge},
		{name: "a long body", route: append(slices.Clip(bulkRoute), planlimit.MaxBody(4)), code: planlimit.CodeBatchTooLarge},
		{name: "an outage", route: bulkRoute, arrange: func(_ *rig, s *hookedStore) { s.onCharge = failWith(errOutage) }, code: planlimit.CodeUnavailable},
		{name: "an unknown plan", route: bulkRoute, arrange: func(g *rig, _ *hookedStore) { g.caller.Plan = "gold" }, code: planlimit.CodeInternal},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			store := newHookedStore()
			g, seen := newShadow(t, store, batchPlans)
			g.handler = g.Handler(g.Route(tt.route...)(echoBody))
			if tt.arrange != nil {
				tt.arrange(g, store)
			}
			w := g.send(httptest.NewRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader(body))))
			assert.Equal(t, body, w.Body.String())
			assert.Empty(t, limitFields(w))
			d := seen.decisions[len(seen.decisions)-1]
			assert.True(t, d.Allowed)
			assert.Equal(t, tt.code, d.Code)
			assert.Equal(t, "shadow:trial", d.Limiter)
		})
	}
}

func TestShadowCountsApartAndAsEnforcementWould(t *testing.T) {
	store := planlimit.NewMemoryStore()
	shadow, _ := newShadow(t, store, onePlan(planlimit.PerMonth(3)))
	billed := newRigOn(t, store, onePlan(planlimit.PerMonth(100)), planlimit.WithName("trial"))
	billed.handler = billed.Handler(shadow.Handler(shadow.Route(planlimit.Cost(2))(answerOK)))
	assert.Equal(t, tally{200: 9}, billed.burst(9))
	assert.Equal(t, "90", billed.get().Header().Get("X-RateLimit-Remaining"))
	shadow.assertUsed("month", 2, 0)
}

func TestShadowFollowsSettling(t *testing.T) {
	for _, shadowFirst := range []bool{true, false} {
		store := planlimit.NewMemoryStore()
		shadow, _ := newShadow(t, store, onePlan(planlimit.PerMonth(5)))
		billed := newRigOn(t, store, onePlan(planlimit.PerMonth(100)))
		chain := chi.Chain(billed.Route(), shadow.Route())
		if shadowFirst {
			slices.Reverse(chain)
		}
		billed.handler = chain.Handler(settling(t, 7))
		billed.burst(2)
		billed.assertUsed("month", 14, 0)
		shadow.assertUsed("month", 7, 0)
	}
}

func TestShadowNeverFailsAWorker(t *testing.T) {
	g, _ := newShadow(t, planlimit.NewMemoryStore(), onePlan(planlimit.PerMonth(1)))
	g.spend(1)
	d := g.spend(1)
	assert.Equal(t, planlimit.CodeQuotaExceeded, d.Code)
	assert.NoError(t, d.Settle(t.Context(), 5))
	g.assertUsed("month", 1, 0)
}

func TestShadowStillNeedsACaller(t *testing.T) {
	g, _ := newShadow(t, planlimit.NewMemoryStore(), onePlan(planlimit.PerMonth(1)))
	g.identify = planlimit.APIKey(func(ctx context.Context, _ string) (planlimit.Caller, error) { return acme, ctx.Err() })
	assertRefusal(t, g.get(), 401, planlimit.CodeMissingKey)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assertRefusal(t, g.send(requestWith("X-API-Key", "k").WithContext(ended)), 500, planlimit.CodeInternal)
}

func TestSettlingAShadowAloneIsNeverSilent(t *testing.T) {
	direct := func(next http.Handler) http.Handler { return next }
	tests := []struct {
		name          string
		limit         planlimit.Limit
		between       func(http.Handler) http.Handler
		shadowOutside bool
	}{
		{"beneath the limiter", planlimit.PerMonth(1000), direct, false},
		{"beneath one that sends no header", planlimit.PerMonth(planlimit.Unlimited), direct, false},
		{"beneath a timeout", planlimit.PerMonth(1000), func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Hour, "") }, false},
		{"around the limiter", planlimit.PerMonth(1000), direct, true},
	}
	for _, tt := range tests {
		g := newRig(t, onePlan(tt.limit))
		shadow := newRig(t, onePlan(planlimit.PerMonth(9)), planlimit.WithName("try"), planlimit.WithShadow(), planlimit.WithDecisionInContext())
		var err error
		outer, inner := g, shadow
		if tt.shadowOutside {
			outer, inner = shadow, g
		}
		g.handler = outer.Handler(tt.between(inner.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			d, _ := planlimit.FromContext(r.Context())
			err = d.Settle(r.Context(), 250)
		}))))
		g.get()
		assert.Equal(t, err == nil, g.usage("month").Used == 250, "%s: 250 is billed, or there is an error, which is %v", tt.name, err)
	}
}
