package count

// A queue holds entries in about five bytes each, so that the logs of many busy
// accounts fit the processor's cache. The oldest is kept decoded.
type queue struct {
	head  entry
	total int64 // of every amount; zero when the queue is empty
	last  int64 // expiry of the entry pushed last
	read  int   // where in rest the entry after head starts
	rest  []byte

	// rest starts out here, which saves a short log a cache miss.
	near [192]byte
}

func newQueue() *queue {
	q := new(queue)
	q.rest = q.near[:0]
	return q
}

func (q *queue) push(e entry) {
	if q.total == 0 {
		q.head = e
	} else {
		q.makeRoom()
		q.rest = appendEntry(q.rest, e, q.last)
	}
	q.total += e.amount
	q.last = e.expiry
}

// makeRoom reuses the space of popped entries before the buffer has to grow.
// It waits for a quarter to be free, so the copying is constant per entry.
func (q *queue) makeRoom() {
	const typicalEntry = 8
	if cap(q.rest)-len(q.rest) < typicalEntry && q.read >= len(q.rest)/4 {
		q.rest = q.rest[:copy(q.rest, q.rest[q.read:])]
		q.read = 0
	}
}

func (q *queue) pop() {
	if q.total -= q.head.amount; q.total > 0 {
		next, size := readEntry(q.rest[q.read:], q.head.expiry)
		q.head = next
		q.read += size
	}
}

// popLast removes and returns the newest entry, or a zero one if q is nil or empty.
func (q *queue) popLast() (e entry) {
	if q == nil || q.total == 0 {
		return entry{}
	}
	if e = q.head; q.read < len(q.rest) {
		start := len(q.rest)
		for range 2 { // varints, each of which ends with its only byte below 0x80
			for start--; start > q.read && q.rest[start-1] >= 0x80; {
				start--
			}
		}
		delta, _ := readEntry(q.rest[start:], 0)
		e, q.last, q.rest = entry{q.last, delta.amount}, q.last-delta.expiry, q.rest[:start]
	}
	q.total -= e.amount
	return e
}

// A Hint tells where a [Log] keeps its older entries. A stale one does no harm.
type Hint struct{ older *queue }

// Hint returns l's hint.
func (l *Log) Hint() Hint { return Hint{l.older} }

// Load reads a byte of each cache line that the hint points to.
func (h Hint) Load() byte {
	q := h.older
	if q == nil {
		return 0
	}
	return byte(q.total) + q.near[0] + q.near[64] + q.near[128]
}
