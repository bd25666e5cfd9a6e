package planlimit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// knownKey returns a lookup that knows one key, as acme's.
func knownKey(known string) func(context.Context, string) (planlimit.Caller, error) {
	return func(_ context.Context, key string) (planlimit.Caller, error) {
		if key != known {
			return planlimit.Caller{}, planlimit.ErrInvalidKey
		}
		return planlimit.Caller{Account: "acme", Key: key, Plan: "pro"}, nil
	}
}

func requestFrom(address string, headers ...string) *http.Request {
	r := requestWith(headers...)
	r.RemoteAddr = address
	return r
}

func TestKeysAsPeopleSendThem(t *testing.T) {
	tests := []struct {
		only    string // for WithKeyHeader
		headers []string
		want    error
	}{
		{"", []string{"Authorization", "Bearer k"}, nil},
		{"", []string{"Authorization", "bearer k"}, nil},
		{"", []string{"Authorization", " BEARER  k "}, nil},
		{"", []string{"Authorization", "Bearer\tk"}, nil},
		{"", []string{"x-api-key", "  k  "}, nil},
		{"", []string{"Authorization", "Basic dTpw", "X-API-Key", "k"}, nil},
		{"", []string{"Authorization", "Bearer k", "X-API-Key", "other"}, nil},
		{"", nil, planlimit.ErrMissingKey},
		{"", []string{"Authorization", "Bearer "}, planlimit.ErrMissingKey},
		{"", []string{"Authorization", "Bearerk"}, planlimit.ErrMissingKey},
		{"", []string{"X-API-Key", " "}, planlimit.ErrMissingKey},
		{"", []string{"X-API-Key", "K"}, planlimit.ErrInvalidKey},
		{"x-expand-api-key", []string{"X-Expand-API-Key", " k"}, nil},
		{"x-expand-api-key", []string{"X-API-Key", "k"}, planlimit.ErrMissingKey},
		{"authorization", []string{"Authorization", "k"}, nil},
		{"authorization", []string{"Authorization", "Bearer k"}, nil},
	}
	for _, tt := range tests {
		_, err := planlimit.APIKey(knownKey("k"), planlimit.WithKeyHeader(tt.only))(requestWith(tt.headers...))
		assert.ErrorIs(t, err, tt.want, "%q", tt.headers)
	}
}

func TestKeysEndAt4KiB(t *testing.T) {
	for size, want := range map[int]error{4096: nil, 4097: planlimit.ErrInvalidKey} {
		key := strings.Repeat("k", size)
		_, err := planlimit.APIKey(knownKey(key))(requestWith("X-API-Key", key))
		assert.ErrorIs(t, err, want)
	}
}

func TestInventedKeysLeaveNoState(t *testing.T) {
	g := newRigOn(t, planlimit.NewMemoryStore(planlimit.WithMaxAccounts(1)), onePlan(planlimit.PerMonth(5)))
	g.identify = planlimit.APIKey(knownKey("k"))
	for i := range 1_000 {
		require.Equal(t, http.StatusUnauthorized, g.send(requestWith("X-API-Key", strconv.Itoa(i))).Code)
	}
	assert.Equal(t, http.StatusOK, g.send(requestWith("X-API-Key", "k")).Code, "the store's one place is free")
}

func TestKeysStaySecret(t *testing.T) {
	const marker = "MARKER"
	const key = `sk "/+` + marker
	var (
		seen      journal
		exposed   strings.Builder
		outage    error
		lookupErr error
	)
	store := newHookedStore()
	store.onCharge = func(_ context.Context, r *ledger.Request) error {
		fmt.Fprintf(&exposed, "%+v %s", r, r.Key[:])
		return outage
	}
	g := newRigOn(t, store, onePlan(planlimit.PerSecond(1).PerKey(), planlimit.PerMonth(2).PerKey()), seen.option())
	g.identify = planlimit.APIKey(func(_ context.Context, key string) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "acme", Key: key, Plan: "pro"}, lookupErr
	})
	expect := func(status int) {
		w := g.send(requestWith("X-API-Key", key))
		require.Equal(t, status, w.Code)
		fmt.Fprint(&exposed, w.Header(), w.Body)
	}

	expect(200)
	expect(429)
	g.clock.advance(time.Second)
	expect(200)
	expect(403)
	outage = errOutage
	expect(503)
	lookupErr = fmt.Errorf("no row for %s, %[1]q or ?key=%s", key, url.QueryEscape(key))
	expect(500)
	lookupErr = fmt.Errorf("%w: %s", planlimit.ErrInvalidKey, key)
	expect(401)

	fmt.Fprintf(&exposed, "%+v %+v %+v %s", seen.decisions, seen.events, g.statements(planlimit.StatementQuery{}), &g.logs)
	assert.NotContains(t, exposed.String(), marker)
	assert.Contains(t, g.logs.String(), "no row for [key]")
}

