package client

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Unknown stands for a count that a response left out or garbled.
const Unknown = -1

const (
	nameDay   = "day"
	nameMonth = "month"

	// maxPolicies bounds what one response can make a client keep and search.
	maxPolicies = 32
)

// Limits is what one response says about the limits on its caller.
type Limits struct {
	// All has the limits on calls: the IETF policies in the order sent, then the day
	// and the month, then X-RateLimit-Limit. A limit that is sent in two ways appears once.
	All []Limit
	// Meters has the limits in other units, such as tokens or requests at once: the
	// IETF policies in the order sent, then the X- headers by meter.
	Meters []Limit
	// Grants is the credit left, by [Limit.Meter]. That for calls is under "".
	Grants map[string]int64
	// Warning is set by X-RateLimit-Warning: a quota is nearly used up.
	Warning bool
}

// A Limit is the state of one limit when the response was sent.
type Limit struct {
	// Name is "day", "month" or an IETF policy's name. It is empty for a limit
	// known only from X- headers that name none.
	Name      string
	Max       int64         // the amount allowed, or [Unknown]
	Remaining int64         // the amount left, or [Unknown]
	Window    time.Duration // the time that Max is for; 0 if not given
	Reset     time.Duration // the time until some is given back; 0 if not given

	// Meter is what the limit counts: "" for calls, [Concurrent], or a name such as
	// "input_tokens", in lower case and with underscores for dashes and dots.
	Meter string
}

// ParseLimits reads a response's X-RateLimit- headers and its IETF RateLimit and
// RateLimit-Policy fields (drafts 10 to 12). It skips what it cannot read, and finds
// nothing in a response from a cache: one with an Age above 0, or X-From-Cache.
//
// On a refusal X-RateLimit-Limit is the limit that refused, in whatever unit that has.
// So it is left out of a refusal with meters, unless it repeats a limit on calls.
func ParseLimits(h http.Header) Limits {
	if isCached(h) {
		return Limits{}
	}
	return parseLimits(h, hasHeader(h, "Retry-After") || repeatsMeter(h))
}

func parseLimits(h http.Header, refused bool) Limits {
	ls := Limits{Warning: strings.EqualFold(headerValue(h, "X-Ratelimit-Warning"), "true")}

	meterOf := map[string]string{}
	for name, params := range policies(headerValues(h, "Ratelimit-Policy")) {
		window, _ := parseSeconds(params.get("w"))
		meterOf[name] = meterOfUnit(params.get("qu"))
		ls.add(Limit{Name: name, Meter: meterOf[name], Max: parseCount(params.get("q")), Remaining: Unknown, Window: window})
	}
	for name, params := range policies(headerValues(h, "Ratelimit")) {
		// Draft 12 renamed r and t to a and w.
		reset, _ := parseSeconds(cmp.Or(params.get("w"), params.get("t")))
		ls.add(Limit{Name: name, Meter: meterOf[name], Max: Unknown, Remaining: parseCount(cmp.Or(params.get("a"), params.get("r"))), Reset: reset})
	}

	for _, name := range [...]string{nameDay, nameMonth} {
		quota := xLimit(h, "-"+name)
		quota.Name = name
		ls.add(quota)
	}
	ls.addMeters(h)

	tightest := xLimit(h, "")
	if tightest.Name = ls.nameOf(tightest); tightest.Name != "" || !refused || ls.Meters == nil {
		ls.add(tightest)
	}
	return ls
}

// showsLimits reports whether a response has limit headers of any kind.
func showsLimits(h http.Header) bool {
	ls := parseLimits(h, false)
	return len(ls.All)+len(ls.Meters)+len(ls.Grants) > 0
}

// xLimit reads X-RateLimit-Limit, -Remaining and -Reset, each with the suffix.
func xLimit(h http.Header, suffix string) Limit {
	return Limit{
		Max:       parseCount(headerValue(h, "X-Ratelimit-Limit"+suffix)),
		Remaining: parseCount(headerValue(h, "X-Ratelimit-Remaining"+suffix)),
		Reset:     parseReset(h, "X-Ratelimit-Reset"+suffix),
	}
}

// parseReset reads X-RateLimit-Reset. It is a Unix time, except that some APIs
// send seconds from now, which no one could mistake for a recent date.
func parseReset(h http.Header, name string) time.Duration {
	d, _ := parseSeconds(headerValue(h, name))
	if d <= 366*24*time.Hour {
		return d
	}
	return serverTimeUntil(h, time.Unix(0, 0).Add(d))
}

// nameOf finds which named limit the unnamed X- headers repeat, if any. They
// show a quota in place of the rate whenever the quota has less left.
func (ls *Limits) nameOf(l Limit) string {
	for _, named := range *ls.listOf(l) {
		if named.Meter == l.Meter && named.Max == l.Max && named.Remaining == l.Remaining {
			return named.Name
		}
	}
	return ""
}

func (ls *Limits) listOf(l Limit) *[]Limit {
	if l.Meter != "" {
		return &ls.Meters
	}
	return &ls.All
}

// add records l, or fills the gaps in an earlier limit of the same name.
func (ls *Limits) add(l Limit) {
	if l.Max == Unknown && l.Remaining == Unknown {
		return
	}
	list := ls.listOf(l)
	i := slices.IndexFunc(*list, func(known Limit) bool { return known.Name == l.Name && known.Meter == l.Meter })
	if i < 0 {
		*list = append(*list, l)
		return
	}
	known := &(*list)[i]
	if known.Max == Unknown {
		known.Max = l.Max
	}
	if known.Remaining == Unknown {
		known.Remaining = l.Remaining
	}
	known.Reset = cmp.Or(known.Reset, l.Reset)
}
