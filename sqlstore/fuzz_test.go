package sqlstore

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
		lockOnly, "", "w 3",
		"q month  100 200 50 7 2 6 6;r second  gMivoCUBBQIHAw==",
		"q day 000102030405060708090a0b0c0d0e0f -9223372036854775808 1 0 0 0 0 0",
		"r second 00 /w==",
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
		checkState(t, "r second  "+base64.StdEncoding.EncodeToString(entries))
	})
}

// checkState requires that a state is rejected, or else can be counted on, and is
// then written in a form that reads back the same.
func checkState(t *testing.T, stored string) {
	op := &remote.Op{Request: ledger.Request{
		Now: 150, Counts: make([]ledger.Count, 2),
		Charges: []ledger.Charge{
			{Kind: ledger.Window, Name: "second", Amount: 1, Max: 9, Window: time.Second},
			{Name: "month", Amount: 1, Max: 5, MaxOverage: 9, Start: 100, End: 200},
		},
	}}
	b, out := newBook(&remote.Job{Ops: []*remote.Op{op}}), new(changes)
	b.err = b.own().load(stored)
	if err := b.apply(time.Unix(9, 0), remote.Clocks{}, out); err != nil {
		require.ErrorIs(t, err, ledger.ErrRejected)
		require.Zero(t, *out)
		return
	}
	for _, n := range op.Counts {
		require.True(t, 0 <= n.Overage && n.Overage <= n.Used && n.Used <= ledger.MaxCount && n.Reset >= 0, "%+v", n)
	}
	for _, saved := range out.saved {
		var again row
		require.NoError(t, again.load(saved.State))
		encoded, _ := again.encode(time.Unix(9, 0))
		require.Equal(t, saved.State, encoded)
	}
}
