package redisstore_test

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/remotetest"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/redisstore"
)

// doubles packs numbers as the script does.
func doubles(numbers ...float64) string {
	var b []byte
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(n))
	}
	return string(b)
}

// load fills a server from a fixture, whose values are in hex and have their times
// for pruning put off to 2090. Fixtures must never change.
func load(t *testing.T, client *redis.Client, fixture string) {
	file, err := os.ReadFile(fixture)
	require.NoError(t, err)
	var hashes map[string]map[string]string
	require.NoError(t, json.Unmarshal(file, &hashes))
	for key, fields := range hashes {
		for field, encoded := range fields {
			value, err := hex.DecodeString(encoded)
			require.NoError(t, err)
			require.NoError(t, client.HSet(t.Context(), key, field, value).Err())
		}
	}
}

func TestReadsFormat1(t *testing.T) {
	client, store := start(t)
	load(t, client, "testdata/format1.json")
	pruneAll(t, store)
	remotetest.CheckSample(t, store, 1)
}

func TestReadsFormat2(t *testing.T) {
	client, store := start(t)
	load(t, client, "testdata/format2.json")
	pruneAll(t, store)
	remotetest.CheckSample(t, store, 2)
	checkExtras(t, store)
}

func TestReadsWhatItWrites(t *testing.T) {
	_, store := start(t)
	remotetest.WriteSample(t, store)
	writeExtras(t, store)
	remotetest.CheckSample(t, store, 2)
	checkExtras(t, store)
}

// The extras are what the sample lacks of format 2: a month that a subscription
// cut short, a label, a grant, overage past its cap, and holds.
const (
	extrasStart = 3_786_912_000 // 2090
	extrasCut   = extrasStart + 1000
	extrasLabel = "é @1#2/=%"
)

func extras(now int64, charges ...ledger.Charge) *ledger.Request {
	r, at := request("acme", charges...), new(clock)
	at.micros.Store(now * 1e6)
	r.Limiter, r.Key, r.Now, r.Clock = "extras", ledger.Key{7}, now, at
	return r
}

func extraCharges(anchor, amount, held int64) []ledger.Charge {
	return []ledger.Charge{
		{Name: "month", Amount: amount, Max: 100, MaxOverage: 10, Start: anchor, End: anchor + 5000, Keep: 1e6, Anchor: anchor},
		{Kind: ledger.Hold, Name: "month", Amount: held, Window: time.Minute},
		{Kind: ledger.Grant, Name: "month", Label: extrasLabel, Max: 30},
		{Name: "project", Label: extrasLabel, PerKey: true, Amount: amount, Max: ledger.Unlimited, Start: extrasStart, End: extrasStart + 5000, Keep: 1e6},
		{Kind: ledger.Window, Name: "tokens", Label: extrasLabel, Amount: amount, Max: 1000, Window: time.Hour},
	}
}

func writeExtras(t *testing.T, store *redisstore.Store) {
	require.NoError(t, store.Adjust(t.Context(), extras(extrasStart, extraCharges(extrasStart, 150, 0)...)))
	for i := range int64(2) {
		admitted, err := store.Charge(t.Context(), extras(extrasCut+i, extraCharges(extrasCut, 1, 4+i)...))
		require.NoError(t, err)
		require.True(t, admitted)
	}
}

func checkExtras(t *testing.T, store *redisstore.Store) {
	const now = extrasCut + 60 // when the first hold lapses
	var got []ledger.Period
	for p, err := range store.Periods(t.Context(), ledger.Query{Limiter: "extras", Through: math.MaxInt64, Now: now, Grants: true}) {
		require.NoError(t, err)
		got = append(got, p)
	}
	assert.ElementsMatch(t, []ledger.Period{
		{Account: "acme", Name: "month", Start: extrasStart, End: extrasCut, Keep: 1e6, Used: 150, Overage: 10, Granted: 30, Max: 100},
		{Account: "acme", Name: "month", Start: extrasCut, End: extrasCut + 5000, Keep: 1e6, Used: 2, Max: 100},
		{Account: "acme", Name: "project", Label: extrasLabel, Key: ledger.Key{7}, Start: extrasStart, End: extrasStart + 5000, Keep: 1e6, Used: 152, Max: ledger.Unlimited},
		{Account: "acme", Label: extrasLabel, Used: 30, Grant: true},
	}, got)

	refund := extras(now, extraCharges(extrasStart, 0, 0)...)
	refund.Charges[0].Amount = -12
	require.NoError(t, store.Adjust(t.Context(), refund))
	assert.Equal(t, []ledger.Count{
		{Start: extrasStart, End: extrasCut, Used: 138, Overage: 8, Granted: 30}, // the cap had waived 10
		{Used: 5},
		{Used: 30},
		{Start: extrasStart, End: extrasStart + 5000, Used: 152},
		{Used: 152, Reset: time.Hour - 1060*time.Second},
	}, refund.Counts)
}