func TestByAddress(t *testing.T) {
	tests := []struct {
		a, b   string
		shared bool
	}{
		{"192.0.2.1:1000", "192.0.2.1:2000", true},
		{"192.0.2.1:1000", "[::ffff:192.0.2.1]:1000", true},
		{"192.0.2.1:1000", "192.0.2.1", true},
		{"[2001:db8::1]:1000", "[2001:DB8:0:0:ffff::2]:1000", true},
		{"[fe80::1%eth0]:1000", "fe80::2", true},
		{"192.0.2.1:1000", "192.0.2.2:1000", false},
		{"[::ffff:192.0.2.1]:1000", "[::ffff:192.0.2.2]:1000", false},
		{"[2001:db8::1]:1000", "[2001:db8:0:1::1]:1000", false},
	}
	identify := planlimit.ByAddress("pro", planlimit.PeerAddress)
	for _, tt := range tests {
		a, errA := identify(requestFrom(tt.a))
		b, errB := identify(requestFrom(tt.b))
		require.NoError(t, errors.Join(errA, errB))
		assert.Equal(t, tt.shared, a.Account == b.Account, "%s and %s", tt.a, tt.b)
	}
	_, err := identify(requestFrom("@"))
	assert.ErrorContains(t, err, "is not an IP address")
}

func TestForwardedHeadersAreNotTrusted(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerSecond(3)))
	g.identify = planlimit.ByAddress("pro", planlimit.PeerAddress)
	statuses := tally{}
	for i := range 100 {
		claimed := "198.51.100." + strconv.Itoa(i)
		statuses[g.send(requestWith("X-Forwarded-For", claimed, "X-Real-IP", claimed, "True-Client-IP", claimed)).Code]++
	}
	assert.Equal(t, tally{200: 3, 429: 97}, statuses)
}

func TestClientIP(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerSecond(1)))
	g.identify = planlimit.ByAddress("pro", planlimit.ClientIP(middleware.GetClientIP))
	assertRefusal(t, g.get(), 500, planlimit.CodeInternal)

	g.handler = middleware.ClientIPFromHeader("X-Real-IP")(g.handler)
	assert.Equal(t, 200, g.send(requestWith("X-Real-IP", "198.51.100.1")).Code)
	assert.Equal(t, 200, g.send(requestWith("X-Real-IP", "198.51.100.2")).Code)
	assert.Equal(t, 429, g.send(requestWith("X-Real-IP", "198.51.100.1")).Code)
}

func TestByKeyFunc(t *testing.T) {
	giving := func(value string, err error) (planlimit.Caller, error) {
		return planlimit.ByKeyFunc("pro", func(*http.Request) (string, error) { return value, err })(requestWith())
	}
	caller, err := giving("abc", nil)
	require.NoError(t, err)
	assert.Equal(t, planlimit.Caller{Account: "anon-ba7816bf8f01cfea414140de5dae2223", Plan: "pro", Anonymous: true}, caller)

	_, err = giving("", nil)
	assert.ErrorContains(t, err, "empty value")
	_, err = giving("abc", planlimit.ErrMissingKey)
	assert.ErrorIs(t, err, planlimit.ErrMissingKey)
}

func TestGuard(t *testing.T) {
	for _, intoWindow := range []time.Duration{0, 20 * time.Second, 59 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(intoWindow)
			lookups := 0
			g := newRig(t, onePlan(planlimit.PerMonth(100)))
			g.identify = planlimit.APIKey(func(ctx context.Context, key string) (planlimit.Caller, error) {
				lookups++
				return knownKey("k")(ctx, key)
			}, planlimit.WithGuard(3, time.Minute, planlimit.PeerAddress))
			try := func(address, key string) *httptest.ResponseRecorder {
				return g.send(requestFrom(address, "X-API-Key", key))
			}

			for range 3 {
				assert.Equal(t, 200, try("192.0.2.1:1", "k").Code)
				assertRefusal(t, try("192.0.2.1:1", ""), 401, planlimit.CodeMissingKey)
				assertRefusal(t, try("192.0.2.1:1", "wrong"), 401, planlimit.CodeInvalidKey)
			}
			w := try("192.0.2.1:2", "k")
			assertRefusal(t, w, 429, planlimit.CodeRateLimited)
			assert.Equal(t, 6, lookups, "a refused address does not reach the lookup")
			assert.Equal(t, 200, try("192.0.2.2:1", "k").Code)

			wait, err := time.ParseDuration(w.Header().Get("Retry-After") + "s")
			require.NoError(t, err)
			time.Sleep(wait)
			assert.Equal(t, 200, try("192.0.2.1:1", "k").Code)
		})
	}
}
