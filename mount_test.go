package planlimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit"
)

func TestALimiterThatIsMountedTwiceChargesOnce(t *testing.T) {
	for _, tt := range []struct {
		name  string
		mount func(*rig) http.Handler
		cost  int64
	}{
		{"Handler beneath Handler", func(g *rig) http.Handler { return g.Handler(g.Handler(answerOK)) }, 1},
		{"Handler beneath a route", func(g *rig) http.Handler { return g.Route(planlimit.Cost(5))(g.Handler(answerOK)) }, 5},
		{"a route beneath both", func(g *rig) http.Handler { return g.Handler(g.Handler(g.Route(planlimit.Cost(5))(answerOK))) }, 5},
		{"a prefix stripped between", func(g *rig) http.Handler { return g.Handler(http.StripPrefix("/", g.Handler(answerOK))) }, 1},
		{"a router and its subrouter", func(g *rig) http.Handler {
			router, sub := chi.NewRouter(), chi.NewRouter()
			router.Use(g.Handler)
			sub.Use(g.Handler)
			sub.Handle("/", answerOK)
			router.Mount("/", sub)
			return router
		}, 1},
	} {
		t.Run(tt.name, func(t *testing.T) {
			g := newRig(t, onePlan(planlimit.PerMinute(2), planlimit.PerMonth(100)))
			h, w := tt.mount(g), httptest.NewRecorder()
			h.ServeHTTP(w, requestWith())
			g.assertUsed("month", tt.cost, 0)
			assert.Equal(t, "1", w.Header().Get("X-RateLimit-Remaining"))

			h.ServeHTTP(w, requestWith())
			g.assertUsed("month", 2*tt.cost, 0) // a writer that is used again is for another request
			g.handler = h
			assertRefusal(t, g.get(), http.StatusTooManyRequests, planlimit.CodeRateLimited)
		})
	}
}

func TestASecondMountLeavesTheResponseAlone(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100)))
	g.handler = g.Handler(g.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for name := range w.Header() {
			assert.Contains(t, planlimit.HeaderNames(), name)
		}
	})))
	assert.Equal(t, "99", g.get().Header().Get("X-RateLimit-Remaining"))
}

func TestARouteIsDecidedEvenWithoutItsContext(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100), planlimit.PerDay(0).On("export")))
	export := g.Route(planlimit.Group("export"))(answerOK)
	g.handler = g.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { export.ServeHTTP(w, r.WithContext(t.Context())) }))
	assertRefusal(t, g.get(), http.StatusForbidden, planlimit.CodeNotAllowed)
}

func TestWhatIsNotTheSameRequestIsCharged(t *testing.T) {
	t.Run("the requests of a batch endpoint", func(t *testing.T) {
		g := newRig(t, onePlan(planlimit.PerMonth(100)), planlimit.WithDecisionInContext())
		item := g.handler
		g.handler = g.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			for range 3 {
				item.ServeHTTP(httptest.NewRecorder(), r)
			}
		}))
		g.get()
		g.assertUsed("month", 4, 0)
	})
	t.Run("an account that is known only further in", func(t *testing.T) {
		type signedIn struct{}
		g := newRig(t, onePlan(planlimit.PerMonth(100)))
		g.identify = func(r *http.Request) (planlimit.Caller, error) {
			if r.Context().Value(signedIn{}) != nil {
				return acme, nil
			}
			return planlimit.Caller{Account: "visitors", Plan: "pro"}, nil
		}
		api := g.handler
		g.handler = g.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			api.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), signedIn{}, true)))
		}))
		g.get()
		assert.Equal(t, []int64{1, 1}, g.usedByPeriod("month"))
	})
	t.Run("another limiter's", func(t *testing.T) {
		outer, inner := newRig(t, onePlan(planlimit.PerMonth(100))), newRig(t, onePlan(planlimit.PerMonth(100)))
		outer.handler = outer.Handler(inner.Handler(answerOK))
		outer.get()
		outer.assertUsed("month", 1, 0)
		inner.assertUsed("month", 1, 0)
	})
}

func TestMiddlewareFurtherOutSeesThePattern(t *testing.T) {
	g, mux := newRig(t, onePlan(planlimit.PerMonth(100))), http.NewServeMux()
	mux.Handle("POST /items", answerOK)
	for _, limit := range []func(http.Handler) http.Handler{g.Handler, g.Route(planlimit.Batch(planlimit.JSONArray("")))} {
		r := httptest.NewRequest(http.MethodPost, "/items", strings.NewReader("[]"))
		limit(mux).ServeHTTP(httptest.NewRecorder(), r)
		assert.Equal(t, "POST /items", r.Pattern)
	}
}
