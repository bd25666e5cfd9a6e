package failover_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/failover"
	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/storetest"
)

const (
	ok          = http.StatusOK
	usedUp      = http.StatusForbidden
	tooFast     = http.StatusTooManyRequests
	unavailable = http.StatusServiceUnavailable
)

type statuses = remotetest.Statuses

var (
	errDown = errors.New("down")
	quiet   = slog.New(slog.DiscardHandler)
)

// A faulty store fails to order, and so lets a test run in fake time.
type faulty struct {
	planlimit.Store
	err         atomic.Pointer[error]
	latency     atomic.Int64 // of an adjustment
	reads       atomic.Bool  // err is for writes only
	stalls      atomic.Bool  // adjustments are never confirmed
	charges     atomic.Int64
	adjustments atomic.Int64
}

func (f *faulty) fail(err error) { f.err.Store(&err) }

func (f *faulty) Charge(ctx context.Context, r *ledger.Request) (bool, error) {
	f.charges.Add(1)
	if err := *f.err.Load(); err != nil && (r.Writes() || !f.reads.Load()) {
		return false, err
	}
	return f.Store.Charge(ctx, r)
}

func (f *faulty) Adjust(ctx context.Context, r *ledger.Request) error {
	f.adjustments.Add(1)
	time.Sleep(time.Duration(f.latency.Load()))
	if err := *f.err.Load(); err != nil {
		return err
	}
	if f.stalls.Load() {
		<-ctx.Done()
		return errors.Join(ledger.ErrPending, ctx.Err())
	}
	return f.Store.Adjust(ctx, r)
}

func newFaulty() *faulty {
	f := &faulty{Store: planlimit.NewMemoryStore()}
	f.fail(nil)
	return f
}

func around(t *testing.T, remote planlimit.Store, opts ...failover.Option) *failover.Store {
	t.Helper()
	store, err := failover.New(remote, append(opts, failover.WithLogger(quiet))...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

// A rig is a service on a failover store around a faulty one, in fake time.
type rig struct {
	*testing.T
	remote  *faulty
	store   *failover.Store
	service *remotetest.Service
	direct  *remotetest.Service // past both, to what is stored
}

func run(t *testing.T, limits []planlimit.Limit, test func(*rig), opts ...failover.Option) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, remote: newFaulty()}
		r.store = around(t, r.remote, opts...)
		r.service = remotetest.NewService(t, r.store, limits...).With(planlimit.WithClock(time.Now))
		r.direct = r.service.On(r.remote.Store)
		test(r)
	})
}

func (r *rig) outage() { r.remote.fail(errDown) }

func (r *rig) recovery() {
	r.remote.fail(nil)
	time.Sleep(2 * time.Second)
}

func (r *rig) admit() planlimit.Decision {
	d, err := r.service.Decide(r.Context(), remotetest.Caller("acme"))
	require.NoError(r, err)
	require.True(r, d.Allowed)
	return d
}

// months returns what is used and the overage, for each of the account's months.
func months(t *testing.T, s *remotetest.Service, account string) (figures [][2]int64) {
	statements, err := s.Months(account)
	require.NoError(t, err)
	for _, s := range statements {
		figures = append(figures, [2]int64{s.Used, s.Overage})
	}
	return figures
}

var (
	tenAMonth      = []planlimit.Limit{planlimit.PerMonth(10)}
	tenThenOverage = []planlimit.Limit{planlimit.PerMonth(10).WithOverage()}
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) planlimit.Store { return around(t, newFaulty()) })
}

func TestNewRefusesBadArguments(t *testing.T) {
	_, err := failover.New(nil)
	assert.ErrorContains(t, err, "nil")
	_, err = failover.New(newFaulty(), failover.WithMaxAccounts(0))
	assert.ErrorContains(t, err, "positive")
}

