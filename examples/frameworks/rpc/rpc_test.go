package rpc_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/examples/frameworks/rpc"
	"github.com/planlimit/planlimit/ledger"
)

var (
	acme     = planlimit.Caller{Account: "acme", Plan: "plan"}
	lastHour = planlimit.WithClock(func() time.Time { return time.Date(2028, time.January, 31, 23, 0, 0, 0, time.UTC) })
)

func lookup(_ context.Context, key string) (planlimit.Caller, error) {
	switch key {
	case "good":
		return acme, nil
	case "unpaid":
		return planlimit.Caller{}, &planlimit.Refusal{Status: http.StatusPaymentRequired, Code: "SUSPENDED"}
	case "unlucky":
		return planlimit.Caller{}, errors.New("the database is down")
	case "planless":
		return planlimit.Caller{Account: "acme", Plan: "none"}, nil
	}
	return planlimit.Caller{}, planlimit.ErrInvalidKey
}

func newInterceptor(t *testing.T, store planlimit.Store, limits []planlimit.Limit, opts ...planlimit.Option) rpc.Interceptor {
	lim, err := planlimit.New(store, planlimit.Plans{"plan": {Limits: limits}}, nil, opts...)
	require.NoError(t, err)
	return rpc.Interceptor{Limiter: lim, Identify: planlimit.APIKey(lookup)}
}

// A way is one kind of call in one framework.
type way struct {
	serve     func(*testing.T, rpc.Interceptor, handler) client
	procedure string
}

func everyWay(t *testing.T, name string, test func(*testing.T, way)) {
	plainGRPC := func(t *testing.T, in rpc.Interceptor, h handler) client { return serveGRPC(t, in, h) }
	for wayName, w := range map[string]way{
		"gRPC unary": {plainGRPC, unary}, "gRPC stream": {plainGRPC, stream},
		"Connect unary": {serveConnect, unary}, "Connect stream": {serveConnect, stream},
	} {
		t.Run(name+"/"+wayName, func(t *testing.T) { test(t, w) })
	}
}

func succeed(context.Context) error { return nil }

func TestRefusalsByLimits(t *testing.T) {
	for name, tt := range map[string]struct {
		limit planlimit.Limit
		want  answer
	}{
		"rolling": {planlimit.PerMinute(1), answer{codes.ResourceExhausted, "RATE_LIMIT_EXCEEDED", 60, "0"}},
		"day":     {planlimit.PerDay(1), answer{codes.ResourceExhausted, "DAILY_LIMIT_EXCEEDED", 3600, "0"}},
		"month":   {planlimit.PerMonth(1), answer{codes.ResourceExhausted, "QUOTA_EXCEEDED", 3600, "0"}},
	} {
		everyWay(t, name, func(t *testing.T, w way) {
			var ran atomic.Int64
			in := newInterceptor(t, planlimit.NewMemoryStore(), []planlimit.Limit{tt.limit}, lastHour)
			call := w.serve(t, in, func(context.Context) error { ran.Add(1); return nil })
			assert.Equal(t, answer{remaining: "0"}, call(t.Context(), w.procedure, "good"))
			assert.Equal(t, tt.want, call(t.Context(), w.procedure, "good"))
			assert.EqualValues(t, 1, ran.Load())
		})
	}
}

type downStore struct{ planlimit.Store }

func (downStore) Charge(context.Context, *ledger.Request) (bool, error) {
	return false, errors.New("the store is down")
}

