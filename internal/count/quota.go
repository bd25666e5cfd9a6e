package count

import (
	"time"

	"github.com/planlimit/planlimit/ledger"
)

const maxSkew = int64(ledger.MaxSkew / time.Second)

// A Quota is what one counter used in one period. It is kept small, because
// every account in memory has two. A nil or zero Quota has no period yet.
type Quota struct {
	end          int64
	length, keep uint32 // seconds
	used, max    int64
	marks        *marks // nil while all that is used is included
}

type marks struct {
	overage     int64
	granted     int64
	waived      int64 // what would be overage but for the cap; it counts as included
	overageFrom int64 // overage is news only from this included amount up
}

// A Record is a Quota laid flat, for storing.
type Record struct {
	Start, End, Keep       int64
	Used, Overage, Granted int64
	Waived, OverageFrom    int64
	Max                    int64 // or ledger.UnknownMax
}

// Record returns q laid flat.
func (q *Quota) Record() Record {
	var m marks
	if q.marks != nil {
		m = *q.marks
	}
	return Record{q.start(), q.end, int64(q.keep), q.used, m.overage, m.granted, m.waived, m.overageFrom, q.max}
}

// Quota is the inverse of [Quota.Record].
func (r Record) Quota() Quota {
	q := Quota{end: r.End, length: uint32(r.End - r.Start), keep: uint32(r.Keep), used: r.Used, max: r.Max}
	if m := (marks{r.Overage, r.Granted, r.Waived, r.OverageFrom}); m != (marks{}) {
		q.marks = new(m)
	}
	return q
}

// Period returns r as it is listed in statements.
func (r Record) Period(account string, id ID) ledger.Period {
	return ledger.Period{
		Account: account, Name: id.Name, Label: id.Label, Key: id.Key, Start: r.Start, End: r.End, Keep: r.Keep,
		Used: r.Used, Overage: r.Overage, Granted: r.Granted, Max: r.Max,
	}
}

// Empty reports whether q has no period.
func (q *Quota) Empty() bool { return q == nil || q.length == 0 }

// End returns the end of q's period in Unix seconds.
func (q *Quota) End() int64 { return q.end }

// Expiry returns the Unix second from which q may be forgotten.
func (q *Quota) Expiry() int64 { return q.end + max(int64(q.keep), maxSkew) }

func (q *Quota) start() int64 { return q.end - int64(q.length) }

func (q *Quota) writeMarks() *marks {
	if q.marks == nil {
		q.marks = new(marks)
	}
	return q.marks
}

// endedBefore reports whether c needs a new period. A stored period runs to its
// end, so that neither a slow clock nor a changed zone gives a fresh quota, unless
// a subscription has begun within it.
func (q *Quota) endedBefore(c *ledger.Charge, now int64) bool {
	if q.Empty() {
		return true
	}
	if now >= q.end {
		return c.End > q.end
	}
	return c.Anchor != 0 && q.start() < c.Anchor && c.Anchor <= now && now < c.End
}

// next returns the unused period that c opens at now, after q or cutting it short.
func (q *Quota) next(c *ledger.Charge, now int64) Quota {
	start := c.Start
	if !q.Empty() {
		start = max(start, min(q.end, now))
	}
	return Quota{end: c.End, length: uint32(c.End - start), max: ledger.UnknownMax}
}

// until returns q, ending no later than end.
func (q Quota) until(end int64) Quota {
	if end < q.end {
		q.length, q.end = uint32(end-q.start()), end
	}
	return q
}

// check fills in n as it stands before c. It reports whether q is still open; if
// not, n is for the period that c would open.
func (q *Quota) check(c *ledger.Charge, now int64, n *ledger.Count) (open bool) {
	if open = !q.endedBefore(c, now); open {
		q.read(n)
	} else {
		next := q.next(c, now)
		next.read(n)
	}
	return open
}

func (q *Quota) read(n *ledger.Count) {
	*n = ledger.Count{}
	n.Start, n.End, n.Used = q.start(), q.end, q.used
	if m := q.marks; m != nil {
		n.Overage, n.Granted = m.overage, m.granted
	}
}

// add counts c, once n has been read and any excess noted.
func (q *Quota) add(c *ledger.Charge, n *ledger.Count) {
	q.used, q.max, q.keep = min(q.used+c.Amount, ledger.MaxCount), c.Max, max(q.keep, uint32(c.Keep))
	n.Used = q.used
}

// addExcess notes who pays for the excess of c: grants for drawn, and overage for the rest.
func (q *Quota) addExcess(c *ledger.Charge, drawn int64, n *ledger.Count) {
	if drawn == 0 && c.MaxOverage == 0 {
		return
	}
	m, unpaid := q.writeMarks(), excess(c, n)-drawn
	m.granted += drawn
	if c.MaxOverage > 0 {
		n.NewOverage = min(unpaid, max(0, c.MaxOverage-m.overage))
		m.overage += n.NewOverage
		m.waived += unpaid - n.NewOverage
	}
	if n.NewOverage > 0 && c.Max >= m.overageFrom {
		n.FirstOverage, m.overageFrom = true, c.Max+1
	}
	n.Overage, n.Granted = m.overage, m.granted
}

// takeBack counts a negative c, of which returned goes back to grants. The rest
// comes off what the cap has waived, then off overage, then off what is included.
func (q *Quota) takeBack(c *ledger.Charge, returned int64, n *ledger.Count) {
	rest := min(max(-c.Amount-returned, 0), q.used-n.Granted)
	returned = min(returned, n.Granted)
	q.used -= returned + rest
	if m := q.marks; m != nil {
		m.granted -= returned
		if m.overage >= c.MaxOverage {
			forgiven := min(rest, m.waived)
			m.waived, rest = m.waived-forgiven, rest-forgiven
		}
		m.overage = min(max(m.overage-rest, min(m.overage, c.OverageFloor)), q.used-m.granted)
		m.waived = min(m.waived, q.used-m.granted-m.overage)
		if m.overage < n.Overage {
			m.overageFrom = 0
		}
	}
	q.read(n)
}

// raise brings q up to the figures of a copy.
func (q *Quota) raise(c *ledger.Charge, n *ledger.Count) {
	if c.Amount > q.used {
		q.used, q.max = c.Amount, c.Max
	}
	q.keep = max(q.keep, uint32(c.Keep))
	if c.Overage > n.Overage || c.Granted > n.Granted {
		m := q.writeMarks()
		m.granted = max(m.granted, min(c.Granted, q.used-m.overage))
		m.overage = max(m.overage, min(c.Overage, q.used-m.granted))
		m.waived = min(m.waived, q.used-m.granted-m.overage)
	}
	q.read(n)
}
