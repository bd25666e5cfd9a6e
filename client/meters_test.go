package client_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/client"
)

var bothFamilies = []planlimit.Option{planlimit.WithHeaders(planlimit.XHeaders | planlimit.IETFHeaders)}

// serveTokens puts next behind the limits. /tokens uses 2 input tokens.
func serveTokens(t *testing.T, limits []planlimit.Limit, grants []planlimit.Grant, next http.Handler, opts ...planlimit.Option) *server {
	identify := func(*http.Request) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Plan: "plan", Grants: grants}, nil
	}
	plans := planlimit.Plans{"plan": {Limits: limits}, "other": {Limits: []planlimit.Limit{planlimit.PerSecond(1).Of("input_tokens")}}}
	lim, err := planlimit.New(planlimit.NewMemoryStore(), plans, identify, opts...)
	require.NoError(t, err)
	return serve(lim.Route(planlimit.PerRequest(func(r *http.Request) ([]planlimit.RouteOption, error) {
		if r.URL.Path != "/tokens" {
			return nil, nil
		}
		return []planlimit.RouteOption{planlimit.Use("input_tokens", 2)}, nil
	}))(next))
}

func limitsOf(t *testing.T, c *http.Client, url string) client.Limits {
	resp, err := c.Get(url)
	require.NoError(t, err)
	defer resp.Body.Close()
	return client.ParseLimits(resp.Header)
}

func TestMetersAndGrantsAreRead(t *testing.T) {
	const month = 31 * 24 * time.Hour
	limits := []planlimit.Limit{planlimit.PerMonth(0), planlimit.PerMonth(0).Of("input_tokens"), planlimit.Concurrent(3)}
	grants := []planlimit.Grant{{ID: "a", Limit: "month", Amount: 10}, {ID: "b", Limit: "input_tokens-month", Amount: 50}}
	credit := map[string]int64{"": 9, "input_tokens": 48}
	named := []client.Limit{
		{Name: "input_tokens-month", Meter: "input_tokens", Max: 50, Remaining: 48, Window: month, Reset: month},
		{Name: "concurrent", Meter: client.Concurrent, Max: 3, Remaining: 2, Reset: time.Second},
	}
	calls := []client.Limit{{Name: "month", Max: 10, Remaining: 9, Window: month, Reset: month}}
	for name, tt := range map[string]struct {
		opts []planlimit.Option
		want client.Limits
	}{
		"X- headers": {nil, client.Limits{
			All:    []client.Limit{{Name: "month", Max: 10, Remaining: 9, Reset: month}},
			Meters: []client.Limit{{Meter: client.Concurrent, Max: 3, Remaining: 2}, {Meter: "input_tokens", Max: 50, Remaining: 48, Reset: month}},
			Grants: credit,
		}},
		"IETF": {ietf, client.Limits{All: calls, Meters: named}},
		"both": {bothFamilies, client.Limits{All: calls, Meters: named, Grants: credit}},
	} {
		run(t, name, func(t *testing.T) {
			require.Equal(t, tt.want, limitsOf(t, serveTokens(t, limits, grants, ok, tt.opts...).client(), api+"/tokens"))
		})
	}

	t.Run("other APIs", func(t *testing.T) {
		got := client.ParseLimits(headers("RateLimit-Policy: \"b\";q=7;w=1;qu=\"content-bytes\"\nRateLimit: \"b\";r=3\nX-RateLimit-Remaining-Minute: 5"))
		require.Equal(t, client.Limits{Meters: []client.Limit{{Name: "b", Meter: "content_bytes", Max: 7, Remaining: 3, Window: time.Second}}}, got)
	})
}

func TestOtherUnitsSetNoPace(t *testing.T) {
	tokens := func(l planlimit.Limit) planlimit.Limit { return l.Of("input_tokens") }
	for family, opts := range map[string][]planlimit.Option{"X-": nil, "IETF": ietf, "both": bothFamilies} {
		for name, meters := range map[string][]planlimit.Limit{
			"used up":       {tokens(planlimit.PerSecond(2))},
			"never allowed": {tokens(planlimit.PerSecond(1))},
			// The longer window is blamed, and the meter's own headers show the shorter.
			"two limits": {tokens(planlimit.PerSecond(2)), tokens(planlimit.PerMinute(3))},
		} {
			run(t, family+"/"+name, func(t *testing.T) {
				s := serveTokens(t, append([]planlimit.Limit{planlimit.PerSecond(100)}, meters...), nil, ok, opts...)
				c := s.client(client.WithPacing(), client.WithMaxAttempts(1))
				get(t, c, api+"/tokens", "")
				for _, l := range limitsOf(t, c, api+"/tokens").All {
					require.EqualValues(t, 100, l.Max, "the only limit on calls")
				}
				require.NotZero(t, s.refused())

				flood(t, c, 1, 1) // waits out Retry-After
				require.Less(t, flood(t, c, 1, 50), time.Second)
			})
		}
	}

	run(t, "a limit on calls that equals a concurrency limit still does", func(t *testing.T) {
		s := serveLimits([]planlimit.Limit{planlimit.PerSecond(5), planlimit.Concurrent(5)})
		flood(t, s.client(client.WithPacing()), 5, 4)
		require.Zero(t, s.refused())
	})
}

