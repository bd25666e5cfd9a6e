package count

import (
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A Quota is what one counter used in one period. It takes 32 bytes, because
// every account in memory holds two. A nil or zero Quota has no period yet.
type Quota struct {
	end          int64
	length, keep uint32 // seconds
	used         int64
	marks        *marks // nil until there is overage or a refund
}

type marks struct {
	overage     int64
	peak        int64 // the most that used-overage had reached before a refund
	overageFrom int64 // overage is news only from this included amount up
}

// A Record is a Quota laid flat, for storing.
type Record struct {
	Start, End, Keep  int64
	Used, Overage     int64
	Peak, OverageFrom int64
}

// Record returns q laid flat.
func (q *Quota) Record() Record {
	m := q.readMarks()
	return Record{q.start(), q.end, int64(q.keep), q.used, m.overage, m.peak, m.overageFrom}
}

// Quota is the inverse of [Quota.Record].
func (r Record) Quota() Quota {
	q := Quota{end: r.End, length: uint32(r.End - r.Start), keep: uint32(r.Keep), used: r.Used}
	if m := (marks{r.Overage, r.Peak, r.OverageFrom}); m != (marks{}) {
		q.marks = new(m)
	}
	return q
}

// Period returns r as it is listed in statements.
func (r Record) Period(account string, id ID) ledger.Period {
	return ledger.Period{
		Account: account, Name: id.Name, Key: id.Key,
		Start: r.Start, End: r.End, Keep: r.Keep, Used: r.Used, Overage: r.Overage,
	}
}

// Empty reports whether q has no period.
func (q *Quota) Empty() bool { return q == nil || q.length == 0 }

// End returns the end of q's period in Unix seconds.
func (q *Quota) End() int64 { return q.end }

// Expiry returns the Unix second from which q may be forgotten.
func (q *Quota) Expiry() int64 {
	return q.end + max(int64(q.keep), int64(ledger.MaxSkew/time.Second))
}

func (q *Quota) start() int64 { return q.end - int64(q.length) }

func (q *Quota) readMarks() marks {
	if q.marks == nil {
		return marks{}
	}
	return *q.marks
}

func (q *Quota) writeMarks() *marks {
	if q.marks == nil {
		q.marks = new(marks)
	}
	return q.marks
}

// endedBefore reports whether c needs a new period. A stored period runs to
// its end whatever c says, so neither a slow clock nor a changed billing anchor
// gives a fresh quota.
func (q *Quota) endedBefore(c *ledger.Charge, now int64) bool {
	return q.Empty() || now >= q.end && c.End > q.end
}

// next returns the unused period that c opens after q, never overlapping it.
func (q *Quota) next(c *ledger.Charge) Quota {
	start := c.Start
	if !q.Empty() {
		start = max(start, q.end)
	}
	return Quota{end: c.End, length: uint32(c.End - start)}
}

// Check fills in n as it stands before c, and whether c fits. It reports whether
// q is still open; if not, n is for the period that c would open.
func (q *Quota) Check(c *ledger.Charge, now int64, n *ledger.Count) (open bool) {
	if open = !q.endedBefore(c, now); open {
		q.read(n)
	} else {
		next := q.next(c)
		next.read(n)
	}
	excess := c.Amount - Room(c.Max, n.Used, n.Overage)
	n.Refused = excess > 0 && excess > c.MaxOverage-n.Overage
	return open
}

func (q *Quota) read(n *ledger.Count) {
	*n = ledger.Count{}
	n.Start, n.End, n.Used, n.Peak = q.start(), q.end, q.used, q.used
	if m := q.marks; m != nil {
		n.Overage, n.Peak = m.overage, max(m.peak, q.used-m.overage)
	}
}

// Add counts c, which may be a refund, whether or not it fits.
func (q *Quota) Add(c *ledger.Charge, n *ledger.Count) {
	q.read(n)
	q.add(c, n)
}

// add is Add once n has been read.
func (q *Quota) add(c *ledger.Charge, n *ledger.Count) {
	amount := min(max(c.Amount, -q.used), ledger.MaxCount-q.used)
	if amount < 0 {
		m := q.writeMarks()
		m.peak = n.Peak
		m.overage = max(m.overage+amount, min(m.overage, c.OverageFloor, q.used+amount))
		n.Overage = m.overage
	} else if excess := amount - Room(c.Max, n.Used, n.Overage); excess > 0 && c.MaxOverage > 0 {
		m := q.writeMarks()
		m.overage += excess
		n.Overage, n.NewOverage, n.FirstOverage = m.overage, excess, c.Max >= m.overageFrom
		m.overageFrom = max(m.overageFrom, c.Max+1)
	}
	q.used += amount
	q.keep = max(q.keep, uint32(c.Keep))
	n.Used = q.used
}

// Room returns what is left of the amount that a limit includes.
func Room(included, used, overage int64) int64 {
	if included == ledger.Unlimited {
		return ledger.Unlimited
	}
	return max(0, included-(used-overage))
}
