package sqlstore

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

func FuzzState(f *testing.F) {
	for _, seed := range []string{
		lockOnly, "", "null", `{"seq":3}`,
		`{"quotas":[{"name":"month","start":100,"end":200,"keep":50,"used":7,"overage":2,"peak":6,"overage_from":6}]}`,
		`{"quotas":[{"name":"day","key":"000102030405060708090a0b0c0d0e0f","start":-9223372036854775808,"end":1}]}`,
		`{"logs":[{"name":"second","entries":"gMivoCUBBQIHAw=="}]}`,
		`{"logs":[{"name":"second","key":"00","entries":"/w=="}]}`,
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
		checkState(t, string(marshal(state{Logs: []storedLog{{storedID{Name: "second"}, entries}}})))
	})
}

// checkState requires that a state is rejected, or else can be counted on, and is
// then written in a form that reads back the same.
func checkState(t *testing.T, stored string) {
	op := &remote.Op{Request: ledger.Request{
		Now: 150, Counts: make([]ledger.Count, 2),
		Charges: []ledger.Charge{
			{Name: "second", Amount: 1, Max: 9, Window: time.Second},
			{Name: "month", Amount: 1, Max: 5, MaxOverage: 9, Start: 100, End: 200},
		},
	}}
	b, out := newBook(&remote.Job{Ops: []*remote.Op{op}}), new(changes)
	b.rows[0].load(stored)
	if err := b.apply(time.Unix(9, 0), remote.Clocks{}, out); err != nil {
		require.ErrorIs(t, err, ledger.ErrRejected)
		require.Zero(t, *out)
		return
	}
	for _, n := range op.Counts {
		require.True(t, 0 <= n.Overage && n.Overage <= n.Used && n.Used <= ledger.MaxCount && n.Reset >= 0, "%+v", n)
	}
	for _, saved := range out.saved {
		again := &row{stored: string(saved.State)}
		require.NoError(t, again.decode())
		encoded, _ := again.encode(math.MinInt64, math.MinInt64)
		require.Equal(t, again.stored, string(encoded))
	}
}
