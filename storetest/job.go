package storetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// resume returns the decision of a token that must be good.
func (s *service) resume(token string) planlimit.Decision {
	s.Helper()
	d, err := s.Resume(s.Context(), token)
	require.NoError(s, err)
	return d
}

var jobRules = []rule{
	{"any replica can settle a job", func(f *fixture) {
		limits := []planlimit.Limit{planlimit.Concurrent(1).PerKey(), planlimit.PerMonth(100).Of("usd").Per("project")}
		a, b := f.serve(limits...).as("acme", "k"), f.serve(limits...)
		token := a.admitted(planlimit.Reserve("usd", 80), planlimit.Label("project", "x"), planlimit.HoldFor(time.Hour)).Token()
		f.advance(time.Hour - time.Second)
		a.refuses(planlimit.CodeConcurrencyLimit, "concurrent")
		require.NoError(f, b.resume(token).SettleAll(f.Context(), planlimit.Amounts{"usd": 30}))
		require.Equal(f, map[string]figures{"acme project-usd-month 2028-01-01/2028-02-01 x": {Used: 30}}, a.statements(planlimit.StatementQuery{}))
		f.cancel(a.admitted(planlimit.Reserve("usd", 70), planlimit.Label("project", "x")))
		_, err := b.Resume(f.Context(), token)
		require.ErrorContains(f, err, "spent")
	}},
	{"of racing limiters only one spends a token", func(f *fixture) {
		limit := planlimit.PerMonth(1000).Of("usd")
		a, b := f.serve(limit), f.serve(limit)
		job := []planlimit.RouteOption{planlimit.Reserve("usd", 50), planlimit.HoldFor(time.Hour)}
		a.admitted(job...) // whose hold the losers must not release
		for round := range int64(3) {
			racers := []planlimit.Decision{a.admitted(job...)}
			for range 5 {
				racers = append(racers, a.resume(racers[0].Token()), b.resume(racers[0].Token()))
			}
			won := 0
			for _, err := range atOnce(len(racers), func(i int) error { return racers[i].SettleAll(f.Context(), planlimit.Amounts{"usd": 7}) }) {
				if err == nil {
					won++
				} else {
					require.ErrorContains(f, err, "spent")
				}
			}
			u := a.usage("usd-month")
			require.Equal(f, [3]int64{1, 7 * (round + 1), 50}, [3]int64{int64(won), u.Used, u.Held})
		}
	}},
	{"a job's hold lapses unbilled, and a late job is billed once", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(100).Of("usd"))
		token := s.admitted(planlimit.Reserve("usd", 100), planlimit.HoldFor(time.Hour)).Token()
		f.advance(time.Hour)
		require.EqualValues(f, 100, s.usage("usd-month").Remaining)
		require.Empty(f, s.all())
		first, second := s.resume(token), s.resume(token)
		require.NoError(f, first.SettleAll(f.Context(), planlimit.Amounts{"usd": 30}))
		require.Error(f, second.Cancel(f.Context()))
		require.Equal(f, figures{Used: 30}, s.figures("usd-month"))
	}},
	{"a job that outlasts its month's grace is billed in the open one", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(100).Of("usd"))
		s.admitted(planlimit.Use("usd", 5))
		token := s.admitted(planlimit.Reserve("usd", 90), planlimit.HoldFor(30*24*time.Hour)).Token()
		f.set("2028-02-05T00:00:00Z")
		require.EqualValues(f, 90, s.usage("usd-month").Held)
		require.NoError(f, s.resume(token).SettleAll(f.Context(), planlimit.Amounts{"usd": 30}))
		require.Equal(f, map[string]figures{
			"acme usd-month 2028-01-01/2028-02-01": {Used: 5},
			"acme usd-month 2028-02-01/2028-03-01": {Used: 30},
		}, s.statements(planlimit.StatementQuery{}))
	}},
	{"among many expiries no hold lapses early, or over a 32nd late", func(f *fixture) {
		const jobs, step = 80, 7 * time.Second
		s, began := f.serve(planlimit.Concurrent(jobs)), f.Now()
		lasts := func(i int) time.Duration { return 10*time.Minute + time.Duration(i*37%jobs)*step }
		running := map[int]planlimit.Decision{}
		for i := range jobs {
			running[i] = s.admitted(planlimit.HoldFor(lasts(i)))
		}
		s.refuses(planlimit.CodeConcurrencyLimit, "concurrent")
		for i := 0; i < jobs; i += 3 {
			f.cancel(running[i])
			delete(running, i)
		}
		for range 50 {
			var least, most int64
			for i := range running {
				if age := f.Now().Sub(began); age < lasts(i) {
					least++
				} else if age < lasts(i)*33/32+time.Second {
					most++
				}
			}
			held := s.usage("concurrent").Used
			require.True(f, least <= held && held <= least+most, "%d are held after %v, not %d to %d", held, f.Now().Sub(began), least, least+most)
			f.advance(29 * time.Second)
		}
	}},
}
