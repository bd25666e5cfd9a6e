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
	limit          = "X-Ratelimit-Limit"
	remaining      = "X-Ratelimit-Remaining"
	reset          = "X-Ratelimit-Reset"
	limitDay       = "X-Ratelimit-Limit-Day"
	remainingDay   = "X-Ratelimit-Remaining-Day"
	limitMonth     = "X-Ratelimit-Limit-Month"
	remainingMonth = "X-Ratelimit-Remaining-Month"
	warning        = "X-Ratelimit-Warning"
	ietf           = "Ratelimit"
	ietfPolicy     = "Ratelimit-Policy"

	Grants     = "X-Ratelimit-Remaining-Grants"
	RetryAfter = "Retry-After"
	RequestID  = "X-Request-Id"

	// counted has no value, so it is never sent.
	counted = "Planlimit-Counted"
)

// Names returns the headers that a plan of calls and plain cost can give.
func Names() []string {
	return []string{limit, remaining, reset, limitDay, remainingDay, limitMonth, remainingMonth, warning, ietf, ietfPolicy, RetryAfter, RequestID}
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
	if sum.Tightest.Line >= 0 {
		s.setBalance(h, t, sum.Tightest, limit, remaining)
		s.setReset(h, t, sum.Tightest, reset)
	}
	if sum.Day.Line >= 0 {
		s.setBalance(h, t, sum.Day, limitDay, remainingDay)
	}
	if sum.Month.Line >= 0 {
		s.setBalance(h, t, sum.Month, limitMonth, remainingMonth)
	}
	if sum.Warning {
		h[warning] = s.Value("true")
	}
	if sum.More {
		s.setMeters(h, t)
	}
}

func (s *Scratch) setBalance(h http.Header, t *tally.Tally, p tally.Pick, totalName, leftName string) {
	v, l := s.values(2), t.Limits[p.Line]
	if v[0] = l.MaxText; p.Total != l.Max {
		v[0] = s.Decimal(p.Total)
	}
	h[totalName] = v[0:1:1]
	v[1] = s.Decimal(p.Left)
	h[leftName] = v[1:2:2]
}

func (s *Scratch) setReset(h http.Header, t *tally.Tally, p tally.Pick, name string) {
	h[name] = s.Value(s.unixText(calendar.CeilSeconds(time.Duration(t.ResetAt(p.Line)))))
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
		if included, hard := t.Balances(i); t.Tighter(tally.Pick{Line: i, Balance: hard}, m.hard) {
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
			if s.setBalance(h, t, p, m.Limit, m.Remaining); t.Limits[p.Line].Kind != plan.Concurrent {
				s.setReset(h, t, p, m.Reset)
			}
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
