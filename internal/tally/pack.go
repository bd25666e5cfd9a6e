package tally

import (
	"encoding/binary"
	"math/bits"
	"time"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

// Pack appends t's lines to b, in about a twentieth of their size. The bytes never leave
// the process. t has no lease and no ticket.
func (t *Tally) Pack(b []byte) []byte {
	b = AppendFigures(b, int64(len(t.Charges)), Flag(t.Anonymous), Flag(t.Degraded), Flag(t.changed))
	for i := range t.Charges {
		c, n, l := &t.Charges[i], &t.Counts[i], t.Limits[i]
		b = AppendFigures(b,
			int64(l.Index), c.Amount, n.Used, int64(n.Reset), n.Expiry, c.Max-l.Max, n.Overage, n.NewOverage,
			int64(c.Kind-l.Charge.Kind), int64(len(c.Label)), c.OverageFloor, n.Start-c.Start, n.End-c.End, n.Granted, n.Drawn, Flag(n.Refused))
		b = append(b, c.Label...)
	}
	return b
}

// Unpack is the inverse of [Tally.Pack], and returns the rest of b. t has been started as
// it was at first, and limits and anchor are those that its lines were made of.
func (s *Store) Unpack(t *Tally, b []byte, limits []*plan.Limit, anchor time.Time) []byte {
	head, b := ReadFigures(b)
	t.Clear()
	t.Anonymous, t.Degraded, t.changed = head[1] != 0, head[2] != 0, head[3] != 0
	today := s.Calendar.At(t.Now)
	for i := range head[0] {
		var f Figures
		f, b = ReadFigures(b)
		l := limits[f[0]]
		var c *ledger.Charge
		switch kind := l.Charge.Kind + ledger.Kind(f[8]); {
		case kind == l.Charge.Kind:
			if c = t.addLimit(l, today, HoldTTL); l.Kind == plan.Monthly {
				s.SetMonth(c, anchor, t.Now)
			}
		case kind == ledger.Hold:
			c = t.AddHold(l, "", 0, HoldTTL)
		default:
			c = t.Add(l, &ledger.Charge{Kind: kind, Name: l.Name})
		}
		if t.Anonymous {
			c.Keep = 0
		}
		c.Amount, c.Max, c.OverageFloor = f[1], l.Max+f[5], f[10]
		c.Label, b = string(b[:f[9]]), b[f[9]:]
		t.Counts[i] = ledger.Count{
			Used: f[2], Reset: time.Duration(f[3]), Expiry: f[4], Overage: f[6], NewOverage: f[7],
			Start: c.Start + f[11], End: c.End + f[12], Granted: f[13], Drawn: f[14], Refused: f[15] != 0,
		}
	}
	return b
}

// Figures are numbers of which most are zero.
type Figures [16]int64

// AppendFigures appends a bit for each of up to 16 figures, and then those that are not zero.
func AppendFigures(b []byte, figures ...int64) []byte {
	start, present := len(b), uint16(0)
	b = append(b, 0, 0)
	for i, n := range figures {
		if n != 0 {
			present |= 1 << (i & 15)
			b = binary.AppendVarint(b, n)
		}
	}
	binary.LittleEndian.PutUint16(b[start:], present)
	return b
}

// ReadFigures is the inverse of [AppendFigures], and returns the rest of b.
func ReadFigures(b []byte) (f Figures, rest []byte) {
	rest = b[2:]
	for present := binary.LittleEndian.Uint16(b); present != 0; present &= present - 1 {
		n, size := binary.Varint(rest)
		f[bits.TrailingZeros16(present)], rest = n, rest[size:]
	}
	return f, rest
}

// Flag returns a figure that is zero for false.
func Flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
