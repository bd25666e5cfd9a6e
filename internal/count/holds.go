package count

import (
	"cmp"
	"errors"
	"math/bits"
	"slices"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// exactHolds is how many different expiries a counter has before long holds are
// rounded up further.
const exactHolds = 32

// Holds is the counter of what is set aside: amounts in order of expiry. A hold
// has no id. Those that lapse in the same second share an entry, and one is released
// by its amount and expiry, so a thousand cost little more than ten. A nil or zero
// Holds is empty.
type Holds struct {
	entries []entry
	total   int64
}

// Empty reports whether h holds nothing.
func (h *Holds) Empty() bool { return h == nil || h.total == 0 }

// Expiry returns the time from which all of h, which is not empty, has lapsed.
func (h *Holds) Expiry() int64 { return h.entries[len(h.entries)-1].expiry }

// Expire drops what has lapsed at now, and returns what is still held.
func (h *Holds) Expire(now int64) int64 {
	if h == nil {
		return 0
	}
	for len(h.entries) > 0 && h.entries[0].expiry <= now {
		h.take(0, h.total)
	}
	return h.total
}

// take removes up to amount from entry i, and returns how much that was.
func (h *Holds) take(i int, amount int64) int64 {
	amount = min(amount, h.entries[i].amount)
	h.total -= amount
	if h.entries[i].amount -= amount; h.entries[i].amount == 0 {
		h.entries = slices.Delete(h.entries, i, i+1)
	}
	return amount
}

func (h *Holds) find(expiry int64) (int, bool) {
	return slices.BinarySearchFunc(h.entries, expiry, func(e entry, expiry int64) int { return cmp.Compare(e.expiry, expiry) })
}

// add holds c's amount until the next whole second after its window. Among many
// holds the step is the largest power of two seconds within a 32nd of the window.
func (h *Holds) add(c *ledger.Charge, now int64, n *ledger.Count) {
	step := int64(time.Second)
	if steps := c.Window / exactHolds / time.Second; len(h.entries) >= exactHolds && steps > 1 {
		step <<= bits.Len64(uint64(steps)) - 1
	}
	e := entry{(now + int64(c.Window) + step - 1) / step * step, min(c.Amount, ledger.MaxCount-h.total)}
	if i, ok := h.find(e.expiry); ok {
		h.entries[i].amount += e.amount
	} else if e.amount > 0 {
		h.entries = slices.Insert(h.entries, i, e)
	}
	h.total += e.amount
	n.Used, n.Expiry = h.total, e.expiry
}

func (h *Holds) adjust(c *ledger.Charge, now int64, n *ledger.Count) {
	*n = ledger.Count{Used: h.Expire(now)}
	switch {
	case c.Amount > 0:
		h.add(c, now, n)
	case c.Amount == 0 || h.Empty():
	case c.Expiry == 0:
		for owed := -c.Amount; owed > 0 && !h.Empty(); {
			owed -= h.take(0, owed)
		}
		n.Used = h.total
	default:
		if i, ok := h.find(c.Expiry); ok {
			n.Used -= h.take(i, -c.Amount)
		}
	}
}

// Bytes returns h in its stored form, which is that of [Log.Bytes].
func (h *Holds) Bytes() []byte { return encodeEntries(slices.Values(h.entries)) }

// ParseHolds is the inverse of [Holds.Bytes].
func ParseHolds(b []byte) (Holds, error) {
	l, err := ParseLog(b)
	if err != nil {
		return Holds{}, errors.New("malformed list of holds")
	}
	return Holds{slices.Collect(l.entries()), l.Used()}, nil
}
