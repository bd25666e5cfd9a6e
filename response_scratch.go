package planlimit

import (
	"encoding/binary"
	"math/bits"
	"strconv"
	"strings"
)

// A scratch makes header values out of blocks that serve many requests, since
// allocating them singly costs more than the decision does. It hands out each
// part of a block once, so a response owns its values as usual.
type scratch struct {
	values *[127]string // with the allocator's header, 2 KiB
	unused int          // of values
	texts  strings.Builder
	buffer []byte // for whatever is being formatted

	lastUnix     int64
	lastUnixText string
}

// value returns []string{s}.
func (s *scratch) value(text string) []string {
	if s.unused == 0 {
		s.values, s.unused = new([127]string), len(s.values)
	}
	s.unused--
	i := s.unused
	s.values[i] = text
	return s.values[i : i+1 : i+1]
}

// text returns string(b).
func (s *scratch) text(b []byte) string {
	if s.texts.Cap()-s.texts.Len() < len(b) {
		s.texts.Reset()
		s.texts.Grow(1024)
	}
	start := s.texts.Len()
	s.texts.Write(b)
	return s.texts.String()[start:]
}

// decimal returns strconv.FormatInt(n, 10).
func (s *scratch) decimal(n int64) string {
	if n < 100 || n >= 1e16 {
		return strconv.FormatInt(n, 10) // which has the small ones ready
	}
	var digits [16]byte
	first, word := 8, eightDigits(uint64(n)%1e8)
	binary.LittleEndian.PutUint64(digits[8:], word|zeros)
	if n >= 1e8 {
		first, word = 0, eightDigits(uint64(n)/1e8)
		binary.LittleEndian.PutUint64(digits[:], word|zeros)
	}
	return s.text(digits[first+bits.TrailingZeros64(word)/8:])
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

// unixText is decimal for a time, which is mostly the same as the last one.
func (s *scratch) unixText(seconds int64) string {
	if seconds != s.lastUnix || s.lastUnixText == "" {
		s.lastUnix, s.lastUnixText = seconds, s.decimal(seconds)
	}
	return s.lastUnixText
}
