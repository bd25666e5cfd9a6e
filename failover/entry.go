package failover

import (
	"slices"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// An entry is one adjustment that the remote store is owed: a charge to one
// counter, and for a quota, its grants.
type entry struct {
	ledger.Request
	level   level // in process: before a positive charge, or after a negative one
	sending bool  // so it must not change
}

// A level is the parts of a quota that its plan does not include.
type level struct{ overage, granted int64 }

// isTicket reports whether c is for the hold that lets a job be settled once.
func isTicket(c ledger.Charge) bool { return c.Kind == ledger.Hold && c.Name == "job:" }

// entriesOf returns what the remote store is owed for r, which has its counts.
//
// That is no hold but a job's ticket: a request's holds reach the store with their
// next renewal, and a job's could not be released there, as its token would not
// name them.
func entriesOf(r *ledger.Request) (entries []*entry) {
	for i := range r.Charges {
		c, n := forRemote(r, r.Charges[i]), &r.Counts[i]
		if c.Amount == 0 || c.Kind == ledger.Grant || c.Kind == ledger.Hold && c.Amount > 0 && !isTicket(c) {
			continue
		}
		if c.Amount > 0 {
			c.Start, c.End, c.Expiry = n.Start, n.End, 0
		}
		e := &entry{Request: *r, level: level{n.Overage - n.NewOverage, n.Granted}}
		e.Charges, e.Counts = []ledger.Charge{c}, nil
		for j := i + 1; j <= i+ledger.Attached(r.Charges[i:]); j++ {
			if r.Charges[j].Kind == ledger.Grant {
				e.Charges = append(e.Charges, r.Charges[j])
				e.level.granted -= r.Counts[j].Drawn
			}
		}
		entries = append(entries, e)
	}
	return entries
}

func (e *entry) counter() remote.Counter { return remote.CounterOf(&e.Request, &e.Charges[0]) }

// absorbs reports whether adding next's amount to e is the same as applying next
// after it. It is not, for a refund that has reached what was counted before e.
func (e *entry) absorbs(next *entry) bool {
	a, b := &e.Charges[0], &next.Charges[0]
	sameGrant := func(a, b ledger.Charge) bool { return a.Label == b.Label && a.Max == b.Max }
	switch {
	case e.sending || a.Expiry != b.Expiry:
		return false
	case a.Kind == ledger.Hold:
		return true
	case a.Amount < 0 || a.Amount+b.Amount < 0 || b.Amount < 0 && (next.level.overage < e.level.overage || next.level.granted < e.level.granted):
		return false
	}
	return a.End == b.End && a.Max == b.Max && a.MaxOverage == b.MaxOverage && slices.EqualFunc(e.Charges[1:], next.Charges[1:], sameGrant)
}

func (e *entry) absorb(next *entry) {
	e.Charges[0].Amount = min(e.Charges[0].Amount+next.Charges[0].Amount, ledger.MaxCount)
}

// request returns e as an adjustment, less what has expired of a window.
func (e *entry) request(local *mirror) *ledger.Request {
	r := e.Request
	r.Charges, r.Counts = slices.Clone(e.Charges), make([]ledger.Count, len(e.Charges))
	if c := &r.Charges[0]; c.Kind == ledger.Window && c.Amount > 0 {
		c.Amount = min(c.Amount, local.inUse(&r))
	}
	return &r
}
