package planlimit_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

func TestHeaders(t *testing.T) {
	nextSecond, day, month := unixText(noon.Add(time.Second)), unixText(dayEnd), unixText(monthEnd)
	tests := []struct {
		name   string
		limits limits
		opts   options
		spent  int64 // by one earlier call
		status int
		want   fields
	}{
		{
			name:   "the rolling limit while it is tightest",
			limits: limits{planlimit.PerSecond(10), planlimit.PerDay(500), planlimit.PerMonth(1_000)},
			spent:  100, status: 200,
			want: fields{
				"Limit": "10", "Remaining": "8", "Reset": nextSecond,
				"Limit-Day": "500", "Remaining-Day": "399", "Limit-Month": "1000", "Remaining-Month": "899",
			},
		},
		{
			name:   "of equals, the latest reset",
			limits: limits{planlimit.PerSecond(10), planlimit.PerDay(20)},
			spent:  11, status: 200,
			want: fields{"Limit": "20", "Remaining": "8", "Reset": day, "Limit-Day": "20", "Remaining-Day": "8"},
		},
		{
			name:   "no warning below 80%",
			limits: limits{planlimit.PerMonth(100)},
			spent:  78, status: 200,
			want: fields{"Limit": "100", "Remaining": "21", "Reset": month, "Limit-Month": "100", "Remaining-Month": "21"},
		},
		{
			name:   "a warning from 80%, this request included",
			limits: limits{planlimit.PerMonth(100)},
			spent:  79, status: 200,
			want: fields{"Limit": "100", "Remaining": "20", "Reset": month, "Limit-Month": "100", "Remaining-Month": "20", "Warning": "true"},
		},
		{
			name:   "a warning from another threshold",
			limits: limits{planlimit.PerDay(100)}, opts: options{planlimit.WithWarningAt(50)},
			spent: 49, status: 200,
			want: fields{"Limit": "100", "Remaining": "50", "Reset": day, "Limit-Day": "100", "Remaining-Day": "50", "Warning": "true"},
		},
		{
			name:   "no warning for a rolling limit",
			limits: limits{planlimit.PerSecond(2), planlimit.PerDay(planlimit.Unlimited)},
			status: 200,
			want:   fields{"Limit": "2", "Remaining": "0", "Reset": nextSecond},
		},
		{
			name:   "none if nothing is finite",
			limits: limits{planlimit.PerSecond(planlimit.Unlimited), planlimit.PerMonth(planlimit.Unlimited)},
			status: 200,
			want:   fields{},
		},
		{
			name:   "open-ended overage cannot refuse",
			limits: limits{planlimit.PerMonth(100).WithOverage()},
			spent:  150, status: 200,
			want: fields{"Limit-Month": "100", "Remaining-Month": "0", "Warning": "true"},
		},
		{
			name:   "capped overage can",
			limits: limits{planlimit.PerMonth(100).WithOverageCap(60)},
			spent:  150, status: 200,
			want: fields{"Limit": "160", "Remaining": "9", "Reset": month, "Limit-Month": "100", "Remaining-Month": "0", "Warning": "true"},
		},
		{
			name:   "pay as you go has no warning",
			limits: limits{planlimit.PerMonth(0).WithOverage()},
			status: 200,
			want:   fields{"Limit-Month": "0", "Remaining-Month": "0"},
		},
		{
			name:   "a refusal shows the longest wait",
			limits: limits{planlimit.PerSecond(1), planlimit.PerMinute(1), planlimit.PerMonth(100)},
			spent:  1, status: 429,
			want: fields{
				"Limit": "1", "Remaining": "0", "Reset": unixText(noon.Add(time.Minute)), "Retry-After": "60",
				"Limit-Month": "100", "Remaining-Month": "99",
			},
		},
		{
			name:   "counts are exact up to 2^53",
			limits: limits{planlimit.PerMonth(1 << 53)},
			spent:  1<<53 - 2, status: 200,
			want: fields{
				"Limit": "9007199254740992", "Remaining": "1", "Reset": month,
				"Limit-Month": "9007199254740992", "Remaining-Month": "1", "Warning": "true",
			},
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			g := newRig(t, onePlan(tt.limits...), tt.opts...)
			g.spend(tt.spent)
			w := g.get()
			assert.Equal(t, tt.status, w.Code)
			assert.Equal(t, tt.want, limitFields(w))
		})
	}
}

func TestResponsesOwnTheirHeaderValues(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(1_000)))
	first := g.get()
	first.Header().Add("X-RateLimit-Limit", "added")
	first.Header()["X-Ratelimit-Reset"][0] = "changed"
	g.burst(500)
	assert.Equal(t, "999", first.Header().Get("X-RateLimit-Remaining"))
	assert.Equal(t, unixText(monthEnd), g.get().Header().Get("X-RateLimit-Reset"))
}

