package failover

import (
	"slices"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

// An entry is one adjustment that the remote store is owed: a charge to one
// counter, and for a quota, its grants. Its Counts are those in process: before
// a positive charge, or after a negative one.
type entry struct {
	ledger.Request
	sending bool // so it must not change
}

// isTicket reports whether c is for the hold that lets a job be settled once.
func isTicket(c ledger.Charge) bool { return c.Kind == ledger.Hold && c.Name == "job:" }

// entriesOf returns what the remote store is owed for r, which has its counts.
//
// That is no hold but a job's ticket: a request's holds reach the store with their
// next renewal, and a job's could not be released there, as its token would not
// name them.
func entriesOf(r *ledger.Request, adjustment bool) (entries []*entry) {
	for i := range r.Charges {
		c, n := forRemote(r, r.Charges[i]), &r.Counts[i]
		if c.Amount == 0 || c.Kind == ledger.Grant || c.Kind == ledger.Hold && c.Amount > 0 && !isTicket(c) {
			continue
		}
		if c.Amount > 0 {
			c.Expiry = 0
		}
		if !adjustment { // which names its period itself
			c.Start, c.End = n.Start, n.End
		}
		e := &entry{Request: *r}
		e.Charges, e.Counts = []ledger.Charge{c}, []ledger.Count{*n}
		e.Counts[0].Used, e.Counts[0].Overage = n.Used-max(c.Amount, 0), n.Overage-n.NewOverage
		for j := i + 1; j <= i+ledger.Attached(r.Charges[i:]); j++ {
			if grant := r.Counts[j]; r.Charges[j].Kind == ledger.Grant {
				e.Counts[0].Granted -= grant.Drawn
				e.Charges, e.Counts = append(e.Charges, r.Charges[j]), append(e.Counts, ledger.Count{Used: grant.Used - grant.Drawn})
			}
		}
		entries = append(entries, e)
	}
	return entries
}

func (e *entry) counter() remote.Counter { return remote.CounterOf(&e.Request, &e.Charges[0]) }

// absorbs reports whether adding next's amount to e is the same as applying next after it.
func (e *entry) absorbs(next *entry) bool {
	a, b := &e.Charges[0], &next.Charges[0]
	sameTerms := func(a, b ledger.Charge) bool {
		return a.Label == b.Label && a.End == b.End && a.Max == b.Max && a.MaxOverage == b.MaxOverage
	}
	switch {
	case e.sending || a.Expiry != b.Expiry:
		return false
	case a.Kind == ledger.Hold:
		return true
	case a.Amount < 0 || a.Amount+b.Amount < 0 || !slices.EqualFunc(e.Charges, next.Charges, sameTerms):
		return false
	}
	return a.Kind == ledger.Window || b.Amount > 0 || e.leadsTo(a.Amount+b.Amount, next.Counts)
}

// leadsTo reports whether e would have left the given counts if it had been for
// amount. After a refund it may not: that goes back to where its own request came from.
func (e *entry) leadsTo(amount int64, counts []ledger.Count) bool {
	r := e.Request
	r.Charges, r.Counts = slices.Clone(e.Charges), slices.Clone(e.Counts)
	r.Charges[0].Amount, r.Charges[0].Anchor = amount, 0
	return count.Predict(&r) && slices.EqualFunc(r.Counts, counts, func(a, b ledger.Count) bool {
		return a.Used == b.Used && a.Overage == b.Overage && a.Granted == b.Granted
	})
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
