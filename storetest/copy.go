package storetest

import (
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// A move is a service on its old store, and the same on its new one.
type move struct {
	*fixture
	from, to *service
	store    planlimit.Store // the new one
}

// bothWays checks a move from the store under test to a memory store, and one to it.
func bothWays(check func(move)) func(*fixture) {
	return func(f *fixture) {
		limits := []planlimit.Limit{
			planlimit.PerMonth(10).WithOverageCap(100),
			planlimit.PerDay(planlimit.Unlimited).PerKey().Per("project").Keep(100 * 24 * time.Hour).On("detail"),
		}
		began := f.Now()
		for _, stores := range [][2]planlimit.Store{{f.store, planlimit.NewMemoryStore()}, {planlimit.NewMemoryStore(), f.store}} {
			f.advance(began.Sub(f.Now()))
			f.name += "x"
			clock := []planlimit.Option{planlimit.WithClock(f.Now)}
			check(move{f, f.serveOn(stores[0], clock, limits...), f.serveOn(stores[1], clock, limits...), stores[1]})
		}
	}
}

// copy copies twice, which must be as good as once.
func (m move) copy() {
	m.Helper()
	for range 2 {
		require.NoError(m, m.from.CopyTo(m.Context(), m.store))
	}
}

// subscribe starts a subscription on 20 January.
func (m move) subscribe() {
	m.set("2028-01-20T00:00:00Z")
	m.from.caller.BillingAnchor, m.to.caller.BillingAnchor = m.Now(), m.Now()
}

var copyRules = []rule{
	{"a copy has every period and spent grant", bothWays(func(m move) {
		m.from.caller.Grants = []planlimit.Grant{grant("a", 3), grant("é b", 20)}
		m.to.caller = m.from.caller
		for i, at := range []string{"2028-01-10T00:00:00Z", "2028-02-10T00:00:00Z", "2028-04-10T00:00:00Z"} {
			m.set(at)
			m.from.admitted(planlimit.Cost(14))
			require.NoError(m, m.from.as("capped", "").admitted().Settle(m.Context(), 500))
			var many []*service
			for j := range 20 {
				many = append(many, m.from.as("many"+strconv.Itoa(j%2), strconv.Itoa(j%3)))
				many[j].caller.Labels = map[string]string{"project": strconv.Itoa(j + i)}
			}
			togetherWith([]planlimit.RouteOption{planlimit.Group("detail")}, len(many), many...)
		}
		want := m.from.all()
		m.copy()
		require.ElementsMatch(m, want, m.to.all())
		require.ElementsMatch(m, want, m.from.all())
		require.Equal(m, []int64{0, 11}, m.to.left())
		require.EqualValues(m, 4, m.to.admitted(planlimit.Cost(15)).Overage)
		m.to.as("capped", "").refuses(planlimit.CodeQuotaExceeded, "month")
	})},
	{"a second copy never lowers or doubles a count", bothWays(func(m move) {
		m.from.caller.Grants = []planlimit.Grant{grant("a", 9)}
		m.to.caller = m.from.caller
		m.from.admitted(planlimit.Cost(12))
		m.copy()
		m.from.admitted(planlimit.Cost(3)) // before the switch
		m.copy()
		require.Equal(m, [3]int64{10, 5, 0}, m.to.paid())
		m.to.admitted(planlimit.Cost(6)) // after it
		m.copy()
		require.Equal(m, [3]int64{10, 9, 2}, m.to.paid())
		require.Equal(m, []int64{0}, m.to.left())
		m.set("2028-02-01T00:00:00Z")
		m.to.admitted()
		m.copy()
		require.Equal(m, map[string]figures{
			"acme month 2028-01-01/2028-02-01": {21, 2},
			"acme month 2028-02-01/2028-03-01": {Used: 1},
		}, m.to.statements(planlimit.StatementQuery{}))
	})},
	{"a second copy follows a month that was cut short in the old store", bothWays(func(m move) {
		m.from.admitted(planlimit.Cost(4))
		m.copy()
		m.from.admitted(planlimit.Cost(3))
		m.subscribe()
		m.from.admitted(planlimit.Cost(2))
		m.copy()
		m.to.admitted()
		require.Equal(m, cutShort, m.to.statements(planlimit.StatementQuery{}))
	})},
	{"a second copy leaves a month that was cut short in the new store", bothWays(func(m move) {
		m.from.admitted(planlimit.Cost(4))
		m.copy()
		m.from.admitted(planlimit.Cost(3))
		m.subscribe()
		m.to.admitted(planlimit.Cost(2))
		m.copy()
		m.to.admitted()
		require.Equal(m, cutShort, m.to.statements(planlimit.StatementQuery{}))
	})},
	{"a month that both stores have cut short, a minute apart, stays two periods", bothWays(func(m move) {
		m.from.admitted(planlimit.Cost(4))
		m.copy()
		m.from.admitted(planlimit.Cost(3))
		m.subscribe()
		m.to.admitted()
		m.advance(time.Minute)
		m.from.admitted(planlimit.Cost(3))
		m.copy()
		require.Equal(m, cutShort, m.to.statements(planlimit.StatementQuery{}))
	})},
}

var cutShort = map[string]figures{
	"acme month 2028-01-01/2028-01-20": {Used: 7},
	"acme month 2028-01-20/2028-02-20": {Used: 3},
}
