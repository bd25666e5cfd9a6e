package tally

import (
	"time"

	"github.com/planlimit/planlimit/internal/figures"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

// The figures of a packed tally, whose last is the number of its charges.
const (
	anonymous figures.ID = iota + 1
	degraded
	changed
)

// The figures of a packed charge, whose last is the index of its limit. Those that the
// limit or the calendar gives are kept as the difference from that.
const (
	kind figures.ID = iota + 1
	labelBytes
	amount
	maximum
	overageFloor
	refused
	used
	reset
	expiry
	start
	end
	overage
	newOverage
	granted
	drawn
)

// Pack appends t's lines to b, in about a twentieth of their size. t has no lease and no ticket.
func (t *Tally) Pack(b figures.Bytes) figures.Bytes {
	b = b.Flag(anonymous, t.Anonymous).Flag(degraded, t.Degraded).Flag(changed, t.changed).Last(len(t.Charges))
	for i, l := range t.Limits {
		c, n := &t.Charges[i], &t.Counts[i]
		b = b.Add(kind, int64(c.Kind-l.Charge.Kind)).Add(labelBytes, int64(len(c.Label))).
			Add(amount, c.Amount).Add(maximum, c.Max^l.Max).Add(overageFloor, c.OverageFloor).
			Flag(refused, n.Refused).Add(used, n.Used).Add(reset, int64(n.Reset)).Add(expiry, n.Expiry).
			Add(start, n.Start-c.Start).Add(end, n.End-c.End).
			Add(overage, n.Overage).Add(newOverage, n.NewOverage).Add(granted, n.Granted).Add(drawn, n.Drawn).Last(l.Index)
		if c.Label != "" {
			b = append(b, c.Label...)
		}
	}
	return b
}

// Unpack is the inverse of [Tally.Pack], and returns the rest of b. t has been started as
// it was at first, and limits and anchor are those that its lines were made of.
func (s *Store) Unpack(t *Tally, b figures.Bytes, limits []*plan.Limit, anchor time.Time) figures.Bytes {
	var f figures.Set
	charges, b := f.Read(b)
	t.Clear()
	t.Anonymous, t.Degraded, t.changed = f[anonymous] != 0, f[degraded] != 0, f[changed] != 0
	today := s.Calendar.At(t.Now)
	for i := range charges {
		var index int
		index, b = f.Read(b)
		l := limits[index]
		var c *ledger.Charge
		switch k := l.Charge.Kind + ledger.Kind(f[kind]); k {
		case l.Charge.Kind:
			if c = t.addLimit(l, today, HoldTTL); l.Kind == plan.Monthly {
				s.SetMonth(c, anchor, t.Now)
			}
		case ledger.Hold:
			c = t.AddHold(l, "", 0, HoldTTL)
		default:
			c = t.Add(l, &ledger.Charge{Kind: k, Name: l.Name})
		}
		if c.Amount, c.Max, c.OverageFloor = f[amount], f[maximum]^l.Max, f[overageFloor]; t.Anonymous {
			c.Keep = 0
		}
		if size := f[labelBytes]; size > 0 {
			c.Label, b = string(b[:size]), b[size:]
		}
		n := &t.Counts[i]
		n.Refused, n.Used, n.Reset, n.Expiry = f[refused] != 0, f[used], time.Duration(f[reset]), f[expiry]
		n.Start, n.End = c.Start+f[start], c.End+f[end]
		n.Overage, n.NewOverage, n.Granted, n.Drawn = f[overage], f[newOverage], f[granted], f[drawn]
	}
	return b
}
