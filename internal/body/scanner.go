package body

import "strings"

const maxDepth = 10_000 // as in encoding/json

// A scanner checks JSON and builds nothing, several times as fast as encoding/json
// can skip it. Its methods take the offset of a value, and return the one after it.
// After a fault that is the end of the data, so every loop ends by itself.
type scanner struct {
	data     []byte
	failed   bool
	failedAt int
}

func (s *scanner) fail(at int) int {
	if !s.failed {
		s.failed, s.failedAt = true, at
	}
	return len(s.data)
}

func (s *scanner) is(at int, c byte) bool { return at < len(s.data) && s.data[at] == c }

func (s *scanner) space(at int) int {
	for at < len(s.data) && s.data[at] <= ' ' && 1<<s.data[at]&uint64(1<<' '|1<<'\t'|1<<'\r'|1<<'\n') != 0 {
		at++
	}
	return at
}

func (s *scanner) value(at, depth int) int {
	if at >= len(s.data) {
		return s.fail(at)
	}
	switch s.data[at] {
	case '"':
		return s.text(at)
	case '{':
		return s.object(at, depth, nil)
	case '[':
		at, _ = s.array(at, depth, len(s.data))
		return at
	case 't':
		return s.word(at, "true")
	case 'f':
		return s.word(at, "false")
	case 'n':
		return s.word(at, "null")
	}
	return s.number(at)
}

// array also returns its length. It fails once that is above most.
func (s *scanner) array(at, depth, most int) (next, length int) {
	if depth == maxDepth {
		return s.fail(at), 0
	}
	if at = s.space(at + 1); s.is(at, ']') {
		return at + 1, 0
	}
	for length = 1; length <= most; length++ {
		if at = s.space(s.value(at, depth+1)); s.is(at, ']') {
			return at + 1, length
		} else if !s.is(at, ',') {
			break
		}
		at = s.space(at + 1)
	}
	return s.fail(at), length
}

// object lets member, unless it is nil, scan each value.
func (s *scanner) object(at, depth int, member func(quoted []byte, at int) int) int {
	if depth == maxDepth {
		return s.fail(at)
	}
	if at = s.space(at + 1); s.is(at, '}') {
		return at + 1
	}
	for s.is(at, '"') {
		name, end := at, s.text(at)
		if at = s.space(end); !s.is(at, ':') {
			break
		}
		if at = s.space(at + 1); member == nil {
			at = s.value(at, depth+1)
		} else {
			at = member(s.data[name:end], at)
		}
		if at = s.space(at); s.is(at, '}') {
			return at + 1
		} else if !s.is(at, ',') {
			break
		}
		at = s.space(at + 1)
	}
	return s.fail(at)
}

func (s *scanner) text(at int) int {
	data := s.data
	for at++; at < len(data); at++ {
		switch c := data[at]; {
		case c > '"' && c != '\\':
		case c == '"':
			return at + 1
		case c < ' ':
			return s.fail(at)
		case c == '\\' && s.is(at+1, 'u'):
			at++
			for range 4 {
				if at++; !s.isAny(at, "0123456789abcdefABCDEF") {
					return s.fail(at)
				}
			}
		case c == '\\':
			if at++; !s.isAny(at, `"\/bfnrt`) {
				return s.fail(at)
			}
		}
	}
	return s.fail(at)
}

func (s *scanner) isAny(at int, chars string) bool {
	return at < len(s.data) && strings.IndexByte(chars, s.data[at]) >= 0
}

func (s *scanner) word(at int, word string) int {
	for i := range len(word) {
		if !s.is(at+i, word[i]) {
			return s.fail(at + i)
		}
	}
	return at + len(word)
}

func (s *scanner) number(at int) int {
	if s.is(at, '-') {
		at++
	}
	if s.is(at, '0') {
		at++
	} else {
		at = s.digits(at)
	}
	if s.is(at, '.') {
		at = s.digits(at + 1)
	}
	if s.is(at, 'e') || s.is(at, 'E') {
		if at++; s.isAny(at, "+-") {
			at++
		}
		at = s.digits(at)
	}
	return at
}

func (s *scanner) digits(from int) int {
	at := from
	for at < len(s.data) && s.data[at]-'0' <= 9 {
		at++
	}
	if at == from {
		return s.fail(at)
	}
	return at
}
