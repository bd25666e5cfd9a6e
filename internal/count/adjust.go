package count

import "github.com/planlimit/planlimit/ledger"

// Adjust applies r's charges whether or not they fit, and fills in r.Counts.
func Adjust(b Book, r *ledger.Request, now int64) {
	for i := range r.Charges {
		if c := &r.Charges[i]; c.Required && b.Holds(r, c, false).Expire(now) < -c.Amount {
			clear(r.Counts)
			r.Counts[i].Refused = true
			return
		}
	}
	for i := 0; i < len(r.Charges); i++ {
		c, n := &r.Charges[i], &r.Counts[i]
		switch c.Kind {
		case ledger.Window:
			b.Log(r, c, c.Amount > 0).adjust(c, now, n)
		case ledger.Quota:
			i += adjustQuota(b, r, i, now)
		case ledger.Hold:
			b.Holds(r, c, c.Amount > 0).adjust(c, now, n)
		case ledger.Grant:
			adjustGrant(b, r, c, n)
		}
	}
}

// adjustQuota applies charge i and those attached to it, and returns their number.
func adjustQuota(b Book, r *ledger.Request, i int, now int64) (attached int) {
	c, n := &r.Charges[i], &r.Counts[i]
	var granted int64
	attached = ledger.Attached(r.Charges[i:])
	for j := i + 1; j <= i+attached; j++ {
		if a := &r.Charges[j]; a.Kind == ledger.Hold {
			b.Holds(r, a, a.Amount > 0).adjust(a, now, &r.Counts[j])
		} else {
			adjustGrant(b, r, a, &r.Counts[j])
			granted += a.Amount
		}
	}
	q := namedPeriod(b, r, c)
	if q == nil {
		*n = ledger.Count{Start: c.Start, End: c.End}
		return attached
	}
	switch q.read(n); {
	case c.Amount < 0:
		q.takeBack(c, -granted, n)
	case c.Amount == 0:
	case r.Copy:
		q.raise(c, n)
	default:
		if excess(c, n) > 0 {
			q.addExcess(c, draw(b, r, i), n)
		}
		q.add(c, n)
	}
	return attached
}

func adjustGrant(b Book, r *ledger.Request, c *ledger.Charge, n *ledger.Count) {
	*n = ledger.Count{}
	if spent := b.Spent(r, c, c.Amount > 0); spent != nil {
		if r.Copy {
			*spent = max(*spent, c.Amount)
		} else {
			*spent = min(max(*spent+c.Amount, 0), ledger.MaxCount)
		}
		n.Used = *spent
	}
}

// openPeriod returns the period that takes c at the Unix second now, closing one
// that has ended or is cut short.
func openPeriod(b Book, r *ledger.Request, c *ledger.Charge, now int64) *Quota {
	q := b.Open(r, c, true)
	if q.endedBefore(c, now) {
		next := q.next(c, now)
		if q.keep > 0 {
			closed := q.until(next.start())
			*b.Closed(r, c, closed.end, true) = closed
		}
		*q = next
	}
	return q
}

// maxCuts is how many periods back an adjustment looks for one that was cut short.
const maxCuts = 8

// namedPeriod returns the period that an adjustment is for, or nil if there is
// none and the adjustment gives no reason to keep one.
func namedPeriod(b Book, r *ledger.Request, c *ledger.Charge) *Quota {
	open := b.Open(r, c, false)
	if !open.Empty() && open.end == c.End && open.start() <= c.Start {
		return open
	}
	if closed := b.Closed(r, c, c.End, false); !closed.Empty() {
		return closed
	}
	// A period that was cut short has kept its start, and ends where the next begins.
	for q, cuts := open, 0; !q.Empty() && q.start() > c.Start && cuts < maxCuts; cuts++ {
		if q = b.Closed(r, c, q.start(), false); !q.Empty() && q.start() == c.Start {
			return q
		}
	}
	switch {
	case !open.Empty() && open.end == c.End:
		return open
	case c.Amount <= 0:
		return nil
	case (open.Empty() || c.End > open.start()) && r.Copy:
		return openPeriod(b, r, c, c.Start)
	case open.Empty() || c.End > open.start():
		return openPeriod(b, r, c, r.Now)
	case c.Keep == 0:
		return nil
	}
	closed := b.Closed(r, c, c.End, true)
	*closed = closed.next(c, r.Now)
	return closed
}
