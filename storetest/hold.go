package storetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var holdRules = []rule{
	{"reserving the worst case makes a budget a hard cap", func(f *fixture) {
		a, b := f.serve(planlimit.PerMonth(100).Of("usd")), f.serve(planlimit.PerMonth(100).Of("usd"))
		decisions := togetherWith([]planlimit.RouteOption{planlimit.Reserve("usd", 30)}, 20, a, b)
		require.Equal(f, map[planlimit.Code]int{"": 3, planlimit.CodeRateLimited: 17}, codes(decisions))
		u := a.usage("usd-month")
		require.Equal(f, [3]int64{0, 90, 10}, [3]int64{u.Used, u.Held, u.Remaining})
		require.Empty(f, a.all(), "a hold is not usage")
		for _, d := range decisions {
			if d.Allowed {
				require.NoError(f, d.SettleAll(f.Context(), planlimit.Amounts{"usd": 7}))
			} else {
				require.Equal(f, time.Second, d.RetryAfter)
			}
		}
		b.refuses(planlimit.CodeQuotaExceeded, "usd-month", planlimit.Reserve("usd", 80))
		f.cancel(b.admitted(planlimit.Reserve("usd", 79)))
		require.Equal(f, map[string]figures{"acme usd-month 2028-01-01/2028-02-01": {Used: 21}}, a.statements(planlimit.StatementQuery{}))
	}},
	{"a hold keeps out plain use too, of rolling limits and of a cap on overage", func(f *fixture) {
		for name, limit := range map[string]planlimit.Limit{"usd-minute": planlimit.PerMinute(100), "usd-day": planlimit.PerDay(60).WithOverageCap(40)} {
			s := f.serve(limit.Of("usd"))
			d := s.admitted(planlimit.Reserve("usd", 90))
			require.Equal(f, time.Second, s.refuses(planlimit.CodeRateLimited, name, planlimit.Use("usd", 11)).RetryAfter)
			s.admitted(planlimit.Use("usd", 10))
			f.cancel(d)
			require.Equal(f, 1, s.admits(2, planlimit.Use("usd", 90)))
		}
	}},
	{"a slot that one replica frees is open to the others at once", func(f *fixture) {
		limits := []planlimit.Limit{planlimit.Concurrent(3), planlimit.PerMonth(100)}
		a, b := f.serve(limits...), f.serve(limits...)
		decisions := together(20, a, b)
		require.Equal(f, map[planlimit.Code]int{"": 3, planlimit.CodeConcurrencyLimit: 17}, codes(decisions))
		f.cancel(decisions...)
		running := []planlimit.Decision{a.admitted(), a.admitted(), a.admitted()}
		for range 20 {
			require.Equal(f, time.Second, b.refuses(planlimit.CodeConcurrencyLimit, "concurrent").RetryAfter)
		}
		require.NoError(f, running[0].Settle(f.Context(), 5))
		running[0] = b.admitted()
		require.Equal(f, figures{Used: 3}, a.figures("concurrent"))
		f.cancel(running...)
		require.Zero(f, a.figures("concurrent"))
		require.Equal(f, figures{Used: 5}, a.figures("month"))
	}},
	{"a request that one limit refuses holds nothing of the others", func(f *fixture) {
		s := f.serve(planlimit.Concurrent(5), planlimit.PerMonth(50).Of("usd"), planlimit.PerMonth(1))
		require.NoError(f, s.admitted().Settle(f.Context(), 1))
		s.refuses(planlimit.CodeQuotaExceeded, "month", planlimit.Reserve("usd", 5))
		require.Zero(f, s.figures("concurrent"))
		require.Zero(f, s.usage("usd-month").Held)
	}},
	{"a hold that is not renewed lapses within 30 seconds, and is still billed if it settles", func(f *fixture) {
		s := f.serve(planlimit.Concurrent(1), planlimit.PerMonth(100).Of("usd"))
		lapsed := s.admitted(planlimit.Reserve("usd", 100))
		f.advance(10 * time.Second)
		s.refuses(planlimit.CodeConcurrencyLimit, "concurrent")
		f.advance(20 * time.Second)
		next := s.admitted(planlimit.Reserve("usd", 100))
		require.Empty(f, s.all())
		require.NoError(f, lapsed.SettleAll(f.Context(), planlimit.Amounts{"usd": 40}))
		u := s.usage("usd-month")
		require.Equal(f, [3]int64{40, 100, 1}, [3]int64{u.Used, u.Held, s.usage("concurrent").Used}, "it releases nothing of the next")
		f.cancel(next)
	}},
	{"holds outlast the end of a period", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(100).Of("usd"))
		f.set("2028-01-31T23:59:59Z")
		d := s.admitted(planlimit.Reserve("usd", 100))
		f.advance(2 * time.Second)
		require.NoError(f, d.SettleAll(f.Context(), planlimit.Amounts{"usd": 40}))
		require.Equal(f, map[string]figures{"acme usd-month 2028-01-01/2028-02-01": {Used: 40}}, s.statements(planlimit.StatementQuery{}))
		require.EqualValues(f, 100, s.usage("usd-month").Remaining)
	}},
}
