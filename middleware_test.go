package planlimit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/cors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

func TestDefaultPlans(t *testing.T) {
	tests := []struct {
		plan               string
		second, day, month int64
		overage, bulk      int64
		batch              int
	}{
		{"free", 20, 500, 1_000, 0, 1, 100},
		{"growth", 100, planlimit.Unlimited, 100_000, planlimit.Unlimited, 10, 1_000},
		{"enterprise", 1_000, planlimit.Unlimited, planlimit.Unlimited, 0, 100, 10_000},
	}
	for _, tt := range tests {
		t.Run(tt.plan, func(t *testing.T) {
			g := newRig(t, planlimit.DefaultPlans())
			g.caller.Plan = tt.plan
			assert.Equal(t, tally{200: int(tt.second), 429: 1}, g.burst(int(tt.second)+1))
			assert.True(t, g.usage("second").PerKey)
			assert.Equal(t, tt.day, g.usage("day").Max)
			assert.Equal(t, tt.month, g.usage("month").Max)
			assert.Equal(t, tt.overage, g.usage("month").MaxOverage)
			assert.Equal(t, tt.bulk, g.usage("bulk-second").Max)
			g.clock.advance(time.Second)
			assert.Equal(t, tt.batch, g.spend(1).MaxBatch)
		})
	}
}

func TestMiddlewareOnTheRealClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := planlimit.Middleware(planlimit.NewMemoryStore(), onePlan(planlimit.PerSecond(2), planlimit.PerDay(3)), always(acme))
		g := &rig{handler: limit(answerOK)}
		assert.Equal(t, tally{200: 2, 429: 1}, g.burst(3))
		time.Sleep(time.Second - 1)
		assert.Equal(t, tally{429: 1}, g.burst(1))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, tally{200: 1, 429: 1}, g.burst(2))
		time.Sleep(24 * time.Hour)
		assert.Equal(t, tally{200: 2}, g.burst(2))
	})
}

func TestPlainPathPassesOnTheSameRequestAndWriter(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerSecond(10)))
	w, r := httptest.NewRecorder(), requestWith()
	g.Handler(http.HandlerFunc(func(gotW http.ResponseWriter, gotR *http.Request) {
		assert.Same(t, w, gotW)
		assert.Same(t, r, gotR)
		assert.Equal(t, "9", w.Header().Get("X-RateLimit-Remaining"), "headers are set before the handler runs")
		_, found := planlimit.FromContext(gotR.Context())
		assert.False(t, found)
		gotW.WriteHeader(http.StatusTeapot)
	})).ServeHTTP(w, r)
	assert.Equal(t, http.StatusTeapot, w.Code)
}

func TestKeysShareTheirAccountsQuota(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerSecond(2).PerKey(), planlimit.PerMonth(7)))
	for _, key := range []string{"a", "b", ""} {
		g.caller.Key = key
		assert.Equal(t, tally{200: 2, 429: 1}, g.burst(3), "key %q", key)
	}
	g.caller.Key = "c"
	assert.Equal(t, tally{200: 1, 403: 2}, g.burst(3))
	g.caller.Account = "other"
	assert.Equal(t, tally{200: 2, 429: 1}, g.burst(3))
}

func TestNamesKeepLimitersApart(t *testing.T) {
	store, plans := planlimit.NewMemoryStore(), onePlan(planlimit.PerMonth(3))
	assert.Equal(t, tally{200: 2}, newRigOn(t, store, plans, planlimit.WithName("a")).burst(2))
	assert.Equal(t, tally{200: 1, 403: 1}, newRigOn(t, store, plans, planlimit.WithName("a")).burst(2), "a replica")
	assert.Equal(t, tally{200: 3}, newRigOn(t, store, plans, planlimit.WithName("b")).burst(3))
	assert.Equal(t, tally{200: 3}, newRigOn(t, store, plans).burst(3))
}

func TestParallelRequestsAreCountedExactly(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(1_000)))
	g.spend(990)
	var admitted atomic.Int64
	inParallel(200, func(int) {
		if g.get().Code == http.StatusOK {
			admitted.Add(1)
		}
	})
	assert.EqualValues(t, 10, admitted.Load())
	g.assertUsed("month", 1_000, 0)
}

func TestSkip(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(0)), planlimit.WithSkip(func(r *http.Request) bool { return r.URL.Path == "/healthz" }))
	health := httptest.NewRequest(http.MethodGet, "/healthz", nil)
	w := g.send(health)
	assert.Equal(t, http.StatusOK, w.Code)
	assert.Empty(t, w.Header())
	assert.Equal(t, http.StatusForbidden, g.get().Code)

	g.handler = g.Handler(g.Route()(answerOK))
	assert.Equal(t, http.StatusForbidden, g.send(health).Code, "a route still decides")
}