func TestOutageStartsFromLastKnownUsage(t *testing.T) {
	run(t, tenAMonth, func(r *rig) {
		require.Equal(r, statuses{ok: 10}, r.service.Statuses("spent", 10))
		require.Equal(r, statuses{ok: 10}, r.direct.Statuses("spent elsewhere", 10))
		require.Equal(r, usedUp, r.service.Status("spent elsewhere"))
		require.Equal(r, statuses{ok: 4}, r.service.Statuses("partly", 4))

		r.outage()
		for account, left := range map[string]int{"spent": 0, "spent elsewhere": 0, "partly": 6, "new": 10} {
			assert.Equal(r, 20-left, r.service.Statuses(account, 20)[usedUp], account)
		}
		_, err := r.service.Months("partly")
		assert.ErrorContains(r, err, "not been handed over", "a statement would be short")

		r.recovery()
		for _, account := range []string{"spent", "spent elsewhere", "partly", "new"} {
			assert.Equal(r, 10, r.service.Used(account), account)
			assert.Equal(r, usedUp, r.service.Status(account), account)
		}
	})
}

func TestRollingLimitsHoldThroughAnOutage(t *testing.T) {
	run(t, []planlimit.Limit{planlimit.PerMinute(5).PerKey()}, func(r *rig) {
		require.Equal(r, statuses{ok: 2}, r.service.Statuses("acme.1", 2))
		r.outage()
		assert.Equal(r, statuses{ok: 3, tooFast: 2}, r.service.Statuses("acme.1", 5))
		time.Sleep(time.Minute)
		assert.Equal(r, statuses{ok: 5, tooFast: 1}, r.service.Statuses("acme.2", 6))
		r.recovery()
		assert.Equal(r, tooFast, r.direct.Status("acme.2"))
		assert.Equal(r, statuses{ok: 5}, r.direct.Statuses("acme.1", 5), "calls that have expired are not handed over")
	})
}

func TestHandOverHasOverageAndCrossesAPeriodEnd(t *testing.T) {
	for name, othersGoOn := range map[string]bool{"to a store that has stood still": false, "to a store in the next month": true} {
		t.Run(name, func(t *testing.T) {
			run(t, tenThenOverage, func(r *rig) {
				var skipped atomic.Int64
				later := planlimit.WithClock(func() time.Time { return time.Now().Add(time.Duration(skipped.Load())) })
				s, direct := r.service.With(later), r.direct.With(later)
				require.Equal(r, statuses{ok: 8}, s.Statuses("acme", 8))
				first, err := direct.Months("acme")
				require.NoError(r, err)

				r.outage()
				require.Equal(r, statuses{ok: 5}, s.Statuses("acme", 5))
				skipped.Store(int64(time.Until(first[0].End)))
				require.Equal(r, statuses{ok: 11}, s.Statuses("acme", 11))
				second := [2]int64{11, 1}
				if othersGoOn {
					require.Equal(r, statuses{ok: 3}, direct.Statuses("acme", 3))
					second = [2]int64{14, 4}
				}
				r.recovery()
				assert.Equal(r, [][2]int64{{13, 3}, second}, months(t, s, "acme"))
			})
		})
	}
}

func TestRefundsDuringAnOutage(t *testing.T) {
	run(t, tenThenOverage, func(r *rig) {
		before := r.admit()
		require.Equal(r, statuses{ok: 9}, r.service.Statuses("acme", 9))
		r.outage()
		require.NoError(r, before.Settle(r.Context(), 0))
		refunded, raised, afterwards := r.admit(), r.admit(), r.admit()
		require.NoError(r, refunded.Settle(r.Context(), 0))
		require.NoError(r, raised.Settle(r.Context(), 5))
		r.recovery()
		assert.Equal(r, [][2]int64{{15, 5}}, months(t, r.direct, "acme"))

		require.NoError(r, afterwards.Settle(r.Context(), 0))
		assert.Equal(r, [][2]int64{{14, 4}}, months(t, r.direct, "acme"))
	})
}

