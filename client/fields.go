package client

import (
	"iter"
	"strconv"
	"strings"
)

// policies yields the names and parameters in an IETF field such as
// `"second";q=10;w=1, "day";q=500`. RFC 9651 would have one bad member void the
// whole list; here the others still count, and case and spaces are forgiven.
func policies(lines []string) iter.Seq2[string, parameters] {
	return func(yield func(string, parameters) bool) {
		seen := 0
		for _, rest := range lines {
			for ; rest != "" && seen < maxPolicies; seen++ {
				var member string
				member, rest = cutUnquoted(rest, ',')
				item, params := cutUnquoted(member, ';')
				if name := label(unquote(item)); name != "" && !yield(name, parameters(params)) {
					return
				}
			}
		}
	}
}

// parameters is the text after a member's name, such as `q=10;w=1`.
type parameters string

// get returns the last value given for name, or "".
func (p parameters) get(name string) (value string) {
	for rest := string(p); rest != ""; {
		var param string
		param, rest = cutUnquoted(rest, ';')
		if k, v, _ := strings.Cut(param, "="); strings.EqualFold(strings.TrimSpace(k), name) {
			value = unquote(v)
		}
	}
	return value
}

// cutUnquoted cuts s at the first sep that is not within double quotes.
func cutUnquoted(s string, sep byte) (before, after string) {
	quoted := false
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case c == sep && !quoted:
			return s[:i], s[i+1:]
		}
	}
	return s, ""
}

// unquote returns the text of a string or bare item, or "" if it is malformed.
func unquote(s string) string {
	s = strings.TrimSpace(s)
	if strings.HasPrefix(s, `"`) {
		s, _ = strconv.Unquote(s)
	}
	return s
}
