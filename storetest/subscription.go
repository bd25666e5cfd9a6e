package storetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

var subscriptionRules = []rule{
	{"a new subscription starts a new month", func(f *fixture) {
		f.set("2028-03-05T00:00:00Z")
		f.serve(planlimit.PerMonth(1000)).admitted(planlimit.Cost(900))
		growth := f.serve(planlimit.PerMonth(100_000).WithOverage())
		growth.caller.BillingAnchor = f.time("2028-03-20T00:00:00Z")
		f.set("2028-03-20T09:00:00Z")
		growth.admitted(planlimit.Cost(99_000))
		f.set("2028-04-05T00:00:00Z")
		growth.admitted(planlimit.Cost(99_000))
		f.set("2028-04-20T00:00:00Z")
		growth.admitted()
		require.Equal(f, map[string]figures{
			"acme month 2028-03-01/2028-03-20T09:00:00Z": {Used: 900},
			"acme month 2028-03-20T09:00:00Z/2028-04-20": {198_000, 98_000},
			"acme month 2028-04-20/2028-05-20":           {Used: 1},
		}, growth.statements(planlimit.StatementQuery{}))
	}},
	{"a month that was cut short still takes the changes of its requests", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(10).WithOverage())
		cancelled, dearer := s.call(planlimit.Cost(4)), s.call(planlimit.Cost(3))
		f.advance(time.Minute)
		s.caller.BillingAnchor = f.Now()
		s.call()
		f.cancel(cancelled)
		require.NoError(f, dearer.Settle(f.Context(), 12))
		require.Equal(f, map[string]figures{
			"acme month 2028-01-01/2028-01-10T12:01:00Z":           {12, 2},
			"acme month 2028-01-10T12:01:00Z/2028-02-10T12:01:00Z": {Used: 1},
		}, s.statements(planlimit.StatementQuery{}))
	}},
	{"replicas with the old anchor and the new one charge one new month", func(f *fixture) {
		stale, fresh := f.serve(planlimit.PerMonth(30)), f.serve(planlimit.PerMonth(30))
		stale.admitted(planlimit.Cost(30))
		f.set("2028-01-20T00:00:00Z")
		fresh.caller.BillingAnchor = f.Now()
		require.Equal(f, 10, codes(together(10, fresh))[""])
		require.Equal(f, 10, codes(together(10, stale, fresh))[""])
		f.set("2028-02-02T00:00:00Z")
		require.Equal(f, 10, codes(together(20, stale, fresh))[""])
		require.Equal(f, map[string]figures{
			"acme month 2028-01-01/2028-01-20": {Used: 30},
			"acme month 2028-01-20/2028-02-20": {Used: 30},
		}, stale.statements(planlimit.StatementQuery{}))
	}},
	{"an anchor in the future starts no month until it has come", func(f *fixture) {
		s := f.serve(planlimit.PerMonth(5))
		require.Equal(f, 5, s.admits(5))
		s.caller.BillingAnchor = f.time("2028-01-20T00:00:00Z")
		f.set("2028-01-19T23:59:59Z")
		require.Zero(f, s.admits(1))
		f.advance(time.Second)
		require.Equal(f, 5, s.admits(6))
	}},
	{"a new subscription leaves days alone", func(f *fixture) {
		s := f.serve(planlimit.PerDay(5), planlimit.PerMonth(9))
		s.admitted(planlimit.Cost(4))
		f.advance(time.Minute)
		s.caller.BillingAnchor = f.Now()
		require.Equal(f, 1, s.admits(3))
		require.Equal(f, figures{Used: 1}, s.figures("month"))
	}},
}
