package storetest

import (
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// grant returns a grant on the month, without an end.
func grant(id string, amount int64) planlimit.Grant {
	return planlimit.Grant{ID: id, Limit: "month", Amount: amount}
}

// left returns what is left of each of the caller's grants on the month.
func (s *service) left() (left []int64) {
	s.Helper()
	one := *s
	for _, g := range s.caller.Grants {
		one.caller.Grants = []planlimit.Grant{grant(g.ID, g.Amount)}
		left = append(left, one.usage("month").GrantsLeft)
	}
	return left
}

// paid returns how much of the month the plan includes, grants pay for, and is overage.
func (s *service) paid() [3]int64 {
	s.Helper()
	u := s.usage("month")
	return [3]int64{u.Used - u.Granted - u.Overage, u.Granted, u.Overage}
}

var grantRules = []rule{
	{"a charge takes what is included, then the first grant to expire, then overage", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(10).WithOverage())
		s.caller.Grants = []planlimit.Grant{grant("first", 5), grant("second", 5), grant("late", 5), grant("soon", 5), grant("over", 5), grant("to come", 5)}
		s.caller.Grants[2].Until, s.caller.Grants[3].Until = f.Now().Add(2*time.Hour), f.Now().Add(time.Hour)
		s.caller.Grants[4].Until, s.caller.Grants[5].From = f.Now(), f.Now().Add(time.Second)
		s.admitted(planlimit.Cost(17))
		require.Equal(f, []int64{5, 5, 3, 0, 5, 5}, s.left())
		s.admitted(planlimit.Cost(9))
		require.Equal(f, []int64{0, 4, 0, 0, 5, 5}, s.left())
		require.EqualValues(f, 3, s.admitted(planlimit.Cost(7)).Overage)
		statement := s.all()[0]
		require.Equal(f, [3]int64{33, 20, 3}, [3]int64{statement.Used, statement.Granted, statement.Overage})
	}},
	{"a refund goes back to where the charge came from", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(10).WithOverage())
		s.caller.Grants = []planlimit.Grant{grant("a", 5), grant("b", 5)}
		s.admitted(planlimit.Cost(8))
		spanning := s.admitted(planlimit.Cost(15))
		require.Equal(f, [3]int64{10, 10, 3}, s.paid())
		f.cancel(spanning)
		require.Equal(f, [3]int64{8, 0, 0}, s.paid())
		require.Equal(f, []int64{5, 5}, s.left())

		require.NoError(f, s.admitted(planlimit.Cost(15)).Settle(f.Context(), 8))
		require.Equal(f, [3]int64{10, 6, 0}, s.paid())
		require.Equal(f, []int64{0, 4}, s.left())
	}},
	{"settling higher draws on grants before it makes overage", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(10).WithOverageCap(3))
		s.caller.Grants = []planlimit.Grant{grant("a", 5)}
		require.NoError(f, s.admitted().Settle(f.Context(), 17))
		require.Equal(f, [3]int64{10, 5, 2}, s.paid())
	}},
	{"what is spent of a grant lasts across periods and plans", func(f *fixture) {
		prepaid := f.serve(planlimit.PerMonth(0))
		prepaid.caller.Grants = []planlimit.Grant{grant("a", 10)}
		prepaid.admitted(planlimit.Cost(6))
		f.set("2031-06-01T00:00:00Z") // when that month is no longer kept
		larger := f.serve(planlimit.PerMonth(2))
		larger.caller = prepaid.caller
		require.Equal(f, 6, larger.admits(9))
		f.set("2031-07-01T00:00:00Z")
		require.Zero(f, prepaid.refuses(planlimit.CodeQuotaExceeded, "month").RetryAfter, "waiting cannot help")
		prepaid.caller.Grants = []planlimit.Grant{grant("a", 12), grant("b", 1)}
		require.Equal(f, 3, prepaid.admits(9))
	}},
	{"parallel calls spend exactly what was granted", func(f *fixture) {
		a, b := f.serve(planlimit.PerMonth(3)), f.serve(planlimit.PerMonth(3))
		for i := range 64 {
			a.caller.Grants = append(a.caller.Grants, grant(strconv.Itoa(i), int64(i%2)))
		}
		b.caller = a.caller
		require.Equal(f, map[planlimit.Code]int{"": 35, planlimit.CodeQuotaExceeded: 15}, codes(together(50, a, b)))
		require.Equal(f, [3]int64{3, 32, 0}, a.paid())
	}},
	{"a new grant lets a flooding caller in at once", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(3))
		require.Equal(f, 3, s.admits(30))
		s.caller.Grants = []planlimit.Grant{grant("a", 2)}
		require.Equal(f, 2, s.admits(30))
		s.caller.Grants = []planlimit.Grant{grant("a", 3)}
		require.Equal(f, 1, s.admits(30))
	}},
	{"a gift makes no overage after an upgrade", func(f *fixture) {
		free, growth := f.serve(planlimit.PerMonth(1000)), f.serve(planlimit.PerMonth(100_000).WithOverage())
		free.caller.Grants = []planlimit.Grant{grant("gift", 1000)}
		free.admitted(planlimit.Cost(1500))
		growth.caller = free.caller
		growth.admitted(planlimit.Cost(52_000))
		require.Equal(f, [3]int64{53_000, 500, 0}, growth.paid())
	}},
	{"a hold counts against grants, and spends none", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(0).Of("usd").Named("month"))
		s.caller.Grants = []planlimit.Grant{grant("a", 100)}
		d := s.admitted(planlimit.Reserve("usd", 70))
		s.refuses(planlimit.CodeRateLimited, "month", planlimit.Reserve("usd", 31))
		require.Equal(f, []int64{100}, s.left())
		require.NoError(f, d.SettleAll(f.Context(), planlimit.Amounts{"usd": 25}))
		require.Equal(f, []int64{75}, s.left())
	}},
	{"the keys and labels of an account share its grants, and other accounts do not", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(1).PerKey().Per("project").Named("month"))
		s.caller.Grants = []planlimit.Grant{grant(`é ;/@#|"'\`, 3)}
		require.Equal(f, 3, s.as("acme", "k").admits(3, planlimit.Label("project", "x")))
		require.Equal(f, 2, s.as("acme", "l").admits(9, planlimit.Label("project", "y")))
		require.Equal(f, 4, s.as("other", "k").admits(9))
	}},
}
