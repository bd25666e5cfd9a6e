package planlimit_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// heldPlan has a slot for one request, and a budget.
var heldPlan = onePlan(planlimit.Concurrent(1), planlimit.PerMonth(100).Of("usd"), planlimit.Concurrent(1).Shared())

// assertFree checks that nothing of heldPlan is held, and what has been billed.
func (g *rig) assertFree(billed int64) {
	g.t.Helper()
	u := g.usage("usd-month")
	assert.Equal(g.t, [2]int64{billed, 0}, [2]int64{u.Used, u.Held}, "used and held")
	assert.NoError(g.t, g.admit().Cancel(g.t.Context()))
}

func TestHoldsEndWithTheirRequest(t *testing.T) {
	waits := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	hangUp := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithCancel(r.Context())
			time.AfterFunc(time.Second, cancel)
			next.ServeHTTP(w, r.WithContext(ctx))
		})
	}
	direct := func(next http.Handler) http.Handler { return next }
	tests := []struct {
		name                string
		outer               func(http.Handler) http.Handler
		handler             http.HandlerFunc
		billed, withRefunds int64
	}{
		{"returning", direct, answerOK.ServeHTTP, 40, 40},
		{"settling", direct, settlingAll(t, amounts{"usd": 7}), 7, 7},
		{"settling past the budget", direct, settlingAll(t, amounts{"usd": 700}), 700, 700},
		{"settling the cost alone", direct, settling(t, 3), 40, 40},
		{"cancelling", direct, func(_ http.ResponseWriter, r *http.Request) {
			d, _ := planlimit.FromContext(r.Context())
			assert.NoError(t, d.Cancel(r.Context()))
		}, 0, 0},
		{"failing", direct, answer(502).ServeHTTP, 40, 0},
		{"a panic", func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { assert.Panics(t, func() { next.ServeHTTP(w, r) }) })
		}, func(http.ResponseWriter, *http.Request) { panic("oh") }, 40, 0},
		{"hanging up", hangUp, waits, 40, 40},
		{"chi's timeout", middleware.Timeout(time.Second), waits, 40, 0},
		{"net/http's timeout", func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Second, "") }, waits, 40, 0},
	}
	for _, tt := range tests {
		for _, mount := range []string{"alone", "beneath Handler", "with refunds"} {
			t.Run(tt.name+", "+mount, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					opts, want := options{}, tt.billed
					if mount == "with refunds" {
						opts, want = options{planlimit.WithRefunds(serverErrors)}, tt.withRefunds
					}
					g := newRigOn(t, newHookedStore(), heldPlan, opts...)
					h := g.Route(planlimit.Reserve("usd", 40))(tt.handler)
					if mount == "beneath Handler" {
						h = g.Handler(h)
					}
					g.handler = tt.outer(h)
					g.get()
					synctest.Wait()
					g.assertFree(want)
					assert.Empty(t, g.logs.String())
				})
			})
		}
	}
}

func TestHandlerAloneHoldsASlot(t *testing.T) {
	g := newRig(t, onePlan(planlimit.Concurrent(1)))
	end := begin(g.Handler, requestWith())
	assertRefusal(t, g.get(), 429, planlimit.CodeConcurrencyLimit)
	end(answerOK)
	assert.Equal(t, tally{200: 3}, g.burst(3))
}

func TestEndOfDecidesContextCountsAsReturning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, heldPlan)
		ctx, cancel := context.WithCancel(t.Context())
		d, err := g.Decide(ctx, acme, planlimit.Reserve("usd", 40))
		require.NoError(t, err)
		cancel()
		synctest.Wait()
		g.assertFree(40)
		require.NoError(t, d.SettleAll(ctx, amounts{"usd": 7}), "the true amount may come a moment later")
		g.assertFree(7)
	})
}

