package client_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/client"
	"github.com/planlimit/planlimit/ledger"
)

// limited puts next behind the real middleware, with one account for all keys.
func limited(store planlimit.Store, limits []planlimit.Limit, next http.Handler, opts ...planlimit.Option) http.Handler {
	identify := func(r *http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: r.Header.Get("X-API-Key"), Plan: "plan"}, nil
	}
	return planlimit.Middleware(store, planlimit.Plans{"plan": {Limits: limits}}, identify, opts...)(next)
}

func serveLimits(limits []planlimit.Limit, opts ...planlimit.Option) *server {
	return serve(limited(planlimit.NewMemoryStore(), limits, ok, opts...))
}

var (
	expand  = []planlimit.Option{planlimit.WithFormat(planlimit.ExpandFormat)}
	problem = []planlimit.Option{planlimit.WithFormat(planlimit.ProblemFormat)}
	ietf    = []planlimit.Option{planlimit.WithHeaders(planlimit.IETFHeaders)}
)

func TestRefusalsFromTheMiddleware(t *testing.T) {
	const day = 24 * time.Hour
	for name, tt := range map[string]struct {
		limit planlimit.Limit
		opts  []planlimit.Option
		want  client.RateLimitError
	}{
		"second":          {planlimit.PerSecond(1), nil, client.RateLimitError{StatusCode: 429, Code: "RATE_LIMIT_EXCEEDED", RetryAfter: time.Second}},
		"day":             {planlimit.PerDay(1), nil, client.RateLimitError{StatusCode: 429, Code: "DAILY_LIMIT_EXCEEDED", RetryAfter: day}},
		"month":           {planlimit.PerMonth(1), nil, client.RateLimitError{StatusCode: 403, Code: "QUOTA_EXCEEDED", RetryAfter: 31 * day}},
		"a limit of 0":    {planlimit.PerDay(0), nil, client.RateLimitError{StatusCode: 403, Code: "NOT_ALLOWED_BY_PLAN"}},
		"Expand":          {planlimit.PerDay(1), expand, client.RateLimitError{StatusCode: 429, Code: "TooManyRequests", RetryAfter: day}},
		"problem details": {planlimit.PerMonth(1), problem, client.RateLimitError{StatusCode: 403, Code: "QUOTA_EXCEEDED", RetryAfter: 31 * day, Policies: []string{"month"}}},
	} {
		run(t, name, func(t *testing.T) {
			c := serveLimits([]planlimit.Limit{tt.limit}, tt.opts...).client(client.WithMaxAttempts(1))
			get(t, c, api, "")
			resp, err := c.Get(api)
			require.NoError(t, err)
			defer resp.Body.Close()

			tt.want.RequestID = resp.Header.Get("X-Request-Id")
			require.NotEmpty(t, tt.want.RequestID)
			require.Equal(t, &tt.want, client.CheckResponse(resp))
		})
	}
}

// A flakyStore fails its first decision.
type flakyStore struct {
	planlimit.Store
	failed bool
}

func (s *flakyStore) Charge(ctx context.Context, req *ledger.Request) (bool, error) {
	if !s.failed {
		s.failed = true
		return false, errors.New("store is down")
	}
	return s.Store.Charge(ctx, req)
}

func TestPostWhileTheStoreIsDown(t *testing.T) {
	for name, tt := range map[string]struct {
		opts []planlimit.Option
		want int
	}{
		"the envelope":                          {nil, 200},
		"problem details":                       {problem, 200},
		"Expand's tag, which a handler may use": {expand, 503},
	} {
		run(t, name, func(t *testing.T) {
			opts := append([]planlimit.Option{planlimit.WithLogger(slog.New(slog.DiscardHandler))}, tt.opts...)
			s := serve(limited(&flakyStore{Store: planlimit.NewMemoryStore()}, []planlimit.Limit{planlimit.PerSecond(1)}, ok, opts...))
			got, err := do(s.client(), request(t.Context(), "POST", api, "", strings.NewReader("payload")))
			require.NoError(t, err)
			require.Equal(t, tt.want, got.status)
		})
	}
}

func TestPacingAgainstTheMiddleware(t *testing.T) {
	const workers, each = 50, 40
	growth := planlimit.DefaultPlans()["growth"].Limits
	uneven := func() time.Duration { return 40*time.Millisecond + rand.N(20*time.Millisecond) }
	for name, tt := range map[string]struct {
		limits  []planlimit.Limit
		opts    []planlimit.Option
		keys    []string
		latency func() time.Duration
		// The first window's worth may go at once, so 20 windows' worth take 19.
		shortest time.Duration
	}{
		"X- headers":              {limits: growth, shortest: 19 * time.Second},
		"IETF fields":             {limits: growth, opts: ietf, shortest: 19 * time.Second},
		"a slow, uneven network":  {limits: growth, latency: uneven, shortest: 19 * time.Second},
		"one a second":            {limits: []planlimit.Limit{planlimit.PerSecond(1)}, shortest: 1999 * time.Second},
		"a minute":                {limits: []planlimit.Limit{planlimit.PerMinute(60)}, shortest: 33 * time.Minute},
		"a quota that just lasts": {limits: []planlimit.Limit{planlimit.PerSecond(100), planlimit.PerDay(2000)}, shortest: 19 * time.Second},
		"four keys":               {limits: []planlimit.Limit{planlimit.PerSecond(25).PerKey()}, keys: []string{"a", "b", "c", "d"}, shortest: 19 * time.Second},
	} {
		run(t, name, func(t *testing.T) {
			time.Sleep(300 * time.Millisecond) // Off the whole second, so that headers are rounded.
			s := serveLimits(tt.limits, tt.opts...)
			s.latency = tt.latency
			opts := []client.Option{client.WithPacing()}
			if tt.keys != nil {
				opts = append(opts, client.WithKeys(api, "X-API-Key", tt.keys...))
			}
			took := flood(t, s.client(opts...), workers, each)
			t.Log(took, "with", s.refused(), "refused")
			require.LessOrEqual(t, took, tt.shortest+tt.shortest/10)
			require.Zero(t, s.refused())
		})
	}
}

func TestTwoProgramsSharingAKeyBothFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serveLimits([]planlimit.Limit{planlimit.PerSecond(100)})
		done := make(chan time.Duration)
		for range 2 {
			go func() { done <- flood(t, s.client(client.WithPacing(), client.WithMaxAttempts(20)), 25, 40) }()
		}
		took := max(<-done, <-done)
		t.Log(took, "with", s.refused(), "refused")
		require.Less(t, s.refused(), 100)
	})
}
