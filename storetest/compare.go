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

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

var modelRules = []rule{
	{"any requests give what a plain list of admissions gives", matchesModel},
	{"and so they do with holds, grants, labels and new subscriptions", matchesModelWithExtras},
	{"requests made together give what they would in turn", matchesModelTogether},
}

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

	extras     bool  // requests also have holds, grants, labels and new subscriptions
	subscribed int64 // the Unix second of the latest new subscription
}

// A store may treat the usual names in a way of its own, so trials vary them.
var trialQuotas = [...][2]ledger.Charge{
	{{Name: "day"}, {Name: "month"}},
	{{Name: "day", PerKey: true}, {Name: "month"}},
	{{Name: "short", PerKey: true}, {Name: "long"}},
	{{Name: "month", PerKey: true}, {Name: "day", PerKey: true}},
}

func newTrial(f *fixture, seed uint64, pace time.Duration, most int64) *trial {
	return &trial{
		fixture: f, Rand: rand.New(rand.NewPCG(seed, 1)), model: newModel(f.merges()),
		account: "seed " + strconv.FormatUint(seed, 10), pace: pace, most: most, quotas: trialQuotas[seed%4],
	}
}

// merges finds out whether the store lets calls in a busy window share an expiry.
func (f *fixture) merges() bool {
	s := f.serve(planlimit.PerSecond(101).CountCost()).as(f.Now().String(), "")
	f.advance(f.Now().Truncate(time.Second).Add(time.Second).Sub(f.Now()))
	s.call(planlimit.Cost(100))
	f.advance(time.Microsecond)
	s.call()
	return s.call().RetryAfter == time.Second
}

func oneOf[T int64 | time.Duration | string](t *trial, choices ...T) T {
	return choices[t.IntN(len(choices))]
}

