package remote

import (
	"cmp"
	"slices"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/ledger"
)

// Losses adds up what a store could not write, period by period. The zero value is empty.
type Losses struct{ Unsent, Unconfirmed Tally }

// A Tally is the sum of some changes to quotas. Its keys have no amount.
type Tally map[ledger.Lost]int64

// Add adds r's charges to quotas, or with a sign of -1, takes them off.
func (t *Tally) Add(r *ledger.Request, sign int64) {
	for i := range r.Charges {
		if c := &r.Charges[i]; c.Kind == ledger.Quota {
			period := count.Record{Start: c.Start, End: c.End, Keep: c.Keep}.Period(r.Account, count.IDOf(r, c))
			t.add(ledger.Lost{Limiter: r.Limiter, Period: period}, sign*c.Amount)
		}
	}
}

// Doubt moves amounts from Unsent to Unconfirmed, as far as Unsent has them.
func (l *Losses) Doubt(amounts Tally) {
	for period, amount := range amounts {
		if amount = min(amount, l.Unsent[period]); amount > 0 {
			l.Unsent.add(period, -amount)
			l.Unconfirmed.add(period, amount)
		}
	}
}

func (t *Tally) add(period ledger.Lost, amount int64) {
	if *t == nil {
		*t = Tally{}
	}
	(*t)[period] += amount
}

func (t Tally) list() (list []ledger.Lost) {
	for lost, amount := range t {
		if lost.Used = amount; amount != 0 {
			list = append(list, lost)
		}
	}
	slices.SortFunc(list, func(a, b ledger.Lost) int {
		return cmp.Or(cmp.Compare(a.Limiter, b.Limiter), cmp.Compare(a.Account, b.Account), cmp.Compare(a.Name, b.Name), cmp.Compare(a.End, b.End))
	})
	return list
}

// Err returns a [*ledger.LostError], or nil if no quota is wrong.
func (l *Losses) Err() error {
	err := &ledger.LostError{Unsent: l.Unsent.list(), Unconfirmed: l.Unconfirmed.list()}
	if err.Unsent == nil && err.Unconfirmed == nil {
		return nil
	}
	return err
}
