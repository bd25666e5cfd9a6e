package storetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var meterRules = []rule{
	{"all meters are one decision", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(100), planlimit.PerMinute(1000).Of("tokens"), planlimit.PerMonth(50).Of("usd"))
		s.admitted(planlimit.Use("tokens", 600), planlimit.Use("usd", 20))
		s.refuses(planlimit.CodeRateLimited, "tokens-minute", planlimit.Use("tokens", 401), planlimit.Use("usd", 1))
		s.refuses(planlimit.CodeQuotaExceeded, "usd-month", planlimit.Use("tokens", 1), planlimit.Use("usd", 31))
		require.Equal(f, figures{Used: 600}, s.figures("tokens-minute"))
		require.Equal(f, map[string]figures{
			"acme month 2028-01-01/2028-02-01":     {Used: 1},
			"acme usd-month 2028-01-01/2028-02-01": {Used: 20},
		}, s.statements(planlimit.StatementQuery{}))
	}},
	{"a limit on a meter refuses only requests that name it", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(5).Of("rows"), planlimit.PerMinute(5).Of("tokens"))
		require.NoError(f, s.call(planlimit.Reserve("rows", 1), planlimit.Reserve("tokens", 1)).SettleAll(f.Context(), planlimit.Amounts{"rows": 70, "tokens": 90}))
		require.Equal(f, 3, s.admits(3))
		s.refuses(planlimit.CodeQuotaExceeded, "rows-month", planlimit.Reserve("rows", 1))
		s.refuses(planlimit.CodeRateLimited, "tokens-minute", planlimit.Use("tokens", 1))
		f.advance(time.Minute)
		s.admitted(planlimit.Use("tokens", 5))
	}},
	{"meters that settling leaves out stay as they were asked for", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(99), planlimit.PerMonth(99).Of("a"), planlimit.PerDay(99).Of("b"), planlimit.PerHour(99).Of("c"), planlimit.PerHour(99).Of("d"))
		d := s.admitted(planlimit.Cost(2), planlimit.Use("a", 3), planlimit.Reserve("b", 4), planlimit.Use("c", 50), planlimit.Reserve("d", 60))
		require.NoError(f, d.SettleAll(f.Context(), planlimit.Amounts{"c": 5, "d": 6}))
		for limit, want := range map[string]int64{"month": 2, "a-month": 3, "b-day": 4, "c-hour": 5, "d-hour": 6} {
			u := s.usage(limit)
			require.Equal(f, [3]int64{want, 0, 99 - want}, [3]int64{u.Used, u.Held, u.Remaining}, limit)
		}
	}},
	{"parallel calls take exactly what is left of the scarcest meter", func(f *fixture) {
		limits := []planlimit.Limit{planlimit.PerMonth(1000).Of("tokens"), planlimit.PerMonth(35).Of("usd")}
		s := f.serve(limits...)
		decisions := togetherWith([]planlimit.RouteOption{planlimit.Use("tokens", 10), planlimit.Use("usd", 3)}, 40, s, f.serve(limits...))
		require.Equal(f, 11, codes(decisions)[""])
		require.Equal(f, figures{Used: 110}, s.figures("tokens-month"))
	}},
}
