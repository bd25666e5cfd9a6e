package storetest

import (
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var billingRules = []rule{
	{"a settled cost goes to the period that admitted the call", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(10).WithOverage())
		f.set("2028-01-31T23:59:59Z")
		dearer, cheaper := s.call(), s.call(planlimit.Cost(4))
		f.advance(2 * time.Second)
		s.call()
		require.NoError(f, dearer.Settle(f.Context(), 12))
		require.NoError(f, cheaper.Settle(f.Context(), 0))
		require.Equal(f, map[string]figures{
			"acme month 2028-01-01/2028-02-01": {12, 2},
			"acme month 2028-02-01/2028-03-01": {Used: 1},
		}, s.statements(planlimit.StatementQuery{}))
	}},
	{"a credit reduces overage first, and stops at zero", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(10).WithOverage())
		s.call(planlimit.Cost(15))
		for _, want := range []figures{{11, 1}, {7, 0}, {3, 0}, {0, 0}} {
			require.NoError(f, s.Credit(f.Context(), s.caller, "month", 4))
			require.Equal(f, want, s.figures("month"))
		}
	}},
	{"giving back an included charge leaves earlier overage alone", func(f *fixture) {
		f.serve(planlimit.PerMonth(100).WithOverage()).call(planlimit.Cost(150))
		upgraded := f.serve(planlimit.PerMonth(200).WithOverage())
		require.NoError(f, upgraded.call(planlimit.Cost(80)).Settle(f.Context(), 0))
		require.Equal(f, figures{150, 50}, upgraded.figures("month"))

		included, over := upgraded.call(planlimit.Cost(100)), upgraded.call(planlimit.Cost(7))
		require.EqualValues(f, 7, over.Overage)
		require.NoError(f, included.Settle(f.Context(), 0))
		require.Equal(f, figures{157, 50}, upgraded.figures("month"), "the later overage would have been included")
	}},
	{"a reset or an override lets a flooding caller in at once", func(f *fixture) {
		s := f.serve(planlimit.PerHour(3))
		require.Equal(f, 3, s.admits(50))
		require.NoError(f, s.Reset(f.Context(), s.caller, "hour"))
		require.Equal(f, 3, s.admits(50))
		s.caller.Overrides = []planlimit.Override{{Limit: "hour", Max: 5}}
		require.Equal(f, 2, s.admits(50))
	}},
	{"settling records all that was used, and stops overage at its cap", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(100).WithOverageCap(10))
		first, second := s.call(), s.call()
		require.NoError(f, first.Settle(f.Context(), 5000))
		require.Equal(f, figures{5001, 10}, s.figures("month"))
		s.refuses(planlimit.CodeQuotaExceeded, "month")
		require.NoError(f, second.Cancel(f.Context()))
		require.Equal(f, map[string]figures{"acme month 2028-01-01/2028-02-01": {5000, 10}}, s.statements(planlimit.StatementQuery{}))
	}},
	{"settling makes no overage on a plan without it", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(100))
		require.NoError(f, s.call().Settle(f.Context(), 5000))
		require.Equal(f, figures{Used: 5000}, s.figures("month"))
	}},
	{"a query for a limit that no plan has and no period bears is an error", func(f *fixture) {
		f.serve(planlimit.PerMonth(9).Named("old")).call()
		s := f.serve(planlimit.PerMonth(9))
		require.Len(f, s.statements(planlimit.StatementQuery{Limit: "old"}), 1)
		require.Empty(f, s.statements(planlimit.StatementQuery{Limit: "month"}))
		var last error
		for _, last = range s.Statements(f.Context(), planlimit.StatementQuery{Limit: "monthly"}) {
			require.Error(f, last)
		}
		require.ErrorContains(f, last, "are month")
	}},
	{"closed periods are kept for as long as their limit asks", func(f *fixture) {
		s := f.serve(planlimit.PerDay(9), planlimit.PerDay(9).Named("kept").Keep(48*time.Hour), planlimit.PerMonth(9))
		anonymous := s.as("anonymous", "")
		anonymous.caller.Anonymous = true
		s.call()
		anonymous.call()
		f.set("2028-01-12T23:59:59Z")
		require.Equal(f, map[string]figures{
			"acme kept 2028-01-10/2028-01-11":       {Used: 1},
			"acme month 2028-01-01/2028-02-01":      {Used: 1},
			"anonymous month 2028-01-01/2028-02-01": {Used: 1},
		}, s.statements(planlimit.StatementQuery{}))
		f.set("2029-03-06T23:59:59Z")
		require.Equal(f, map[string]figures{"acme month 2028-01-01/2028-02-01": {Used: 1}}, s.statements(planlimit.StatementQuery{}))
		f.advance(time.Second)
		require.Empty(f, s.statements(planlimit.StatementQuery{}))
	}},
	{"statements are selected by account, limit and end", func(f *fixture) {
		s := f.serve(planlimit.PerDay(9).Keep(100*24*time.Hour), planlimit.PerMonth(9))
		for _, at := range []string{"2028-01-10T00:00:00Z", "2028-02-10T00:00:00Z", "2028-03-10T00:00:00Z"} {
			f.set(at)
			s.call()
			s.as("acme2", "").call()
		}
		require.Equal(f, map[string]figures{"acme month 2028-02-01/2028-03-01": {Used: 1}}, s.statements(planlimit.StatementQuery{
			Account: "acme", Limit: "month", EndsAfter: f.time("2028-02-01T00:00:00Z"), EndsBy: f.time("2028-03-01T00:00:00Z"),
		}))
	}},
	{"a listing gives each period once while periods close under it", func(f *fixture) {
		const accounts = 1200
		s := f.serve(planlimit.PerMonth(9))
		var everyone []*service
		for i := range accounts {
			everyone = append(everyone, s.as(strconv.Itoa(i), ""))
		}
		together(accounts, everyone...)
		f.set("2028-02-01T00:00:00Z")
		billed := map[string]int64{}
		for statement, err := range s.Statements(f.Context(), planlimit.StatementQuery{EndsBy: f.Now()}) {
			require.NoError(f, err)
			if billed[statement.Account] += statement.Used; len(billed) == 1 {
				together(accounts, everyone...) // which would block on any lock that the listing held
			}
		}
		require.Len(f, billed, accounts)
		for account, used := range billed {
			require.EqualValues(f, 1, used, account)
		}
		for _, err := range s.Statements(f.Context(), planlimit.StatementQuery{}) {
			require.NoError(f, err)
			break // a store that yielded again would panic
		}
	}},
}
