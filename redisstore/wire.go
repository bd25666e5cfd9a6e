package redisstore

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
	"github.com/planlimit/planlimit/ledger"
)

var le = binary.LittleEndian

// A batch is requests as lua/request.lua reads them.
//
// Reading a request costs the script as much as deciding it, and most of a batch
// differ only in a few numbers or a label. So each shape of request is sent once,
// and a run of calls names its shape and what has changed since the last of it.
type batch struct {
	shapes []shape
	runs   []byte
	size   int // in runs
	needs  parts
	clocks remote.Clocks
}

type shape struct {
	encoded []byte
	latest  *remote.Op
}

// add appends the ops of the batch's i-th account.
func (b *batch) add(account int, ops []*remote.Op) {
	for ; len(ops) > 0; b.size++ {
		op, calls := ops[0], identical(ops)
		ops = ops[calls:]
		i := slices.IndexFunc(b.shapes, func(s shape) bool { return sameShape(op, s.latest) })
		if i < 0 {
			i, b.shapes = len(b.shapes), append(b.shapes, shape{b.encode(op), op})
		}
		for _, n := range [...]int{account + 1, i + 1, calls, 0} {
			b.runs = le.AppendUint16(b.runs, uint16(n))
		}
		countAt := len(b.runs) - 2
		b.runs = appendKeySuffix(b.runs, op.Key)
		changes := b.appendChanges(b.shapes[i].latest, op)
		le.PutUint16(b.runs[countAt:], changes)
		b.shapes[i].latest = op
	}
}

// identical returns how many of the first ops the script can decide as one.
func identical(ops []*remote.Op) int {
	first, n := ops[0], 1
	if len(ops) == 1 || first.Adjust {
		return 1
	}
	for i := range first.Charges {
		switch c := &first.Charges[i]; {
		case c.Amount > math.MaxInt32, // multiplying it would lose digits
			c.Start < c.Anchor && c.Anchor <= first.Now,     // one call may open a period, and the next cut it short
			c.Kind == ledger.Hold && c.Window > time.Minute: // one call may change how the next is rounded
			return 1
		}
	}
	for n < len(ops) && ops[n].Key == first.Key && sameHead(ops[n], first) && slices.Equal(ops[n].Charges, first.Charges) {
		n++
	}
	return n
}

func sameHead(a, b *remote.Op) bool {
	return a.Adjust == b.Adjust && a.Copy == b.Copy && a.Now == b.Now && a.Clock == b.Clock && hasKey(a) == hasKey(b)
}

// sameShape reports whether changes can make one op of the other.
func sameShape(a, b *remote.Op) bool {
	const maxCharges = 1000 // whose changes can be counted in two bytes
	if !sameHead(a, b) || len(a.Charges) != len(b.Charges) || len(a.Charges) > maxCharges {
		return false
	}
	relabelled := false
	for i := range a.Charges {
		c, d := &a.Charges[i], &b.Charges[i]
		if c.Kind != d.Kind || c.Name != d.Name || c.PerKey != d.PerKey || c.Required != d.Required ||
			(c.Label == "") != (d.Label == "") ||
			c.Kind == ledger.Window && c.Window != d.Window ||
			c.Kind == ledger.Quota && !a.Adjust && (c.Amount > 0) != (d.Amount > 0) {
			return false
		}
		relabelled = relabelled || c.Label != d.Label
	}
	// A charge names no counter twice, but labels decide whether an adjustment does.
	return !relabelled || !a.Adjust || slices.Equal(slotsOf(a), slotsOf(b))
}

func hasKey(op *remote.Op) bool { return op.Key != ledger.Key{} }

func isPerKey(op *remote.Op, c *ledger.Charge) bool {
	return c.PerKey && hasKey(op) && c.Kind != ledger.Grant
}

// slotsOf returns, for each charge, the place of its field among those that the
// script fetches. The first of those is the version.
func slotsOf(op *remote.Op) []uint16 {
	type field struct {
		kind        ledger.Kind
		name, label string
		perKey      bool
	}
	slots, known := make([]uint16, len(op.Charges)), make(map[field]uint16, 8)
	for i := range op.Charges {
		c := &op.Charges[i]
		f := field{c.Kind, c.Name, c.Label, isPerKey(op, c)}
		if c.Kind == ledger.Grant || placeInRow(c) > 0 {
			f.name = ""
		}
		if known[f] == 0 {
			known[f] = uint16(2 + len(known))
		}
		slots[i] = known[f]
	}
	return slots
}