func TestTripsToTheStore(t *testing.T) {
	meters := limits{
		planlimit.Concurrent(8), planlimit.PerMonth(1e6), planlimit.PerMinute(1e6).Of("input"),
		planlimit.PerMinute(1e6).Of("output"), planlimit.PerMonth(1e6).Of("usd"),
	}
	three := route{planlimit.Use("input", 9), planlimit.Reserve("output", 99), planlimit.Reserve("usd", 999)}
	settle := settlingAll(t, amounts{"input": 8, "output": 7, "usd": 6})
	tests := []struct {
		name    string
		limits  limits
		route   route
		handler http.Handler
		want    string // c is a charge, a an adjustment and | the handler's start
	}{
		{"three meters and a slot, settled", meters, three, settle, "c|a"},
		{"the same, not settled", meters, three, answerOK, "c|a"},
		{"the same, refunded", meters, three, answer(500), "c|a"},
		{"the same with a shared limit", append(slices.Clip(meters), planlimit.PerSecond(9).Shared()), three, settle, "cc|a"},
		{"a meter without a hold", meters[1:], three[:1], answerOK, "c|"},
		{"a refusal", meters, route{planlimit.Use("usd", 2e6)}, answerOK, "c"},
	}
	for _, tt := range tests {
		var trips string
		store := newHookedStore()
		store.onCharge = func(context.Context, *ledger.Request) error { trips += "c"; return nil }
		store.onAdjust = func(context.Context, *ledger.Request) error { trips += "a"; return nil }
		g := newRigOn(t, store, onePlan(tt.limits...), planlimit.WithRefunds(serverErrors), new(journal).option())
		g.handler = g.Route(tt.route...)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			trips += "|"
			tt.handler.ServeHTTP(w, r)
		}))
		g.get()
		assert.Equal(t, tt.want, trips, tt.name)
	}
}

// A shakyStore is a store whose adjustments can be made to fail, wait or queue up.
type shakyStore struct {
	planlimit.Store
	mu      sync.Mutex
	delay   time.Duration
	err     error
	pending []*ledger.Request
}

// set says what adjustments do from now on. With no error, those pending are applied.
func (s *shakyStore) set(delay time.Duration, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.delay, s.err = delay, err; err == nil && len(s.pending) > 0; s.pending = s.pending[1:] {
		_ = s.Store.Adjust(context.Background(), s.pending[0])
	}
}

func (s *shakyStore) Adjust(ctx context.Context, r *ledger.Request) error {
	s.mu.Lock()
	delay, err := s.delay, s.err
	if errors.Is(err, ledger.ErrPending) {
		own := *r
		own.Charges, own.Counts = slices.Clone(r.Charges), slices.Clone(r.Counts)
		s.pending = append(s.pending, &own)
	}
	s.mu.Unlock()
	if time.Sleep(delay); err != nil {
		return err
	}
	return s.Store.Adjust(ctx, r)
}

// whileHolding runs test in fake time, with a decision that holds 40 of heldPlan.
func whileHolding(t *testing.T, name string, test func(*testing.T, *rig, *shakyStore, planlimit.Decision)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			store := &shakyStore{Store: planlimit.NewMemoryStore()}
			g := newRigOn(t, store, heldPlan, planlimit.WithClock(time.Now))
			test(t, g, store, g.admit(planlimit.Reserve("usd", 40)))
		})
	})
}

// assertHeldFor checks every second that 40 and one slot are held.
func (g *rig) assertHeldFor(d time.Duration) {
	g.t.Helper()
	for range d / time.Second {
		time.Sleep(time.Second)
		synctest.Wait()
		require.Equal(g.t, [2]int64{40, 1}, [2]int64{g.usage("usd-month").Held, g.usage("concurrent").Used}, "at %v", time.Now())
	}
}

