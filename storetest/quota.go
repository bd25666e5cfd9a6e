package storetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var quotaRules = []rule{
	{"refusals are free", func(f *fixture) {
		s := f.serve(planlimit.PerSecond(10), planlimit.PerDay(planlimit.Unlimited), planlimit.PerMonth(1000))
		require.Equal(f, 10, s.admits(500))
		require.Equal(f, figures{Used: 10}, s.figures("day"))
		require.Equal(f, figures{Used: 10}, s.figures("month"))
	}},
	{"parallel calls through two limiters take exactly what is left", func(f *fixture) {
		a, b := f.serve(planlimit.PerMonth(1000)), f.serve(planlimit.PerMonth(1000))
		a.call(planlimit.Cost(990))
		require.Equal(f, map[planlimit.Code]int{"": 10, planlimit.CodeQuotaExceeded: 190}, codes(together(200, a, b)))
	}},
	{"parallel first calls of an account are exact", func(f *fixture) {
		s := f.serve(planlimit.PerSecond(10), planlimit.PerMonth(1000))
		require.Equal(f, map[planlimit.Code]int{"": 10, planlimit.CodeRateLimited: 40}, codes(together(50, s)))
	}},
	{"the wait is that of the last limit to free", func(f *fixture) {
		s := f.serve(planlimit.PerDay(2), planlimit.PerMonth(4))
		f.set("2028-01-10T23:59:20Z")
		require.Equal(f, 2, s.admits(2))
		require.Equal(f, 40*time.Second, s.call().RetryAfter)
		f.set("2028-01-11T23:59:20Z")
		require.Equal(f, 2, s.admits(2))
		refusal := s.call()
		require.Equal(f, planlimit.CodeQuotaExceeded, refusal.Code)
		require.Equal(f, f.time("2028-02-01T00:00:00Z").Sub(f.Now()), refusal.RetryAfter)
	}},
	{"months follow the calendar", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(5))
		for _, step := range []struct {
			at       string
			admitted int
		}{
			{"2028-01-01T00:00:00Z", 5}, {"2028-01-31T23:59:59Z", 0}, {"2028-02-01T00:00:00Z", 5},
			{"2028-02-29T23:59:59Z", 0}, {"2028-03-01T00:00:00Z", 5},
		} {
			f.set(step.at)
			require.Equal(f, step.admitted, s.admits(12), step.at)
		}
	}},
	{"a replica whose clock is behind cannot reopen a day", func(f *fixture) {
		at := func(rfc3339 string) *service {
			now := f.time(rfc3339)
			return f.serveWith([]planlimit.Option{planlimit.WithClock(func() time.Time { return now })}, planlimit.PerDay(100).Keep(48*time.Hour))
		}
		ahead, behind := at("2028-01-11T00:00:01Z"), at("2028-01-10T23:59:59Z")
		admitted := 0
		for range 200 {
			admitted += behind.admits(1) + ahead.admits(1)
		}
		require.Equal(f, 101, admitted)
		require.Equal(f, map[string]figures{
			"acme day 2028-01-10/2028-01-11": {Used: 1},
			"acme day 2028-01-11/2028-01-12": {Used: 100},
		}, ahead.statements(planlimit.StatementQuery{}))
	}},
	{"a changed anchor gives no overlap and no fresh quota", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(5))
		require.Equal(f, 5, s.admits(5))
		s.caller.BillingAnchor = f.time("2027-06-15T00:00:00Z")
		f.set("2028-01-20T00:00:00Z")
		require.Equal(f, 0, s.admits(1))
		f.set("2028-02-02T00:00:00Z")
		require.Equal(f, 3, s.admits(3))
		require.Equal(f, map[string]figures{
			"acme month 2028-01-01/2028-02-01": {Used: 5},
			"acme month 2028-02-01/2028-02-15": {Used: 3},
		}, s.statements(planlimit.StatementQuery{}))
	}},
	{"a smaller plan refuses at once, without making overage", func(f *fixture) {
		f.serve(planlimit.PerMonth(100_000).WithOverage()).call(planlimit.Cost(5000))
		free := f.serve(planlimit.PerMonth(1000))
		refusal := free.call()
		require.Equal(f, planlimit.CodeQuotaExceeded, refusal.Code)
		require.Zero(f, refusal.Usage[0].Remaining)
		require.Equal(f, figures{Used: 5000}, free.figures("month"))
	}},
	{"a larger plan leaves overage as it was", func(f *fixture) {
		small := f.serve(planlimit.PerMonth(100).WithOverage())
		small.call(planlimit.Cost(95))
		require.Equal(f, 55, small.admits(55))
		require.Equal(f, figures{150, 50}, small.figures("month"))
		require.Equal(f, figures{150, 50}, f.serve(planlimit.PerMonth(planlimit.Unlimited)).figures("month"))
		large := f.serve(planlimit.PerMonth(200).WithOverage())
		require.Equal(f, 100, large.admits(100))
		require.Equal(f, figures{250, 50}, large.figures("month"))
	}},
	{"overage stops at its cap", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(0).WithOverageCap(7))
		require.Equal(f, map[planlimit.Code]int{"": 7, planlimit.CodeQuotaExceeded: 23}, codes(together(30, s)))
		require.Equal(f, figures{7, 7}, s.figures("month"))
	}},
	{"counts are exact up to 2^53, and stop there", func(f *fixture) {
		const most = 1 << 53
		s := f.serve(planlimit.PerMonth(most), planlimit.PerDay(planlimit.Unlimited), planlimit.PerHour(planlimit.Unlimited).CountCost())
		s.call(planlimit.Cost(most - 3))
		require.Equal(f, figures{Used: most - 3}, s.figures("hour"))
		require.Equal(f, 3, s.admits(5))
		unlimited := f.serve(planlimit.PerDay(planlimit.Unlimited), planlimit.PerHour(planlimit.Unlimited).CountCost())
		require.True(f, unlimited.call(planlimit.Cost(most)).Allowed)
		for _, limit := range []string{"hour", "day", "month"} {
			require.Equal(f, figures{Used: most}, s.figures(limit), limit)
		}
	}},
}
