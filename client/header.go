package client

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// forever stands for any longer wait. It can be added to the present, or to
// another wait, without overflow.
const forever = 100 * 365 * 24 * time.Hour

// headerValues is Header.Values for any letter case, since a Header that did
// not come off the wire need not have canonical names.
func headerValues(h http.Header, name string) []string {
	if values, ok := h[name]; ok {
		return values
	}
	for other, values := range h {
		if len(other) == len(name) && strings.EqualFold(other, name) {
			return values
		}
	}
	return nil
}

func headerValue(h http.Header, name string) string {
	if values := headerValues(h, name); len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

func hasHeader(h http.Header, name string) bool { return headerValue(h, name) != "" }

// isCached reports whether a cache has served a response, whose limits are then out of
// date and may be another caller's. Caches in Go programs send no Age, but X-From-Cache.
func isCached(h http.Header) bool {
	return parseCount(headerValue(h, "Age")) > 0 || headerValue(h, "X-From-Cache") == "1"
}

// parseCount reads a whole number that is not negative, or gives Unknown.
// One too large for an int64 is as large as an int64 can be.
func parseCount(s string) int64 {
	if !isDigits(s) {
		return Unknown
	}
	n, err := strconv.ParseInt(s, 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return n
}

// parseSeconds reads a number of seconds that is not negative. Fractions are
// not standard, but some servers send them and their meaning is plain.
func parseSeconds(s string) (time.Duration, bool) {
	whole, fraction, dotted := strings.Cut(s, ".")
	n := parseCount(whole)
	if n == Unknown || dotted && !isDigits(fraction) {
		return 0, false
	}
	if n >= int64(forever/time.Second) {
		return forever, true
	}
	nanos := parseCount((fraction + "000000000")[:9])
	return time.Duration(n)*time.Second + time.Duration(nanos), true
}

// retryAfter returns the wait that Retry-After asks for, as seconds or a date.
func retryAfter(h http.Header) (time.Duration, bool) {
	value := headerValue(h, "Retry-After")
	if d, ok := parseSeconds(value); ok {
		return d, true
	}
	if t, err := http.ParseTime(value); err == nil {
		return serverTimeUntil(h, t), true
	}
	return 0, false
}

// serverTimeUntil measures by the response's Date where there is one, so that a
// wrong clock on this side changes nothing.
func serverTimeUntil(h http.Header, t time.Time) time.Duration {
	now, err := http.ParseTime(headerValue(h, "Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(t.Sub(now), 0), forever)
}

func isDigits(s string) bool { return consistsOf(s, '0', '9') }

// isVisible reports whether s is printable ASCII without spaces, and not empty.
func isVisible(s string) bool { return consistsOf(s, '!', '~') }

// isToken reports whether s can be a header's name.
func isToken(s string) bool { return isVisible(s) && !strings.ContainsAny(s, `"(),/:;<=>?@[\]{}`) }

func consistsOf(s string, lo, hi rune) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r < lo || r > hi })
}

const maxLabelLength = 256

// label returns a name, code or id from a server if it is fit for a log line.
func label(s string) string {
	if len(s) > maxLabelLength || !consistsOf(s, ' ', '~') {
		return ""
	}
	return s
}