func TestRenewals(t *testing.T) {
	settle := func(g *rig, d planlimit.Decision) {
		require.NoError(g.t, d.SettleAll(g.t.Context(), amounts{"usd": 7}))
	}

	whileHolding(t, "keep holds for hours", func(t *testing.T, g *rig, store *shakyStore, d planlimit.Decision) {
		for range 12 {
			time.Sleep(15 * time.Minute)
			g.assertHeldFor(30 * time.Second)
		}
		other, err := g.Decide(t.Context(), planlimit.Caller{Account: "other", Plan: "pro"})
		require.NoError(t, err)
		assert.Equal(t, "shared-concurrent", other.Limit)
		settle(g, d)
		g.assertFree(7)
		store.set(0, ledger.ErrPending)
		time.Sleep(time.Hour)
		assert.Empty(t, store.pending, "and then stop")
	})
	whileHolding(t, "may fail twice", func(_ *testing.T, g *rig, store *shakyStore, d planlimit.Decision) {
		store.set(0, errOutage)
		g.assertHeldFor(20 * time.Second)
		store.set(0, nil)
		g.assertHeldFor(time.Minute)
		settle(g, d)
		g.assertFree(7)
	})
	whileHolding(t, "take a lapsed hold again", func(t *testing.T, g *rig, store *shakyStore, d planlimit.Decision) {
		store.set(0, errOutage)
		time.Sleep(30 * time.Second)
		assert.Zero(t, g.usage("usd-month").Held)
		require.ErrorIs(t, d.Cancel(t.Context()), errOutage)
		store.set(0, nil)
		time.Sleep(10 * time.Second)
		g.assertHeldFor(time.Minute)
		settle(g, d)
		g.assertFree(7)
	})
	whileHolding(t, "may be slow", func(_ *testing.T, g *rig, store *shakyStore, d planlimit.Decision) {
		store.set(7*time.Second, nil)
		g.assertHeldFor(2 * time.Minute)
		store.set(0, nil)
		g.assertHeldFor(10 * time.Second)
		settle(g, d)
		g.assertFree(7)
	})
	for name, err := range map[string]error{"succeeds": nil, "fails": errOutage} {
		whileHolding(t, "under way at settling leave nothing if one "+name, func(_ *testing.T, g *rig, store *shakyStore, d planlimit.Decision) {
			store.set(3*time.Second, err)
			time.Sleep(9 * time.Second)
			store.set(0, nil)
			settle(g, d)
			time.Sleep(3 * time.Second)
			g.assertFree(7)
		})
	}
	whileHolding(t, "pending at settling leave nothing after 30 seconds", func(_ *testing.T, g *rig, store *shakyStore, d planlimit.Decision) {
		store.set(0, ledger.ErrPending)
		time.Sleep(9 * time.Second)
		settle(g, d)
		store.set(0, nil)
		time.Sleep(30 * time.Second)
		g.assertFree(7)
	})
}

func TestSettlingThatIsPendingCountsOnce(t *testing.T) {
	store := &shakyStore{Store: planlimit.NewMemoryStore()}
	g := newRigOn(t, store, heldPlan)
	end := begin(g.Route(planlimit.Reserve("usd", 40)), requestWith())
	store.set(0, ledger.ErrPending)
	end(settlingAll(t, amounts{"usd": 7}))
	store.set(0, nil)
	g.assertFree(7)
}

func TestHoldThatCannotBeChargedIsLoggedAndLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &shakyStore{Store: planlimit.NewMemoryStore(), err: errOutage}
		g := newRigOn(t, store, heldPlan, planlimit.WithClock(time.Now))
		g.handler = g.Route(planlimit.Reserve("usd", 40))(answerOK)
		g.get()
		assert.Regexp(t, `acme.*on fire`, g.logs.String())
		store.set(0, nil)
		time.Sleep(30 * time.Second)
		g.assertFree(0)
	})
}

func TestPanicBeforeTheHandlerLeavesNothingLockedOrHeld(t *testing.T) {
	t.Run("in the store", func(t *testing.T) {
		store := newHookedStore()
		g := newRigOn(t, store, heldPlan)
		g.handler = g.Handler(g.Route(planlimit.Cost(2))(answerOK))
		store.onAdjust = func(context.Context, *ledger.Request) error {
			store.onAdjust = nil
			panic("oh")
		}
		returns(t, func() { assert.PanicsWithValue(t, "oh", func() { g.get() }) })
	})
	t.Run("in PerRequest", func(t *testing.T) {
		g := newRig(t, heldPlan)
		g.handler = g.Handler(g.Route(planlimit.PerRequest(func(*http.Request) (route, error) { panic("oh") }))(answerOK))
		assert.PanicsWithValue(t, "oh", func() { g.get() })
		g.assertFree(0)
	})
}

// A callerLog is a log handler that looks up the request's caller, as one does to add
// the account to each line.
type callerLog struct{ slog.Handler }

func (h callerLog) Handle(ctx context.Context, r slog.Record) error {
	d, _ := planlimit.FromContext(ctx)
	r.AddAttrs(slog.String("caller", d.Caller.Account))
	return h.Handler.Handle(ctx, r)
}

func TestLogsMayCallFromContext(t *testing.T) {
	t.Run("the limiter's", func(t *testing.T) {
		var logs bytes.Buffer
		g := newRig(t, heldPlan, planlimit.WithLogger(slog.New(callerLog{slog.NewTextHandler(&logs, nil)})))
		g.caller.Overrides = []planlimit.Override{{Limit: "gone", Max: 1}}
		returns(t, func() { g.get() })
		assert.Contains(t, logs.String(), "gone")
	})
	t.Run("the store's", func(t *testing.T) {
		var logs bytes.Buffer
		store, logger := newHookedStore(), slog.New(callerLog{slog.NewTextHandler(&logs, nil)})
		store.onCharge = func(ctx context.Context, _ *ledger.Request) error { logger.InfoContext(ctx, "a query"); return nil }
		store.onAdjust = store.onCharge
		g := newRigOn(t, store, heldPlan)
		g.handler = g.Handler(settling(t, 2))
		returns(t, func() { g.get() })
		assert.Contains(t, logs.String(), "a query")
	})
}

