package planlimit_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// settling returns a handler that settles its request at cost.
func settling(t *testing.T, cost int64) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		d, _ := planlimit.FromContext(r.Context())
		assert.NoError(t, d.Settle(r.Context(), cost))
	}
}

func TestFromContext(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(10).PerKey()), planlimit.WithDecisionInContext())
	g.caller.Key = "secret"
	var d planlimit.Decision
	g.handler = g.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { d, _ = planlimit.FromContext(r.Context()) }))
	g.get()
	assert.True(t, d.Allowed)
	assert.Equal(t, "acme", d.Caller.Account)
	assert.Empty(t, d.Caller.Key)
	assert.Equal(t, g.caller.KeyDigest(), d.Caller.KeyDigest())

	g.caller = d.Caller
	assert.Equal(t, d.Usage[0], g.usage("month"), "the decision's caller still names its key")
}

func TestSettle(t *testing.T) {
	tests := []struct {
		name                   string
		month                  planlimit.Limit
		estimate, cost         int64
		overage, nextRemaining int64
	}{
		{"more", planlimit.PerMonth(10), 1, 7, 0, 3},
		{"less", planlimit.PerMonth(10), 8, 2, 0, 8},
		{"nothing", planlimit.PerMonth(10), 8, 0, 0, 10},
		{"from nothing", planlimit.PerMonth(10), 0, 4, 0, 6},
		{"past the limit", planlimit.PerMonth(10), 1, 25, 0, 0},
		{"into overage, up to its cap", planlimit.PerMonth(10).WithOverageCap(5), 1, 25, 5, 0},
		{"out of overage", planlimit.PerMonth(10).WithOverage(), 25, 9, 0, 1},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			plans := onePlan(planlimit.PerSecond(10), planlimit.PerHour(100).CountCost(), tt.month)
			bothMounts(t, plans, func(t *testing.T, g *rig, mount func(http.Handler, ...planlimit.RouteOption)) {
				var after planlimit.Decision
				mount(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					settling(t, tt.cost)(w, r)
					after, _ = planlimit.FromContext(r.Context())
				}), planlimit.Cost(tt.estimate))
				g.get()
				g.assertUsed("second", 1, 0)
				g.assertUsed("hour", tt.cost, 0)
				g.assertUsed("month", tt.cost, tt.overage)

				assert.Equal(t, tt.cost, after.Cost)
				assert.Equal(t, tt.overage, after.Overage)
				assert.Equal(t, tt.nextRemaining, after.Usage[2].Remaining)
				assert.Equal(t, tt.nextRemaining <= 2, after.Warning)
				assert.Equal(t, []planlimit.Usage{g.usage("second"), g.usage("hour"), g.usage("month")}, after.Usage)
			})
		})
	}
}

func TestSettleWorksOnce(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100)))
	d := g.spend(1)
	assert.ErrorContains(t, d.Settle(t.Context(), -1), "the cost is -1")
	var settled atomic.Int64
	inParallel(20, func(int) {
		if d.Settle(t.Context(), 5) == nil {
			settled.Add(1)
		}
	})
	assert.EqualValues(t, 1, settled.Load())
	g.assertUsed("month", 5, 0)
}

func TestOnlyAnAdmittedDecisionSettles(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(1)))
	g.spend(1)
	refused, err := g.Decide(t.Context(), acme)
	require.NoError(t, err)
	assert.ErrorContains(t, refused.Settle(t.Context(), 5), "only an admitted decision")
	g.assertUsed("month", 1, 0)
}

func TestSettleGoesToThePeriodThatAdmitted(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100)))
	g.clock.set(monthEnd.Add(-time.Second))
	inTime, late := g.spend(1), g.spend(1)
	g.clock.set(monthEnd.Add(planlimit.StatementGrace - 1))
	g.spend(1)
	require.NoError(t, inTime.Settle(t.Context(), 10))
	g.clock.advance(1)
	assert.ErrorContains(t, late.Settle(t.Context(), 10), "its statement is final")
	assert.Equal(t, []int64{11, 1}, g.usedByPeriod("month"))
}

func TestWorkThatOutlastsItsDayIsSettledInItsMonth(t *testing.T) {
	day := planlimit.PerDay(100).Keep(48 * time.Hour)
	g := newRig(t, planlimit.Plans{"pro": {Limits: limits{day, planlimit.PerMonth(100)}}, "daily": {Limits: limits{day}}})
	withMonth := g.spend(1)
	g.caller.Plan = "daily"
	withoutMonth := g.spend(1)

	g.clock.set(dayEnd.Add(planlimit.StatementGrace))
	require.NoError(t, withMonth.Settle(t.Context(), 10))
	assert.ErrorContains(t, withoutMonth.Settle(t.Context(), 10), "its statement is final")
	assert.Equal(t, []int64{10}, g.usedByPeriod("month"))
	assert.Equal(t, []int64{2}, g.usedByPeriod("day"), "a final statement stays as it is")
}

