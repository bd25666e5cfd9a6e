package planlimit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

func TestRefusalBody(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerWindow(1, 2*time.Second)))
	g.get()
	w := g.get()
	id := w.Header().Get("X-Request-Id")
	assert.Regexp(t, `^req_[0-9a-f]{12}$`, id)
	assert.Equal(t, `{"status":"error","code":"RATE_LIMIT_EXCEEDED","message":"Too many requests. Please slow down.",`+
		`"http_status":429,"retry_after":2,"request_id":"`+id+`"}`, w.Body.String())
	assert.NotEqual(t, id, g.get().Header().Get("X-Request-Id"))
}

func TestRefusalsByLimits(t *testing.T) {
	tests := []struct {
		name        string
		limit       planlimit.Limit
		spent, cost int64
		status      int
		code        planlimit.Code
		retryAfter  string
	}{
		{"rolling", planlimit.PerHour(1), 1, 1, 429, planlimit.CodeRateLimited, "3600"},
		{"rolling, by cost", planlimit.PerHour(5).CountCost(), 3, 3, 429, planlimit.CodeRateLimited, "3600"},
		{"day", planlimit.PerDay(5), 3, 3, 429, planlimit.CodeDailyLimit, "43200"},
		{"month", planlimit.PerMonth(5), 5, 1, 403, planlimit.CodeQuotaExceeded, "1857600"},
		{"overage cap", planlimit.PerMonth(5).WithOverageCap(2), 7, 1, 403, planlimit.CodeQuotaExceeded, "1857600"},
		{"a cost above a quota", planlimit.PerMonth(5), 0, 6, 403, planlimit.CodeNotAllowed, ""},
		{"a cost above a quota and its cap", planlimit.PerMonth(5).WithOverageCap(2), 0, 8, 403, planlimit.CodeNotAllowed, ""},
		{"a cost above a rolling limit", planlimit.PerHour(5).CountCost(), 0, 6, 403, planlimit.CodeNotAllowed, ""},
		{"a rolling limit of 0", planlimit.PerSecond(0), 0, 1, 403, planlimit.CodeNotAllowed, ""},
		{"a quota of 0, even for free", planlimit.PerDay(0), 0, 0, 403, planlimit.CodeNotAllowed, ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			g := newRig(t, onePlan(tt.limit.Named("tested"), planlimit.PerMonth(planlimit.Unlimited)))
			g.handler = g.Route(planlimit.Cost(tt.cost))(answerOK)
			if tt.spent > 0 {
				g.spend(tt.spent)
			}
			w := g.get()
			assertRefusal(t, w, tt.status, tt.code)
			assert.Equal(t, tt.retryAfter, w.Header().Get("Retry-After"))
			assert.NotEmpty(t, w.Header().Get("X-RateLimit-Limit"))
			assert.Equal(t, tt.spent, g.usage("tested").Used, "a refusal costs nothing")
			g.assertUsed("month", tt.spent, 0)
			assert.Empty(t, g.logs.String())
		})
	}
}

func TestRefusalsByIdentify(t *testing.T) {
	tests := []struct {
		name      string
		err       error
		status    int
		code      planlimit.Code
		challenge string
	}{
		{"no key", planlimit.ErrMissingKey, 401, planlimit.CodeMissingKey, `Bearer realm="api"`},
		{"a bad key", fmt.Errorf("revoked: %w", planlimit.ErrInvalidKey), 401, planlimit.CodeInvalidKey, `Bearer realm="api", error="invalid_token"`},
		{"a failure", errors.New("database down"), 500, planlimit.CodeInternal, ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			g := newRig(t, onePlan(planlimit.PerMonth(5)))
			g.identify = func(*http.Request) (planlimit.Caller, error) { return acme, tt.err }
			w := g.get()
			assertRefusal(t, w, tt.status, tt.code)
			assert.Equal(t, tt.challenge, w.Header().Get("WWW-Authenticate"))
			assert.Empty(t, limitFields(w))
			assert.NotContains(t, w.Body.String(), tt.err.Error())
			assert.Equal(t, tt.status == 500, strings.Contains(g.logs.String(), tt.err.Error()), "only a 500 is logged")
			assert.Empty(t, g.statements(planlimit.StatementQuery{}))
		})
	}
}

func TestStoreFailure(t *testing.T) {
	tests := []struct {
		name     string
		onCharge func(context.Context, *ledger.Request) error
		logged   string
		took     time.Duration
	}{
		{"an error", failWith(errOutage), errOutage.Error(), 0},
		{"silence", func(ctx context.Context, _ *ledger.Request) error { <-ctx.Done(); return nil }, "deadline exceeded", time.Second},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newHookedStore()
				store.onCharge = tt.onCharge
				g := newRigOn(t, store, onePlan(planlimit.PerMonth(5)), planlimit.WithStoreTimeout(time.Second))
				began := time.Now()
				w := g.get()
				assert.Equal(t, tt.took, time.Since(began))
				assertRefusal(t, w, 503, planlimit.CodeUnavailable)
				assert.Equal(t, fields{"Retry-After": "1"}, limitFields(w))
				assert.NotContains(t, w.Body.String(), tt.logged)
				assert.Contains(t, g.logs.String(), tt.logged)

				store.onCharge = nil
				assert.Equal(t, http.StatusOK, g.get().Code)
			})
		})
	}
}

func TestAFloodOfFailuresIsSampled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, onePlan(planlimit.PerMonth(5)))
		g.caller.Plan = "unknown"
		assert.Equal(t, tally{500: 1_000}, g.burst(1_000))
		assert.Equal(t, 10, strings.Count(g.logs.String(), "\n"))
	})
}
