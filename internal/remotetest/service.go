package remotetest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
)

// anchor keeps tests on the real clock away from the end of a month.
var anchor = time.Now().AddDate(0, 0, -10)

// Caller returns the caller that a [Service] makes of an account.
func Caller(account string) planlimit.Caller {
	return planlimit.Caller{Account: account, Plan: "plan", BillingAnchor: anchor}
}

// newLimiter returns a limiter whose API keys are an account, and after a dot
// perhaps a secret. Its store timeout is too long for a slow machine to reach.
func newLimiter(store planlimit.Store, limits []planlimit.Limit, opts ...planlimit.Option) (*planlimit.Limiter, error) {
	identify := planlimit.APIKey(func(_ context.Context, key string) (planlimit.Caller, error) {
		account, _, _ := strings.Cut(key, ".")
		caller := Caller(account)
		caller.Key = key
		return caller, nil
	})
	defaults := []planlimit.Option{planlimit.WithStoreTimeout(30 * time.Second), planlimit.WithLogger(quiet)}
	return planlimit.New(store, planlimit.Plans{"plan": {Limits: limits}}, identify, append(defaults, opts...)...)
}

var serveOK = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// A Service is a limiter with one plan, in front of a handler that answers 200.
type Service struct {
	*planlimit.Limiter
	Name string

	t      *testing.T
	store  planlimit.Store
	limits []planlimit.Limit
	opts   []planlimit.Option
}

// NewService returns a service with a name of its own, so the store need not be empty.
func NewService(t *testing.T, store planlimit.Store, limits ...planlimit.Limit) *Service {
	return Service{Name: rand.Text(), t: t, store: store, limits: limits}.build()
}

func (s Service) build() *Service {
	var err error
	s.Limiter, err = newLimiter(s.store, s.limits, append([]planlimit.Option{planlimit.WithName(s.Name)}, s.opts...)...)
	require.NoError(s.t, err)
	return &s
}

// On returns a replica of s that uses another store.
func (s Service) On(store planlimit.Store) *Service {
	s.store = store
	return s.build()
}

// With returns s with further options.
func (s Service) With(opts ...planlimit.Option) *Service {
	s.opts = slices.Concat(s.opts, opts)
	return s.build()
}

// Hasty returns s with a store timeout of a tenth of a second.
func (s Service) Hasty() *Service {
	return s.With(planlimit.WithStoreTimeout(100 * time.Millisecond))
}

// Get makes a request with an API key.
func (s Service) Get(ctx context.Context, key string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	r.Header.Set("X-API-Key", key)
	s.Handler(serveOK).ServeHTTP(w, r)
	return w
}

// Status makes a request with an API key, and returns its status.
func (s Service) Status(key string) int { return s.Get(s.t.Context(), key).Code }

// Statuses counts responses by their status.
type Statuses map[int]int

// Statuses makes n requests in turn.
func (s Service) Statuses(key string, n int) Statuses {
	statuses := Statuses{}
	for range n {
		statuses[s.Status(key)]++
	}
	return statuses
}

// Months returns the statements of the month's quota, of one account or else all.
func (s Service) Months(account string) (months []planlimit.Statement, err error) {
	for month, err := range s.Statements(s.t.Context(), planlimit.StatementQuery{Account: account, Limit: "month"}) {
		if err != nil {
			return nil, err
		}
		months = append(months, month)
	}
	slices.SortFunc(months, func(a, b planlimit.Statement) int { return a.End.Compare(b.End) })
	return months, nil
}

// Refund returns the adjustment that takes an amount off the account's first month.
func (s Service) Refund(account string, amount int64) *ledger.Request {
	s.t.Helper()
	months, err := s.Months(account)
	require.NoError(s.t, err)
	r := Month(s.Name, account, months[0].Start, -amount)
	r.Charges[0].End = months[0].End.Unix()
	return r
}

func (s Service) used(account string) (used int, err error) {
	months, err := s.Months(account)
	for _, month := range months {
		used += int(month.Used)
	}
	return used, err
}

// Used returns the sum of [Service.Months].
func (s Service) Used(account string) int {
	s.t.Helper()
	used, err := s.used(account)
	require.NoError(s.t, err)
	return used
}

// AwaitUsed waits until [Service.Used] is want.
func (s Service) AwaitUsed(account string, want int) {
	s.t.Helper()
	testserver.Await(s.t, "the stored count", func() error {
		used, err := s.used(account)
		if err == nil && used != want {
			err = fmt.Errorf("it is %d, not %d", used, want)
		}
		return err
	})
}