func TestOtherRefusals(t *testing.T) {
	everyWay(t, "of callers", func(t *testing.T, w way) {
		call := w.serve(t, newInterceptor(t, planlimit.NewMemoryStore(), []planlimit.Limit{planlimit.PerDay(0)}), succeed)
		for key, want := range map[string]answer{
			"good":     {codes.ResourceExhausted, "NOT_ALLOWED_BY_PLAN", 0, "0"},
			"":         {code: codes.Unauthenticated, reason: "MISSING_API_KEY"},
			"wrong":    {code: codes.Unauthenticated, reason: "INVALID_API_KEY"},
			"unpaid":   {code: codes.PermissionDenied, reason: "SUSPENDED"},
			"unlucky":  {code: codes.Internal, reason: "INTERNAL_ERROR"},
			"planless": {code: codes.Internal, reason: "INTERNAL_ERROR"},
		} {
			assert.Equal(t, want, call(t.Context(), w.procedure, key), key)
		}
	})
	everyWay(t, "in an outage", func(t *testing.T, w way) {
		call := w.serve(t, newInterceptor(t, downStore{}, []planlimit.Limit{planlimit.PerDay(1)}), succeed)
		assert.Equal(t, answer{code: codes.Unavailable, reason: "SERVICE_UNAVAILABLE", wait: 1}, call(t.Context(), w.procedure, "good"))
	})
}

// oneAtOnce has a slot, and a budget of which each call reserves 100.
func oneAtOnce(t *testing.T, w way, more ...planlimit.RouteOption) rpc.Interceptor {
	in := newInterceptor(t, planlimit.NewMemoryStore(), []planlimit.Limit{planlimit.Concurrent(1), planlimit.PerMonth(100_000).Of("tokens")}, lastHour)
	in.Routes = map[string][]planlimit.RouteOption{w.procedure: append(more, planlimit.Reserve("tokens", 100))}
	return in
}

type usage struct{ running, billed, held int64 }

func usageOf(t *testing.T, in rpc.Interceptor) usage {
	u, err := in.Limiter.Usage(t.Context(), acme)
	assert.NoError(t, err)
	return usage{u[0].Used, u[1].Used, u[1].Held}
}

func TestTheSlotIsFreeWhenTheClientHasItsAnswer(t *testing.T) {
	for name, tt := range map[string]struct {
		handler handler
		code    codes.Code
		billed  int64
	}{
		"success": {succeed, codes.OK, 100},
		"error":   {func(context.Context) error { return errors.New("broken") }, codes.Unknown, 100},
		"panic":   {func(context.Context) error { panic("broken") }, codes.Unknown, 100},
		"settled": {func(ctx context.Context) error {
			d, _ := rpc.FromContext(ctx)
			return d.SettleAll(ctx, planlimit.Amounts{"tokens": 7})
		}, codes.OK, 7},
		"cancelled": {func(ctx context.Context) error {
			d, _ := rpc.FromContext(ctx)
			return d.Cancel(ctx)
		}, codes.OK, 0},
	} {
		everyWay(t, name, func(t *testing.T, w way) {
			in := oneAtOnce(t, w)
			call := w.serve(t, in, tt.handler)
			for n := range int64(20) {
				require.Equal(t, tt.code, call(t.Context(), w.procedure, "good").code)
				require.Equal(t, usage{billed: (n + 1) * tt.billed}, usageOf(t, in))
			}
		})
	}
}

func TestAHangUpFreesTheSlotOnceTheHandlerReturns(t *testing.T) {
	everyWay(t, "hang-up", func(t *testing.T, w way) {
		in := oneAtOnce(t, w)
		client, hangUp := context.WithCancel(t.Context())
		noticed, finish := make(chan struct{}), make(chan struct{})
		call := w.serve(t, in, func(ctx context.Context) error {
			hangUp()
			<-ctx.Done()
			close(noticed)
			<-finish
			d, _ := rpc.FromContext(ctx)
			return d.SettleAll(ctx, planlimit.Amounts{"tokens": 7})
		})
		call(client, w.procedure, "good")
		<-noticed
		assert.Equal(t, answer{codes.ResourceExhausted, "CONCURRENCY_LIMIT_EXCEEDED", 1, "0"}, call(t.Context(), w.procedure, "good"))
		assert.Equal(t, usage{running: 1, held: 100}, usageOf(t, in))

		close(finish)
		assert.Eventually(t, func() bool { return usageOf(t, in) == usage{billed: 7} }, 10*time.Second, time.Millisecond)
	})
}