func TestAFullConcurrencyLimitIsRetried(t *testing.T) {
	slow := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			time.Sleep(2 * time.Second)
		}
	})
	for name, opts := range map[string][]planlimit.Option{"default": nil, "Expand": expand, "problem": problem, "IETF": ietf} {
		run(t, name, func(t *testing.T) {
			s := serveTokens(t, []planlimit.Limit{planlimit.Concurrent(1)}, nil, slow, opts...)
			c := s.client(client.WithPacing(), client.WithWarning(func(w client.Warning) { t.Errorf("a warning: %v", w) }))
			go get(t, c, api+"/slow", "")
			time.Sleep(time.Millisecond)

			got, err := do(c, request(t.Context(), http.MethodPost, api, "", nil))
			require.NoError(t, err)
			require.Equal(t, http.StatusOK, got.status)
			require.NotZero(t, s.refused())
			require.Zero(t, flood(t, c, 1, 20), "one at once is not one a second")
		})
	}
}

func TestUsedUpCreditIsNotRetried(t *testing.T) {
	for name, opts := range map[string][]planlimit.Option{"default": nil, "Expand": expand, "problem": problem, "Expand and IETF": {expand[0], ietf[0]}} {
		run(t, name, func(t *testing.T) {
			grants := []planlimit.Grant{{ID: "trial", Limit: "input_tokens-month", Amount: 2}}
			s := serveTokens(t, []planlimit.Limit{planlimit.PerMonth(0).Of("input_tokens")}, grants, ok, opts...)
			c := s.client(client.WithPacing())
			require.Equal(t, http.StatusOK, get(t, c, api+"/tokens", ""))

			resp, err := c.Get(api + "/tokens")
			require.NoError(t, err)
			defer resp.Body.Close()
			var refusal *client.RateLimitError
			require.ErrorAs(t, client.CheckResponse(resp), &refusal)
			require.Zero(t, refusal.RetryAfter)
			require.Len(t, s.calls, 2)
			require.Zero(t, flood(t, c, 1, 1), "calls that need no credit go on")
		})
	}
}

func TestALowMeterWarns(t *testing.T) {
	var low []client.Limit
	c := script(reply{header: "X-RateLimit-Limit-Rows: 100\nX-RateLimit-Remaining-Rows: 5"}).client(
		client.WithWarning(func(w client.Warning) { low = w.Low }))
	get(t, c, api, "")
	require.Equal(t, []client.Limit{{Meter: "rows", Max: 100, Remaining: 5}}, low)
}

func TestCachedResponsesTeachNothing(t *testing.T) {
	const twoAMinute = "\nRateLimit-Policy: \"minute\";q=2;w=60\nX-RateLimit-Limit: 2\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 60"
	for _, cached := range []string{"Age: 3600", "X-From-Cache: 1"} {
		run(t, cached, func(t *testing.T) {
			c := script(reply{header: cached + twoAMinute}).client(
				client.WithPacing(), client.WithWarning(func(w client.Warning) { t.Errorf("a warning: %v", w) }))
			require.Zero(t, flood(t, c, 5, 4))
		})
	}

	run(t, "a cached refusal pauses no other request", func(t *testing.T) {
		c := script(reply{status: 429, header: "Age: 3600\nRetry-After: 30"}, ok).client(client.WithPacing(), client.WithMaxAttempts(1))
		get(t, c, api, "")
		require.Zero(t, flood(t, c, 1, 1))
	})

	run(t, "a cached success ends no pause", func(t *testing.T) {
		s := script(reply{status: 429, header: "Retry-After: 90"}, reply{header: "Age: 3600"}, ok)
		c := s.client(client.WithPacing(), client.WithMaxAttempts(1))
		get(t, c, api, "")
		get(t, c, api, "") // goes out, as the pause outlasts the maximum wait
		time.Sleep(time.Minute)
		requireWaited(t, 30*time.Second, flood(t, c, 1, 1))
	})
}
