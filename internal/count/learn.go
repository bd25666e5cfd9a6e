package count

import (
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// learnedHold is how long Learn keeps holds, whose true expiries no count tells.
// Keeping one for too long would lock an account out.
const learnedHold = 24 * time.Second

// LearnedKeep is for how many seconds at most Learn keeps a closed period: long
// enough for its requests to be settled.
const LearnedKeep = 2 * 60 * 60

// Learn brings the counters in b to the counts that another store gave r, as
// nearly as those tell. If that answer may be stale, it lowers a counter only where
// r did.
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
			q := learnedPeriod(b, r, c, want)
			learned := *want
			if !q.Empty() && q.end == want.End {
				have.Used, learned.Start = q.used, q.start() // by which the period before it is found
			}
			if q != nil && have.Used+missing(0).Amount == want.Used {
				*q = quotaOf(&learned)
				q.keep = uint32(min(c.Keep, LearnedKeep))
				if c.MaxOverage > 0 && want.Overage >= c.MaxOverage {
					q.writeMarks().waived = max(0, want.Included()-c.Max)
				}
			}
		}
	}
}

// learnedPeriod returns where the period of n belongs, or nil if it is of no
// interest. If that is in place of the open one, it closes that.
func learnedPeriod(b Book, r *ledger.Request, c *ledger.Charge, n *ledger.Count) *Quota {
	switch open := b.Open(r, c, n.Used > 0); {
	case n.Used == 0 && (open.Empty() || open.end != n.End && open.start() < n.End):
		return nil // the other store may not have opened it
	case open.Empty() || open.end == n.End:
		return open
	case open.start() >= n.End:
		return b.Closed(r, c, n.End, false)
	default:
		if open.keep > 0 && open.start() < n.Start {
			closed := open.until(n.Start)
			*b.Closed(r, c, closed.end, true) = closed
		}
		return open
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
