package tally

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

// AddLines adds a line for each of the limits that applies to ask, as it stands today
// for a caller with nothing of its own.
func (t *Tally) AddLines(limits []*plan.Limit, ask *plan.Ask, today *calendar.Today) {
	ttl := cmp.Or(ask.HoldFor, HoldTTL)
	t.Grow(len(limits) + len(ask.Amounts))
	for _, l := range limits {
		amount, held, applies := ask.Of(l)
		if !applies {
			continue
		}
		if c := t.addLimit(l, today, ttl); held {
			t.AddHold(l, "", amount, ttl)
		} else if c.Amount = amount; l.Meter != "" {
			t.AddHold(l, "", 0, ttl) // to see those of other requests
		}
	}
}

// addLimit adds a charge of nothing to l itself.
func (t *Tally) addLimit(l *plan.Limit, today *calendar.Today, ttl time.Duration) *ledger.Charge {
	c := t.Add(l, &l.Charge)
	switch l.Kind {
	case plan.Concurrent:
		c.Window = ttl
	case plan.Daily:
		c.Start, c.End = today.Day.Start, today.Day.End
	case plan.Monthly:
		c.Start, c.End = today.Month.Start, today.Month.End
	}
	return c
}

// Attach adds a grant to line i, after those that it has.
func (t *Tally) Attach(i int, id string, amount int64) {
	end, l := t.End(i), t.Limits[i]
	t.Charges = slices.Insert(t.Charges, end, ledger.Charge{Kind: ledger.Grant, Name: l.Name, Label: id, Max: amount})
	t.Limits, t.Counts, t.template = slices.Insert(t.Limits, end, l), append(t.Counts, ledger.Count{}), nil
}

// Impossible returns the first line that no wait could make fit, or -1. It passes over
// limits that the caller has grants for.
func (t *Tally) Impossible(hasGrants func(*plan.Limit) bool) int {
	for i := 0; i < len(t.Charges); i = t.End(i) {
		c, l := &t.Charges[i], t.Limits[i]
		want := c.Amount
		if l.Meter != "" {
			want += t.Charges[i+1].Amount
		}
		if exceeds(c, max(want, 1)) && !hasGrants(l) {
			return i
		}
	}
	return -1
}

// exceeds reports whether want is more than c's limit admits in a whole period or
// window, without grants.
func exceeds(c *ledger.Charge, want int64) bool { return want > c.Max && want-c.Max > c.MaxOverage }

// A Template is the lines of one plan and route for one day. It is immutable.
type Template struct {
	lines Tally
	plan  *plan.Plan
	day   calendar.Span

	PerKey bool // some line is
	ready  bool // the lines are all that a plain caller needs, and none is impossible
}

// Templates keeps those of one route. Plans past its size share places.
type Templates [64]atomic.Pointer[Template]

// Get returns the template of p at the Unix second now, and makes it if need be. ask is
// always the same.
func (ts *Templates) Get(p *plan.Plan, ask *plan.Ask, cal *calendar.Calendar, now int64) *Template {
	place := &ts[uint(p.Index)%uint(len(ts))]
	if known := place.Load(); known != nil && known.plan == p && known.day.Contains(now) {
		return known
	}
	today := cal.Today(now)
	tp := &Template{plan: p, day: today.Day}
	tp.lines.AddLines(p.Limits, ask, today)
	tp.PerKey = slices.ContainsFunc(tp.lines.Limits, func(l *plan.Limit) bool { return l.PerKey })
	tp.ready = p.Shared == nil && ask.HoldFor == 0 && !slices.ContainsFunc(tp.lines.Limits, func(l *plan.Limit) bool { return l.Label != "" }) &&
		tp.lines.Impossible(func(*plan.Limit) bool { return false }) < 0
	place.Store(tp)
	return tp
}

// Load gives t the lines of a template. It reports whether they are ready for a plain
// caller; if not, they are to be made the caller's own, in every figure that a caller
// can change. A tally keeps its lines for the next request, since copying them takes a
// tenth of a request's time.
func (t *Tally) Load(tp *Template, plain bool) (ready bool) {
	if t.template != tp {
		t.Clear()
		t.Append(&tp.lines)
		t.template, t.personal = tp, false
	}
	ready = plain && tp.ready && !t.personal
	t.personal = !plain
	return ready
}

// Grow makes space for n more charges.
func (t *Tally) Grow(n int) {
	t.Charges, t.Counts, t.Limits = slices.Grow(t.Charges, n), slices.Grow(t.Counts, n), slices.Grow(t.Limits, n)
}

// Clear removes t's lines, and keeps their memory.
func (t *Tally) Clear() {
	t.Charges, t.Counts, t.Limits, t.template = t.Charges[:0], t.Counts[:0], t.Limits[:0], nil
}

// Append adds the lines of other, with their counts.
func (t *Tally) Append(other *Tally) {
	t.Charges, t.Counts = append(t.Charges, other.Charges...), append(t.Counts, other.Counts...)
	t.Limits, t.template = append(t.Limits, other.Limits...), nil
}

// Clone returns a copy of t's lines and counts, for the same account.
func (t *Tally) Clone() (clone Tally) {
	clone.ResetFor(t, t.Time)
	clone.Append(t)
	return clone
}
