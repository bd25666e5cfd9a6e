package storetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var lifeRules = []rule{
	{"SetUsage sets an open quota, with the plan's overage and no event", func(f *fixture) {
		var l listener
		s := f.listen(&l, planlimit.PerMonth(100).WithOverageCap(50))
		for _, want := range []figures{{120, 20}, {120, 20}, {500, 50}, {130, 30}, {0, 0}, {99, 0}} {
			require.NoError(f, s.SetUsage(f.Context(), s.caller, "month", want.Used))
			require.Equal(f, want, s.figures("month"))
		}
		require.Empty(f, l.heard())
		require.Equal(f, make([]error, 8), atOnce(8, func(int) error { return s.SetUsage(f.Context(), s.caller, "month", 147) }))
		require.Equal(f, 3, s.admits(9))
		require.Equal(f, map[string]figures{"acme month 2028-01-01/2028-02-01": {150, 50}}, s.statements(planlimit.StatementQuery{}))
	}},
	{"SetUsage follows a new subscription, and spends no grant", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(10).WithOverage())
		s.admitted(planlimit.Cost(7))
		f.set("2028-01-20T00:00:00Z")
		s.caller.BillingAnchor, s.caller.Grants = f.Now(), []planlimit.Grant{grant("a", 5)}
		require.NoError(f, s.SetUsage(f.Context(), s.caller, "month", 12))
		require.Equal(f, []int64{5}, s.left())
		require.Equal(f, map[string]figures{
			"acme month 2028-01-01/2028-01-20": {Used: 7},
			"acme month 2028-01-20/2028-02-20": {12, 2},
		}, s.statements(planlimit.StatementQuery{}))
	}},
	{"Erase removes all of one account under one limiter", func(f *fixture) {
		limits := []planlimit.Limit{
			planlimit.PerMonth(1), planlimit.PerHour(1).PerKey(), planlimit.PerMonth(2).PerKey().Per("project"), planlimit.Concurrent(1),
		}
		s := f.serve(limits...).as("acme", "k")
		s.caller.Grants, s.caller.Labels = []planlimit.Grant{grant("a", 1)}, map[string]string{"project": "x"}
		elsewhere := f.serveWith([]planlimit.Option{planlimit.WithClock(f.Now), planlimit.WithName(f.name + "x")}, limits...)
		bystanders := []*service{s.as("acme2", "k"), s.as("acm", "k"), elsewhere}
		job := planlimit.HoldFor(time.Hour)
		s.admitted(job)
		f.set("2028-02-10T00:00:00Z")
		token := s.admitted(job, planlimit.Cost(2)).Token()
		for _, other := range bystanders {
			other.admitted(job)
		}
		require.Zero(f, s.admits(20), "a flood")

		for _, account := range []string{"acme", "acme", "unknown", "a*", "%"} {
			require.NoError(f, s.Erase(f.Context(), account))
		}
		require.Empty(f, s.statements(planlimit.StatementQuery{Account: "acme"}))
		require.Len(f, s.all(), 4)
		_, err := s.Resume(f.Context(), token)
		require.Error(f, err)
		s.admitted(job, planlimit.Cost(2))
		require.Len(f, s.statements(planlimit.StatementQuery{Account: "acme"}), 2)
		for _, other := range bystanders {
			require.Equal(f, figures{Used: 1}, other.figures("month"))
			require.Zero(f, other.admits(1))
		}
	}},
	{"an erased account stays erased when its requests are given back", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(1), planlimit.Concurrent(1))
		s.caller.Grants = []planlimit.Grant{grant("a", 5)}
		d := s.admitted(planlimit.Cost(3))
		require.NoError(f, s.Erase(f.Context(), "acme"))
		f.cancel(d)
		require.Empty(f, s.all())
		require.Equal(f, []int64{5}, s.left())
	}},
}
