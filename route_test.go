package planlimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// bothMounts runs test with a route on its own and beneath Handler, on chi. The
// two must look the same from outside.
func bothMounts(t *testing.T, plans planlimit.Plans, test func(t *testing.T, g *rig, mount func(http.Handler, ...planlimit.RouteOption))) {
	for _, name := range []string{"alone", "beneath Handler"} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, plans)
			test(t, g, func(h http.Handler, opts ...planlimit.RouteOption) {
				r := chi.NewRouter()
				if name != "alone" {
					r.Use(g.Handler)
				}
				r.With(g.Route(opts...)).Handle("/", h)
				g.handler = r
			})
		})
	}
}

func TestRouteGroup(t *testing.T) {
	plans := onePlan(planlimit.PerSecond(10), planlimit.PerMonth(100), planlimit.PerMinute(2).On("search"), planlimit.PerMinute(0).On("export"))
	bothMounts(t, plans, func(t *testing.T, g *rig, mount func(http.Handler, ...planlimit.RouteOption)) {
		mount(answerOK, planlimit.Group("search"))
		want := fields{"Limit": "2", "Remaining": "1", "Reset": unixText(noon.Add(time.Minute)), "Limit-Month": "100", "Remaining-Month": "99"}
		assert.Equal(t, want, limitFields(g.get()))
		assert.Equal(t, tally{200: 1, 429: 20}, g.burst(21))

		w := g.get()
		assertRefusal(t, w, 429, planlimit.CodeRateLimited)
		want["Remaining"], want["Remaining-Month"], want["Retry-After"] = "0", "98", "60"
		assert.Equal(t, want, limitFields(w))
		g.assertUsed("second", 2, 0)
		g.assertUsed("month", 2, 0)

		mount(answerOK)
		assert.Equal(t, http.StatusOK, g.get().Code, "other routes are not in the group")
	})
}

func TestRouteCost(t *testing.T) {
	plans := onePlan(planlimit.PerSecond(10), planlimit.PerHour(100).CountCost(), planlimit.PerMonth(10).WithOverageCap(3))
	bothMounts(t, plans, func(t *testing.T, g *rig, mount func(http.Handler, ...planlimit.RouteOption)) {
		var cost int64
		mount(answerOK, planlimit.CostFunc(func(*http.Request) int64 { return cost }))
		for _, step := range []struct {
			cost                 int64
			status               int
			calls, used, overage int64
		}{
			{cost: 5, status: 200, calls: 1, used: 5},
			{cost: 0, status: 200, calls: 2, used: 5},
			{cost: -1, status: 500, calls: 2, used: 5},
			{cost: 1<<53 + 1, status: 500, calls: 2, used: 5},
			{cost: 14, status: 403, calls: 2, used: 5},
			{cost: 9, status: 403, calls: 2, used: 5},
			{cost: 7, status: 200, calls: 3, used: 12, overage: 2},
			{cost: 2, status: 403, calls: 3, used: 12, overage: 2},
			{cost: 1, status: 200, calls: 4, used: 13, overage: 3},
		} {
			cost = step.cost
			require.Equal(t, step.status, g.get().Code, "cost %d", cost)
			g.assertUsed("second", step.calls, 0)
			g.assertUsed("hour", step.used, 0)
			g.assertUsed("month", step.used, step.overage)
		}
		assert.Contains(t, g.logs.String(), "the cost is -1")
	})
}

func TestFreeRoutePassesAUsedUpQuota(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerSecond(3), planlimit.PerMonth(5)))
	g.spend(5)
	g.handler = g.Route(planlimit.Cost(0))(answerOK)
	assert.Equal(t, tally{200: 2, 429: 1}, g.burst(3))
}

func TestNestedRoutesAddGroupsAndTheInnermostCostWins(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100), planlimit.PerDay(100).On("a"), planlimit.PerDay(100).On("b")))
	g.handler = chi.Chain(
		g.Handler,
		g.Route(planlimit.Group("a"), planlimit.Cost(7)),
		g.Route(planlimit.Cost(3)),
		g.Route(planlimit.Group("b"), planlimit.Group("a")),
	).Handler(answerOK)
	assert.Equal(t, "97", g.get().Header().Get("X-RateLimit-Remaining-Month"))
	for _, limit := range []string{"month", "a-day", "b-day"} {
		g.assertUsed(limit, 3, 0)
	}
}

