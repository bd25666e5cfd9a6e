package stripe_test

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/examples/stripe"
	"github.com/planlimit/planlimit/examples/stripe/internal/stripetest"
	"github.com/planlimit/planlimit/ledger"
)

const day = 24 * time.Hour

// The subscription's first three boundaries. The first month has 31 days.
var (
	first  = time.Date(2028, time.January, 15, 10, 20, 30, 0, time.UTC)
	second = first.AddDate(0, 1, 0)
	third  = first.AddDate(0, 2, 0)
)

// A world has a service that includes 100 a month, its reporter, and the server.
type world struct {
	t        *testing.T
	clock    atomic.Int64
	caller   planlimit.Caller
	store    *flakyStore
	server   *stripetest.Server
	reporter stripe.Reporter

	// fault, unless nil, stands between the reporter and the server for each event.
	fault func(w http.ResponseWriter, r *http.Request)
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, caller: planlimit.Caller{Account: "acme", Plan: "plan", BillingAnchor: first}, store: &flakyStore{Store: planlimit.NewMemoryStore()}}
	w.at(first)
	now := func() time.Time { return time.Unix(w.clock.Load(), 0) }
	plans := planlimit.Plans{"plan": {Limits: []planlimit.Limit{planlimit.PerMonth(100).WithOverage().Per("project").Named("month")}}}
	lim, err := planlimit.New(w.store, plans, nil, planlimit.WithClock(now))
	require.NoError(t, err)

	w.server = stripetest.New(now)
	client, stop := stripetest.Dial(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if w.fault != nil && r.Method == http.MethodPost {
			w.fault(rw, r)
		} else {
			w.server.ServeHTTP(rw, r)
		}
	}))
	t.Cleanup(stop)
	w.reporter = stripe.Reporter{
		Limiter: lim, Limit: "month", Client: client, MeterID: stripetest.HourlyMeter, Now: now,
		Customer: func(_ context.Context, account string) (string, error) { return "cus_" + account, nil },
	}
	return w
}

func (w *world) at(t time.Time) *world {
	w.clock.Store(t.Unix())
	return w
}

func (w *world) use(cost int64, opts ...planlimit.RouteOption) planlimit.Decision {
	d, err := w.reporter.Limiter.Decide(w.t.Context(), w.caller, append(opts, planlimit.Cost(cost))...)
	require.NoError(w.t, err)
	require.True(w.t, d.Allowed)
	return d
}

func (w *world) report() {
	w.t.Helper()
	assert.NoError(w.t, w.reporter.Report(w.t.Context()))
}

// invoice is finalised after Stripe's default grace period.
func (w *world) invoice(start, end time.Time) int64 {
	return w.server.Invoice("cus_"+w.caller.Account, start, end, end.Add(time.Hour))
}

func TestRerunsBillOnce(t *testing.T) {
	w := newWorld(t)
	w.use(150)
	// The runs are further apart than identifiers are remembered.
	for now := first; now.Before(third); now = now.Add(25 * time.Hour) {
		w.at(now).report()
		w.report()
	}
	assert.EqualValues(t, 50, w.invoice(first, second))
	assert.Zero(t, w.invoice(second, third))
}

func TestTheLastCallsOfAPeriodAreOnItsInvoice(t *testing.T) {
	w := newWorld(t)
	w.use(150)
	w.at(second.Add(-2 * time.Minute)).report()
	w.at(second.Add(-time.Second)).use(7)
	w.at(second).use(103)
	w.at(second.Add(3 * time.Minute)).report()
	w.at(second.Add(time.Hour)).report()
	assert.EqualValues(t, 57, w.invoice(first, second))
	assert.EqualValues(t, 3, w.invoice(second, third))
}

func TestWaitingForFinalMissesTheInvoice(t *testing.T) {
	w := newWorld(t)
	w.use(150)
	w.at(second.Add(planlimit.StatementGrace)).report()
	assert.Zero(t, w.invoice(first, second))
}

func TestRefundsLowerTheFigure(t *testing.T) {
	w := newWorld(t)
	w.use(100)
	w.at(second.Add(-time.Minute))
	five := w.use(5)
	w.report()
	three := w.use(3)
	w.report()
	assert.EqualValues(t, 8, w.invoice(first, second))

	require.NoError(t, three.Cancel(t.Context()))
	w.at(second.Add(5 * time.Minute)).report()
	assert.EqualValues(t, 5, w.invoice(first, second))

	// The last moment for a refund is too late for the default grace period, but not for two hours.
	w.at(second.Add(planlimit.StatementGrace - time.Second))
	require.NoError(t, five.Cancel(t.Context()))
	w.at(second.Add(planlimit.StatementGrace + 5*time.Minute)).report()
	assert.EqualValues(t, 5, w.invoice(first, second))
	assert.Zero(t, w.server.Invoice("cus_acme", first, second, second.Add(2*time.Hour)))
}

func TestTheLongestMonthFitsTheLongestGracePeriod(t *testing.T) {
	w := newWorld(t)
	w.use(150)
	w.at(second.Add(71 * time.Hour)).report()
	assert.EqualValues(t, 50, w.server.Invoice("cus_acme", first, second, second.Add(72*time.Hour)))
}

