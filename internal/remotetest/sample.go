package remotetest

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/ledger"
)

// The sample is the usage in each store's fixture of a stored format. One account
// has a closed month with overage and a refund, an open month, a log of 60 calls,
// and four keys with a day and a log each.
const (
	sampleLimiter = "api"
	sampleAccount = "acme {é}"
	sampleKeys    = 4
	sampleCalls   = 60

	january, february, march = 3_786_912_000, 3_789_590_400, 3_792_009_600 // of 2090
	day                      = 24 * 60 * 60
	sampleKeep               = 400 * day
)

// A stoppedClock always shows the same Unix second.
type stoppedClock int64

func (c stoppedClock) Now() time.Time { return time.Unix(int64(c), 0) }

func sampleRequest(now int64, key byte, charges ...ledger.Charge) *ledger.Request {
	return &ledger.Request{
		Limiter: sampleLimiter, Account: sampleAccount, Key: ledger.Key{key, 15: key}, Now: now, Clock: stoppedClock(now),
		Charges: charges, Counts: make([]ledger.Count, len(charges)),
	}
}

func sampleMonth(start, end, amount int64) ledger.Charge {
	return ledger.Charge{Name: "month", Amount: amount, Max: 100, MaxOverage: ledger.Unlimited, Start: start, End: end, Keep: sampleKeep}
}

func sampleHour(amount int64) ledger.Charge {
	return ledger.Charge{Kind: ledger.Window, Name: "hour", Amount: amount, Max: sampleCalls, Window: time.Hour}
}

func samplePerKey(amount int64) []ledger.Charge {
	return []ledger.Charge{
		{Kind: ledger.Window, Name: "burst", PerKey: true, Amount: amount, Max: 10, Window: 10 * time.Minute},
		{Name: "day", PerKey: true, Amount: amount, Max: 10, Start: february, End: february + day, Keep: sampleKeep},
	}
}

// WriteSample writes the sample, to make the fixture of a new format from.
func WriteSample(t *testing.T, store Store) {
	adjust := func(now int64, key byte, charges ...ledger.Charge) {
		require.NoError(t, store.Adjust(t.Context(), sampleRequest(now, key, charges...)))
	}
	adjust(january, 0, sampleMonth(january, february, 130))
	adjust(february, 0, sampleMonth(february, march, 105))
	adjust(february, 0, sampleMonth(february, march, -25))
	for i := range int64(sampleCalls) {
		adjust(february+i, 0, sampleHour(1))
	}
	for key := byte(1); key <= sampleKeys; key++ {
		adjust(february+sampleCalls, key, samplePerKey(int64(key))...)
	}
}

// CheckSample checks that the store holds every figure of the sample, as the given
// stored format has them.
func CheckSample(t *testing.T, store Store, format int) {
	const now = february + 100
	monthMax, dayMax := int64(100), int64(10)
	if format == 1 {
		monthMax, dayMax = ledger.UnknownMax, ledger.UnknownMax
	}
	want := []ledger.Period{
		{Account: sampleAccount, Name: "month", Start: january, End: february, Keep: sampleKeep, Used: 130, Overage: 30, Max: monthMax},
		{Account: sampleAccount, Name: "month", Start: february, End: march, Keep: sampleKeep, Used: 80, Max: monthMax},
	}
	charge := func(key byte, charges ...ledger.Charge) []ledger.Count {
		r := sampleRequest(now, key, charges...)
		_, err := store.Charge(t.Context(), r)
		require.NoError(t, err)
		return r.Counts
	}
	for key := byte(1); key <= sampleKeys; key++ {
		used := int64(key)
		want = append(want, ledger.Period{
			Account: sampleAccount, Name: "day", Key: ledger.Key{key, 15: key}, Start: february, End: february + day, Keep: sampleKeep,
			Used: used, Max: dayMax,
		})
		assert.Equal(t, []ledger.Count{
			{Used: used, Reset: 560 * time.Second},
			{Used: used, Start: february, End: february + day},
		}, charge(key, samplePerKey(0)...))
	}
	var got []ledger.Period
	for p, err := range store.Periods(t.Context(), ledger.Query{Limiter: sampleLimiter, Through: math.MaxInt64, Now: now}) {
		require.NoError(t, err)
		got = append(got, p)
	}
	assert.ElementsMatch(t, want, got)

	// The wait for n more calls is the expiry of the log's n-th entry.
	for n := int64(1); n <= sampleCalls; n++ {
		wait := time.Duration(february+n-1-now)*time.Second + time.Hour
		assert.Equal(t, []ledger.Count{{Refused: true, Used: sampleCalls, Reset: wait}}, charge(0, sampleHour(n)))
		// An adjustment makes the store ask its server again, where it would see a flood.
		require.NoError(t, store.Adjust(t.Context(), sampleRequest(now, 0, sampleHour(0))))
	}
	assert.Equal(t, []ledger.Count{{Used: 110, Overage: 10, NewOverage: 10, FirstOverage: format > 1, Start: february, End: march}},
		charge(0, sampleMonth(february, march, 30)), "under format 1, a refund left overage no longer news")
}
