package planlimit_test

import (
	"crypto/sha256"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit"
)

func TestAccounts(t *testing.T) {
	for account, valid := range map[string]bool{
		"a": true, `é'"%*{}`: true, "an account ~ with spaces": true, strings.Repeat("a", 256): true,
		"": false, strings.Repeat("a", 257): false, "\xff": false, "a\u0085": false,
		"a\x00": false, "a\x7f": false, "line\nbreak": false, "delete\x7fd": false, "latin-\xe9-1": false,
	} {
		g := newRig(t, onePlan(planlimit.PerMonth(5)))
		g.caller.Account = account
		w := g.get()
		if valid {
			assert.Equal(t, account, g.statements(planlimit.StatementQuery{})[0].Account)
		} else {
			assertRefusal(t, w, 500, planlimit.CodeInternal)
			assert.Contains(t, g.logs.String(), "account")
		}
	}
}

func TestKeyDigestIsPartOfTheStoredFormat(t *testing.T) {
	for _, key := range []string{"abc", strings.Repeat("k", 4096)} {
		sum := sha256.Sum256([]byte(key))
		assert.Equal(t, [16]byte(sum[:16]), (&planlimit.Caller{Key: key}).KeyDigest())
	}
	assert.Zero(t, acme.KeyDigest())
}

func TestOverrides(t *testing.T) {
	type overrides = []planlimit.Override
	tests := []struct {
		name      string
		overrides overrides
		admitted  int
	}{
		{"none", nil, 3},
		{"higher", overrides{{Limit: "month", Max: 5}}, 5},
		{"lower", overrides{{Limit: "month", Max: 1}}, 1},
		{"zero", overrides{{Limit: "month"}}, 0},
		{"unlimited", overrides{{Limit: "month", Max: planlimit.Unlimited}}, 10},
		{"from now", overrides{{Limit: "month", Max: 5, From: noon}}, 5},
		{"not yet", overrides{{Limit: "month", Max: 5, From: noon.Add(1)}}, 3},
		{"about to end", overrides{{Limit: "month", Max: 5, Until: noon.Add(1)}}, 5},
		{"ended", overrides{{Limit: "month", Max: 5, Until: noon}}, 3},
		{"until the year 9999", overrides{{Limit: "month", Max: 5, Until: utc("9999-12-31 00:00:00")}}, 5},
		{"the last in force wins", overrides{{Limit: "month", Max: 7}, {Limit: "month", Max: 5}, {Limit: "month", Max: 9, Until: noon}}, 5},
		{"a limit of another plan", overrides{{Limit: "day", Max: 1}}, 3},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			g := newRig(t, planlimit.Plans{"pro": {Limits: limits{planlimit.PerMonth(3)}}, "other": {Limits: limits{planlimit.PerDay(3)}}})
			g.caller.Overrides = tt.overrides
			assert.Equal(t, tt.admitted, g.burst(10)[200])
		})
	}
}

func TestOverrideChangesOnlyTheAmount(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100).WithOverageCap(2)))
	g.caller.Overrides = []planlimit.Override{{Limit: "month", Max: 3}}
	assert.Equal(t, "3", g.get().Header().Get("X-RateLimit-Limit-Month"))
	assert.Equal(t, tally{200: 4, 403: 1}, g.burst(5))
	g.assertUsed("month", 5, 2)
}

func TestBadCallers(t *testing.T) {
	with := func(o planlimit.Override) planlimit.Caller {
		return planlimit.Caller{Account: "acme", Plan: "pro", Overrides: []planlimit.Override{o}}
	}
	for want, caller := range map[string]planlimit.Caller{
		`plan "gold", which is not in the plan table`: {Account: "acme", Plan: "gold"},
		"the amount is -1":                            with(planlimit.Override{Limit: "month", Max: -1}),
	} {
		g := newRig(t, onePlan(planlimit.PerMonth(5)))
		g.caller = caller
		assertRefusal(t, g.get(), 500, planlimit.CodeInternal)
		_, err := g.Decide(t.Context(), caller)
		assert.ErrorContains(t, err, want)
		_, err = g.Usage(t.Context(), caller)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, g.Reset(t.Context(), caller, "month"), want)
		assert.Empty(t, g.statements(planlimit.StatementQuery{}))
	}
}