func TestSettleNeverGoesBelowZero(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100)))
	d := g.spend(10)
	require.NoError(t, g.Reset(t.Context(), acme, "month"))
	require.NoError(t, d.Settle(t.Context(), 0))
	g.assertUsed("month", 0, 0)
}

func TestSettleThroughTrouble(t *testing.T) {
	store := newHookedStore()
	g := newRigOn(t, store, onePlan(planlimit.PerMonth(100)))
	d := g.spend(1)
	store.onAdjust = failWith(errOutage)
	require.ErrorIs(t, d.Settle(t.Context(), 5), errOutage)

	store.onAdjust = nil
	hungUp, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, d.Settle(hungUp, 5), "it can be repeated, and hanging up does not stop it")
	g.assertUsed("month", 5, 0)

	d = g.spend(1)
	store.onAdjust = failWith(ledger.ErrPending)
	require.NoError(t, d.Settle(t.Context(), 5))
	assert.ErrorContains(t, d.Settle(t.Context(), 5), "already been settled", "the store goes on trying")
}

func TestSettlingAfterTheHandlerHasReturned(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerSecond(10).PerKey(), planlimit.PerMonth(10).WithOverage(), planlimit.PerMonth(100).Per("project")))
	var contexts []context.Context
	g.handler = g.Route()(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { contexts = append(contexts, r.Context()) }))
	first := planlimit.Caller{
		Account: "acme", Key: "key-1", Plan: "pro", BillingAnchor: utc("2027-06-05 09:30:00"), Labels: fields{"project": "lab"},
		Overrides: []planlimit.Override{{Limit: "month", Max: 20}}, Grants: []planlimit.Grant{{ID: "gift", Limit: "month", Amount: 5}},
	}
	g.caller = first
	g.get()
	g.caller = planlimit.Caller{Account: "other", Plan: "pro"}
	g.get() // which works in the same memory
	g.clock.advance(24 * time.Hour)

	// The application uses its map and slices again.
	first.Labels["project"], first.Overrides[0].Max, first.Grants[0].Amount = "web", 0, 0
	d, _ := planlimit.FromContext(contexts[0])
	assert.Equal(t, first.KeyDigest(), d.Caller.KeyDigest())
	require.NoError(t, d.Settle(contexts[0], 30))
	assert.ErrorIs(t, d.Settle(contexts[0], 30), planlimit.ErrSettled)

	s := g.statements(planlimit.StatementQuery{Account: "acme"})
	require.Len(t, s, 2)
	assert.Equal(t, []int64{30, 20, 5, 5}, []int64{s[0].Used, s[0].Included, s[0].Granted, s[0].Overage})
	assert.Equal(t, utc("2028-02-05 09:30:00"), s[0].End)
	assert.Equal(t, "lab", s[1].Label)
	assert.EqualValues(t, 30, s[1].Used)
	g.assertUsed("month", 1, 0)
}

func TestGivingBackLeavesOverageFromBeforeAnUpgrade(t *testing.T) {
	caller := planlimit.Caller{Account: "acme", Plan: "small"}
	plans := planlimit.Plans{
		"small": {Limits: []planlimit.Limit{planlimit.PerMonth(100).WithOverage()}},
		"large": {Limits: []planlimit.Limit{planlimit.PerMonth(200).WithOverage(), planlimit.PerMinute(0).On("closed")}},
	}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, onPlan("large"), planlimit.WithClock(january10),
		planlimit.WithRefunds(func(status int) bool { return status >= 500 }))
	require.NoError(t, err)
	_, err = lim.Decide(t.Context(), caller, planlimit.Cost(150))
	require.NoError(t, err)

	settleAndFail := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, _ := planlimit.FromContext(r.Context())
		assert.NoError(t, d.Settle(r.Context(), 20))
		w.WriteHeader(http.StatusBadGateway)
	})
	for status, h := range map[int]http.Handler{
		http.StatusForbidden:  lim.Handler(lim.Route(planlimit.Group("closed"))(hello)),
		http.StatusBadRequest: lim.Route(planlimit.Batch(planlimit.JSONArray("")))(hello),
		http.StatusBadGateway: lim.Route(planlimit.Cost(0))(settleAndFail),
	} {
		require.Equal(t, status, call(h, "/", "{").Code)
		usage, err := lim.Usage(t.Context(), caller)
		require.NoError(t, err)
		assert.Equal(t, [2]int64{150, 50}, [2]int64{usage[0].Used, usage[0].Overage}, "after a %d", status)
	}
}

func TestMeterThatIsFirstNamedAtSettlingMakesNoSecondMonth(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100).Of("usd").WithOverage()))
	g.admit(planlimit.Use("usd", 100))
	g.caller.BillingAnchor = noon.Add(time.Minute) // a subscription that is about to begin
	d := g.admit()
	g.clock.advance(2 * time.Minute)
	g.admit(planlimit.Use("usd", 1))
	require.NoError(t, d.SettleAll(t.Context(), amounts{"usd": 30}))
	all := g.statements(planlimit.StatementQuery{})
	require.Len(t, all, 2, "periods never overlap")
	assert.EqualValues(t, 131, all[0].Used+all[1].Used)
}