func TestRouteBeneathAnotherLimiter(t *testing.T) {
	outer, inner := newRig(t, onePlan(planlimit.PerMonth(100))), newRig(t, onePlan(planlimit.PerMonth(100)))
	outer.handler = chi.Chain(outer.Handler, inner.Route(planlimit.Cost(5)), outer.Route(planlimit.Cost(2))).Handler(answerOK)
	outer.get()
	outer.assertUsed("month", 2, 0)
	inner.assertUsed("month", 5, 0)
}

func TestBadRoutesPanicAtSetUp(t *testing.T) {
	g := newRig(t, planlimit.DefaultPlans())
	assert.PanicsWithError(t,
		`planlimit: no plan has a limit for the group "blk": add one with On("blk"), or remove the group from the route`,
		func() { g.Route(planlimit.Group("blk")) })
	assert.PanicsWithError(t, "planlimit: the cost is -1: use from 0 to 2^53", func() { g.Route(planlimit.Cost(-1)) })
}

// then returns middleware that calls f before the next handler.
func then(f func()) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f()
			next.ServeHTTP(w, r)
		})
	}
}

func TestOutageAtTheRouteGivesTheFirstChargeBack(t *testing.T) {
	store := newHookedStore()
	g := newRigOn(t, store, onePlan(planlimit.PerMonth(100)))
	g.handler = chi.Chain(g.Handler, then(func() { store.onCharge = failWith(errOutage) }), g.Route(planlimit.Cost(5))).Handler(answerOK)
	w := g.get()
	assertRefusal(t, w, 503, planlimit.CodeUnavailable)
	assert.Equal(t, fields{"Retry-After": "1"}, limitFields(w))
	store.onCharge = nil
	g.assertUsed("month", 0, 0)
}

func TestMonthEndsBetweenHandlerAndRoute(t *testing.T) {
	for settled, want := range map[int64][]int64{0: {0, 0}, 3: {0, 3}, 5: {0, 5}, 9: {0, 9}} {
		g := newRig(t, onePlan(planlimit.PerMonth(100)))
		g.clock.set(monthEnd.Add(-1))
		g.handler = chi.Chain(g.Handler, then(func() { g.clock.set(monthEnd) }), g.Route(planlimit.Cost(5))).Handler(settling(t, settled))
		g.get()
		assert.Equal(t, want, g.usedByPeriod("month"), "settled at %d", settled)
	}
}

// Behind http.TimeoutHandler a request can reach its route after its refund.
func TestRouteAfterARefundNeverChargesANegativeAmount(t *testing.T) {
	store := newHookedStore()
	store.onCharge = func(_ context.Context, r *ledger.Request) error {
		for _, c := range r.Charges {
			assert.GreaterOrEqual(t, c.Amount, int64(0), c.Name)
		}
		return nil
	}
	g := newRigOn(t, store, onePlan(planlimit.PerHour(10).CountCost(), planlimit.PerMonth(10), planlimit.PerHour(10).On("slow")),
		planlimit.WithRefunds(serverErrors))
	route := g.Route(planlimit.Group("slow"))(answerOK)
	var late *http.Request
	g.handler = g.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		late = r
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	g.get()
	route.ServeHTTP(httptest.NewRecorder(), late)
	g.assertUsed("hour", 1, 0)
	g.assertUsed("month", 0, 0)
}

func TestParallelRoutesLeaveOnlyWhatTheyServed(t *testing.T) {
	plans := onePlan(planlimit.PerMonth(50).WithOverage(), planlimit.PerMinute(20).On("bulk"))
	bothMounts(t, plans, func(t *testing.T, g *rig, mount func(http.Handler, ...planlimit.RouteOption)) {
		mount(answerOK, planlimit.Group("bulk"), planlimit.Cost(3))
		var served atomic.Int64
		inParallel(200, func(int) {
			if g.get().Code == http.StatusOK {
				served.Add(1)
			}
		})
		assert.EqualValues(t, 20, served.Load())
		g.assertUsed("month", 60, 10)
	})
}
