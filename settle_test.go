package planlimit_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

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
