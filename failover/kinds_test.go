package failover_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/remotetest"
)

// statements returns the figures of the periods with any usage, in order.
func statements(r *rig, s *remotetest.Service) (all []planlimit.Statement) {
	for statement, err := range s.Statements(r.Context(), planlimit.StatementQuery{}) {
		require.NoError(r, err)
		all = append(all, statement)
	}
	slices.SortFunc(all, func(a, b planlimit.Statement) int {
		return cmp.Or(cmp.Compare(a.Limit, b.Limit), cmp.Compare(a.Label, b.Label), a.End.Compare(b.End))
	})
	for i := range all {
		all[i].Start, all[i].End = time.Time{}, time.Time{}
	}
	return slices.DeleteFunc(all, func(s planlimit.Statement) bool { return s.Used == 0 })
}

// One replica knows all of the usage, so outages must change no decision and no figure.
// Only the moment may differ at which a new subscription closes a month, since a call
// that is cancelled within an outage never reaches the store.
func TestOneReplicaStaysExactThroughOutages(t *testing.T) {
	limits := []planlimit.Limit{
		planlimit.Concurrent(4),
		planlimit.PerMonth(40).WithOverageCap(60),
		planlimit.PerMonth(150).Of("usd").WithOverageCap(100),
		planlimit.PerMonth(150).Of("usd").Per("project"),
	}
	for seed := range uint64(100) {
		run(t, limits, func(r *rig) {
			random, down := rand.New(rand.NewPCG(seed, 0)), false
			both := []*remotetest.Service{r.service, r.service.On(planlimit.NewMemoryStore())}
			caller := planlimit.Caller{Account: "acme", Plan: "plan", BillingAnchor: time.Now().AddDate(0, 0, -3), Grants: []planlimit.Grant{
				{ID: "trial", Limit: "usd-month", Amount: 30}, {ID: "paid", Limit: "usd-month", Amount: 50},
			}}
			var open [][2]planlimit.Decision
			for step := range 150 {
				time.Sleep(time.Millisecond) // which keeps renewals apart from steps, and from each other
				switch n, amount := random.IntN(100), random.Int64N(20); {
				case n < 45:
					ask := []planlimit.RouteOption{planlimit.Cost(amount % 4), planlimit.Label("project", strconv.Itoa(random.IntN(3))), planlimit.Reserve("usd", amount)}
					if n%2 == 0 {
						ask[2] = planlimit.Use("usd", amount)
					}
					var ds [2]planlimit.Decision
					for i, s := range both {
						var err error
						ds[i], err = s.Decide(r.Context(), caller, ask...)
						require.NoError(r, err)
						for j := range ds[i].Usage {
							ds[i].Usage[j].Start = time.Time{}
						}
					}
					require.Equal(r, ds[1].Code, ds[0].Code, "seed %d, step %d", seed, step)
					require.Equal(r, ds[1].Usage, ds[0].Usage, "seed %d, step %d", seed, step)
					require.Equal(r, down, ds[0].Degraded)
					if ds[0].Allowed {
						open = append(open, ds)
					}
				case n < 85 && len(open) > 0:
					i := random.IntN(len(open))
					for _, d := range open[i] {
						if n%4 == 0 {
							require.NoError(r, d.Cancel(r.Context()))
						} else {
							require.NoError(r, d.SettleAll(r.Context(), planlimit.Amounts{"usd": amount}))
						}
					}
					open = slices.Delete(open, i, i+1)
				case n < 92:
					time.Sleep(time.Duration(amount) * time.Second)
				case n == 92 && caller.BillingAnchor.Year() < 2000: // at most once, as fake time starts in 2000
					time.Sleep(time.Second)
					caller.BillingAnchor = time.Now()
				case n == 93:
					caller.Grants[1].Amount += amount
				case down:
					r.recovery()
					time.Sleep(10 * time.Second) // for failures to be forgotten, and holds renewed
					down = false
				default:
					r.outage()
					down = true
				}
			}
			for _, ds := range open {
				require.NoError(r, cmp.Or(ds[0].Cancel(r.Context()), ds[1].Cancel(r.Context())))
			}
			r.recovery()
			require.Equal(r, statements(r, both[1]), statements(r, r.direct), "seed %d", seed)
		})
	}
}

