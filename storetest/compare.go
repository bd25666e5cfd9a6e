package storetest

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/ledger"
)

// A trial sends seeded random requests for one account to a store and a model.
type trial struct {
	*fixture
	*rand.Rand
	model   *model
	account string
	pace    time.Duration    // the usual time between requests
	most    int64            // the amount of rolling limits
	anchor  int64            // shifts the periods, as a billing anchor would
	quotas  [2]ledger.Charge // the names of the short and the long one, and what they count against
}

// A store may treat the usual names in a way of its own, so trials vary them.
var trialQuotas = [...][2]ledger.Charge{
	{{Name: "day"}, {Name: "month"}},
	{{Name: "day", PerKey: true}, {Name: "month"}},
	{{Name: "short", PerKey: true}, {Name: "long"}},
	{{Name: "month", PerKey: true}, {Name: "day", PerKey: true}},
}

func newTrial(f *fixture, seed uint64, pace time.Duration, most int64) *trial {
	return &trial{f, rand.New(rand.NewPCG(seed, 1)), newModel(), "seed " + strconv.FormatUint(seed, 10), pace, most, 0, trialQuotas[seed%4]}
}

func oneOf[T int64 | time.Duration](t *trial, choices ...T) T { return choices[t.IntN(len(choices))] }

func (t *trial) tick() {
	switch n := t.IntN(1000); {
	case n < 4:
		t.advance(oneOf(t, time.Second, 7*time.Second))
	case n < 10:
		t.anchor = t.Int64N(4)
	case n < 800:
		t.advance(time.Duration(t.Int64N(2*t.pace.Microseconds())) * time.Microsecond)
	}
}

// request returns two rolling limits and two quotas with periods of seconds.
func (t *trial) request() *ledger.Request {
	now, cost := t.Now().Unix(), oneOf[int64](t, 1, 1, 1, 1, 0, 2, 7, 40)
	quota := func(which ledger.Charge, length, included int64) ledger.Charge {
		start := now - (now+t.anchor)%length
		return ledger.Charge{
			Name: which.Name, PerKey: which.PerKey, Amount: oneOf(t, cost, cost, cost, 0), Start: start, End: start + length, Keep: 1e6,
			Max:        oneOf(t, included, included, included/4, 0, ledger.Unlimited),
			MaxOverage: oneOf(t, 0, 30, ledger.Unlimited, ledger.Unlimited),
		}
	}
	return &ledger.Request{
		Limiter: t.name, Account: t.account, Key: ledger.Key{byte(t.IntN(5))}, Now: now, Clock: t.fixture,
		Charges: []ledger.Charge{
			{Name: "calls", PerKey: true, Amount: 1, Max: t.most / 4, Window: 700 * time.Millisecond},
			{Name: "cost", Amount: cost, Max: oneOf(t, t.most, t.most, 4*t.most, t.most/3), Window: time.Second},
			quota(t.quotas[0], 2, t.most), quota(t.quotas[1], 4, 4*t.most),
		},
		Counts: make([]ledger.Count, 4),
	}
}

// comparableCounts clears what the contract leaves to the store.
func comparableCounts(r *ledger.Request, counts []ledger.Count) []ledger.Count {
	counts = slices.Clone(counts)
	for i := range counts {
		if counts[i].Expiry = 0; counts[i].Refused && r.Charges[i].Rolling() {
			counts[i].Used = 0 // which a refusal from local knowledge may overstate
		}
	}
	return counts
}

func matchesModel(f *fixture) {
	// From small limits that are always full, to logs of hundreds of entries.
	for seed, t := range []struct {
		pace time.Duration
		most int64
	}{{50 * time.Millisecond, 20}, {5 * time.Millisecond, 300}, {2 * time.Millisecond, 2000}, {400 * time.Microsecond, 3000}} {
		newTrial(f, uint64(seed), t.pace, t.most).run(600)
	}
}