func (b *batch) encode(op *remote.Op) []byte {
	var grace, clock int64
	if op.Clock != nil {
		if b.clocks == nil {
			b.clocks = remote.Clocks{}
		}
		grace, clock = int64(remote.SandboxGrace/time.Second), b.clocks.Now(op.Clock).UnixMicro()
	}
	if op.Adjust {
		b.needs |= adjustments
	}
	labelled := slices.ContainsFunc(op.Charges, func(c ledger.Charge) bool { return c.Label != "" && c.Kind != ledger.Grant })
	out := appendBool(make([]byte, 0, 32+128*len(op.Charges)), op.Adjust, op.Copy, labelled)
	out = le.AppendUint16(appendNumber(out, op.Now, grace, clock), uint16(len(op.Charges)))
	var limit *ledger.Charge // the latest charge that is not attached
	attachedUpTo := -1
	for i, slot := range slotsOf(op) {
		c := &op.Charges[i]
		if c.Kind == ledger.Hold || c.Kind == ledger.Grant {
			b.needs |= holdsAndGrants
		}
		if i > attachedUpTo {
			limit, attachedUpTo = c, i+ledger.Attached(op.Charges[i:])
		}
		attached := c != limit && (c.Kind == ledger.Hold || limit.Kind == ledger.Quota)
		name, numbers := fieldName(c), numbersOf(op, c)
		out = append(le.AppendUint16(out, uint16(len(name))), name...)
		out = append(le.AppendUint16(out, slot), byte(c.Kind)+1, placeInRow(c))
		out = appendNumber(appendBool(out, isPerKey(op, c), attached, c.Required && c.Kind == ledger.Hold), numbers[:]...)
	}
	return out
}

// numbersOf returns the script's NUMBERS of a charge.
func numbersOf(op *remote.Op, c *ledger.Charge) [12]int64 {
	limit, window := c.Max, (c.Window + time.Microsecond - 1).Microseconds()
	if op.Adjust && c.Kind == ledger.Window {
		limit = ledger.Unlimited
	}
	return [...]int64{c.Amount, limit, c.MaxOverage, window, c.Expiry, c.Start, c.End, c.Keep, c.OverageFloor, c.Anchor, c.Overage, c.Granted}
}

// appendChanges appends what makes one op of another with its shape, and returns
// how many changes that is.
func (b *batch) appendChanges(from, to *remote.Op) (changes uint16) {
	change := func(charge, which int, number int64) {
		b.runs = appendNumber(append(le.AppendUint16(b.runs, uint16(charge+1)), byte(which)), number)
		changes++
	}
	for i := range to.Charges {
		old, c := &from.Charges[i], &to.Charges[i]
		if *old == *c {
			continue
		}
		if old.Label != c.Label {
			name := fieldName(c)
			change(i, 0, int64(len(name)))
			b.runs = append(b.runs, name...)
		}
		before := numbersOf(from, old)
		for which, number := range numbersOf(to, c) {
			if number != before[which] {
				change(i, which+1, number)
			}
		}
	}
	return changes
}

// appendKeySuffix appends, after its length, what a key adds to a field's name.
func appendKeySuffix(b []byte, key ledger.Key) []byte {
	if key == (ledger.Key{}) {
		return append(b, 0)
	}
	return hex.AppendEncode(append(b, byte(1+2*len(key)), keyMark), key[:])
}

func appendBool(b []byte, flags ...bool) []byte {
	for _, set := range flags {
		if b = append(b, 0); set {
			b[len(b)-1] = 1
		}
	}
	return b
}

func appendNumber(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		f := float64(n)
		if n == ledger.Unlimited {
			f = math.Inf(1)
		}
		b = le.AppendUint64(b, math.Float64bits(f))
	}
	return b
}

// double returns the i-th packed double of s.
func double(s string, i int) float64 {
	return math.Float64frombits(le.Uint64([]byte(s[8*i : 8*i+8])))
}

func number(s string, i int) int64 { return int64(double(s, i)) }
