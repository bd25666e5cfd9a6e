package client_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/client"
)

const unknown = client.Unknown

func limit(name string, amount, remaining int64, window, reset time.Duration) client.Limit {
	return client.Limit{Name: name, Max: amount, Remaining: remaining, Window: window * time.Second, Reset: reset * time.Second}
}

var limitCases = map[string]struct {
	header string
	want   []client.Limit
}{
	"none": {"", nil},
	"X- headers": {
		"X-RateLimit-Limit: 20\nX-RateLimit-Remaining: 19\nX-RateLimit-Reset: 946684802\nX-RateLimit-Limit-Month: 1000\nX-RateLimit-Remaining-Month: 900",
		[]client.Limit{limit("month", 1000, 900, 0, 0), limit("", 20, 19, 0, 2)},
	},
	"X- headers that show the day": {
		"X-RateLimit-Limit: 500\nX-RateLimit-Remaining: 3\nX-RateLimit-Reset: 946771200\nX-RateLimit-Limit-Day: 500\nX-RateLimit-Remaining-Day: 3",
		[]client.Limit{limit("day", 500, 3, 0, 86400)},
	},
	"the server's clock": {
		"X-RateLimit-Limit: 5\nX-RateLimit-Reset: 1704067207\nDate: Mon, 01 Jan 2024 00:00:00 GMT",
		[]client.Limit{limit("", 5, unknown, 0, 7)},
	},
	"a reset in the past": {"X-RateLimit-Limit: 5\nX-RateLimit-Reset: 900000000", []client.Limit{limit("", 5, unknown, 0, 0)}},
	"a relative reset":    {"X-RateLimit-Limit: 5\nX-RateLimit-Reset: 30", []client.Limit{limit("", 5, unknown, 0, 30)}},
	"case and spaces":     {"x-ratelimit-limit:   5 \nX-RATELIMIT-REMAINING: \t0", []client.Limit{limit("", 5, 0, 0, 0)}},
	"negative":            {"X-RateLimit-Limit: 5\nX-RateLimit-Remaining: -1\nX-RateLimit-Reset: -1", []client.Limit{limit("", 5, unknown, 0, 0)}},
	"huge":                {"X-RateLimit-Limit: 99999999999999999999", []client.Limit{limit("", math.MaxInt64, unknown, 0, 0)}},
	"garbage":             {"X-RateLimit-Limit: 1e3\nX-RateLimit-Remaining: many\nRateLimit: ;;,\"\nRateLimit-Policy: \"a\";q=x", nil},
	"draft 11": {
		"RateLimit-Policy: \"second\";q=10;w=1, \"day\";q=500;w=86400\nRateLimit: \"day\";r=9;t=60",
		[]client.Limit{limit("second", 10, unknown, 1, 0), limit("day", 500, 9, 86400, 60)},
	},
	"draft 12 over two lines": {
		"RateLimit: \"a\";a=9;w=1\nRateLimit: b ; A = 0 ; w=5",
		[]client.Limit{limit("a", unknown, 9, 0, 1), limit("b", unknown, 0, 0, 5)},
	},
	"separators within quotes": {`RateLimit-Policy: "a,\";q=1";q=7;note="x;q=2,"`, []client.Limit{limit(`a,";q=1`, 7, unknown, 0, 0)}},
	"from a cache":             {"Age: 3600\nX-RateLimit-Limit: 2\nX-RateLimit-Warning: true", nil},
	"through a cache":          {"Age: 0\nX-RateLimit-Limit: 2", []client.Limit{limit("", 2, unknown, 0, 0)}},
	"both kinds": {
		"RateLimit-Policy: \"second\";q=10;w=1\nRateLimit: \"second\";a=9;w=1;r=9;t=1\nX-RateLimit-Limit: 10\nX-RateLimit-Remaining: 9",
		[]client.Limit{limit("second", 10, 9, 1, 1)},
	},
	"too many policies": {"RateLimit: " + strings.Repeat("a;r=1,", 32) + "b;r=1", []client.Limit{limit("a", unknown, 1, 0, 0)}},
}

func TestParseLimits(t *testing.T) {
	for name, tt := range limitCases {
		run(t, name, func(t *testing.T) {
			require.Equal(t, client.Limits{All: tt.want}, client.ParseLimits(headers(tt.header)))
		})
	}
}

func TestWarnings(t *testing.T) {
	for name, tt := range map[string]struct {
		header string
		want   []client.Warning
	}{
		"exactly 20% left":  {"X-RateLimit-Limit: 100\nX-RateLimit-Remaining: 20", nil},
		"remaining unknown": {"X-RateLimit-Limit: 100", nil},
		"huge counts":       {"X-RateLimit-Limit: 9223372036854775807\nX-RateLimit-Remaining: 9223372036854775806", nil},
		"warning: false":    {"X-RateLimit-Warning: false", nil},
		"warning: TRUE":     {"X-RateLimit-Warning:  TRUE ", []client.Warning{{Host: "api.example.com", KeyIndex: -1, Quota: true}}},
		"under 20% left": {
			"X-RateLimit-Limit: 100\nX-RateLimit-Remaining: 90\nX-RateLimit-Limit-Day: 500\nX-RateLimit-Remaining-Day: 99",
			[]client.Warning{{Host: "api.example.com", KeyIndex: -1, Low: []client.Limit{limit("day", 500, 99, 0, 0)}}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []client.Warning
			c := script(reply{header: tt.header}).client(client.WithWarning(func(w client.Warning) { got = append(got, w) }))
			get(t, c, api+"/?key=secret", "X-API-Key: secret")
			require.Equal(t, tt.want, got)
		})
	}

	t.Run("a key is known by its position", func(t *testing.T) {
		var got []client.Warning
		c := script(ok, reply{header: "X-RateLimit-Warning: true"}).client(
			client.WithKeys(api, "X-API-Key", "a", "b"),
			client.WithWarning(func(w client.Warning) { got = append(got, w) }))
		flood(t, c, 1, 2)
		require.Equal(t, []client.Warning{{Host: "api.example.com", KeyIndex: 1, Quota: true}}, got)
	})
}
