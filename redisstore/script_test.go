package redisstore_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/ledger"
)

type clock struct{ micros atomic.Int64 }

func (c *clock) Now() time.Time { return time.UnixMicro(c.micros.Load()) }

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
