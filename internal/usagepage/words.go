package usagepage

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const day = 24 * time.Hour

// String gives the amount with thousands separators.
func (a Amount) String() string {
	if a == Unlimited {
		return "unlimited"
	}
	digits := strconv.FormatInt(int64(a), 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Number gives a exactly, with two decimals or as many more as it needs: 50.00, 0.0015.
func (u Unit) Number(a Amount) string {
	if u.Decimals == 0 || a == Unlimited {
		return a.String()
	}
	one := Amount(math.Pow10(u.Decimals))
	fraction := fmt.Sprintf("%0*d", u.Decimals, int64(a%one))
	return (a / one).String() + "." + fraction[:max(min(2, u.Decimals), len(strings.TrimRight(fraction, "0")))]
}

// Of gives a with the unit's name: 50.00 USD.
func (u Unit) Of(a Amount) string {
	if u.Name == "" || a == Unlimited {
		return u.Number(a)
	}
	return u.Number(a) + " " + u.Name
}

func capitalized(s string) string {
	first, size := utf8.DecodeRuneInString(s)
	return string(unicode.ToUpper(first)) + s[size:]
}

type span struct {
	length time.Duration
	name   string
}

var spans = [...]span{{day, "day"}, {time.Hour, "hour"}, {time.Minute, "minute"}, {time.Second, "second"}}

func (u span) times(n time.Duration) string {
	if n == 1 {
		return "1 " + u.name
	}
	return Amount(n).String() + " " + u.name + "s"
}

// String gives what follows "per": "second", "15 minutes" or "250ms".
func (w Window) String() string {
	d := time.Duration(w)
	for _, u := range spans {
		switch {
		case d == u.length:
			return u.name
		case d%u.length == 0:
			return u.times(d / u.length)
		}
	}
	return d.String()
}

// roughly gives a wait in the largest unit that it holds twice, so that rounding
// never misleads by much.
func roughly(wait time.Duration) string {
	u := spans[0]
	for _, u = range spans {
		if wait >= 2*u.length {
			break
		}
	}
	return u.times(max(1, wait.Round(u.length)/u.length))
}
