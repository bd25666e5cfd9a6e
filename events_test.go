package planlimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

var threeEvents = []planlimit.EventKind{planlimit.EventWarning, planlimit.EventUsedUp, planlimit.EventOverage}

func TestEventsComeThoughAnAccountIsNeverIdle(t *testing.T) {
	tests := []struct {
		name   string
		limit  planlimit.Limit
		grants []planlimit.Grant
		want   []planlimit.EventKind
	}{
		{"overage", planlimit.PerMonth(10).WithOverage(), nil, threeEvents},
		{"grants", planlimit.PerMonth(0).WithOverage(), []planlimit.Grant{{ID: "a", Limit: "month", Amount: 10}},
			[]planlimit.EventKind{planlimit.EventGrantsLow, planlimit.EventGrantsUsedUp, planlimit.EventOverage}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var j journal
			g := newRig(t, onePlan(tt.limit), j.option(), planlimit.WithRefunds(serverErrors))
			g.caller.Grants = tt.grants
			end := begin(g.Handler, requestWith())
			for range 50 {
				next := begin(g.Handler, requestWith())
				end(answerOK)
				end = next
			}
			assert.Equal(t, tt.want, j.heard())
			end(answerOK)
		})
	}
}

func TestEventWaitsForTheRequestsThatCouldUndoIt(t *testing.T) {
	for status, want := range map[int][]planlimit.EventKind{200: threeEvents[:1], 500: nil} {
		var j journal
		g := newRig(t, onePlan(planlimit.PerMonth(100)), j.option(), planlimit.WithRefunds(serverErrors))
		end := begin(g.Route(planlimit.Cost(70)), requestWith())
		g.spend(15)
		assert.Empty(t, j.heard())
		end(answer(status))
		assert.Equal(t, want, j.heard(), "after a %d", status)
	}
}

func TestEventIsSentIfOthersKeepTheQuotaAcross(t *testing.T) {
	t.Run("after a refund", func(t *testing.T) {
		var j journal
		g := newRig(t, onePlan(planlimit.PerMonth(100).WithOverage()), j.option(), planlimit.WithRefunds(serverErrors))
		end := begin(g.Route(planlimit.Cost(200)), requestWith())
		g.spend(85)
		end(answer(http.StatusBadGateway))
		assert.Equal(t, threeEvents[:1], j.heard())
	})
	t.Run("after a shared limit's refusal", func(t *testing.T) {
		var j journal
		store := newHookedStore()
		g := newRigOn(t, store, onePlan(planlimit.PerMonth(100), planlimit.PerSecond(2).Shared()), j.option())
		g.spend(79)
		store.onCharge = func(_ context.Context, r *ledger.Request) error {
			if r.Account != "acme" { // between the two trips of the request that reaches 80
				store.onCharge = nil
				g.spend(1)
			}
			return nil
		}
		assertRefusal(t, g.get(), 429, planlimit.CodeRateLimited)
		g.assertUsed("month", 80, 0)
		assert.Equal(t, threeEvents[:1], j.heard())
	})
}

func TestEstimateThatIsUndoneDoesNotUseEventsUp(t *testing.T) {
	tests := map[string]func(*rig) error{
		"settled after Decide": func(g *rig) error { return g.spend(1100).Settle(t.Context(), 10) },
		"settled after its handler": func(g *rig) error {
			var d planlimit.Decision
			g.handler = g.Route(planlimit.Cost(1100))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				d, _ = planlimit.FromContext(r.Context())
			}))
			g.get()
			return d.Settle(t.Context(), 10)
		},
		"cancelled through its token": func(g *rig) error {
			return g.resume(g.admit(planlimit.Cost(1100), planlimit.HoldFor(time.Hour)).Token()).Cancel(t.Context())
		},
	}
	for name, undo := range tests {
		var j journal
		g := newRig(t, onePlan(planlimit.PerMonth(1000).WithOverage()), j.option())
		require.NoError(t, undo(g))
		j.heard()
		g.spend(1200)
		assert.Equal(t, threeEvents, j.heard(), name)
	}
}

