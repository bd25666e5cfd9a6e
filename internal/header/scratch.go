package header

import (
	"encoding/binary"
	"math/bits"
	"strconv"
	"strings"
)

// A Scratch makes header values out of blocks that serve many requests, since
// allocating them singly costs more than the decision does. It hands out each
// part of a block once, so a response owns its values as usual.
type Scratch struct {
	block  *[127][1]string // with the allocator's header, 2 KiB
	unused uint8           // of block
	texts  strings.Builder
	Buffer []byte // for whatever is being formatted

	lastUnix     int64
	lastUnixText string
}

// Value returns []string{text}.
func (s *Scratch) Value(text string) []string {
	if s.unused == 0 {
		s.block, s.unused = new([127][1]string), 127
	}
	s.unused--
	v := &s.block[s.unused]
	v[0] = text
	return v[:]
}

// Text returns string(b).
func (s *Scratch) Text(b []byte) string {
	start := s.reserve(len(b))
	s.texts.Write(b)
	return s.texts.String()[start:]
}

// reserve makes space for n bytes of text, and returns where they will start.
func (s *Scratch) reserve(n int) int {
	if s.texts.Cap()-s.texts.Len() < n {
		s.texts.Reset()
		s.texts.Grow(1024)
	}
	return s.texts.Len()
}

// Decimal returns strconv.FormatInt(n, 10).
func (s *Scratch) Decimal(n int64) string {
	if n < 100 || n >= 1e16 {
		return strconv.FormatInt(n, 10) // which has the small ones ready
	}
	start, first := s.reserve(16), uint64(n)
	if n >= 1e8 {
		first /= 1e8
	}
	leading := eightDigits(first)
	if s.writeDigits(leading); n >= 1e8 {
		s.writeDigits(eightDigits(uint64(n) % 1e8))
	}
	return s.texts.String()[start+bits.TrailingZeros64(leading)/8:]
}

func (s *Scratch) writeDigits(digits uint64) {
	var text [8]byte
	binary.LittleEndian.PutUint64(text[:], digits|zeros)
	s.texts.Write(text[:])
}

const zeros = '0' * 0x0101010101010101

// eightDigits returns the digits of n < 1e8, one in each byte and the first in
// the lowest. It splits n in halves three times over, dividing every part at once
// by multiplying.
func eightDigits(n uint64) uint64 {
	fours := n/1e4 | n%1e4<<32
	hundreds := fours * 10486 >> 20 & 0x7f_0000_007f
	twos := hundreds | (fours-100*hundreds)<<16
	tens := twos * 103 >> 10 & 0xf_000f_000f_000f
	return tens | (twos-10*tens)<<8
}

// unixText is Decimal for a time, which is mostly the same as the last one.
func (s *Scratch) unixText(seconds int64) string {
	if seconds != s.lastUnix || s.lastUnixText == "" {
		s.lastUnix, s.lastUnixText = seconds, s.Decimal(seconds)
	}
	return s.lastUnixText
}
