package tally

import (
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A Brief is the counts of a usual admission in half their size: up to four windows and
// quotas, which no grant has paid for.
type Brief struct {
	time   int64
	counts [4]struct {
		used, overage, newOverage int64
		first, last               int64 // a quota's start and end, or a window's reset and expiry
	}
}

// Save reports whether b can hold the counts of t, and now does.
func (b *Brief) Save(t *Tally) bool {
	if len(t.Counts) > len(b.counts) || t.Degraded {
		return false
	}
	b.time = t.Time
	for i := range t.Counts {
		n, to := &t.Counts[i], &b.counts[i]
		if t.Charges[i].Kind >= ledger.Hold || n.Granted != 0 {
			return false
		}
		to.used, to.overage, to.newOverage = n.Used, n.Overage, n.NewOverage
		to.first, to.last = n.Start+int64(n.Reset), n.End+n.Expiry // of each pair, one is zero
	}
	return true
}

// Restore gives the saved counts to t, which has the same charges again.
func (b *Brief) Restore(t *Tally) {
	t.Time = b.time
	for i := range t.Counts {
		n, from := &t.Counts[i], &b.counts[i]
		n.Used, n.Overage, n.NewOverage = from.used, from.overage, from.newOverage
		if t.Charges[i].Kind == ledger.Window {
			n.Reset, n.Expiry = time.Duration(from.first), from.last
		} else {
			n.Start, n.End = from.first, from.last
		}
	}
}
