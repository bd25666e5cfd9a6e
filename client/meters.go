package client

import (
	"net/http"
	"slices"
	"strings"
)

// Concurrent is the [Limit.Meter] of a limit on requests at once.
const Concurrent = "concurrent"

// addMeters reads the headers of meters, such as X-RateLimit-Remaining-Input-Tokens,
// and of grants.
func (ls *Limits) addMeters(h http.Header) {
	for _, suffix := range meterSuffixes(h) {
		l := xLimit(h, suffix)
		meter, isGrants := strings.CutPrefix(suffix+"-", "-grants-")
		switch {
		case !isGrants || l.Max != Unknown: // Grants have no Limit header, but a meter of that name has.
			l.Meter = meterName(suffix[1:])
			l.Name = ls.nameOf(l)
			ls.add(l)
		case l.Remaining != Unknown:
			if ls.Grants == nil {
				ls.Grants = map[string]int64{}
			}
			ls.Grants[meterName(strings.TrimSuffix(meter, "-"))] = l.Remaining
		}
	}
}

// meterSuffixes returns what follows X-RateLimit-Remaining in the names of headers, in
// lower case and in order. It leaves out the periods that APIs put there.
func meterSuffixes(h http.Header) (suffixes []string) {
	const prefix = "X-Ratelimit-Remaining-"
	for name := range h {
		if len(name) <= len(prefix) || !strings.EqualFold(name[:len(prefix)], prefix) || label(name) == "" {
			continue
		}
		switch meter := strings.ToLower(name[len(prefix):]); meter {
		case "second", "minute", "hour", nameDay, nameMonth, "year":
		default:
			suffixes = append(suffixes, "-"+meter)
		}
	}
	slices.Sort(suffixes)
	return suffixes[:min(len(suffixes), maxPolicies)]
}

// repeatsMeter reports whether the three main headers have a meter's figures, as when
// that meter has refused.
func repeatsMeter(h http.Header) bool {
	return slices.ContainsFunc(meterSuffixes(h), func(suffix string) bool { return xLimit(h, suffix) == xLimit(h, "") })
}

// meterOfUnit returns the [Limit.Meter] for the qu parameter of an IETF policy.
func meterOfUnit(unit string) string {
	switch {
	case unit == "", unit == "request", unit == "requests":
		return ""
	case unit == "concurrent-requests":
		return Concurrent
	case label(unit) == "":
		return "unknown"
	}
	return meterName(unit)
}

var underscores = strings.NewReplacer("-", "_", ".", "_")

// meterName spells a meter one way, since a header's name has lost its own spelling.
func meterName(s string) string { return underscores.Replace(strings.ToLower(s)) }