func TestFailedHandOversAddNoEntries(t *testing.T) {
	for _, failsAfter := range []time.Duration{0, 500 * time.Millisecond} {
		run(t, tenThenOverage, func(r *rig) {
			r.remote.latency.Store(int64(failsAfter))
			r.remote.reads.Store(true)
			r.outage()
			for range 600 {
				require.Equal(r, ok, r.service.Hasty().Status("acme"))
				time.Sleep(100 * time.Millisecond)
			}
			require.Greater(r, r.remote.adjustments.Load(), int64(20))
			r.recovery()
			r.direct.AwaitUsed("acme", 600)
			assert.Equal(r, [][2]int64{{600, 590}}, months(t, r.direct, "acme"))
		}, failover.WithMaxAccounts(1))
	}
}

func TestBusyAccountReturnsToTheStore(t *testing.T) {
	run(t, tenThenOverage, func(r *rig) {
		const requests = 3000
		r.remote.latency.Store(int64(5 * time.Millisecond))
		r.outage()
		s := r.service.Hasty()
		var calls sync.WaitGroup
		for i := range requests {
			if i == 100 {
				r.remote.fail(nil)
			}
			calls.Go(func() { assert.Equal(r, ok, s.Status("acme")) })
			time.Sleep(time.Millisecond)
		}
		calls.Wait()
		assert.Greater(r, r.remote.charges.Load(), int64(requests/2), "the store decides again while the load goes on")
		assert.Equal(r, requests, r.service.Used("acme"))
	})
}

func TestStoreThatIsDownIsSpared(t *testing.T) {
	run(t, tenThenOverage, func(r *rig) {
		r.outage()
		for i := range 100 {
			require.Equal(r, ok, r.service.Status(strconv.Itoa(i)))
			synctest.Wait()
		}
		assert.EqualValues(r, 1+16, r.remote.charges.Load(), "the first request, and one probe of a sample")
		r.recovery()
		assert.Equal(r, 100, r.direct.Used(""))
	})
}

func TestWhatIsNotAnOutage(t *testing.T) {
	for _, cause := range []error{ledger.ErrRejected, context.Canceled} {
		t.Run(cause.Error(), func(t *testing.T) {
			run(t, tenAMonth, func(r *rig) {
				r.remote.fail(cause)
				assert.Equal(r, statuses{unavailable: 10}, r.service.Statuses("acme", 10))
				r.remote.fail(nil)
				assert.Equal(r, ok, r.service.Status("acme"))
				assert.Equal(r, 1, r.direct.Used("acme"), "the store was asked at once")
			})
		})
	}
}

func TestBounds(t *testing.T) {
	t.Run("accounts", func(t *testing.T) {
		run(t, tenAMonth, func(r *rig) {
			for _, account := range []string{"a", "b", "c"} {
				require.Equal(r, ok, r.service.Status(account), "the bound does not matter while the store is up")
			}
			r.outage()
			assert.Equal(r, statuses{ok: 9, usedUp: 1}, r.service.Statuses("a", 10))
			assert.Equal(r, unavailable, r.service.Status("c"))
			r.recovery()
			assert.Equal(r, 12, r.direct.Used(""))
		}, failover.WithMaxAccounts(2))
	})
	t.Run("counters waiting", func(t *testing.T) {
		run(t, []planlimit.Limit{planlimit.PerMonth(10).PerKey()}, func(r *rig) {
			for outages := 1; outages <= 2; outages++ {
				r.outage()
				for key := range 8 {
					require.Equal(r, ok, r.service.Status("acme."+strconv.Itoa(key)))
				}
				assert.Equal(r, unavailable, r.service.Status("acme.another"))
				assert.Equal(r, ok, r.service.Status("acme.0"), "which needs no new entry")
				r.recovery()
				assert.Equal(r, 9*outages, r.direct.Used("acme"))
			}
		}, failover.WithMaxAccounts(2))
	})
}

