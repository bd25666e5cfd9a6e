package otellimit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/failover"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/otellimit"
)

// counts are the values of a counter, by their attributes.
type counts map[string]int64

type rig struct {
	planlimit.Observer
	t      *testing.T
	reader *sdk.ManualReader
}

func newRig(t *testing.T, opts ...sdk.ManualReaderOption) rig {
	t.Helper()
	reader := sdk.NewManualReader(opts...)
	observer, err := otellimit.New(sdk.NewMeterProvider(sdk.WithReader(reader)))
	require.NoError(t, err)
	return rig{observer, t, reader}
}

func (r rig) collect(name string) metricdata.Aggregation {
	r.t.Helper()
	var collected metricdata.ResourceMetrics
	require.NoError(r.t, r.reader.Collect(r.t.Context(), &collected))
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name == name {
				return m.Data
			}
		}
	}
	return nil
}

func (r rig) counter(name string) counts {
	r.t.Helper()
	sum, _ := r.collect(name).(metricdata.Sum[int64])
	values := counts{}
	for _, point := range sum.DataPoints {
		values[point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
	}
	return values
}

// serve passes requests with the given keys, which name their plans, through a
// new limiter.
func (r rig) serve(ctx context.Context, store planlimit.Store, keys []string, opts ...planlimit.Option) {
	plans := planlimit.Plans{
		"free":   {Limits: []planlimit.Limit{planlimit.PerSecond(1)}},
		"trial":  {Limits: []planlimit.Limit{planlimit.PerMonth(1)}},
		"growth": {Limits: []planlimit.Limit{planlimit.PerMonth(1).WithOverage()}},
	}
	identify := planlimit.APIKey(func(_ context.Context, key string) (planlimit.Caller, error) {
		return planlimit.Caller{Account: "account-" + key, Key: key, Plan: key}, nil
	})
	opts = append(opts, planlimit.WithObserver(r.Observer), planlimit.WithLogger(slog.New(slog.DiscardHandler)),
		planlimit.WithClock(func() time.Time { return time.Unix(1e9, 0) }))
	handler := planlimit.Middleware(store, plans, identify, opts...)(http.NotFoundHandler())
	for _, key := range keys {
		request := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
		request.Header.Set("X-API-Key", key)
		handler.ServeHTTP(httptest.NewRecorder(), request)
	}
}

func TestCounters(t *testing.T) {
	r := newRig(t)
	r.serve(t.Context(), planlimit.NewMemoryStore(), []string{"free", "free", "free", "trial", "trial", "growth", "growth", "growth", "", "unknown"})
	r.serve(t.Context(), planlimit.NewMemoryStore(), []string{"free", "free"}, planlimit.WithName("next"), planlimit.WithShadow())

	for name, want := range map[string]counts{
		"planlimit.decisions": {
			"limit=second,limiter=default,outcome=allowed,plan=free":                 1,
			"limit=second,limiter=default,outcome=rate_limit_exceeded,plan=free":     2,
			"limit=month,limiter=default,outcome=allowed,plan=trial":                 1,
			"limit=month,limiter=default,outcome=quota_exceeded,plan=trial":          1,
			"limiter=default,outcome=allowed,plan=growth":                            3,
			"limiter=default,outcome=missing_api_key":                                1,
			"limiter=default,outcome=internal_error":                                 1,
			"limit=second,limiter=shadow:next,outcome=allowed,plan=free":             1,
			"limit=second,limiter=shadow:next,outcome=rate_limit_exceeded,plan=free": 1,
		},
		"planlimit.overage": {
			"limiter=default,plan=growth":   2,
			"limiter=default,plan=free":     0,
			"limiter=default,plan=trial":    0,
			"limiter=shadow:next,plan=free": 0,
		},
		"planlimit.events": {
			"kind=warning,limit=month,limiter=default,plan=trial":  1,
			"kind=used_up,limit=month,limiter=default,plan=trial":  1,
			"kind=warning,limit=month,limiter=default,plan=growth": 1,
			"kind=used_up,limit=month,limiter=default,plan=growth": 1,
			"kind=overage,limit=month,limiter=default,plan=growth": 1,
		},
		"planlimit.store.errors": {"limiter=default": 0, "limiter=shadow:next": 0},
	} {
		assert.Equal(t, want, r.counter(name), name)
	}
}

func TestOverageSettledAfterDecide(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	limiter, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.Plans{"ai": {Limits: []planlimit.Limit{
		planlimit.PerMonth(10).WithOverage(), planlimit.PerMonth(100).Of("tokens").WithOverage(), planlimit.Concurrent(1),
	}}}, nil, planlimit.WithObserver(r.Observer))
	require.NoError(t, err)
	decide := func(opts ...planlimit.RouteOption) planlimit.Decision {
		d, err := limiter.Decide(ctx, planlimit.Caller{Account: "acme", Plan: "ai"}, opts...)
		require.NoError(t, err)
		return d
	}
	const plain, tokens = "limiter=default,plan=ai", "limiter=default,meter=tokens,plan=ai"

	d := decide(planlimit.Reserve("tokens", 50))
	assert.Equal(t, counts{plain: 0, tokens: 0}, r.counter("planlimit.overage"))
	require.False(t, decide().Allowed)
	require.NoError(t, d.Settle(ctx, 500))
	require.NoError(t, decide(planlimit.Cost(0), planlimit.Use("tokens", 140)).SettleAll(ctx, planlimit.Amounts{"tokens": 80}))
	require.NoError(t, decide(planlimit.Cost(3), planlimit.Use("tokens", 5)).Cancel(ctx))

	assert.Equal(t, counts{plain: 490 + 3, tokens: 90 + 5}, r.counter("planlimit.overage"))
	assert.Equal(t, counts{plain: 3, tokens: 60 + 5}, r.counter("planlimit.overage.returned"))
	assert.Equal(t, counts{
		"limiter=default,outcome=allowed,plan=ai":                                     3,
		"limit=concurrent,limiter=default,outcome=concurrency_limit_exceeded,plan=ai": 1,
	}, r.counter("planlimit.decisions"), "settling is no new decision")
}

