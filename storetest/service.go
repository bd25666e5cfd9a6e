package storetest

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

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
	return f.serveOn(f.store, opts, limits...)
}

func (f *fixture) serveOn(store planlimit.Store, opts []planlimit.Option, limits ...planlimit.Limit) *service {
	identify := func(r *http.Request) (planlimit.Caller, error) {
		caller, _ := r.Context().Value(callerKey{}).(planlimit.Caller)
		return caller, nil
	}
	opts = append([]planlimit.Option{planlimit.WithName(f.name), planlimit.WithStoreTimeout(time.Minute)}, opts...)
	l, err := planlimit.New(store, planlimit.Plans{"plan": {Limits: limits}}, identify, opts...)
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

type callerKey struct{}

// request sends an HTTP request from the caller to h, and returns its status.
func (s *service) request(h http.Handler) int {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(context.WithValue(s.Context(), callerKey{}, s.caller), http.MethodGet, "/", http.NoBody))
	return w.Code
}

// admitted is call, for one that must get in.
func (s *service) admitted(opts ...planlimit.RouteOption) planlimit.Decision {
	s.Helper()
	d := s.call(opts...)
	require.True(s, d.Allowed, "refused by %q", d.Limit)
	return d
}

// refuses makes a call that must be refused in the given way.
func (s *service) refuses(code planlimit.Code, limit string, opts ...planlimit.RouteOption) planlimit.Decision {
	s.Helper()
	d := s.call(opts...)
	require.Equal(s, [2]string{string(code), limit}, [2]string{string(d.Code), d.Limit})
	return d
}

// cancel cancels those of the decisions that were admitted.
func (f *fixture) cancel(decisions ...planlimit.Decision) {
	f.Helper()
	require.NoError(f, errors.Join(atOnce(len(decisions), func(i int) error {
		if !decisions[i].Allowed {
			return nil
		}
		return decisions[i].Cancel(f.Context())
	})...))
}

// atOnce runs do n times at once, and returns its errors.
func atOnce(n int, do func(i int) error) []error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { errs[i] = do(i) })
	}
	calls.Wait()
	return errs
}

// admits makes n calls in turn, and returns how many were admitted.
func (s *service) admits(n int, opts ...planlimit.RouteOption) (admitted int) {
	s.Helper()
	for range n {
		if s.call(opts...).Allowed {
			admitted++
		}
	}
	return admitted
}

// together makes n calls at once, through the services by turns.
func together(n int, services ...*service) []planlimit.Decision {
	return togetherWith(nil, n, services...)
}

func togetherWith(opts []planlimit.RouteOption, n int, services ...*service) []planlimit.Decision {
	decisions := make([]planlimit.Decision, n)
	require.NoError(services[0], errors.Join(atOnce(n, func(i int) (err error) {
		s := services[i%len(services)]
		decisions[i], err = s.Decide(s.Context(), s.caller, opts...)
		return err
	})...))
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
	u := s.usage(limit)
	return figures{u.Used, u.Overage}
}

func (s *service) usage(limit string) planlimit.Usage {
	s.Helper()
	usage, err := s.Usage(s.Context(), s.caller)
	require.NoError(s, err)
	for _, u := range usage {
		if u.Limit == limit {
			return u
		}
	}
	s.Fatalf("the plan has no limit %q", limit)
	return planlimit.Usage{}
}

// statements returns figures by "account limit start/end", with dates alone for
// midnights, and any label at the end.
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
		if statement.Label != "" {
			name += " " + statement.Label
		}
		require.NotContains(s, all, name, "a period is listed once")
		all[name] = figures{statement.Used, statement.Overage}
	}
	return all
}

// all returns every statement.
func (s *service) all() (all []planlimit.Statement) {
	s.Helper()
	for statement, err := range s.Statements(s.Context(), planlimit.StatementQuery{}) {
		require.NoError(s, err)
		all = append(all, statement)
	}
	return all
}
