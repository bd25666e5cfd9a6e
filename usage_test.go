package planlimit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

func TestReadingUsageSpendsNothing(t *testing.T) {
	g := newRigOn(t, planlimit.NewMemoryStore(planlimit.WithMaxAccounts(1)), onePlan(planlimit.PerSecond(1), planlimit.PerDay(planlimit.Unlimited)))
	_, err := g.Usage(t.Context(), planlimit.Caller{Account: "idle", Plan: "pro"})
	require.NoError(t, err)
	assert.Equal(t, planlimit.Unlimited, g.usage("day").Remaining)
	assert.Equal(t, tally{200: 1}, g.burst(1))
	g.assertUsed("day", 1, 0)
}

func TestCredit(t *testing.T) {
	tests := []struct{ credit, used, overage int64 }{{0, 15, 5}, {3, 12, 2}, {8, 7, 0}, {100, 0, 0}}
	for _, tt := range tests {
		g := newRig(t, onePlan(planlimit.PerDay(100), planlimit.PerMonth(10).WithOverage()))
		g.spend(15)
		g.caller.BillingAnchor = noon.AddDate(0, -2, 0) // the open period is still the stored one
		require.NoError(t, g.Credit(t.Context(), g.caller, "month", tt.credit))
		g.assertUsed("month", tt.used, tt.overage)
		g.assertUsed("day", 15, 0)
	}
}

func TestResetOfAPerKeyLimit(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerHour(2).PerKey()))
	for _, g.caller.Key = range []string{"a", "b"} {
		g.burst(2)
	}
	require.NoError(t, g.Reset(t.Context(), g.caller, "hour"))
	assert.Equal(t, tally{200: 2, 429: 1}, g.burst(3))
	g.caller.Key = "a"
	assert.Equal(t, tally{429: 1}, g.burst(1))
}

func TestCreditErrors(t *testing.T) {
	store := newHookedStore()
	g := newRigOn(t, store, onePlan(planlimit.PerMonth(10)))
	g.spend(5)
	assert.ErrorContains(t, g.Credit(t.Context(), acme, "month", -1), "the credit is -1")
	assert.ErrorContains(t, g.Credit(t.Context(), acme, "day", 1), `plan "pro" has no limit "day"`)
	store.onAdjust = failWith(ledger.ErrPending)
	assert.ErrorIs(t, g.Credit(t.Context(), acme, "month", 1), ledger.ErrPending)
	g.assertUsed("month", 5, 0)

	store.onCharge = failWith(errOutage)
	_, err := g.Usage(t.Context(), acme)
	assert.ErrorIs(t, err, errOutage)
}
