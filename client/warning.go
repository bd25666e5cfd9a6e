package client

import "slices"

// A Warning says that a limit is running out. It holds neither the key nor the
// URL, which may contain one, so it is safe to log.
type Warning struct {
	Host string // the request's host, with its port if it had one
	// KeyIndex is the key's position among those given to [WithKeys], or -1.
	KeyIndex int
	// Quota is set when the server sent X-RateLimit-Warning, which planlimit
	// does from 80% of a daily or monthly quota.
	Quota bool
	// Low lists the limits with less than 20% left, those of meters too.
	Low []Limit
}

func warningFor(limits Limits) (Warning, bool) {
	w := Warning{Quota: limits.Warning}
	for _, l := range slices.Concat(limits.All, limits.Meters) {
		// Remaining*5 < Max, arranged so that it cannot overflow.
		if l.Meter != Concurrent && l.Max > 0 && l.Remaining != Unknown && l.Remaining <= (l.Max-1)/5 {
			w.Low = append(w.Low, l)
		}
	}
	return w, w.Quota || len(w.Low) > 0
}
