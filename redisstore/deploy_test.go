package redisstore_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

// An oldReplica runs the script of the release that stored format 1.
type oldReplica struct {
	t      *testing.T
	client *redis.Client
	script *redis.Script
	seq    float64
}

func newOldReplica(t *testing.T, client *redis.Client) *oldReplica {
	source, err := os.ReadFile("testdata/format1.lua")
	require.NoError(t, err)
	return &oldReplica{t: t, client: client, script: redis.NewScript("#!lua\n" + string(source))}
}

// send returns how many calls the script admits, which is -2 if it fails, and its reply.
func (o *oldReplica) send(r *ledger.Request, adjust bool) (admitted int, reply string) {
	flag := map[bool]string{false: "\x00", true: "\x01"}
	request := flag[adjust] + doubles(float64(r.Now), 1e6, float64(r.Clock.Now().UnixMicro())) + string(rune(len(r.Charges))) + "\x00"
	for _, c := range r.Charges {
		name := map[ledger.Kind]string{ledger.Quota: "q", ledger.Window: "r"}[c.Kind] + c.Name
		place := map[string]rune{"qday": 1, "qmonth": 2}[name]
		request += string(rune(len(name))) + name + string(place) + flag[false]
		for _, n := range []int64{c.Amount, c.Max, c.MaxOverage, c.Window.Microseconds(), c.Expiry, c.Start, c.End, c.Keep, c.OverageFloor} {
			request += doubles(float64(n))
		}
	}
	o.seq++
	const oneRun, admittedAt = "\x02\x00\x01\x00\x01\x00\x00", 40
	keys := []string{"planlimit:{receipts}", "planlimit:" + r.Limiter + ":{" + r.Account + "}"}
	reply, err := o.script.Run(o.t.Context(), o.client, keys, "\x00\x00", "wold", doubles(o.seq, 60), 0, oneRun, request).Text()
	require.NoError(o.t, err)
	return int(math.Float64frombits(binary.LittleEndian.Uint64([]byte(reply[admittedAt:])))), reply
}

func (o *oldReplica) prune(key string) {
	require.NoError(o.t, o.script.Run(o.t.Context(), o.client, []string{key}, "prune", 0).Err())
}

func TestOldAndNewReplicasShareAnAccount(t *testing.T) {
	t.Parallel()
	client, store := start(t)
	old, reference, random, now := newOldReplica(t, client), planlimit.NewMemoryStore(), rand.New(rand.NewPCG(3, 4)), new(clock)
	now.micros.Store(time.Date(2028, 1, 10, 0, 0, 0, 0, time.UTC).UnixMicro())
	for step := range 1500 {
		now.micros.Add(random.Int64N(time.Second.Microseconds()))
		second, amount := now.Now().Unix(), []int64{1, 1, 1, 1, 2, 3, -2}[random.IntN(7)]
		request := func(amount int64) *ledger.Request {
			return &ledger.Request{Account: "acme", Now: second, Clock: now, Counts: make([]ledger.Count, 3), Charges: []ledger.Charge{
				{Kind: ledger.Window, Name: "minute", Amount: amount, Max: 110, Window: time.Minute},
				{Name: "day", Amount: amount, Max: 50, Start: second - second%30, End: second - second%30 + 30, Keep: 1e6},
				{Name: "month", Amount: amount, Max: 40, MaxOverage: 1e6, Start: second - second%90, End: second - second%90 + 90, Keep: 1e6},
			}}
		}
		send := func(store planlimit.Store, r *ledger.Request) (admitted bool) {
			err := error(nil)
			if admitted = true; r.Charges[0].Amount > 0 {
				admitted, err = store.Charge(t.Context(), r)
			} else {
				err = store.Adjust(t.Context(), r)
			}
			require.NoError(t, err)
			return admitted
		}
		if want := send(reference, request(amount)); random.IntN(2) == 0 {
			require.Equal(t, want, send(store, request(amount)), "step %d", step)
		} else {
			admitted, reply := old.send(request(amount), amount < 0)
			require.Equal(t, map[bool]int{false: 0, true: 1}[want], admitted, "step %d: %q", step, reply)
		}
		want, got := request(0), request(0)
		send(reference, want)
		send(store, got)
		require.Equal(t, want.Counts, got.Counts, "step %d", step)
	}

	const key = "planlimit::{acme}"
	before := client.HGetAll(t.Context(), key).Val()
	old.prune(key)
	assert.Equal(t, before, client.HGetAll(t.Context(), key).Val())
	assert.NotContains(t, before, "v")

	periods := func(store planlimit.Store) (all []ledger.Period) {
		for p, err := range store.Periods(t.Context(), ledger.Query{Through: math.MaxInt64, Now: now.Now().Unix()}) {
			require.NoError(t, err)
			assert.Contains(t, []int64{ledger.UnknownMax, map[string]int64{"day": 50, "month": 40}[p.Name]}, p.Max)
			p.Max = 0
			all = append(all, p)
		}
		return all
	}
	assert.ElementsMatch(t, periods(reference), periods(store))
}

func TestOldReplicaLeavesFormat2Alone(t *testing.T) {
	client, store := start(t)
	old := newOldReplica(t, client)
	month := ledger.Charge{Name: "month", Amount: 5, Max: 1, Start: extrasStart, End: extrasStart + 1000}
	capped, labelled := month, month
	capped.MaxOverage, labelled.Label = 1, "a"
	for account, charges := range map[string][]ledger.Charge{
		"hold":   {month, {Kind: ledger.Hold, Name: "concurrent", Amount: 1, Max: 1, Window: time.Second}},
		"grant":  {month, {Kind: ledger.Grant, Name: "month", Label: "promo", Max: 1}},
		"label":  {labelled},
		"waived": {capped},
	} {
		r, key := extras(extrasStart, charges...), "planlimit:extras:{"+account+"}"
		r.Account = account
		require.NoError(t, store.Adjust(t.Context(), r))
		age(t, client, key, "q")
		before := client.HGetAll(t.Context(), key).Val()

		r.Charges = []ledger.Charge{month}
		for _, adjust := range []bool{false, true} {
			admitted, reply := old.send(r, adjust)
			assert.Equal(t, -2, admitted, account)
			assert.Contains(t, reply, "stored in format 2")
		}
		old.prune(key)
		assert.Equal(t, before, client.HGetAll(t.Context(), key).Val(), account)
	}
}

// An old replica finds a period only by the end that it had, so it cannot reach one
// that has been cut short.
func TestOldReplicaAfterANewSubscription(t *testing.T) {
	client, store := start(t)
	old := newOldReplica(t, client)
	month := func(now, anchor, amount int64) *ledger.Request {
		return extras(now, ledger.Charge{Name: "month", Amount: amount, Max: 1000, Start: anchor, End: anchor + 5000, Keep: 1e6, Anchor: anchor})
	}
	old.send(month(extrasStart, extrasStart, 100), false)
	_, err := store.Charge(t.Context(), month(extrasCut, extrasCut, 1))
	require.NoError(t, err)
	old.send(month(extrasCut, extrasStart, 10), false)
	old.send(month(extrasCut, extrasStart, 20), true)
	old.send(month(extrasCut, extrasStart, -5), true)

	used := map[int64]int64{}
	for p, err := range store.Periods(t.Context(), ledger.Query{Limiter: "extras", Through: math.MaxInt64, Now: extrasCut}) {
		require.NoError(t, err)
		used[p.End] = p.Used
	}
	assert.Equal(t, map[int64]int64{extrasCut: 100, extrasCut + 5000: 31}, used, "what it adds counts once, and its refund is dropped")
}