func TestRefundTakesOffTheOverageThatAHoldBecame(t *testing.T) {
	// With the quota used up, an earlier call of 4 is cancelled while the request runs.
	tests := []struct {
		name         string
		settled      int64
		cancelsFirst bool
	}{
		{"cancelled before settling", 4, true},
		{"cancelled after settling", 3, false},
		{"settled past the cap", 45, false},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			g := newRig(t, onePlan(planlimit.PerMonth(100).Of("usd").WithOverageCap(10)), planlimit.WithRefunds(serverErrors))
			g.admit(planlimit.Use("usd", 100))
			earlier := g.admit(planlimit.Use("usd", 4))
			begin(g.Route(planlimit.Reserve("usd", 1)), requestWith())(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if tt.cancelsFirst {
					assert.NoError(t, earlier.Cancel(t.Context()))
				}
				if settlingAll(t, amounts{"usd": tt.settled})(w, r); !tt.cancelsFirst {
					assert.NoError(t, earlier.Cancel(t.Context()))
				}
				w.WriteHeader(http.StatusBadGateway)
			}))
			g.assertUsed("usd-month", 100, 0)
		})
	}
}

func TestParallelHoldsNeverPassTheirLimits(t *testing.T) {
	g := newRig(t, onePlan(planlimit.Concurrent(5), planlimit.PerMonth(1000).Of("usd")), new(journal).option())
	var running, billed atomic.Int64
	g.handler = g.Handler(g.Route(planlimit.Reserve("usd", 10))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.LessOrEqual(t, running.Add(1), int64(5))
		d, _ := planlimit.FromContext(r.Context())
		running.Add(-1)
		inParallel(3, func(i int) {
			if d.SettleAll(r.Context(), amounts{"usd": int64(8 + i)}) == nil {
				billed.Add(int64(8 + i))
			}
		})
	})))
	inParallel(8, func(int) { g.burst(100) })
	u := g.usage("usd-month")
	assert.Equal(t, [3]int64{billed.Load(), 0, 0}, [3]int64{u.Used, u.Held, g.usage("concurrent").Used})
	assert.LessOrEqual(t, u.Used, int64(1000))
}

func TestRequestWithOnlyASharedSlotIsBilledAfterItsMonth(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(100), planlimit.Concurrent(1).Shared()))
	d := g.admit()
	g.clock.set(monthEnd.Add(planlimit.StatementGrace))
	require.NoError(t, d.Settle(t.Context(), 8))
	assert.Equal(t, []int64{1, 7}, g.usedByPeriod("month"))
}

func TestLateRefundLeavesWhatGrantsPaidInAFinalMonth(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(10), planlimit.Concurrent(1)), planlimit.WithRefunds(serverErrors))
	g.caller.Grants = []planlimit.Grant{{ID: "a", Limit: "month", Amount: 100}}
	end := begin(g.Route(planlimit.Cost(14)), requestWith())
	g.clock.set(monthEnd.Add(planlimit.StatementGrace))
	end(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		settling(t, 20)(w, r)
		w.WriteHeader(http.StatusBadGateway)
	}))
	assert.Equal(t, []int64{14, 0}, g.usedByPeriod("month"))
	assert.EqualValues(t, 96, g.usage("month").GrantsLeft)
}

func TestASharedSlotThatSettlingCouldNotFreeIsFreedAtTheEnd(t *testing.T) {
	store, failures := newHookedStore(), 0
	store.onAdjust = func(_ context.Context, r *ledger.Request) error {
		if r.Account != "acme" && failures == 0 {
			failures++
			return errOutage
		}
		return nil
	}
	g := newRigOn(t, store, onePlan(planlimit.PerMonth(100), planlimit.Concurrent(1).Shared()))
	g.handler = g.Handler(settlingAll(t, nil))
	assert.Equal(t, tally{200: 2}, g.burst(2))
	assert.Equal(t, 1, failures)
}
