package planlimit_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

func TestDecide(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(10).WithOverage(), planlimit.PerMinute(1).On("jobs")), planlimit.WithName("worker"))
	d, err := g.Decide(t.Context(), acme, planlimit.Group("jobs"), planlimit.Cost(12))
	require.NoError(t, err)
	usage := []planlimit.Usage{
		{Limit: "month", Max: 10, MaxOverage: planlimit.Unlimited, Used: 12, Overage: 2, Start: utc("2028-01-01 00:00:00"), Reset: monthEnd},
		{Limit: "jobs-minute", Window: time.Minute, Max: 1, Used: 1, Reset: noon.Add(time.Minute)},
	}
	assert.EqualExportedValues(t, planlimit.Decision{
		Limiter: "worker", Allowed: true, Limit: "jobs-minute", Caller: acme,
		Cost: 12, Overage: 2, Warning: true, MaxBatch: 10_000, Usage: usage,
	}, d)

	g.clock.advance(1500 * time.Millisecond)
	d, err = g.Decide(t.Context(), acme, planlimit.Group("jobs"))
	require.NoError(t, err, "a refusal is not an error")
	assert.False(t, d.Allowed)
	assert.Equal(t, planlimit.CodeRateLimited, d.Code)
	assert.Equal(t, "jobs-minute", d.Limit)
	assert.Equal(t, 58500*time.Millisecond, d.RetryAfter)
	assert.Equal(t, usage, d.Usage)
}

func TestDecideErrors(t *testing.T) {
	store := newHookedStore()
	g := newRigOn(t, store, onePlan(planlimit.PerMonth(10)))
	for want, opt := range map[string]planlimit.RouteOption{
		"the cost is -1":       planlimit.Cost(-1),
		`the group "jobs"`:     planlimit.Group("jobs"),
		"need an HTTP request": planlimit.Batch(planlimit.JSONArray("")),
	} {
		d, err := g.Decide(t.Context(), acme, opt)
		assert.ErrorContains(t, err, want)
		assert.False(t, d.Allowed)
	}
	g.assertUsed("month", 0, 0)

	store.onCharge = failWith(errOutage)
	d, err := g.Decide(t.Context(), acme)
	assert.ErrorIs(t, err, errOutage)
	assert.Equal(t, planlimit.CodeUnavailable, d.Code)
}

func TestPlanWithOnlyGroupLimitsAdmitsOtherRequests(t *testing.T) {
	w := newRig(t, onePlan(planlimit.PerSecond(0).On("bulk"))).get()
	assert.Equal(t, http.StatusOK, w.Code)
	assert.Empty(t, w.Header())
}
