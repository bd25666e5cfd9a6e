package count

import (
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// learnedHold is how long Learn keeps holds, whose true expiries no count tells.
// Keeping one for too long would lock an account out.
const learnedHold = 24 * time.Second

// Learn brings the counters in b to the counts that another store gave r, as
// nearly as those tell. If that answer may be stale, it lowers a counter only where
// r did. It keeps no closed periods.
func Learn(b Book, r *ledger.Request, now int64, stale bool) {
	for i := range r.Charges {
		c, want := &r.Charges[i], &r.Counts[i]
		var have ledger.Count
		// missing returns the charge that makes up the difference.
		missing := func(window time.Duration) *ledger.Charge {
			if stale && c.Amount >= 0 && want.Used < have.Used {
				return &ledger.Charge{Window: window}
			}
			return &ledger.Charge{Window: window, Amount: want.Used - have.Used}
		}
		switch create := want.Used > 0; c.Kind {
		case ledger.Window:
			log := b.Log(r, c, create)
			log.check(c, now, &have)
			log.adjust(missing(c.Window), now, &have)
		case ledger.Hold:
			holds := b.Holds(r, c, create)
			have.Used = holds.Expire(now)
			holds.adjust(missing(learnedHold), now, &have)
		case ledger.Grant:
			if spent := b.Spent(r, c, create); spent != nil {
				have.Used = *spent
				*spent += missing(0).Amount
			}
		case ledger.Quota:
			q := b.Open(r, c, create)
			if !q.Empty() && q.end == want.End {
				have.Used = q.used
			}
			later := !q.Empty() && q.start() >= want.End
			if (create || !q.Empty()) && !later && have.Used+missing(0).Amount == want.Used {
				*q = quotaOf(want)
			}
		}
	}
}

func quotaOf(n *ledger.Count) Quota {
	return Record{Start: n.Start, End: n.End, Used: n.Used, Overage: n.Overage, Granted: n.Granted, Max: ledger.UnknownMax}.Quota()
}

// Predict is [Charge] on counters that are as r.Counts say, with all of a window
// expiring at its Reset. Holds keep nothing out, since any may end at any moment.
func Predict(r *ledger.Request) (admitted bool) {
	b := make(prediction, len(r.Charges))
	for i, n := range r.Counts {
		b[i].charge, b[i].used = &r.Charges[i], n.Used
		b[i].log.newest, b[i].quota = entry{int64(n.Reset), n.Used}, quotaOf(&n)
	}
	admitted = Charge(b, r, 0)
	for i := range b {
		if r.Charges[i].Kind == ledger.Hold {
			r.Counts[i].Used += b[i].used
		}
	}
	return admitted
}

// A prediction is a Book with a counter for each charge of one request.
type prediction []predicted

type predicted struct {
	charge *ledger.Charge
	log    Log
	quota  Quota
	holds  Holds
	used   int64
}

func (b prediction) of(c *ledger.Charge) *predicted {
	i := 0
	for b[i].charge != c {
		i++
	}
	return &b[i]
}

func (b prediction) Log(_ *ledger.Request, c *ledger.Charge, _ bool) *Log     { return &b.of(c).log }
func (b prediction) Open(_ *ledger.Request, c *ledger.Charge, _ bool) *Quota  { return &b.of(c).quota }
func (b prediction) Holds(_ *ledger.Request, c *ledger.Charge, _ bool) *Holds { return &b.of(c).holds }
func (b prediction) Spent(_ *ledger.Request, c *ledger.Charge, _ bool) *int64 { return &b.of(c).used }
func (prediction) Closed(*ledger.Request, *ledger.Charge, int64, bool) *Quota { return new(Quota) }
