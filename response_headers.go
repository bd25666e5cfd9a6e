package planlimit

import (
	"net/http"
	"strconv"
	"time"
)

// Headers is a set of header families, for [WithHeaders].
type Headers uint8

// The families of limit headers.
const (
	// XHeaders is X-RateLimit-Limit, -Remaining and -Reset for the tightest limit,
	// -Limit-Day, -Remaining-Day, -Limit-Month and -Remaining-Month for finite
	// quotas, and -Warning.
	XHeaders Headers = 1 << iota

	// IETFHeaders is RateLimit and RateLimit-Policy, for each limit that can
	// refuse. Parameters go under both their draft 11 and draft 12 names.
	IETFHeaders
)

// The names are in net/http's canonical form, so they index a Header directly.
const (
	headerLimit          = "X-Ratelimit-Limit"
	headerRemaining      = "X-Ratelimit-Remaining"
	headerReset          = "X-Ratelimit-Reset"
	headerLimitDay       = "X-Ratelimit-Limit-Day"
	headerRemainingDay   = "X-Ratelimit-Remaining-Day"
	headerLimitMonth     = "X-Ratelimit-Limit-Month"
	headerRemainingMonth = "X-Ratelimit-Remaining-Month"
	headerWarning        = "X-Ratelimit-Warning"
	headerIETF           = "Ratelimit"
	headerIETFPolicy     = "Ratelimit-Policy"
	headerRetryAfter     = "Retry-After"
	headerRequestID      = "X-Request-Id"
)

var limitHeaders = [...]string{
	headerLimit, headerRemaining, headerReset, headerLimitDay, headerRemainingDay,
	headerLimitMonth, headerRemainingMonth, headerWarning, headerIETF, headerIETFPolicy,
}

// HeaderNames returns the headers that CORS middleware must expose for a browser
// to read limits and refusals.
func HeaderNames() []string {
	return append(limitHeaders[:], headerRetryAfter, headerRequestID)
}

func removeLimitHeaders(h http.Header) {
	for _, name := range limitHeaders {
		delete(h, name)
	}
}

func (c *call) setLimitHeaders(h http.Header) {
	if c.headers&XHeaders != 0 {
		c.setXHeaders(h)
	}
	if c.headers&IETFHeaders != 0 {
		c.setIETFHeaders(h)
	}
}

// setXHeaders makes each value just before it is set, since the processor stalls
// on two insertions in a row into a small map.
func (c *call) setXHeaders(h http.Header) {
	if i := c.decisive; i >= 0 {
		charge, v := &c.req.Charges[i], c.values(3)
		v[0] = c.amountText(i, ceiling(charge))
		h[headerLimit] = v[0:1:1]
		v[1] = c.decimal(remaining(charge, &c.req.Counts[i]))
		h[headerRemaining] = v[1:2:2]
		v[2] = c.unixText(ceilSeconds(time.Duration(c.resetAt(i))))
		h[headerReset] = v[2:3:3]
	}
	if c.day.i >= 0 {
		c.setQuotaHeaders(h, headerLimitDay, headerRemainingDay, c.day)
	}
	if c.month.i >= 0 {
		c.setQuotaHeaders(h, headerLimitMonth, headerRemainingMonth, c.month)
	}
	if c.warning {
		h[headerWarning] = c.value("true")
	}
}

func (c *call) setQuotaHeaders(h http.Header, limit, left string, quota pick) {
	v := c.values(2)
	v[0] = c.amountText(quota.i, c.req.Charges[quota.i].Max)
	h[limit] = v[0:1:1]
	v[1] = c.decimal(quota.left)
	h[left] = v[1:2:2]
}

// amountText formats n, which is usually the amount of limit i.
func (c *call) amountText(i int, n int64) string {
	if l := c.limits[i]; n == l.max {
		return l.maxText
	}
	return c.decimal(n)
}

func (c *call) setIETFHeaders(h http.Header) {
	if c.decisive < 0 {
		return
	}
	policies := c.buffer[:0]
	for i, l := range c.limits {
		if most, n := ceiling(&c.req.Charges[i]), &c.req.Counts[i]; most != Unlimited {
			policies = appendItem(policies, l.name)
			policies = appendParameter(policies, 'q', most)
			policies = appendParameter(policies, 'w', ceilSeconds(l.window)+n.End-n.Start)
		}
	}
	h[headerIETFPolicy] = c.value(c.text(policies))

	states, refused := policies[:0], c.req.Counts[c.decisive].Refused
	for i, l := range c.limits {
		if charge, n := &c.req.Charges[i], &c.req.Counts[i]; ceiling(charge) != Unlimited && n.Refused == refused {
			left, wait := remaining(charge, n), max(0, ceilSeconds(time.Duration(c.resetAt(i)-c.now)))
			states = appendItem(states, l.name)
			states = appendParameter(appendParameter(states, 'a', left), 'w', wait)
			states = appendParameter(appendParameter(states, 'r', left), 't', wait)
		}
	}
	h[headerIETF] = c.value(c.text(states))
	c.buffer = states
}

// appendItem starts a member of a structured-field list (RFC 9651).
func appendItem(list []byte, name string) []byte {
	if len(list) > 0 {
		list = append(list, ", "...)
	}
	return append(append(append(list, '"'), name...), '"')
}

func appendParameter(list []byte, key byte, n int64) []byte {
	const largestInteger = 999_999_999_999_999
	return strconv.AppendInt(append(list, ';', key, '='), min(n, largestInteger), 10)
}