func TestHandOversKeepToTheCapAndTheGrant(t *testing.T) {
	run(t, []planlimit.Limit{planlimit.PerMonth(10).WithOverageCap(5)}, func(r *rig) {
		caller := remotetest.Caller("acme")
		caller.Grants = []planlimit.Grant{{ID: "credit", Limit: "month", Amount: 3}}
		r.outage()
		for _, replica := range []*remotetest.Service{r.service, r.service.On(around(r.T, r.remote))} {
			d, err := replica.Decide(r.Context(), caller, planlimit.Cost(18))
			require.NoError(r, err)
			require.True(r, d.Allowed)
		}
		r.recovery()
		month := statements(r, r.direct)[0]
		assert.Equal(r, [3]int64{36, 3, 5}, [3]int64{month.Used, month.Granted, month.Overage})
	})
}

func TestJobsThroughAnOutage(t *testing.T) {
	run(t, []planlimit.Limit{planlimit.PerMonth(100).Of("usd")}, func(r *rig) {
		start := func() string {
			d, err := r.service.Decide(r.Context(), remotetest.Caller("acme"), planlimit.Reserve("usd", 30), planlimit.HoldFor(time.Hour))
			require.NoError(r, err)
			return d.Token()
		}
		settle := func(s *remotetest.Service, token string, usd int64) error {
			d, err := s.Resume(r.Context(), token)
			if err != nil {
				return err
			}
			return d.SettleAll(r.Context(), planlimit.Amounts{"usd": usd})
		}
		before := start()
		r.outage()
		brief, outlasting := start(), start()
		assert.Empty(r, start(), "three jobs leave too little for a fourth")
		assert.ErrorContains(r, settle(r.service, before, 1), "try again")
		assert.NoError(r, settle(r.service, brief, 2))
		assert.Error(r, settle(r.service, brief, 2))
		r.recovery()

		other := r.service.On(around(r.T, r.remote))
		assert.NoError(r, settle(other, before, 1))
		assert.NoError(r, settle(other, outlasting, 4))
		for _, token := range []string{before, brief, outlasting} {
			assert.ErrorContains(r, settle(r.service, token, 50), "spent")
		}
		usage, err := r.direct.Usage(r.Context(), remotetest.Caller("acme"))
		require.NoError(r, err)
		assert.Equal(r, [2]int64{7, 0}, [2]int64{usage[0].Used, usage[0].Held})
	})
}

func TestWhatNeedsTheStoreFailsInAnOutage(t *testing.T) {
	run(t, tenAMonth, func(r *rig) {
		source := r.service.On(planlimit.NewMemoryStore())
		require.Equal(r, statuses{ok: 9}, source.Statuses("acme", 9))
		require.Equal(r, statuses{ok: 2}, r.service.Statuses("acme", 2))
		r.outage()
		require.Equal(r, ok, r.service.Status("acme"))
		assert.Error(r, r.service.SetUsage(r.Context(), remotetest.Caller("acme"), "month", 7))
		assert.Error(r, r.service.Erase(r.Context(), "acme"))
		assert.Error(r, source.CopyTo(r.Context(), r.store))
		r.recovery()
		assert.Equal(r, 3, r.direct.Used("acme"))

		require.NoError(r, source.CopyTo(r.Context(), r.store))
		assert.Equal(r, 9, r.direct.Used("acme"))
	})
}

func TestErasedAccountDoesNotComeBack(t *testing.T) {
	run(t, tenAMonth, func(r *rig) {
		r.outage()
		require.Equal(r, statuses{ok: 10}, r.service.Statuses("acme", 10))
		r.remote.latency.Store(int64(5 * time.Second))
		r.recovery() // which leaves the hand-over under way
		remotetest.Await(r.T, "erasing", func() bool { return r.service.Erase(r.Context(), "acme") == nil })
		time.Sleep(time.Minute)
		assert.Empty(r, statements(r, r.direct))

		r.outage()
		assert.Equal(r, ok, r.service.Status("acme"), "the replica has forgotten it too")
		r.remote.latency.Store(0)
		r.recovery()
	})
}
