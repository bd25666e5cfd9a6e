// Package figures packs sets of numbers, of which most are zero, into few bytes. It is
// several times as fast as varints. The bytes never leave the process.
package figures

import (
	"encoding/binary"
	"math/bits"
)

// An ID tells the figures of a set apart. It is from 1 to 15.
type ID uint8

const capacity = 512

// A Writer packs figures. Each has a byte with its ID and its size, and then its own
// bytes, least significant first.
type Writer struct {
	n      uint // past the capacity the writer wraps around, so that Add need not check
	buffer [capacity + 8]byte
}

// Reset empties w.
func (w *Writer) Reset() { w.n = 0 }

// Bytes returns what has been written, or nil if that is too much.
func (w *Writer) Bytes() []byte {
	if w.n > capacity {
		return nil
	}
	return w.buffer[:w.n]
}

// Add writes n, unless it is zero.
func (w *Writer) Add(id ID, n int64) {
	if n != 0 {
		w.write(id, uint64(n))
	}
}

// Flag writes a figure that is not zero if set is true.
func (w *Writer) Flag(id ID, set bool) {
	if set {
		w.write(id, 1)
	}
}

// Last writes the figure that ends a set.
func (w *Writer) Last(n int) { w.write(0, uint64(n)) }

// Text writes s as it is, between two sets.
func (w *Writer) Text(s string) {
	if s != "" {
		copy(w.buffer[w.n%capacity:], s)
		w.n += uint(len(s))
	}
}

func (w *Writer) write(id ID, n uint64) {
	at, size := w.n%capacity, uint(bits.Len64(n)+7)/8
	w.buffer[at] = byte(id<<4) | byte(size)
	binary.LittleEndian.PutUint64(w.buffer[at+1:at+9], n)
	w.n += 1 + size
}

// A Set is figures by their IDs.
type Set [16]int64

// Read makes s the first set in b. It returns the last figure of that, and the rest of b.
func (s *Set) Read(b []byte) (last int, rest []byte) {
	*s = Set{}
	for {
		id, size, n := b[0]>>4, int(b[0]&15), int64(0)
		for i := size; i > 0; i-- {
			n = n<<8 | int64(b[i])
		}
		if s[id], b = n, b[1+size:]; id == 0 {
			return int(n), b
		}
	}
}
