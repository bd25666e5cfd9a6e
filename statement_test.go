package planlimit_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

func TestStatements(t *testing.T) {
	january, anchor := utc("2028-01-01 00:00:00"), utc("2027-12-20 00:00:00")
	g := newRig(t, onePlan(planlimit.PerSecond(10), planlimit.PerMonth(10).WithOverage()))
	g.spend(15)
	g.caller = planlimit.Caller{Account: "anchored", Plan: "pro", BillingAnchor: anchor}
	g.spend(3)
	g.clock.set(monthEnd)
	g.caller = acme
	g.spend(1)

	anchored := planlimit.Statement{Account: "anchored", Limit: "month", Start: anchor, End: anchor.AddDate(0, 1, 0), Used: 3, Included: 10, Final: true}
	closed := planlimit.Statement{Account: "acme", Limit: "month", Start: january, End: monthEnd, Used: 15, Overage: 5, Included: 10}
	open := planlimit.Statement{Account: "acme", Limit: "month", Start: monthEnd, End: monthEnd.AddDate(0, 1, 0), Used: 1, Included: 10}
	for query, want := range map[planlimit.StatementQuery][]planlimit.Statement{
		{}:                                     {anchored, closed, open},
		{EndsAfter: january, EndsBy: monthEnd}: {anchored, closed},
		{EndsAfter: monthEnd}:                  {open},
		{Account: "acme", Limit: "month"}:      {closed, open},
		{Account: "nobody"}:                    nil,
	} {
		assert.Equal(t, want, g.statements(query), "%+v", query)
	}

	g.clock.advance(planlimit.StatementGrace)
	assert.True(t, g.statements(planlimit.StatementQuery{Account: "acme"})[0].Final)
}

func TestHowLongPeriodsAreKept(t *testing.T) {
	const day = 24 * time.Hour
	tests := []struct {
		name      string
		limit     planlimit.Limit
		anonymous bool
		until     time.Time
	}{
		{"month", planlimit.PerMonth(5), false, monthEnd.Add(400 * day)},
		{"day", planlimit.PerDay(5), false, dayEnd},
		{"day of a default plan", planlimit.DefaultPlans()["free"].Limits[1], false, dayEnd.Add(100 * day)},
		{"anonymous", planlimit.PerMonth(5), true, monthEnd},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			g := newRig(t, onePlan(tt.limit))
			g.caller.Anonymous = tt.anonymous
			g.spend(1)
			for at, kept := range map[time.Time]int{tt.until.Add(-1): 1, tt.until: 0} {
				g.clock.set(at)
				assert.Len(t, g.statements(planlimit.StatementQuery{}), kept, "at %v", at)
			}
		})
	}
}

func TestStatementOfAPerKeyQuota(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(5).PerKey()))
	g.caller.Key = "k"
	g.spend(1)
	assert.Equal(t, g.caller.KeyDigest(), g.statements(planlimit.StatementQuery{})[0].KeyDigest)
}

func TestStatementsHoldNoLock(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(5)))
	for i := range 1_000 {
		g.caller.Account = strconv.Itoa(i)
		g.spend(1)
	}
	for s, err := range g.Statements(t.Context(), planlimit.StatementQuery{}) {
		require.NoError(t, err)
		g.caller.Account = s.Account
		g.spend(1)
	}
	assert.Equal(t, slices.Repeat([]int64{2}, 1_000), g.usedByPeriod("month"))
}

func TestStatementErrors(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(5)))
	g.spend(1)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for want, query := range map[string]planlimit.StatementQuery{
		"EndsBy is before its EndsAfter": {EndsAfter: monthEnd, EndsBy: noon},
		"control characters":             {Account: "a\n"},
		"context canceled":               {},
	} {
		var errs []error
		for _, err := range g.Statements(ended, query) {
			errs = append(errs, err)
		}
		require.Len(t, errs, 1)
		assert.ErrorContains(t, errs[0], want)
	}
}