func TestAMonthCutShortByANewSubscription(t *testing.T) {
	for name, tt := range map[string]struct {
		cut, idle          time.Duration // from the start to the new subscription, and on to the next request
		oldBill, newerBill int64
	}{
		"with a request at once":       {10 * day, 0, 50, 7},
		"with a request days later":    {10 * day, 5 * day, 50, 7},
		"with none in the old month":   {10 * day, 25 * day, 50, 7},
		"before its first full hour":   {10 * time.Minute, 0, 0, 57},
		"just after its first hour":    {45 * time.Minute, 0, 50, 7},
		"with no full hour, then idle": {10 * time.Minute, 5 * day, 0, 57},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			cut := first.Add(tt.cut)
			w.at(cut.Add(-2 * stripetest.Lag)).use(150)
			require.NoError(t, w.reporter.ReportAccount(t.Context(), "acme"))
			w.caller.BillingAnchor = cut

			end := cut.AddDate(0, 1, 0)
			for now := cut; now.Before(end.Add(5 * day)); now = now.Add(day) {
				if w.at(now); now.Equal(cut.Add(tt.idle)) {
					w.use(107)
				}
				w.report()
			}
			assert.Equal(t, tt.oldBill, w.server.Invoice("cus_acme", first, cut, cut), "finalised at once")
			assert.Equal(t, tt.newerBill, w.invoice(cut, end))
		})
	}
}

func TestLabelsAreAddedUpAndGrantsAreNotBilled(t *testing.T) {
	w := newWorld(t)
	w.use(150, planlimit.Label("project", "a"))
	w.caller.Grants = []planlimit.Grant{{ID: "gift", Limit: "month", Amount: 20}}
	w.use(127, planlimit.Label("project", "b"))
	w.at(second).report()
	assert.EqualValues(t, 57, w.invoice(first, second))
}

func TestReplicasThatDieBeforeOrAfterAnEventCounts(t *testing.T) {
	w := newWorld(t)
	var mu sync.Mutex
	faults, traffic := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, 2))
	used, failures := int64(0), atomic.Int64{}
	var calm atomic.Bool
	w.fault = func(rw http.ResponseWriter, r *http.Request) {
		mu.Lock()
		luck := faults.IntN(4)
		mu.Unlock()
		switch {
		case calm.Load():
		case luck == 0:
			panic(http.ErrAbortHandler) // before it counts
		case luck == 1:
			w.server.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler) // after it counts
		}
		w.server.ServeHTTP(rw, r)
	}
	for now := first; now.Before(second); now = now.Add(day) {
		w.at(now)
		var replicas sync.WaitGroup
		for range 3 {
			replica := w.reporter
			replicas.Go(func() {
				if replica.Report(t.Context()) != nil {
					failures.Add(1)
				}
			})
		}
		cost := traffic.Int64N(100)
		w.use(cost)
		used += cost
		replicas.Wait()
		require.LessOrEqual(t, w.invoice(first, second), max(used-100, 0))
	}
	calm.Store(true)
	w.at(second).report()
	assert.Equal(t, used-100, w.invoice(first, second))
	assert.NotZero(t, failures.Load())
}

func TestAFigureThatArrivesLateIsPutRight(t *testing.T) {
	w := newWorld(t)
	w.use(150)
	slow := w.at(first.Add(day)).reporter
	slow.Customer = func(context.Context, string) (string, error) { // It has read 50 by now.
		w.use(10)
		w.report()
		return "cus_acme", nil
	}
	require.NoError(t, slow.Report(t.Context()))
	assert.EqualValues(t, 50, w.invoice(first, second))
	w.report()
	assert.EqualValues(t, 60, w.invoice(first, second))
}

func TestOneAccountsFailureStopsNoOther(t *testing.T) {
	w := newWorld(t)
	for _, w.caller.Account = range []string{"free", "unlucky", "acme"} {
		w.use(150)
	}
	w.reporter.Customer = func(_ context.Context, account string) (string, error) {
		if account == "unlucky" {
			return "", errors.New("no connection")
		}
		return map[string]string{"acme": "cus_acme"}[account], nil
	}
	assert.EqualError(t, w.at(second).reporter.Report(t.Context()), `account "unlucky": no connection`)
	assert.EqualValues(t, 50, w.invoice(first, second))
}

// A flakyStore can fail after the first period of a listing.
type flakyStore struct {
	planlimit.Store
	failing bool
}

func (s *flakyStore) Periods(ctx context.Context, q ledger.Query) iter.Seq2[ledger.Period, error] {
	return func(yield func(ledger.Period, error) bool) {
		for p, err := range s.Store.Periods(ctx, q) {
			if !yield(p, err) || s.failing && !yield(ledger.Period{}, errors.New("a node is down")) {
				return
			}
		}
	}
}

func TestNothingIsSentThatCouldBeWrong(t *testing.T) {
	for want, spoil := range map[string]func(*world){
		`create one with "sum" and "hour"`: func(w *world) { w.reporter.MeterID = stripetest.RawMeter },
		"No such meter":                    func(w *world) { w.reporter.MeterID = "mtr_typo" },
		`a quota named "monthly"`:          func(w *world) { w.reporter.Limit = "monthly" },
		"has no Limit":                     func(w *world) { w.reporter.Limit = "" },
		"a node is down":                   func(w *world) { w.store.failing = true },
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t)
			w.use(150)
			spoil(w)
			assert.ErrorContains(t, w.at(second).reporter.Report(t.Context()), want)
			assert.Zero(t, w.invoice(first, second))
		})
	}
}

func TestRunGoesOnAfterAFailure(t *testing.T) {
	w := newWorld(t)
	w.use(150)
	ctx, stop := context.WithCancel(t.Context())
	var events atomic.Int64
	w.at(second).fault = func(rw http.ResponseWriter, r *http.Request) {
		if events.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		w.server.ServeHTTP(rw, r)
		stop()
	}
	w.reporter.Run(ctx, time.Millisecond)
	assert.EqualValues(t, 50, w.invoice(first, second))
}
