package client_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/client"
)

// FuzzResponse checks that whatever a server sends, the parsers give values that
// are in range and fit for a log line, and the body survives.
func FuzzResponse(f *testing.F) {
	for _, tt := range limitCases {
		f.Add(tt.header, "")
	}
	for _, tt := range refusalCases {
		f.Add(tt.reply.header, tt.reply.body)
	}
	f.Add("Retry-After: Fri, 31 Dec 9999 23:59:59 GMT\nDate: Mon, 01 Jan 0001 00:00:00 GMT", `{"retry_after":1e999}`)
	f.Add("X-RateLimit-Limit: 1\nX-RateLimit-Reset: 9223372036854775807.999999999999", `[`)
	f.Add("X-RateLimit-Remaining-Rows: 1\nX-RateLimit-Remaining-Grants-Rows: 1\nRateLimit-Policy: a;q=1;qu=\"rows\"", "")

	f.Fuzz(func(t *testing.T, header, body string) {
		resp := &http.Response{StatusCode: http.StatusTooManyRequests, Header: headers(header), Body: io.NopCloser(strings.NewReader(body))}

		seen, limits := map[[2]string]bool{}, client.ParseLimits(resp.Header)
		for meter, left := range limits.Grants {
			require.GreaterOrEqual(t, left, int64(0))
			requireLoggable(t, meter)
		}
		for _, l := range append(limits.All, limits.Meters...) {
			id := [2]string{l.Name, l.Meter}
			require.False(t, seen[id], "%q appears twice", id)
			seen[id] = true
			require.True(t, min(l.Max, l.Remaining) >= unknown && max(l.Max, l.Remaining) >= 0, "%+v", l)
			require.True(t, l.Window >= 0 && l.Reset >= 0, "%+v", l)
			requireLoggable(t, l.Name+l.Meter)
		}

		refusal, found := errors.AsType[*client.RateLimitError](client.CheckResponse(resp))
		require.True(t, found)
		require.True(t, refusal.RetryAfter >= 0, "%+v", refusal)
		requireLoggable(t, refusal.Error())
		for _, name := range refusal.Policies {
			requireLoggable(t, name)
		}

		rest, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.Equal(t, body, string(rest))
	})
}

func requireLoggable(t *testing.T, s string) {
	t.Helper()
	require.Less(t, len(s), 1024)
	require.False(t, strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }), "%q", s)
}