func (t *trial) run(steps int) {
	type admitted struct {
		*ledger.Request
		at time.Time
	}
	var past []admitted
	for step := range steps {
		t.tick()
		r := t.request()
		if len(past) > 0 && t.IntN(12) == 0 {
			earlier := past[len(past)-1-t.IntN(min(len(past), 1<<t.IntN(10)))]
			t.adjust(r, earlier.Request, earlier.at, step)
			continue
		}
		wantAdmitted, want := t.model.charge(r, t.Now())
		ok, err := t.store.Charge(t.Context(), r)
		require.NoError(t, err)
		require.Equal(t, comparableCounts(r, want), comparableCounts(r, r.Counts), "%s, step %d: charging %+v", t.account, step, r.Charges)
		require.Equal(t, wantAdmitted, ok)
		if ok {
			past = append(past, admitted{r, t.Now()})
		}
	}
	t.comparePeriods()
}

// adjust changes what an earlier request was charged.
func (t *trial) adjust(r, earlier *ledger.Request, at time.Time, step int) {
	r.Key = earlier.Key
	want := make([]ledger.Count, len(r.Charges))
	for i := range r.Charges {
		c, n := &r.Charges[i], earlier.Counts[i]
		c.Amount, c.Start, c.End, c.Expiry = oneOf[int64](t, -1, -1, -9, 0, 5), n.Start, n.End, n.Expiry
		c.OverageFloor = oneOf(t, 0, n.Overage)
		var expiry time.Time
		if c.Expiry != 0 {
			expiry = at.Add(c.Window)
		} else if !c.Rolling() && t.IntN(10) == 0 {
			c.Start, c.End = c.Start-1000, c.End-1000 // a period that the store has never seen
		}
		want[i] = t.model.adjust(r, *c, expiry, t.Now())
	}
	require.NoError(t, t.store.Adjust(t.Context(), r))
	require.Equal(t, want, comparableCounts(r, r.Counts), "%s, step %d: adjusting %+v", t.account, step, r.Charges)
}

func (t *trial) comparePeriods() {
	var want, got []ledger.Period
	for id, periods := range t.model.periods {
		for _, p := range periods {
			want = append(want, ledger.Period{
				Account: t.account, Name: id.name, Key: id.key, Start: p.start, End: p.end, Keep: 1e6, Used: p.used, Overage: p.overage,
			})
		}
	}
	for p, err := range t.store.Periods(t.Context(), ledger.Query{Limiter: t.name, Account: t.account, Through: math.MaxInt64, Now: t.Now().Unix()}) {
		require.NoError(t, err)
		got = append(got, p)
	}
	require.ElementsMatch(t, want, got, t.account)
}

// matchesModelTogether sends the same request many times at once, which a store
// may fold into one. In whatever order, the results must be those of the model.
func matchesModelTogether(f *fixture) {
	t := newTrial(f, 100, 100*time.Millisecond, 300)
	type result struct {
		Admitted bool
		Counts   []ledger.Count
	}
	inOrder := func(a, b result) int {
		return cmp.Or(cmp.Compare(strconv.FormatBool(b.Admitted), strconv.FormatBool(a.Admitted)), cmp.Compare(a.Counts[0].Used, b.Counts[0].Used))
	}
	for step := range 80 {
		t.tick()
		r, n := t.request(), 1+t.IntN(30)
		want, got, errs := make([]result, n), make([]result, n), make([]error, n)
		var calls sync.WaitGroup
		for i := range n {
			admitted, counts := t.model.charge(r, t.Now())
			want[i] = result{admitted, comparableCounts(r, counts)}
			calls.Go(func() {
				own := *r
				own.Counts = make([]ledger.Count, len(r.Counts))
				got[i].Admitted, errs[i] = t.store.Charge(t.Context(), &own)
				got[i].Counts = comparableCounts(r, own.Counts)
			})
		}
		calls.Wait()
		require.Equal(t, make([]error, n), errs)
		slices.SortFunc(got, inOrder)
		require.Equal(t, want, got, "step %d: charging %+v", step, r.Charges)
	}
	t.comparePeriods()
}
