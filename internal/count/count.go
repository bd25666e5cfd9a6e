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
	Holds(r *ledger.Request, c *ledger.Charge, create bool) *Holds
	Spent(r *ledger.Request, c *ledger.Charge, create bool) *int64 // of a grant
}

// An ID names a counter among those of its kind and account.
type ID struct {
	Name, Label string
	Key         ledger.Key
}

// IDOf returns the ID of the counter that c is for.
func IDOf(r *ledger.Request, c *ledger.Charge) ID {
	if c.Kind == ledger.Grant {
		return ID{Label: c.Label}
	}
	return ID{c.Name, c.Label, r.KeyOf(c)}
}

// Charge applies all of r's charges or none, and fills in r.Counts. now is the
// store's clock in nanoseconds.
func Charge(b Book, r *ledger.Request, now int64) (admitted bool) {
	charges := r.Charges
	counts := r.Counts[:len(charges)]
	var ready [8]counter // of the first charges; any others are looked up again

	admitted = true
	for i := 0; i < len(charges); i++ {
		c, n, found := &charges[i], &counts[i], counter{}
		switch c.Kind {
		case ledger.Window:
			log := b.Log(r, c, false)
			if log.check(c, now, n); n.Used > 0 { // a book may give an empty log to another charge
				found.log = log
			}
		case ledger.Quota:
			if q := b.Open(r, c, false); q.check(c, r.Now, n) {
				found.quota = q
			}
		default:
			read(b, r, c, now, n)
		}
		if i < len(ready) {
			ready[i] = found
		}
		if left := Left(c, n); c.Amount > left || i+1 < len(charges) && charges[i+1].Kind >= ledger.Hold {
			fits, attached := checkLine(b, r, i, left, found.log, now)
			admitted, i = admitted && fits, i+attached
		}
	}
	if !admitted {
		return false
	}

	for i := range charges {
		c, n, found := &charges[i], &counts[i], counter{}
		if i < len(ready) {
			found = ready[i]
		}
		switch {
		case c.Amount == 0:
		case c.Kind == ledger.Quota:
			if found.quota == nil {
				found.quota = openPeriod(b, r, c, r.Now)
			}
			if c.Amount > c.Max-n.Used && excess(c, n) > 0 {
				found.quota.addExcess(c, draw(b, r, i), n)
			}
			found.quota.add(c, n)
		case c.Kind == ledger.Window:
			if found.log == nil {
				found.log = b.Log(r, c, true)
			}
			found.log.add(c, now, n)
		case c.Kind == ledger.Hold:
			b.Holds(r, c, true).add(c, now, n)
		}
	}
	return true
}

// checkLine reads what is attached to charge i, whose limit has so much left, and marks
// the count that refuses it, if any does.
func checkLine(b Book, r *ledger.Request, i int, left int64, log *Log, now int64) (fits bool, attached int) {
	c, n := &r.Charges[i], &r.Counts[i]
	want, held := c.Amount, int64(0)
	attached = ledger.Attached(r.Charges[i:])
	for j := i + 1; j <= i+attached; j++ {
		a, count := &r.Charges[j], &r.Counts[j]
		if read(b, r, a, now, count); a.Kind == ledger.Hold {
			want, held = want+a.Amount, count.Used
		} else if left != ledger.Unlimited {
			left += Room(a.Max, count)
		}
	}
	switch {
	case want > left:
		n.Refused = true
		log.waitFor(want-(c.Max-n.Used), now, n)
	case want > 0 && want > left-held:
		r.Counts[i+1].Refused = true
	default:
		fits = true
	}
	return fits, attached
}

// A counter is the log or the quota that is ready for a charge, if there is one.
type counter struct {
	log   *Log
	quota *Quota
}

// read fills in n as a hold or a grant stands before c.
func read(b Book, r *ledger.Request, c *ledger.Charge, now int64, n *ledger.Count) {
	*n = ledger.Count{}
	if c.Kind == ledger.Hold {
		n.Used = b.Holds(r, c, false).Expire(now)
	} else if spent := b.Spent(r, c, false); spent != nil {
		n.Used = *spent
	}
}

// Room returns what is left of the amount that a limit or a grant includes.
func Room(included int64, n *ledger.Count) int64 {
	if included == ledger.Unlimited {
		return ledger.Unlimited
	}
	return max(0, included-n.Included())
}

// Left returns how much more a limit admits, with its overage but apart from
// holds and grants.
func Left(c *ledger.Charge, n *ledger.Count) int64 {
	if c.Max == ledger.Unlimited || c.MaxOverage == ledger.Unlimited {
		return ledger.Unlimited
	}
	return max(0, c.Max-n.Included()) + max(0, c.MaxOverage-n.Overage)
}

// excess returns how much of c its quota does not include.
func excess(c *ledger.Charge, n *ledger.Count) int64 {
	return min(c.Amount, ledger.MaxCount-n.Used) - max(0, c.Max-n.Included())
}

// draw takes the excess of charge i from its grants, as far as they go, and returns how
// much that is. The counts of the quota and its grants have been read.
func draw(b Book, r *ledger.Request, i int) (drawn int64) {
	excess := excess(&r.Charges[i], &r.Counts[i])
	for j := i + 1; j <= i+ledger.Attached(r.Charges[i:]) && drawn < excess; j++ {
		if c, n := &r.Charges[j], &r.Counts[j]; c.Kind == ledger.Grant && n.Used < c.Max {
			n.Drawn = min(excess-drawn, c.Max-n.Used)
			n.Used += n.Drawn
			*b.Spent(r, c, true) = n.Used
			drawn += n.Drawn
		}
	}
	return drawn
}

// Skewed reports whether r would open a period that is well ahead of the server's
// clock, in Unix seconds, or charge one that is well behind it. Stored periods never
// move back, so one bad clock could otherwise put an account into next year for good.
func Skewed(b Book, r *ledger.Request, adjust bool, server int64) bool {
	earliest, latest := server-maxSkew, server+maxSkew
	for i := range r.Charges {
		c := &r.Charges[i]
		if c.Kind != ledger.Quota || c.Amount <= 0 {
			continue
		}
		var n ledger.Count
		open := b.Open(r, c, false).check(c, r.Now, &n)
		if adjust && c.Start > latest || !adjust && (!open && n.Start > latest || n.End <= earliest) {
			return true
		}
	}
	return false
}
