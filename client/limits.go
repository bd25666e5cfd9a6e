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
	// All holds the IETF policies in the order sent, then the day and the month,
	// then X-RateLimit-Limit. A limit that is shown in two ways appears once.
	All []Limit
	// Warning is set by X-RateLimit-Warning: a quota is nearly used up.
	Warning bool
}

// A Limit is the state of one limit when the response was sent.
type Limit struct {
	// Name is "day", "month" or an IETF policy's name. It is empty for a limit
	// known only from X-RateLimit-Limit, which names none.
	Name      string
	Max       int64         // the amount allowed, or [Unknown]
	Remaining int64         // the amount left, or [Unknown]
	Window    time.Duration // the time that Max is for; 0 if not given
	Reset     time.Duration // the time until some is given back; 0 if not given
}

// ParseLimits reads a response's X-RateLimit- headers and its IETF RateLimit and
// RateLimit-Policy fields (drafts 10 to 12). It skips what it cannot read.
func ParseLimits(h http.Header) Limits {
	ls := Limits{Warning: strings.EqualFold(headerValue(h, "X-Ratelimit-Warning"), "true")}

	for name, params := range policies(headerValues(h, "Ratelimit-Policy")) {
		// A policy on bytes or concurrency says nothing of how many calls are allowed.
		if unit := params.get("qu"); unit == "" || unit == "requests" || unit == "request" {
			window, _ := parseSeconds(params.get("w"))
			ls.add(Limit{Name: name, Max: parseCount(params.get("q")), Remaining: Unknown, Window: window})
		}
	}
	for name, params := range policies(headerValues(h, "Ratelimit")) {
		// Draft 12 renamed r and t to a and w.
		reset, _ := parseSeconds(cmp.Or(params.get("w"), params.get("t")))
		ls.add(Limit{Name: name, Max: Unknown, Remaining: parseCount(cmp.Or(params.get("a"), params.get("r"))), Reset: reset})
	}

	ls.add(counts(h, nameDay, "X-Ratelimit-Limit-Day", "X-Ratelimit-Remaining-Day"))
	ls.add(counts(h, nameMonth, "X-Ratelimit-Limit-Month", "X-Ratelimit-Remaining-Month"))

	tightest := counts(h, "", "X-Ratelimit-Limit", "X-Ratelimit-Remaining")
	tightest.Reset, tightest.Name = parseReset(h), ls.nameOf(tightest)
	ls.add(tightest)
	return ls
}

func counts(h http.Header, name, maxHeader, remainingHeader string) Limit {
	return Limit{
		Name:      name,
		Max:       parseCount(headerValue(h, maxHeader)),
		Remaining: parseCount(headerValue(h, remainingHeader)),
	}
}

// parseReset reads X-RateLimit-Reset. It is a Unix time, except that some APIs
// send seconds from now, which no one could mistake for a recent date.
func parseReset(h http.Header) time.Duration {
	d, _ := parseSeconds(headerValue(h, "X-Ratelimit-Reset"))
	if d <= 366*24*time.Hour {
		return d
	}
	return serverTimeUntil(h, time.Unix(0, 0).Add(d))
}

// nameOf finds which named limit the unnamed X- headers repeat, if any. They
// show a quota in place of the rate whenever the quota has less left.
func (ls *Limits) nameOf(l Limit) string {
	for _, named := range ls.All {
		if named.Max == l.Max && named.Remaining == l.Remaining {
			return named.Name
		}
	}
	return ""
}

// add records l, or fills the gaps in an earlier limit of the same name.
func (ls *Limits) add(l Limit) {
	if l.Max == Unknown && l.Remaining == Unknown {
		return
	}
	i := slices.IndexFunc(ls.All, func(known Limit) bool { return known.Name == l.Name })
	if i < 0 {
		ls.All = append(ls.All, l)
		return
	}
	known := &ls.All[i]
	if known.Max == Unknown {
		known.Max = l.Max
	}
	if known.Remaining == Unknown {
		known.Remaining = l.Remaining
	}
	known.Reset = cmp.Or(known.Reset, l.Reset)
}