func TestPreflight(t *testing.T) {
	const origin = "https://app.example"
	g := newRig(t, onePlan(planlimit.PerSecond(1), planlimit.PerDay(1), planlimit.PerMonth(1)),
		planlimit.WithHeaders(planlimit.XHeaders|planlimit.IETFHeaders))
	g.identify = planlimit.APIKey(knownKey("k"))
	preflight := requestWith("Origin", origin, "Access-Control-Request-Method", "GET", "Access-Control-Request-Headers", "x-api-key")
	preflight.Method = http.MethodOptions
	assertRefusal(t, g.send(preflight), 401, planlimit.CodeMissingKey)

	g.handler = cors.New(cors.Options{
		AllowedOrigins: []string{origin}, AllowedHeaders: []string{"X-API-Key"}, ExposedHeaders: planlimit.HeaderNames(),
	}).Handler(g.handler)
	w := g.send(preflight)
	assert.Equal(t, http.StatusNoContent, w.Code)
	assert.Equal(t, origin, w.Header().Get("Access-Control-Allow-Origin"))

	r := requestWith("Origin", origin, "X-API-Key", "k")
	require.Equal(t, http.StatusOK, g.send(r).Code)
	require.NoError(t, g.Reset(t.Context(), acme, "month"))
	w = g.send(r)
	assertRefusal(t, w, 429, planlimit.CodeDailyLimit)
	assert.Equal(t, origin, w.Header().Get("Access-Control-Allow-Origin"))
	exposed := strings.Split(w.Header().Get("Access-Control-Expose-Headers"), ", ")
	assert.Subset(t, slices.Collect(maps.Keys(w.Header())), exposed, "this refusal has every header")
	for name := range w.Header() {
		if strings.Contains(name, "Ratelimit") {
			assert.Contains(t, exposed, name)
		}
	}
}

func TestStreaming(t *testing.T) {
	// Each handler sends "first", and returns only once the client has read it.
	handlers := map[string]func(http.ResponseWriter) error{
		"Flusher": func(w http.ResponseWriter) error {
			_, err := io.WriteString(w, "first")
			w.(http.Flusher).Flush()
			return err
		},
		"ResponseController": func(w http.ResponseWriter) error {
			rc := http.NewResponseController(w)
			_, err := io.WriteString(w, "first")
			return errors.Join(err, rc.EnableFullDuplex(), rc.SetWriteDeadline(time.Time{}), rc.Flush())
		},
		"Hijacker": func(w http.ResponseWriter) error {
			conn, _, err := w.(http.Hijacker).Hijack()
			if err != nil {
				return err
			}
			_, err = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nfirst")
			return errors.Join(err, conn.Close())
		},
	}
	for name, stream := range handlers {
		for mode, opts := range map[string]options{"plain": nil, "refunds": {planlimit.WithRefunds(serverErrors)}} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				g := newRig(t, onePlan(planlimit.PerMonth(10)), opts...)
				read, done := make(chan struct{}), make(chan struct{})
				limited := g.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					assert.NoError(t, stream(w))
					<-read
				}))
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					defer close(done)
					limited.ServeHTTP(w, r)
				}))
				defer server.Close()

				resp, err := server.Client().Get(server.URL)
				require.NoError(t, err)
				defer resp.Body.Close()
				first, err := io.ReadAll(io.LimitReader(resp.Body, 5))
				close(read)
				<-done
				require.NoError(t, err)
				assert.Equal(t, "first", string(first))
				g.assertUsed("month", 1, 0)
			})
		}
	}
}

func TestHangUp(t *testing.T) {
	tests := []struct {
		name    string
		arrange func(g *rig, store *hookedStore, hangUp func())
	}{
		{"before the store call", func(_ *rig, _ *hookedStore, hangUp func()) { hangUp() }},
		{"during the store call", func(_ *rig, store *hookedStore, hangUp func()) {
			store.onCharge = func(context.Context, *ledger.Request) error { hangUp(); return nil }
		}},
		{"during the lookup", func(g *rig, _ *hookedStore, hangUp func()) {
			g.identify = planlimit.APIKey(func(ctx context.Context, _ string) (planlimit.Caller, error) {
				hangUp()
				return planlimit.Caller{}, fmt.Errorf("query: %w", ctx.Err())
			})
		}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var seen journal
			store := newHookedStore()
			g := newRigOn(t, store, onePlan(planlimit.PerMonth(1)), seen.option())
			g.spend(1)
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			tt.arrange(g, store, hangUp)

			assertRefusal(t, g.send(requestWith("X-API-Key", "k").WithContext(ctx)), 503, planlimit.CodeUnavailable)
			assert.True(t, seen.decisions[1].Canceled)
			assert.Empty(t, g.logs.String(), "it is not an outage")
		})
	}

	t.Run("on the memory store", func(t *testing.T) {
		g := newRig(t, onePlan(planlimit.PerMonth(1)))
		g.spend(1)
		ctx, hangUp := context.WithCancel(t.Context())
		hangUp()
		assertRefusal(t, g.send(requestWith().WithContext(ctx)), 403, planlimit.CodeQuotaExceeded)
	})
}
