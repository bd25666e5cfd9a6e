package redisstore_test

import (
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/ledger"
)

type clock struct{ micros atomic.Int64 }

func (c *clock) Now() time.Time { return time.UnixMicro(c.micros.Load()) }

// The Go rule has no chunks, so it is the reference for the script's.
func TestLongLogsMatchTheGoRule(t *testing.T) {
	client, store := start(t)
	reference, random, now := planlimit.NewMemoryStore(), rand.New(rand.NewPCG(1, 2)), new(clock)
	now.micros.Store(time.Date(2028, 1, 10, 0, 0, 0, 0, time.UTC).UnixMicro())
	send := func(store planlimit.Store, c ledger.Charge) ledger.Count {
		r := &ledger.Request{Account: "acme", Now: now.Now().Unix(), Clock: now, Charges: []ledger.Charge{c}, Counts: make([]ledger.Count, 1)}
		if c.Amount < 0 {
			require.NoError(t, store.Adjust(t.Context(), r))
		} else {
			_, err := store.Charge(t.Context(), r)
			require.NoError(t, err)
		}
		r.Counts[0].Expiry = 0
		return r.Counts[0]
	}
	chunks := func() int { return len(fieldsOf(t, client, "planlimit::{acme}", "#")) }

	mostChunks := 0
	for step := range 5000 {
		c := ledger.Charge{Kind: ledger.Window, Name: "hour", Amount: 1, Max: 900, Window: time.Hour}
		switch n := random.IntN(1000); {
		case n < 2:
			now.micros.Add(-5 * time.Minute.Microseconds())
		case n < 4:
			now.micros.Add(20 * time.Minute.Microseconds())
		case n < 10:
			c.Amount = -random.Int64N(60)
		case n < 40:
			c.Amount, c.Max = 1+random.Int64N(400), 400 // the wait lies deep in the log
		default:
			now.micros.Add(random.Int64N(8 * time.Second.Microseconds()))
		}
		require.Equal(t, send(reference, c), send(store, c), "step %d: %+v", step, c)
		if step%100 == 0 {
			mostChunks = max(mostChunks, chunks())
		}
	}
	assert.Greater(t, mostChunks, 20)
	assert.Less(t, mostChunks, 140, "a log has at most about 1,100 entries, of two words at most")

	now.micros.Add(time.Hour.Microseconds())
	send(store, ledger.Charge{Kind: ledger.Window, Name: "hour", Amount: 1, Max: 1, Window: time.Hour})
	assert.Zero(t, chunks(), "spent chunks are deleted")
}

// A request can write more fields than Lua can unpack at once.
func TestThousandsOfWritesToOneAccount(t *testing.T) {
	t.Parallel()
	const counters = 4100
	client, store := start(t)
	r := &ledger.Request{Account: "acme", Counts: make([]ledger.Count, counters)}
	for i := range counters {
		r.Charges = append(r.Charges, ledger.Charge{Kind: ledger.Window, Name: strconv.Itoa(i), Amount: 1, Max: 1, Window: time.Hour})
	}
	require.NoError(t, store.Adjust(t.Context(), r))
	assert.Len(t, fieldsOf(t, client, "planlimit::{acme}", "r"), counters)
}

func TestClockBefore1970IsRejected(t *testing.T) {
	_, store := start(t)
	early := new(clock)
	early.micros.Store(-time.Hour.Microseconds())
	_, err := store.Charge(t.Context(), &ledger.Request{
		Account: "acme", Now: early.Now().Unix(), Clock: early, Counts: make([]ledger.Count, 1),
		Charges: []ledger.Charge{{Kind: ledger.Window, Name: "second", Amount: 1, Max: 1, Window: time.Second}},
	})
	assert.ErrorIs(t, err, ledger.ErrRejected)
	assert.ErrorContains(t, err, "before 1970")
}