func TestMadeUpCodesAreBounded(t *testing.T) {
	r := newRig(t)
	for i := range 2_500 {
		r.Decision(t.Context(), planlimit.Decision{Code: planlimit.Code(strconv.Itoa(i))})
	}
	decisions := r.counter("planlimit.decisions")
	assert.Len(t, decisions, 1_501)
	assert.EqualValues(t, 1_000, decisions["limit=(other),limiter=default,outcome=(other),plan=(other)"])
}

type brokenStore struct{ planlimit.Store }

func (brokenStore) Charge(context.Context, *ledger.Request) (bool, error) {
	return false, errors.New("connection refused")
}

func TestHangingUpIsNoStoreError(t *testing.T) {
	r := newRig(t)
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	r.serve(t.Context(), brokenStore{}, []string{"free", "trial"})
	r.serve(gone, brokenStore{}, []string{"free"})

	assert.Equal(t, counts{"limiter=default": 2}, r.counter("planlimit.store.errors"))
	assert.Equal(t, counts{
		"limiter=default,outcome=service_unavailable,plan=free":  1,
		"limiter=default,outcome=service_unavailable,plan=trial": 1,
		"limiter=default,outcome=canceled,plan=free":             1,
	}, r.counter("planlimit.decisions"))
}

func TestOutageBehindFailoverShows(t *testing.T) {
	synctest.Test(t, outageBehindFailoverShows)
}

func outageBehindFailoverShows(t *testing.T) {
	r := newRig(t)
	store, err := failover.New(brokenStore{}, failover.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	r.serve(t.Context(), store, []string{"free", "free", "free"})
	r.serve(t.Context(), planlimit.NewMemoryStore(), []string{"free"}, planlimit.WithName("healthy"))

	assert.Equal(t, counts{"limiter=default": 3, "limiter=healthy": 0}, r.counter("planlimit.degraded"))
	assert.Equal(t, counts{"limiter=default": 0, "limiter=healthy": 0}, r.counter("planlimit.store.errors"))
	assert.NoError(t, store.Close())
}

func TestStoreDuration(t *testing.T) {
	r := newRig(t)
	for _, d := range []planlimit.Decision{
		{Limiter: "api", StoreTime: 2 * time.Millisecond},
		{Limiter: "api", StoreTime: 250 * time.Millisecond, Code: planlimit.CodeUnavailable},
		{Limiter: "api", Code: planlimit.CodeMissingKey}, // never reached the store
	} {
		r.Decision(t.Context(), d)
	}
	histogram, _ := r.collect("planlimit.store.duration").(metricdata.Histogram[float64])
	require.Len(t, histogram.DataPoints, 1)
	point := histogram.DataPoints[0]
	assert.Equal(t, "limiter=api", point.Attributes.Encoded(attribute.DefaultEncoder()))
	assert.EqualValues(t, 2, point.Count)
	assert.InDelta(t, 0.252, point.Sum, 1e-9)
}

func TestDeltaTemporality(t *testing.T) {
	r := newRig(t, sdk.WithTemporalitySelector(func(sdk.InstrumentKind) metricdata.Temporality { return metricdata.DeltaTemporality }))
	for _, n := range []int64{3, 2} {
		for range n {
			r.Decision(t.Context(), planlimit.Decision{})
		}
		assert.Equal(t, counts{"limiter=default,outcome=allowed": n}, r.counter("planlimit.decisions"))
	}
}

func TestSeriesAreBoundedAndLoseNothing(t *testing.T) {
	const workers, plans = 4, 1_500
	r := newRig(t)
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for i := range plans {
				r.Decision(t.Context(), planlimit.Decision{Limit: "month", Caller: planlimit.Caller{Plan: strconv.Itoa(i)}})
			}
		})
	}
	group.Wait()

	want := counts{"limit=(other),limiter=default,outcome=allowed,plan=(other)": workers * (plans - 1_000)}
	for i := range 1_000 {
		want[fmt.Sprintf("limit=month,limiter=default,outcome=allowed,plan=%d", i)] = workers
	}
	assert.Equal(t, want, r.counter("planlimit.decisions"))
}

func TestDecisionAllocatesNothing(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	for name, d := range map[string]planlimit.Decision{
		"overage": {Caller: planlimit.Caller{Plan: "growth"}, Limit: "second", Overage: 1, StoreTime: time.Microsecond},
		"refusal": {Caller: planlimit.Caller{Plan: "free"}, Limit: "day", Code: planlimit.CodeDailyLimit, StoreTime: time.Millisecond},
	} {
		assert.Zero(t, testing.AllocsPerRun(1_000, func() { r.Decision(ctx, d) }), name)
	}
}

var errFull = errors.New("too many instruments")

type fullProvider struct{ noop.MeterProvider }

func (fullProvider) Meter(string, ...metric.MeterOption) metric.Meter { return fullMeter{} }

type fullMeter struct{ noop.Meter }

func (fullMeter) Int64ObservableCounter(string, ...metric.Int64ObservableCounterOption) (metric.Int64ObservableCounter, error) {
	return nil, errFull
}

func TestNewFails(t *testing.T) {
	_, err := otellimit.New(nil)
	assert.ErrorContains(t, err, "the provider is nil")
	_, err = otellimit.New(fullProvider{})
	assert.ErrorIs(t, err, errFull)
}
