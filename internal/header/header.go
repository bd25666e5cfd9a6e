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
	ietf       = "Ratelimit"
	ietfPolicy = "Ratelimit-Policy"

	Grants     = "X-Ratelimit-Remaining-Grants"
	RetryAfter = "Retry-After"
	RequestID  = "X-Request-Id"

	// counted has no value, so it is never sent.
	counted = "Planlimit-Counted"
)

var (
	tightest = plan.Headers{Limit: "X-Ratelimit-Limit", Remaining: "X-Ratelimit-Remaining", Reset: "X-Ratelimit-Reset"}
	day      = plan.Headers{Limit: "X-Ratelimit-Limit-Day", Remaining: "X-Ratelimit-Remaining-Day"}
	month    = plan.Headers{Limit: "X-Ratelimit-Limit-Month", Remaining: "X-Ratelimit-Remaining-Month"}
)

// Names returns the headers that a plan of calls and plain cost can give.
func Names() []string {
	return []string{
		tightest.Limit, tightest.Remaining, tightest.Reset, day.Limit, day.Remaining, month.Limit, month.Remaining,
		warning, ietf, ietfPolicy, RetryAfter, RequestID,
	}
}

// IsLimit reports whether a header tells of limits, ours or another service's.
func IsLimit(name string) bool {
	return strings.HasPrefix(name, "X-Ratelimit-") || name == ietf || strings.HasPrefix(name, "Ratelimit-")
}

// RemoveLimits deletes the headers that tell of limits.
func RemoveLimits(h http.Header) {
	for name := range h {
		if IsLimit(name) {
			delete(h, name)
		}
	}
}

// MarkCounted leaves a trace in a response without limit headers, if its request is
// in a statement.
func MarkCounted(h http.Header, t *tally.Tally) {
	for i := range t.Charges {
		if t.Charges[i].Keep > 0 {
			h[counted] = nil
		}
	}
}

// Counted reports whether a limiter has counted the request with these response headers.
func Counted(h http.Header) bool {
	for name := range h {
		if name == counted || IsLimit(name) {
			return true
		}
	}
	return false
}

// SetX sets the X-RateLimit headers. It makes each value just before it is set,
// since the processor stalls on two insertions in a row into a small map.
func (s *Scratch) SetX(h http.Header, t *tally.Tally, sum *tally.Summary) {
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
		h[Grants] = s.Value(s.Decimal(credit))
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

// SetIETF sets RateLimit-Policy for each limit that can refuse, and RateLimit for the
// same or, if any has refused, for those.
func (s *Scratch) SetIETF(h http.Header, t *tally.Tally) {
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
