package planlimit

import (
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

func (s *scratch) decimal(n int64) string {
	if n < 100 {
		return strconv.FormatInt(n, 10) // which has these ready
	}
	var digits [20]byte
	return s.text(strconv.AppendInt(digits[:0], n, 10))
}

// unixText is decimal for a time, which is mostly the same as the last one.
func (s *scratch) unixText(seconds int64) string {
	if seconds != s.lastUnix || s.lastUnixText == "" {
		s.lastUnix, s.lastUnixText = seconds, s.decimal(seconds)
	}
	return s.lastUnixText
}
