package storetest

import (
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var labelRules = []rule{
	{"each value of a label counts apart, and is stored as given", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(2).Per("project"), planlimit.PerHour(3).Per("project"), planlimit.PerMonth(100))
		values := []string{
			"a", "A", "a ", " a", "a:b", "a/b", "a;b", "a@b", "a|b", "a#1", "{a}", "%61", `é'"%*\`, "e\u0301", `\u0000<&>`,
			"1", "01", "null", "😀\u2028", "month", strings.Repeat("x", 128), strings.Repeat("x", 127) + "y",
		}
		require.Equal(f, 2, s.admits(3), "without the label")
		want := map[string]figures{
			"acme month 2028-01-01/2028-02-01":         {Used: int64(2 + 2*len(values))},
			"acme project-month 2028-01-01/2028-02-01": {Used: 2},
		}
		for _, value := range values {
			require.Equal(f, 2, s.admits(3, planlimit.Label("project", value)), "%q", value)
			want["acme project-month 2028-01-01/2028-02-01 "+value] = figures{Used: 2}
		}
		require.Equal(f, want, s.statements(planlimit.StatementQuery{}))
		f.set("2028-02-01T00:00:00Z")
		s.admitted(planlimit.Label("project", "a"))
		require.Equal(f, want, s.statements(planlimit.StatementQuery{EndsBy: f.Now()}), "once they are closed")
	}},
	{"a breakdown adds up to the bill", func(f *fixture) {
		const values = 150
		s := f.serve(planlimit.PerMonth(planlimit.Unlimited).Per("endpoint"), planlimit.PerMonth(200))
		var callers []*service
		for i := range values {
			callers = append(callers, s.as("acme", ""))
			callers[i].caller.Labels = map[string]string{"endpoint": strconv.Itoa(i)}
		}
		decisions := together(2*values, callers...)
		f.cancel(decisions[:values/2]...)
		sums := map[string]int64{}
		for _, statement := range s.all() {
			sums[statement.Limit] += statement.Used
		}
		billed := int64(codes(decisions[values/2:])[""])
		require.Equal(f, 200, codes(decisions)[""])
		require.Equal(f, map[string]int64{"month": billed, "endpoint-month": billed}, sums)
	}},
	{"a shared limit counts all accounts, and its refusal costs them nothing", func(f *fixture) {
		limits := []planlimit.Limit{planlimit.PerSecond(10).Shared(), planlimit.PerHour(100), planlimit.PerMonth(100)}
		a, b := f.serve(limits...), f.serve(limits...).as("other", "")
		require.Equal(f, map[planlimit.Code]int{"": 10, planlimit.CodeRateLimited: 30}, codes(together(40, a, b)))
		for _, limit := range []string{"hour", "month"} {
			require.EqualValues(f, 10, a.usage(limit).Used+b.usage(limit).Used, limit)
		}
		for _, statement := range a.all() {
			require.Contains(f, []string{"acme", "other"}, statement.Account)
		}
		f.advance(time.Second)
		require.Equal(f, 10, b.admits(11))
	}},
	{"only requests that their own limits admit take from a shared one", func(f *fixture) {
		s := f.serve(planlimit.PerSecond(5).Shared(), planlimit.PerMonth(3))
		require.Equal(f, 3, codes(together(40, s))[""])
		require.Equal(f, 2, s.as("other", "").admits(3))
	}},
	{"a shared slot is freed with the request's own", func(f *fixture) {
		s := f.serve(planlimit.Concurrent(1).Shared().Named("backend"), planlimit.Concurrent(1), planlimit.PerMonth(0))
		s.caller.Grants = []planlimit.Grant{grant("a", 5)}
		other := s.as("other", "")
		token := s.admitted(planlimit.HoldFor(time.Hour)).Token()
		other.refuses(planlimit.CodeConcurrencyLimit, "backend")
		require.Zero(f, other.figures("concurrent"))
		require.Equal(f, []int64{5}, other.left())
		f.cancel(s.resume(token))
		f.cancel(other.admitted())
	}},
}