func TestADeadlineFreesTheSlot(t *testing.T) {
	everyWay(t, "deadline", func(t *testing.T, w way) {
		in := oneAtOnce(t, w)
		var ran atomic.Bool
		call := w.serve(t, in, func(ctx context.Context) error { ran.Store(true); <-ctx.Done(); return ctx.Err() })
		for timeout := 20 * time.Millisecond; !ran.Load(); timeout *= 2 {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			call(ctx, w.procedure, "good")
			cancel()
		}
		assert.Eventually(t, func() bool { u := usageOf(t, in); return u.running+u.held == 0 && u.billed > 0 }, 10*time.Second, time.Millisecond)
	})
}

func TestAJobOutlivesItsCall(t *testing.T) {
	everyWay(t, "job", func(t *testing.T, w way) {
		in := oneAtOnce(t, w, planlimit.HoldFor(time.Minute))
		assert.Equal(t, codes.OK, w.serve(t, in, succeed)(t.Context(), w.procedure, "good").code)
		assert.Equal(t, usage{running: 1, held: 100}, usageOf(t, in))
	})
}

func TestGRPCRetriesFollowTheWait(t *testing.T) {
	retries := grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2,
		"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`)
	for name, tt := range map[string]struct {
		limit planlimit.Limit
		want  codes.Code
	}{
		"a second is waited out": {planlimit.PerSecond(1), codes.OK},
		"an hour is not":         {planlimit.PerHour(1), codes.ResourceExhausted},
	} {
		t.Run(name, func(t *testing.T) {
			call := serveGRPC(t, newInterceptor(t, planlimit.NewMemoryStore(), []planlimit.Limit{tt.limit}), succeed, retries)
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			require.Equal(t, codes.OK, call(ctx, unary, "good").code)
			assert.Equal(t, tt.want, call(ctx, unary, "good").code)
		})
	}
}

// A watchedStore counts its adjustments, and fails the first few.
type watchedStore struct {
	planlimit.Store
	failures    int64
	adjustments atomic.Int64
}

func (s *watchedStore) Adjust(ctx context.Context, r *ledger.Request) error {
	if s.adjustments.Add(1) <= s.failures {
		return errors.New("the store is down")
	}
	return s.Store.Adjust(ctx, r)
}

func TestACallThatHoldsNothingMakesOneTrip(t *testing.T) {
	store := &watchedStore{Store: planlimit.NewMemoryStore()}
	call := serveGRPC(t, newInterceptor(t, store, []planlimit.Limit{planlimit.PerSecond(9), planlimit.PerMonth(9)}), succeed)
	assert.Equal(t, codes.OK, call(t.Context(), unary, "good").code)
	assert.Zero(t, store.adjustments.Load())
}

func TestASettlementThatFailedIsTriedAgainWithItsAmounts(t *testing.T) {
	for failures := range int64(3) {
		store := &watchedStore{Store: planlimit.NewMemoryStore(), failures: failures}
		in := newInterceptor(t, store, []planlimit.Limit{planlimit.Concurrent(1), planlimit.PerMonth(1000).Of("tokens")}, lastHour)
		in.Routes = map[string][]planlimit.RouteOption{unary: {planlimit.Reserve("tokens", 100)}}
		serveGRPC(t, in, func(ctx context.Context) error {
			d, _ := rpc.FromContext(ctx)
			return d.SettleAll(ctx, planlimit.Amounts{"tokens": 7})
		})(t.Context(), unary, "good")
		assert.Eventually(t, func() bool { return usageOf(t, in).running == 0 }, 10*time.Second, time.Millisecond)
		assert.Equal(t, usage{billed: 7}, usageOf(t, in), "after %d failures", failures)
	}
}