func TestEachLabelAndMonthHasItsOwnEvents(t *testing.T) {
	var j journal
	g := newRig(t, onePlan(planlimit.PerMonth(10).Of("usd").Per("project")), j.option())
	use := func(project string) { g.admit(planlimit.Use("usd", 8), planlimit.Label("project", project)) }
	use("x")
	use("y")
	g.clock.advance(time.Minute)
	g.caller.BillingAnchor = g.clock.now()
	use("x")
	var got []string
	for _, e := range j.events {
		got = append(got, fmt.Sprint(e.Kind, " ", e.Usage.Meter, " ", e.Usage.Label, " ", e.Usage.Used, " ", e.Usage.Start.Day()))
	}
	assert.Equal(t, []string{"warning usd x 8 1", "warning usd y 8 1", "warning usd x 8 10"}, got)
}

func TestEventWaitsOutAnOutage(t *testing.T) {
	var j journal
	store := newHookedStore()
	g := newRigOn(t, store, onePlan(planlimit.PerMonth(100)), j.option())
	end := begin(g.Route(planlimit.Cost(80)), requestWith())
	store.onCharge = failWith(errOutage)
	end(answerOK)
	assert.Empty(t, j.heard())
	store.onCharge = nil
	g.spend(1)
	assert.Equal(t, threeEvents[:1], j.heard())
}

func TestObserversHearOfWhatIsSettledLater(t *testing.T) {
	var j journal
	g := newRig(t, onePlan(planlimit.PerMonth(10).WithOverage(), planlimit.PerMonth(100).Of("usd").WithOverage()), j.option())
	require.NoError(t, g.admit(planlimit.Reserve("usd", 150)).Settle(t.Context(), 500))
	require.Len(t, j.decisions, 2)
	first, second := j.decisions[0], j.decisions[1]
	assert.Empty(t, first.Amounts, "a hold is not usage")
	assert.Equal(t, [2]int64{500, 490}, [2]int64{second.Cost, second.Overage})
	assert.Equal(t, [2]amounts{{"usd": 150}, {"usd": 50}}, [2]amounts{second.Amounts, second.Overages})
	assert.Nil(t, first.Previous)
	require.NotNil(t, second.Previous)
	assert.Equal(t, [2]int64{1, 0}, [2]int64{second.Previous.Cost, second.Previous.Overage})
}

func TestEventsComeOnceUnderParallelRefunds(t *testing.T) {
	var j journal
	g := newRig(t, onePlan(planlimit.PerMonth(100).WithOverage(), planlimit.Concurrent(64)), j.option(), planlimit.WithRefunds(serverErrors))
	handlers := []http.Handler{g.Handler(g.Route(planlimit.Cost(500))(answer(500))), g.Handler(g.Route(planlimit.Cost(50))(settling(t, 1)))}
	run := func(n int) {
		inParallel(n, func(i int) { handlers[i%2].ServeHTTP(httptest.NewRecorder(), requestWith()) })
	}
	run(60)
	run(60)
	g.assertUsed("month", 60, 0)
	assert.Empty(t, j.heard())
	run(60)
	run(60)
	g.assertUsed("month", 120, 20)
	assert.ElementsMatch(t, threeEvents, j.heard())
}

func TestEventDoesNotWaitForRequestsOfTheNextMonth(t *testing.T) {
	var j journal
	g := newRig(t, onePlan(planlimit.PerMonth(100)), j.option(), planlimit.WithRefunds(serverErrors))
	g.clock.set(monthEnd.Add(-time.Second))
	january := begin(g.Route(planlimit.Cost(80)), requestWith())
	g.clock.set(monthEnd)
	february := begin(g.Handler, requestWith())
	january(answerOK)
	assert.Equal(t, threeEvents[:1], j.heard())
	february(answerOK)
}

func TestEventComesOnceThoughARequestOutlastsItsDay(t *testing.T) {
	var j journal
	g := newRig(t, onePlan(planlimit.PerDay(10).Keep(72*time.Hour)), j.option())
	g.spend(8)
	require.NoError(t, g.Reset(t.Context(), acme, "day"))
	end := begin(g.Route(planlimit.Cost(8)), requestWith())
	g.clock.advance(48 * time.Hour)
	end(answerOK)
	assert.Equal(t, threeEvents[:1], j.heard())
}