func (t *trial) tick() {
	switch n := t.IntN(1000); {
	case n < 4:
		t.advance(oneOf(t, time.Second, 7*time.Second))
	case n < 10:
		t.anchor = t.Int64N(4)
	case n < 20 && t.extras:
		t.subscribed = t.Now().Unix()
		t.anchor = -t.subscribed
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
	r := &ledger.Request{
		Limiter: t.name, Account: t.account, Key: ledger.Key{byte(t.IntN(5))}, Now: now, Clock: t.fixture,
		Charges: []ledger.Charge{
			{Kind: ledger.Window, Name: "calls", PerKey: true, Amount: 1, Max: t.most / 4, Window: 700 * time.Millisecond},
			{Kind: ledger.Window, Name: "cost", Amount: cost, Max: oneOf(t, t.most, t.most, 4*t.most, t.most/3), Window: time.Second},
			quota(t.quotas[0], 2, t.most), quota(t.quotas[1], 4, 4*t.most),
		},
	}
	if t.extras {
		r.Charges = t.withExtras(r.Charges)
	}
	r.Counts = make([]ledger.Count, len(r.Charges))
	return r
}

// withExtras gives some charges a label, a hold and grants, and adds a concurrency limit.
func (t *trial) withExtras(plain []ledger.Charge) (charges []ledger.Charge) {
	hold := func(c ledger.Charge, amount int64) ledger.Charge {
		return ledger.Charge{
			Kind: ledger.Hold, Name: c.Name, Label: c.Label, PerKey: c.PerKey, Amount: amount, Max: c.Max,
			Window: oneOf(t, 1500*time.Millisecond, 1500*time.Millisecond, 4*time.Second),
		}
	}
	calls, cost, short, long := plain[0], plain[1], plain[2], plain[3]
	label := oneOf(t, "", "", "a", `é b;/@#|"'\`)
	cost.Label, short.Label, long.Anchor = label, label, t.subscribed
	charges = []ledger.Charge{calls}
	for i, c := range []ledger.Charge{cost, short, long} {
		if charges = append(charges, c); t.IntN(4) > 0 {
			charges = append(charges, hold(c, oneOf[int64](t, 0, 0, 0, 1, 3)))
		}
		for id := range int64(i * t.IntN(3)) {
			charges = append(charges, ledger.Charge{
				Kind: ledger.Grant, Name: c.Name, Label: c.Name + " é;" + strconv.FormatInt(id, 10), Max: oneOf(t, 0, 20*id, t.most, 3*t.most),
			})
		}
	}
	return append(charges, hold(ledger.Charge{Name: "concurrent", Label: label, Max: t.most / 2}, oneOf[int64](t, 0, 1, 1)))
}

// comparableCounts clears what the contract leaves to the store.
func comparableCounts(r *ledger.Request, counts []ledger.Count) []ledger.Count {
	counts = slices.Clone(counts)
	for i := range counts {
		if counts[i].Expiry = 0; counts[i].Refused && r.Charges[i].Kind == ledger.Window {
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

func matchesModelWithExtras(f *fixture) {
	for seed, most := range []int64{12, 20, 60, 200} {
		t := newTrial(f, uint64(10+seed), 40*time.Millisecond, most)
		t.extras = true
		t.run(500)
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
		if len(past) > 0 && (t.IntN(12) == 0 || t.extras && t.IntN(4) == 0) {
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
	r.Key, r.Charges = earlier.Key, nil
	var expiries []time.Time
	var limit int // the index of the latest charge that is not attached
	for i, c := range earlier.Charges {
		n, expiry := earlier.Counts[i], expiryOf(c, at)
		if c.Start, c.End, c.Expiry = n.Start, n.End, n.Expiry; c.Expiry == 0 {
			expiry = time.Time{}
		}
		c.Amount = oneOf[int64](t, -1, -1, -9, 0, 5, 45)
		switch c.Kind {
		case ledger.Quota:
			limit, c.OverageFloor = len(r.Charges), oneOf(t, 0, n.Overage)
			c.MaxOverage = oneOf(t, c.MaxOverage, c.MaxOverage, ledger.Unlimited)
			if t.IntN(10) == 0 {
				c.Start, c.End = c.Start-1000, c.End-1000 // a period that the store has never seen
			}
		case ledger.Window:
			c.Amount = min(c.Amount, 5)
		case ledger.Hold:
			c.Amount = oneOf[int64](t, -1, -1, -3, 0, 1)
			c.Required = c.Amount < 0 && t.IntN(12) == 0
		case ledger.Grant:
			if c.Amount = 0; r.Charges[limit].Amount < 0 {
				c.Amount = -oneOf(t, n.Drawn, min(n.Drawn, 1))
				r.Charges[limit].Amount += c.Amount
			}
		}
		r.Charges, expiries = append(r.Charges, c), append(expiries, expiry)
		if c.Name == "concurrent" && c.Amount < 0 && t.IntN(3) == 0 { // a renewal
			c.Amount, c.Required = -c.Amount, false
			r.Charges, expiries = append(r.Charges, c), append(expiries, expiry)
		}
	}
	r.Counts = make([]ledger.Count, len(r.Charges))
	want := t.model.adjust(r, expiries, t.Now())
	require.NoError(t, t.store.Adjust(t.Context(), r))
	require.Equal(t, comparableCounts(r, want), comparableCounts(r, r.Counts), "%s, step %d: adjusting %+v", t.account, step, r.Charges)
}

func (t *trial) comparePeriods() {
	var want, got []ledger.Period
	for id, periods := range t.model.periods {
		for _, p := range periods {
			want = append(want, ledger.Period{
				Account: t.account, Name: id.name, Label: id.label, Key: id.key, Start: p.start, End: p.end, Keep: 1e6,
				Used: p.count().Used, Overage: p.overage, Granted: p.granted, Max: p.max,
			})
		}
	}
	for id, spent := range t.model.spent {
		if spent > 0 {
			want = append(want, ledger.Period{Account: t.account, Label: id, Used: spent, Grant: true})
		}
	}
	for p, err := range t.store.Periods(t.Context(), ledger.Query{Limiter: t.name, Account: t.account, Through: math.MaxInt64, Now: t.Now().Unix(), Grants: true}) {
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
	for step := range 160 {
		t.extras = step >= 80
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
