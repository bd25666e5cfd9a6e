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

// The figures of a packed charge, whose last is the index of its limit. Where a figure
// has a likely value, only the bits that differ from that are kept.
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

// Pack writes t's lines, in about a twentieth of their size. t has no lease and no ticket.
func (t *Tally) Pack(w *figures.Writer) {
	w.Flag(anonymous, t.Anonymous)
	w.Flag(degraded, t.Degraded)
	w.Flag(changed, t.changed)
	w.Last(len(t.Charges))
	for i, l := range t.Limits {
		c, n := &t.Charges[i], &t.Counts[i]
		w.Add(kind, int64(c.Kind-l.Charge.Kind))
		w.Add(labelBytes, int64(len(c.Label)))
		w.Add(amount, c.Amount^1)
		w.Add(maximum, c.Max^l.Max)
		w.Add(overageFloor, c.OverageFloor)
		w.Flag(refused, n.Refused)
		w.Add(used, n.Used)
		w.Add(reset, int64(n.Reset))
		w.Add(expiry, n.Expiry^t.likelyExpiry(c))
		w.Add(start, n.Start^c.Start)
		w.Add(end, n.End^c.End)
		w.Add(overage, n.Overage)
		w.Add(newOverage, n.NewOverage)
		w.Add(granted, n.Granted)
		w.Add(drawn, n.Drawn)
		w.Last(l.Index)
		w.Text(c.Label)
	}
}

func (t *Tally) likelyExpiry(c *ledger.Charge) int64 {
	if c.Kind != ledger.Window {
		return 0
	}
	return t.Time + int64(c.Window)
}

// Unpack is the inverse of [Tally.Pack], and returns the rest of b. t has its Now and
// its Time again, and limits and anchor are those that its lines were made of.
func (s *Store) Unpack(t *Tally, b []byte, limits []*plan.Limit, anchor time.Time) []byte {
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
		if c.Amount, c.Max, c.OverageFloor = f[amount]^1, f[maximum]^l.Max, f[overageFloor]; t.Anonymous {
			c.Keep = 0
		}
		if size := f[labelBytes]; size > 0 {
			c.Label, b = string(b[:size]), b[size:]
		}
		n := &t.Counts[i]
		n.Refused, n.Used, n.Reset, n.Expiry = f[refused] != 0, f[used], time.Duration(f[reset]), f[expiry]^t.likelyExpiry(c)
		n.Start, n.End = f[start]^c.Start, f[end]^c.End
		n.Overage, n.NewOverage, n.Granted, n.Drawn = f[overage], f[newOverage], f[granted], f[drawn]
	}
	return b
}
