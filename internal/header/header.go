// Package header writes a tally as limit headers.
package header

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/ledger"
)

// The names are in net/http's canonical form, so they index a Header directly.
const (
	warning    = "X-Ratelimit-Warning"
	grants     = "X-Ratelimit-Remaining-Grants"
	ietf       = "Ratelimit"
	ietfPolicy = "Ratelimit-Policy"

	RetryAfter = "Retry-After"
	RequestID  = "X-Request-Id"
)

var (
	tightest = plan.Headers{Limit: "X-Ratelimit-Limit", Remaining: "X-Ratelimit-Remaining", Reset: "X-Ratelimit-Reset"}
	day      = plan.Headers{Limit: "X-Ratelimit-Limit-Day", Remaining: "X-Ratelimit-Remaining-Day"}
	month    = plan.Headers{Limit: "X-Ratelimit-Limit-Month", Remaining: "X-Ratelimit-Remaining-Month"}
)

// Names returns the headers of any plan and refusal. Given limits, it adds those of their
// meters, concurrency and grants.
func Names(limits []*plan.Limit) []string {
	var more []string
	if len(limits) > 0 {
		more = append(more, grants)
	}
	for _, l := range limits {
		if l.Headers != nil && !l.Shared {
			more = append(more, l.Headers.Limit, l.Headers.Remaining, l.Headers.Reset, l.Headers.Grants)
		}
	}
	slices.Sort(more)
	return append([]string{
		tightest.Limit, tightest.Remaining, tightest.Reset, day.Limit, day.Remaining, month.Limit, month.Remaining,
		warning, ietf, ietfPolicy, RetryAfter, RequestID,
	}, slices.DeleteFunc(slices.Compact(more), func(name string) bool { return name == "" })...)
}

// isLimit reports whether a header tells of limits, ours or another service's.
func isLimit(name string) bool {
	return strings.HasPrefix(name, "X-Ratelimit-") || name == ietf || strings.HasPrefix(name, "Ratelimit-")
}

// RemoveLimits deletes the headers that tell of limits.
func RemoveLimits(h http.Header) {
	for name := range h {
		if isLimit(name) {
			delete(h, name)
		}
	}
}

// Families is planlimit.Headers.
type Families uint8

// The X-RateLimit headers, and the IETF fields.
const (
	X Families = 1 << iota
	IETF
)

// Set sets the limit headers of some families, which may be none.
func (s *Scratch) Set(h http.Header, t *tally.Tally, sum *tally.Summary, families Families) {
	x, ietf := families&X != 0, families&IETF != 0
	if ietf {
		s.setIETF(h, t)
	}
	if shown := (x || ietf) && sum.Tightest.Line >= 0 || x && sum.Month.Line >= 0; !shown {
		markCounted(h, t)
	}
	if !x {
		return
	}
	if p := &sum.Tightest; p.Line >= 0 {
		s.setBalance(h, t, p, &tightest)
	}
	if p := &sum.Day; p.Line >= 0 {
		s.setBalance(h, t, p, &day)
	}
	if p := &sum.Month; p.Line >= 0 {
		s.setBalance(h, t, p, &month)
	}
	if sum.Warning {
		h[warning] = s.Value("true")
	}
	if sum.More {
		s.setMeters(h, t)
	}
}

// setBalance makes each value just before it is set, since the processor stalls on two
// insertions in a row into a small map.
func (s *Scratch) setBalance(h http.Header, t *tally.Tally, p *tally.Pick, names *plan.Headers) {
	l := t.Limits[p.Line]
	total := l.MaxText
	if p.Total != l.Max {
		total = s.Decimal(p.Total)
	}
	h[names.Limit] = s.Value(total)
	h[names.Remaining] = s.Value(s.Decimal(p.Left))
	if names.Reset != "" {
		h[names.Reset] = s.Value(s.unixText(calendar.CeilSeconds(time.Duration(t.ResetAt(p.Line)))))
	}
}

// setMeters sets the headers of each meter and of concurrency, and what is left of grants.
func (s *Scratch) setMeters(h http.Header, t *tally.Tally) {
	type meter struct {
		*plan.Headers
		hard, included tally.Pick
		credit         int64 // -1 without grants
	}
	meters := append(make([]meter, 0, 8), meter{nil, tally.NoPick, tally.NoPick, -1}) // the first is the plain cost
	for i, l := range t.Lines() {
		j := slices.IndexFunc(meters, func(m meter) bool { return m.Headers == l.Headers })
		if j < 0 {
			j, meters = len(meters), append(meters, meter{l.Headers, tally.NoPick, tally.NoPick, -1})
		}
		m := &meters[j]
		if a := t.Attachments(i); a.Grants > 0 {
			m.credit = max(m.credit, 0) + a.Credit
		}
		if included, hard := t.Balances(i); hard.Left < m.hard.Left {
			m.hard = tally.Pick{Line: i, Balance: hard}
		} else if included.Left < m.included.Left {
			m.included = tally.Pick{Line: i, Balance: included}
		}
	}
	if credit := meters[0].credit; credit >= 0 {
		h[grants] = s.Value(s.Decimal(credit))
	}
	for _, m := range meters[1:] {
		p := m.hard
		if p.Total == ledger.Unlimited {
			p = m.included
		}
		if p.Total != ledger.Unlimited {
			s.setBalance(h, t, &p, m.Headers)
		}
		if m.credit >= 0 {
			h[m.Grants] = s.Value(s.Decimal(m.credit))
		}
	}
}

// setIETF sets RateLimit-Policy for each limit that can refuse, and RateLimit for the
// same or, if any has refused, for those.
func (s *Scratch) setIETF(h http.Header, t *tally.Tally) {
	policies, refused := s.Buffer[:0], false
	for i, l := range t.Lines() {
		if _, hard := t.Balances(i); hard.Total != ledger.Unlimited {
			policies = appendParameter(appendItem(policies, l.Name), 'q', hard.Total)
			if l.Kind == plan.Concurrent {
				policies = append(policies, `;qu="concurrent-requests"`...)
			} else {
				policies = appendParameter(policies, 'w', calendar.CeilSeconds(l.Window)+t.Counts[i].End-t.Counts[i].Start)
			}
			if l.Meter != "" {
				policies = append(append(append(policies, `;qu="`...), l.Meter...), '"')
			}
			refused = refused || t.Refused(i)
		}
	}
	if len(policies) == 0 {
		return
	}
	h[ietfPolicy] = s.Value(s.Text(policies))

	states := policies[:0]
	for i, l := range t.Lines() {
		if _, hard := t.Balances(i); hard.Total != ledger.Unlimited && t.Refused(i) == refused {
			wait := max(0, calendar.CeilSeconds(time.Duration(t.ResetAt(i)-t.Time)))
			states = appendItem(states, l.Name)
			states = appendParameter(appendParameter(states, 'a', hard.Left), 'w', wait)
			states = appendParameter(appendParameter(states, 'r', hard.Left), 't', wait)
		}
	}
	h[ietf] = s.Value(s.Text(states))
	s.Buffer = states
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
