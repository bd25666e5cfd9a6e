// Package storetest checks that a [planlimit.Store] keeps the rules written on
// that interface. It runs on planlimit's own stores, and on yours:
//
//	func TestStore(t *testing.T) {
//		storetest.Run(t, func(t *testing.T) planlimit.Store { return openStore(t) })
//	}
package storetest

import (
	"crypto/rand"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// Run runs the suite. open returns a store, which it closes through t.Cleanup.
// The store need not be empty, since every test has a limiter name of its own.
func Run(t *testing.T, open func(t *testing.T) planlimit.Store) {
	for _, group := range [][]rule{rollingRules, quotaRules, accountRules, billingRules, {
		{"any requests give what a plain list of admissions gives", matchesModel},
		{"and so they do with holds, grants, labels and new subscriptions", matchesModelWithExtras},
		{"requests made together give what they would in turn", matchesModelTogether},
	}} {
		for _, r := range group {
			t.Run(r.says, func(t *testing.T) {
				f := &fixture{T: t, store: open(t), name: rand.Text()}
				f.set("2028-01-10T12:00:00Z")
				r.check(f)
			})
		}
	}
}

type rule struct {
	says  string
	check func(*fixture)
}

// A fixture is a store, a limiter name and a clock that stands still.
type fixture struct {
	*testing.T
	store planlimit.Store
	name  string
	nanos atomic.Int64
}

func (f *fixture) Now() time.Time          { return time.Unix(0, f.nanos.Load()).UTC() }
func (f *fixture) set(rfc3339 string)      { f.nanos.Store(f.time(rfc3339).UnixNano()) }
func (f *fixture) advance(d time.Duration) { f.nanos.Add(int64(d)) }

func (f *fixture) time(rfc3339 string) time.Time {
	t, err := time.Parse(time.RFC3339, rfc3339)
	require.NoError(f, err)
	return t
}

// A service is a limiter, and the caller that the next calls come from.
type service struct {
	*fixture
	*planlimit.Limiter
	caller planlimit.Caller
}

// serve returns a service with one plan, on the fixture's clock.
func (f *fixture) serve(limits ...planlimit.Limit) *service {
	return f.serveWith([]planlimit.Option{planlimit.WithClock(f.Now)}, limits...)
}

func (f *fixture) serveWith(opts []planlimit.Option, limits ...planlimit.Limit) *service {
	nobody := func(*http.Request) (planlimit.Caller, error) { return planlimit.Caller{}, planlimit.ErrMissingKey }
	opts = append([]planlimit.Option{planlimit.WithName(f.name), planlimit.WithStoreTimeout(time.Minute)}, opts...)
	l, err := planlimit.New(f.store, planlimit.Plans{"plan": {Limits: limits}}, nobody, opts...)
	require.NoError(f, err)
	return &service{f, l, planlimit.Caller{Account: "acme", Plan: "plan"}}
}

// as returns the same limiter with another caller.
func (s *service) as(account, key string) *service {
	other := *s
	other.caller.Account, other.caller.Key = account, key
	return &other
}

func (s *service) call(opts ...planlimit.RouteOption) planlimit.Decision {
	s.Helper()
	d, err := s.Decide(s.Context(), s.caller, opts...)
	require.NoError(s, err)
	return d
}

// admits makes n calls in turn, and returns how many were admitted.
func (s *service) admits(n int) (admitted int) {
	s.Helper()
	for range n {
		if s.call().Allowed {
			admitted++
		}
	}
	return admitted
}

// together makes n calls at once, through the services by turns.
func together(n int, services ...*service) []planlimit.Decision {
	decisions, errs := make([]planlimit.Decision, n), make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		s := services[i%len(services)]
		calls.Go(func() { decisions[i], errs[i] = s.Decide(s.Context(), s.caller) })
	}
	calls.Wait()
	for _, err := range errs {
		require.NoError(services[0], err)
	}
	return decisions
}

// codes counts decisions by their code, which is empty for an admission.
func codes(decisions []planlimit.Decision) map[planlimit.Code]int {
	counts := map[planlimit.Code]int{}
	for _, d := range decisions {
		counts[d.Code]++
	}
	return counts
}

// figures is what is used of a limit, and how much of that is overage.
type figures struct{ Used, Overage int64 }

func (s *service) figures(limit string) figures {
	s.Helper()
	usage, err := s.Usage(s.Context(), s.caller)
	require.NoError(s, err)
	for _, u := range usage {
		if u.Limit == limit {
			return figures{u.Used, u.Overage}
		}
	}
	s.Fatalf("the plan has no limit %q", limit)
	return figures{}
}

// statements returns figures by "account limit start/end", with dates alone for
// midnights.
func (s *service) statements(q planlimit.StatementQuery) map[string]figures {
	s.Helper()
	day := func(t time.Time) string {
		if t.Equal(t.Truncate(24 * time.Hour)) {
			return t.Format(time.DateOnly)
		}
		return t.Format(time.RFC3339)
	}
	all := map[string]figures{}
	for statement, err := range s.Statements(s.Context(), q) {
		require.NoError(s, err)
		name := statement.Account + " " + statement.Limit + " " + day(statement.Start) + "/" + day(statement.End)
		require.NotContains(s, all, name, "a period is listed once")
		all[name] = figures{statement.Used, statement.Overage}
	}
	return all
}
