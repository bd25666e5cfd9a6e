// Package count is the counting rule: what a request does to an account's
// counters. It holds no lock and reads no clock. The Redis store's script is
// the same rule in Lua, and storetest holds the two equal.
package count

import "github.com/planlimit/planlimit/ledger"

// A Book finds the counters of one account. Where one does not exist, a method
// returns nil, or with create set, a new empty one.
type Book interface {
	Log(r *ledger.Request, c *ledger.Charge, create bool) *Log
	Open(r *ledger.Request, c *ledger.Charge, create bool) *Quota
	Closed(r *ledger.Request, c *ledger.Charge, end int64, create bool) *Quota
}

// An ID names a counter within its account.
type ID struct {
	Name string
	Key  ledger.Key
}

// IDOf returns the ID of the counter that c is for.
func IDOf(r *ledger.Request, c *ledger.Charge) ID { return ID{c.Name, r.KeyOf(c)} }

// Charge applies all of r's charges or none, and fills in r.Counts. now is the
// store's clock in nanoseconds.
func Charge(b Book, r *ledger.Request, now int64) (admitted bool) {
	charges := r.Charges
	counts := r.Counts[:len(charges)]
	var usual [4]counter
	found := usual[:]
	if len(charges) > len(usual) {
		found = make([]counter, len(charges))
	}
	found = found[:len(charges)]

	admitted = true
	for i := range charges {
		c, n := &charges[i], &counts[i]
		if c.Rolling() {
			log := b.Log(r, c, false)
			if log.check(c, now, n); n.Used > 0 { // a book may give an empty log to another charge
				found[i].log = log
			}
		} else if q := b.Open(r, c, false); q.Check(c, r.Now, n) {
			found[i].quota = q
		}
		admitted = admitted && !n.Refused
	}
	if !admitted {
		return false
	}

	for i := range charges {
		switch c, n, f := &charges[i], &counts[i], &found[i]; {
		case c.Amount == 0:
		case f.log != nil:
			f.log.add(c, now, n)
		case f.quota != nil:
			f.quota.add(c, n)
		case c.Rolling():
			b.Log(r, c, true).add(c, now, n)
		default:
			openPeriod(b, r, c).add(c, n)
		}
	}
	return true
}

// A counter is the log or the quota that is ready for a charge, if there is one.
type counter struct {
	log   *Log
	quota *Quota
}

// Adjust applies r's charges whether or not they fit, and fills in r.Counts.
func Adjust(b Book, r *ledger.Request, now int64) {
	for i := range r.Charges {
		c, n := &r.Charges[i], &r.Counts[i]
		if c.Rolling() {
			b.Log(r, c, c.Amount > 0).adjust(c, now, n)
		} else if q := namedPeriod(b, r, c); q != nil {
			q.Add(c, n)
		} else {
			*n = ledger.Count{Start: c.Start, End: c.End}
		}
	}
}

// openPeriod returns the period that takes c, closing one that has ended.
func openPeriod(b Book, r *ledger.Request, c *ledger.Charge) *Quota {
	q := b.Open(r, c, true)
	if q.endedBefore(c, r.Now) {
		if q.keep > 0 {
			*b.Closed(r, c, q.end, true) = *q
		}
		*q = q.next(c)
	}
	return q
}

// namedPeriod returns the period that an adjustment is for, or nil if there is
// none and the adjustment gives no reason to keep one.
func namedPeriod(b Book, r *ledger.Request, c *ledger.Charge) *Quota {
	open := b.Open(r, c, false)
	if !open.Empty() && open.end == c.End {
		return open
	}
	if closed := b.Closed(r, c, c.End, false); !closed.Empty() {
		return closed
	}
	switch {
	case c.Amount <= 0:
		return nil
	case open.Empty() || c.End > open.start():
		return openPeriod(b, r, c)
	case c.Keep == 0:
		return nil
	}
	closed := b.Closed(r, c, c.End, true)
	*closed = closed.next(c)
	return closed
}
