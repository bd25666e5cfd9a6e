package count

import (
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// exactBelow is how much a log holds before neighbouring calls are merged.
// Small limits stay exact to the nanosecond, and any limit needs at most about
// a thousand entries more.
const exactBelow = 100

// A Log is the counter of a rolling limit: amounts in order of expiry. Most
// hold a single entry, which needs no allocation. A nil or zero Log is empty.
type Log struct {
	newest entry
	older  *queue
}

type entry struct {
	expiry int64 // nanoseconds on the store's clock
	amount int64 // zero only in an entry that is absent
}

// Empty reports whether l holds nothing.
func (l *Log) Empty() bool { return l == nil || l.newest.amount == 0 }

// Expiry returns the time from which all that l holds has expired.
func (l *Log) Expiry() int64 { return l.newest.expiry }

// Used returns the sum of the amounts in l.
func (l *Log) Used() int64 {
	if l.older == nil {
		return l.newest.amount
	}
	return l.newest.amount + l.older.total
}

// Expire drops what has stopped counting at now.
func (l *Log) Expire(now int64) {
	if l.newest.expiry <= now {
		*l = Log{}
	} else if l.older != nil {
		for l.older.total > 0 && l.older.head.expiry <= now {
			l.older.pop()
		}
	}
}

// check fills in n as it stands before c.
func (l *Log) check(c *ledger.Charge, now int64, n *ledger.Count) {
	*n = ledger.Count{}
	if !l.Empty() {
		if latest := now + int64(c.Window); l.newest.expiry > latest {
			l.pullBack(latest)
		}
		l.Expire(now)
		l.read(now, n)
	}
}

// waitFor gives n the time until excess will have expired.
func (l *Log) waitFor(excess, now int64, n *ledger.Count) {
	if !l.Empty() {
		n.Reset = time.Duration(l.freesAt(excess) - now)
	}
}

func (l *Log) read(now int64, n *ledger.Count) {
	n.Used, n.Reset = l.Used(), 0
	if n.Used > 0 {
		n.Reset = time.Duration(l.oldest().expiry - now)
	}
}

func (l *Log) oldest() entry {
	if l.older != nil && l.older.total > 0 {
		return l.older.head
	}
	return l.newest
}

// freesAt returns when at least amount will have expired, or else when all will.
func (l *Log) freesAt(amount int64) int64 {
	if oldest := l.oldest(); oldest.amount >= amount {
		return oldest.expiry
	}
	for e := range l.entries() {
		if amount -= e.amount; amount <= 0 {
			return e.expiry
		}
	}
	return l.newest.expiry
}

// add counts c, after check has filled in n.
func (l *Log) add(c *ledger.Charge, now int64, n *ledger.Count) {
	e := entry{now + int64(c.Window), min(c.Amount, ledger.MaxCount-n.Used)}
	if n.Used >= exactBelow && e.amount > 0 && sameThousandth(l.newest.expiry, e.expiry, c.Window) {
		l.newest.expiry = e.expiry
	}
	l.push(e)
	if n.Used, n.Expiry = n.Used+e.amount, e.expiry; n.Used == l.newest.amount { // it is the oldest too
		n.Reset = time.Duration(l.newest.expiry - now)
	}
}

// sameThousandth reports whether a <= b fall in the same thousandth of window,
// taken in whole microseconds because Redis has no finer clock.
func sameThousandth(a, b int64, window time.Duration) bool {
	grain := int64(max(window/time.Millisecond, 1) * time.Microsecond)
	return b-a < grain && b-a <= b%grain
}

func (l *Log) adjust(c *ledger.Charge, now int64, n *ledger.Count) {
	l.check(c, now, n)
	switch {
	case c.Amount > 0:
		l.add(c, now, n)
	case c.Amount < 0 && !l.Empty() && (c.Expiry == 0 || c.Expiry > now):
		l.takeBack(-c.Amount, c.Expiry)
		l.read(now, n)
	}
}

// takeBack removes amount from the entries that expire at or after from, since
// merging can only have moved a charge later.
func (l *Log) takeBack(amount, from int64) {
	later := make([]entry, 0, 8) // those are mostly few, so the rest is left alone
	for !l.Empty() && l.newest.expiry >= from {
		later, l.newest = append(later, l.newest), l.older.popLast()
	}
	for _, e := range slices.Backward(later) {
		taken := min(amount, e.amount)
		amount -= taken
		l.push(entry{e.expiry, e.amount - taken})
	}
}

// pullBack makes nothing expire after latest. When the clock steps back, this
// neither grants calls nor blocks them for longer than the window.
func (l *Log) pullBack(latest int64) {
	var pulled Log
	for e := range l.entries() {
		pulled.push(entry{min(e.expiry, latest), e.amount})
	}
	*l = pulled
}

// push appends e, which expires no earlier than anything in l.
func (l *Log) push(e entry) {
	switch {
	case e.amount == 0:
	case l.Empty():
		l.newest = e
	case l.newest.expiry == e.expiry:
		l.newest.amount += e.amount
	default:
		if l.older == nil {
			l.older = newQueue()
		}
		l.older.push(l.newest)
		l.newest = e
	}
}

// entries yields the entries, oldest first.
func (l *Log) entries() iter.Seq[entry] {
	return func(yield func(entry) bool) {
		if l.older != nil {
			for q := *l.older; q.total > 0; q.pop() {
				if !yield(q.head) {
					return
				}
			}
		}
		if !l.Empty() {
			yield(l.newest)
		}
	}
}

// Bytes returns l in its stored form: for each entry, as unsigned varints, its
// expiry less the one before it, and its amount.
func (l *Log) Bytes() []byte { return encodeEntries(l.entries()) }

func encodeEntries(entries iter.Seq[entry]) (b []byte) {
	var last int64
	for e := range entries {
		b = appendEntry(b, e, last)
		last = e.expiry
	}
	return b
}

// ParseLog is the inverse of [Log.Bytes].
func ParseLog(b []byte) (Log, error) {
	var l Log
	for len(b) > 0 {
		e, size := readEntry(b, l.newest.expiry)
		if size == 0 || e.amount <= 0 || e.amount > ledger.MaxCount-l.Used() || !l.Empty() && e.expiry <= l.newest.expiry {
			return Log{}, errors.New("malformed log of a rolling limit")
		}
		l.push(e)
		b = b[size:]
	}
	return l, nil
}

func appendEntry(b []byte, e entry, last int64) []byte {
	b = binary.AppendUvarint(b, uint64(e.expiry-last))
	return binary.AppendUvarint(b, uint64(e.amount))
}

// readEntry decodes the entry that follows one expiring at last. Its size is
// zero if b is malformed.
func readEntry(b []byte, last int64) (e entry, size int) {
	delta, i := binary.Uvarint(b)
	if i <= 0 {
		return entry{}, 0
	}
	amount, j := binary.Uvarint(b[i:])
	if j <= 0 {
		return entry{}, 0
	}
	return entry{last + int64(delta), int64(amount)}, i + j
}
