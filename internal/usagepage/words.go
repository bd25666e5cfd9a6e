package usagepage

import (
	"strconv"
	"time"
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

type unit struct {
	length time.Duration
	name   string
}

var units = [...]unit{{day, "day"}, {time.Hour, "hour"}, {time.Minute, "minute"}, {time.Second, "second"}}

func (u unit) times(n time.Duration) string {
	if n == 1 {
		return "1 " + u.name
	}
	return Amount(n).String() + " " + u.name + "s"
}

// String gives what follows "per": "second", "15 minutes" or "250ms".
func (w Window) String() string {
	d := time.Duration(w)
	for _, u := range units {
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
	u := units[0]
	for _, u = range units {
		if wait >= 2*u.length {
			break
		}
	}
	return u.times(max(1, wait.Round(u.length)/u.length))
}
