package storetest

import (
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var accountRules = []rule{
	{"accounts and keys never collide", func(f *fixture) {
		s := f.serve(planlimit.PerHour(1).PerKey(), planlimit.PerMonth(10))
		callers := [][2]string{
			{"a:b", "c"}, {"a", "b:c"}, {"ab", "c"}, {"a", "bc"}, {"a", ""}, {"A", ""}, {"a ", ""},
			{"}x", ""}, {"{}", ""}, {"{a}", ""}, {"%7Ba%7D", ""}, {"a+", ""}, {`é'"%*`, ""}, {"e\u0301'\"%*", ""},
			{`\u0000<&>`, ""}, {"123", ""}, {"0123", ""}, {"null", ""}, {"😀\u2028", ""},
			{strings.Repeat("x", 255) + "y", ""}, {strings.Repeat("x", 256), ""},
		}
		want := map[string]figures{}
		for _, c := range callers {
			require.Equal(f, 1, s.as(c[0], c[1]).admits(2), "%q", c)
			name := c[0] + " month 2028-01-01/2028-02-01"
			want[name] = figures{Used: want[name].Used + 1}
		}
		require.Equal(f, want, s.statements(planlimit.StatementQuery{}))
	}},
	{"each key has its own limits, and the account one quota", func(f *fixture) {
		s := f.serve(planlimit.PerSecond(2).PerKey(), planlimit.PerDay(3).PerKey(), planlimit.PerMonth(100))
		var keys []*service
		for i := range 40 {
			keys = append(keys, s.as("acme", strconv.Itoa(i)))
		}
		require.Equal(f, 80, codes(together(120, keys...))[""])
		f.advance(time.Second)
		require.Equal(f, 1, keys[0].admits(2))
		require.Equal(f, 19, codes(together(80, keys...))[""])
	}},
	{"limiters with different names share nothing", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(1))
		other := f.serveWith([]planlimit.Option{planlimit.WithClock(f.Now), planlimit.WithName(f.name + "x")}, planlimit.PerMonth(1))
		require.Equal(f, 1, other.admits(2))
		require.Empty(f, s.statements(planlimit.StatementQuery{}))
		require.Equal(f, 1, s.admits(2))
	}},
	{"a replaced clock expires nothing of another limiter", func(f *fixture) {
		live := f.serveWith(nil, planlimit.PerHour(1), planlimit.PerMonth(5))
		require.Equal(f, 1, live.admits(1))
		f.set("2090-01-01T00:00:00Z")
		sandbox := f.serve(planlimit.PerMonth(5))
		require.Zero(f, sandbox.figures("month"))
		for i := range 20 {
			sandbox.as(strconv.Itoa(i), "").call()
			f.advance(24 * time.Hour)
		}
		require.Equal(f, 0, live.admits(1))
		require.Len(f, live.statements(planlimit.StatementQuery{Account: "acme"}), 1)
	}},
	{"reading stores nothing", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(1))
		require.Zero(f, s.figures("month"))
		require.True(f, s.call(planlimit.Cost(0)).Allowed)
		require.NoError(f, s.Reset(f.Context(), s.caller, "month"))
		require.Empty(f, s.statements(planlimit.StatementQuery{}))
	}},
}