func TestReplicasEachServeWhatWasLeft(t *testing.T) {
	run(t, tenAMonth, func(r *rig) {
		replicas := []*remotetest.Service{r.service, r.service.On(around(r.T, r.remote)), r.service.On(around(r.T, r.remote))}
		require.Equal(r, statuses{ok: 6}, r.direct.Statuses("acme", 6))
		for _, replica := range replicas {
			_, err := replica.Usage(r.Context(), remotetest.Caller("acme"))
			require.NoError(r, err)
		}
		r.outage()
		for _, replica := range replicas {
			assert.Equal(r, statuses{ok: 4, usedUp: 16}, replica.Statuses("acme", 20))
		}
		r.recovery()
		assert.Equal(r, [][2]int64{{6 + 3*4, 0}}, months(t, r.direct, "acme"))
	})
}

func TestClose(t *testing.T) {
	closeAfterOutage := func(t *testing.T, then func(*rig), check func(*rig, error)) {
		run(t, []planlimit.Limit{planlimit.PerMonth(10), planlimit.PerHour(99)}, func(r *rig) {
			r.outage()
			require.Equal(r, statuses{ok: 4}, r.service.Statuses("acme", 4))
			then(r)
			began := time.Now()
			err := r.store.Close()
			assert.LessOrEqual(r, time.Since(began), 5*time.Second)
			check(r, err)
		})
	}
	checkLost := func(r *rig, lost, none []failover.Lost) {
		assert.Empty(r, none)
		require.Len(r, lost, 1)
		assert.Equal(r, failover.Lost{Limiter: r.service.Name, Period: ledger.Period{
			Account: "acme", Name: "month", Used: 4, Start: lost[0].Start, End: lost[0].End, Keep: lost[0].Keep,
		}}, lost[0])
		assert.WithinRange(r, time.Now(), time.Unix(lost[0].Start, 0), time.Unix(lost[0].End, 0))
	}

	t.Run("hands over if the store is back", func(t *testing.T) {
		closeAfterOutage(t, func(r *rig) { r.remote.fail(nil) }, func(r *rig, err error) {
			assert.NoError(r, err)
			assert.Equal(r, 4, r.direct.Used("acme"))
		})
	})
	t.Run("reports what is unsent", func(t *testing.T) {
		closeAfterOutage(t, func(*rig) {}, func(r *rig, err error) {
			var lost *failover.LostError
			require.ErrorAs(r, err, &lost)
			checkLost(r, lost.Unsent, lost.Unconfirmed)
			assert.ErrorContains(r, err, `account "acme", month until`)
			assert.Equal(r, unavailable, r.service.Status("acme"), "nothing more is served on credit")
		})
	})
	t.Run("reports what is unconfirmed", func(t *testing.T) {
		closeAfterOutage(t, func(r *rig) {
			r.remote.stalls.Store(true)
			r.recovery()
		}, func(r *rig, err error) {
			var lost *failover.LostError
			require.ErrorAs(r, err, &lost)
			checkLost(r, lost.Unconfirmed, lost.Unsent)
		})
	})
}

func TestCreditDuringAnOutageReachesEarlierOverage(t *testing.T) {
	run(t, tenThenOverage, func(r *rig) {
		require.Equal(r, statuses{ok: 15}, r.service.Statuses("acme", 15))
		upgraded := remotetest.Caller("acme")
		upgraded.Overrides = []planlimit.Override{{Limit: "month", Max: 20}}
		r.outage()
		_, err := r.service.Decide(r.Context(), upgraded, planlimit.Cost(3))
		require.NoError(r, err)
		require.NoError(r, r.service.Credit(r.Context(), upgraded, "month", 2))
		r.recovery()
		assert.Equal(r, [][2]int64{{16, 3}}, months(t, r.direct, "acme"))
	})
}
