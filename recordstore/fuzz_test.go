package recordstore

import (
	"encoding/base64"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

func FuzzState(f *testing.F) {
	for _, seed := range []string{
		noCounters, "", "w 3",
		"q month  100 200 50 7 2 6 6;r second  gMivoCUBBQIHAw==",
		"q day 000102030405060708090a0b0c0d0e0f -9223372036854775808 1 0 0 0 0 0",
		"r second 00 /w==",
		"q month  100 200 50 7 2 0 6;r =5;r =5", "r second  ;r =5",
		"q month  100 200 50 9 2 0 6 5 1 1;h month  gMivoCUBBQIHAw==",
		"g 12", "g -1", "h concurrent  ",
	} {
		f.Add(seed)
	}
	f.Fuzz(checkState)
}

// FuzzLog reaches the entries of a log, which in a state are behind base64.
func FuzzLog(f *testing.F) {
	f.Add([]byte{0x80, 0xc8, 0xaf, 0xa0, 0x25, 1, 5, 2, 7, 3})
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1, 1, 1, 1})
	f.Add([]byte{1, 0})
	f.Fuzz(func(t *testing.T, entries []byte) {
		for _, counter := range []string{"r second  ", "h month  "} {
			checkState(t, counter+base64.StdEncoding.EncodeToString(entries))
		}
	})
}

// checkState requires that a value is rejected, or else can be counted on, and is
// then written in a form that reads back the same. Every record has that value.
func checkState(t *testing.T, stored string) {
	now := time.Unix(9, 0)
	op := &remote.Op{Request: ledger.Request{Now: 150, Charges: []ledger.Charge{
		{Kind: ledger.Window, Name: "second", Amount: 1, Max: 9, Window: time.Second},
		{Name: "month", Amount: 3, Max: 5, MaxOverage: 9, Start: 100, End: 200},
		{Kind: ledger.Hold, Name: "month", Amount: 1, Window: time.Second},
		{Kind: ledger.Grant, Name: "month", Label: "gift", Max: 13},
		{Name: "month", Label: "a b", Amount: 1, Max: 5, Start: 100, End: 200},
	}}}
	op.Counts = make([]ledger.Count, len(op.Charges))
	job := &remote.Job{Ops: []*remote.Op{op}}
	c := Change{Steps: newBook(job, func(Key) string { return stored }).apply(now)}
	if job.Err != nil {
		require.ErrorIs(t, job.Err, ledger.ErrRejected)
		require.False(t, c.Writes())
		return
	}
	for _, n := range op.Counts {
		require.True(t, min(n.Overage, n.Granted, n.Included(), int64(n.Reset)) >= 0 && n.Used <= ledger.MaxCount, "%+v", n)
	}
	for _, s := range c.Steps {
		if s.Write && s.Value != noCounters {
			again := row{Key: s.Key}
			require.NoError(t, again.load(s.Value))
			encoded, _ := again.encode(now)
			require.Equal(t, s.Value, encoded)
		}
	}
}