func TestTrueWait(t *testing.T) {
	tests := []struct {
		name       string
		month      int64
		at         string
		status     int
		code       planlimit.Code
		retryAfter string
	}{
		{"the day", 100, "2028-01-30 23:59:20", 429, planlimit.CodeDailyLimit, "40"},
		{"the day and the month", 5, "2028-01-30 23:59:20", 403, planlimit.CodeQuotaExceeded, "86440"},
		{"the month wins a tie", 5, "2028-01-31 23:59:20", 403, planlimit.CodeQuotaExceeded, "40"},
		{"a 403 is not capped", 5, "2028-01-01 00:00:00", 403, planlimit.CodeQuotaExceeded, "2678400"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			g := newRig(t, onePlan(planlimit.PerDay(5), planlimit.PerMonth(tt.month)))
			g.clock.set(utc(tt.at))
			g.spend(5)
			w := g.get()
			assertRefusal(t, w, tt.status, tt.code)
			require.Equal(t, tt.retryAfter, w.Header().Get("Retry-After"))

			wait, err := time.ParseDuration(tt.retryAfter + "s")
			require.NoError(t, err)
			g.clock.advance(wait - 1)
			assert.Equal(t, tt.status, g.get().Code)
			g.clock.advance(1)
			assert.Equal(t, http.StatusOK, g.get().Code)
		})
	}
}

func TestWaitsAreRoundedUp(t *testing.T) {
	for _, obeyed := range []time.Duration{1900 * time.Millisecond, 2 * time.Second} {
		g := newRig(t, onePlan(planlimit.PerSecond(10)))
		g.clock.advance(700 * time.Millisecond)
		g.burst(10)
		g.clock.advance(200 * time.Millisecond)
		assert.Equal(t,
			fields{"Limit": "10", "Remaining": "0", "Reset": unixText(noon.Add(2 * time.Second)), "Retry-After": "1"},
			limitFields(g.get()))
		g.clock.set(noon.Add(obeyed))
		assert.Equal(t, http.StatusOK, g.get().Code)
	}
}

func TestRetryAfterOfA429FitsAJavaScriptTimer(t *testing.T) {
	const window = 90 * 24 * time.Hour
	g := newRig(t, onePlan(planlimit.PerWindow(1, window)))
	g.get()
	w := g.get()
	assertRefusal(t, w, 429, planlimit.CodeRateLimited)
	assert.Equal(t, "2000000", w.Header().Get("Retry-After"))
	assert.Equal(t, unixText(noon.Add(window)), w.Header().Get("X-RateLimit-Reset"))
}

func TestIETFHeaders(t *testing.T) {
	const policy = `"second";q=2;w=1, "month";q=100;w=2678400`
	plans := onePlan(planlimit.PerSecond(2), planlimit.PerDay(planlimit.Unlimited), planlimit.PerMonth(100))

	g := newRig(t, plans, planlimit.WithHeaders(planlimit.IETFHeaders))
	assert.Equal(t, http.Header{
		"Ratelimit-Policy": {policy},
		"Ratelimit":        {`"second";a=1;w=1;r=1;t=1, "month";a=99;w=1857600;r=99;t=1857600`},
	}, g.get().Header())
	g.get()
	w := g.get()
	assert.Equal(t, policy, w.Header().Get("RateLimit-Policy"))
	assert.Equal(t, `"second";a=0;w=1;r=0;t=1`, w.Header().Get("RateLimit"), "a refusal lists only what it violates")
	assert.Equal(t, fields{"Retry-After": "1"}, limitFields(w))

	w = newRig(t, plans, planlimit.WithHeaders(planlimit.XHeaders|planlimit.IETFHeaders)).get()
	assert.Equal(t, policy, w.Header().Get("RateLimit-Policy"))
	assert.Equal(t, "2", w.Header().Get("X-RateLimit-Limit"))

	w = newRig(t, onePlan(planlimit.PerDay(1<<53)), planlimit.WithHeaders(planlimit.IETFHeaders)).get()
	assert.Equal(t, `"day";q=999999999999999;w=86400`, w.Header().Get("RateLimit-Policy"), "a structured integer has 15 digits")

	w = newRig(t, onePlan(planlimit.PerDay(planlimit.Unlimited)), planlimit.WithHeaders(planlimit.IETFHeaders)).get()
	assert.Empty(t, w.Header())
}

func TestRequestID(t *testing.T) {
	tests := []struct{ name, supplied, want string }{
		{"as given", "host/abc-000001", `^host/abc-000001$`},
		{"escaped", "\"<a>\\\r\n\xff", `^%22%3Ca%3E%5C%0D%0A%FF$`},
		{"bounded", strings.Repeat("a", 1_000), `^a{128}$`},
		{"random if empty", "", `^req_[0-9a-f]{12}$`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			w := newRig(t, onePlan(planlimit.PerDay(0)), planlimit.WithRequestID(func(context.Context) string { return tt.supplied })).get()
			assertRefusal(t, w, 403, planlimit.CodeNotAllowed)
			assert.Regexp(t, tt.want, w.Header().Get("X-Request-Id"))
		})
	}
}
