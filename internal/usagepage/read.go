package usagepage

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/ledger"
)

const (
	historyDays     = 30
	breakdownValues = 20

	// Listing periods takes longer than a decision may, if an account has many values of a label.
	listTimeout = 5 * time.Second
)

// A Source is what a report is read from.
type Source struct {
	*tally.Tally // the counts of every limit of Plan
	Plan         *plan.Plan
	MaxBatch     int
	WarnPercent  int64

	Overrides map[string]Term // those in force, by limit
	Grants    []Term          // all of the caller's, in force or not

	Store   *tally.Store
	Periods func(context.Context, ledger.Query) iter.Seq2[ledger.Period, error]
}

// A Term is an override or a grant. Only a grant has an ID.
type Term struct {
	ID, Limit   string
	Amount      int64
	From, Until time.Time
}

// Read returns the report. It goes to the store for a history and for each breakdown.
func (s *Source) Read(ctx context.Context) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, max(s.Store.Timeout, listTimeout))
	defer cancel()
	r := &Report{
		Account: s.Account, Plan: s.Plan.Name, AsOf: s.local(0, s.Time), MaxBatch: Amount(s.MaxBatch),
		Limits: []Limit{}, Overrides: []Override{}, // never null in JSON
	}
	var err error
	for i, l := range s.Lines() {
		limit := s.limit(i)
		if s.brokenDown(i) {
			if limit.Breakdown, err = s.breakdown(ctx, i); err != nil {
				return nil, tally.Error(err)
			}
		}
		r.Limits, r.Grants = append(r.Limits, limit), append(r.Grants, s.grants(i)...)
		r.Overrides = s.appendOverride(r.Overrides, l.Name, l.Max)
	}
	r.Overrides = s.appendOverride(r.Overrides, plan.BatchName, int64(s.Plan.MaxBatch))
	if line := s.chartedLine(); line >= 0 {
		r.History, err = s.history(ctx, line)
	}
	return r, tally.Error(err)
}

func (s *Source) local(seconds, nanoseconds int64) time.Time {
	return time.Unix(seconds, nanoseconds).In(s.Store.Calendar.Zone)
}

// end returns when t ends. RFC 3339 stops at the year 9999, and a later end is as good as none.
func (s *Source) end(t Term) time.Time {
	if until := t.Until.In(s.Store.Calendar.Zone); !until.IsZero() && until.Year() <= 9999 {
		return until
	}
	return time.Time{}
}

var periods = [...]Period{plan.Concurrent: Concurrent, plan.Rolling: Rolling, plan.Daily: Daily, plan.Monthly: Monthly}

// limit returns the figures of line i.
func (s *Source) limit(i int) Limit {
	l, c, n, attached := s.Limits[i], &s.Charges[i], &s.Counts[i], s.Attachments(i)
	included, _ := s.Balances(i)
	unnamed := l.Spec
	unnamed.Name = ""
	limit := Limit{
		Name: l.Name, Period: periods[l.Kind], Window: Window(l.Window), Group: l.Group, PerKey: l.PerKey,
		Meter: l.Meter, Unit: Unit{l.Unit, l.Decimals}, Label: Label{l.Label, c.Label},
		Max: Amount(c.Max), MaxOverage: Amount(c.MaxOverage), Used: Amount(n.Used), Overage: Amount(n.Overage),
		Granted: Amount(n.Granted), GrantsLeft: Amount(attached.Credit), Held: Amount(attached.Held), Remaining: Amount(included.Left),
		countsCost: l.CountsCost, named: l.Name != plan.Compile(unnamed).Name,
	}
	switch {
	case l.IsQuota():
		limit.StartsAt, limit.ResetsAt = s.local(n.Start, 0), s.local(n.End, 0)
		limit.Warning = s.Warns(i, included, s.WarnPercent)
		limit.hasGrants = slices.ContainsFunc(s.Grants, func(g Term) bool { return g.Limit == l.Name })
		limit.reopens = s.reopens(i)
	case l.Kind == plan.Rolling:
		limit.ResetsAt = s.local(0, s.Time+int64(n.Reset))
	}
	return limit
}

// reopens returns when quota i would next have something left if it were used up now:
// at its reset, the end of an override that lowers it, or the start of a grant. It is
// zero if waiting would not help.
func (s *Source) reopens(i int) (first time.Time) {
	l, c, n := s.Limits[i], &s.Charges[i], &s.Counts[i]
	consider := func(t time.Time) {
		if t.After(s.local(0, s.Time)) && (first.IsZero() || t.Before(first)) {
			first = t.In(s.Store.Calendar.Zone)
		}
	}
	if c.Max > 0 || c.MaxOverage > 0 {
		consider(time.Unix(n.End, 0))
	}
	if until := s.end(s.Overrides[l.Name]); !until.IsZero() && l.Max > 0 {
		if l.Max <= n.Included() && until.Unix() < n.End { // the plan's own amount is used up too
			until = time.Unix(n.End, 0)
		}
		consider(until)
	}
	for _, g := range s.Grants {
		if g.Limit == l.Name && g.Amount > 0 {
			consider(g.From)
		}
	}
	return first
}

// grants returns those in force on line i, in the order in which they are spent.
func (s *Source) grants(i int) (grants []Grant) {
	for j := i + 1; j < s.End(i); j++ {
		if c := &s.Charges[j]; c.Kind == ledger.Grant {
			given := s.Grants[slices.IndexFunc(s.Grants, func(g Term) bool { return g.ID == c.Label })]
			used := s.Counts[j].Used
			grants = append(grants, Grant{c.Name, Amount(c.Max), Amount(used), Amount(max(0, c.Max-used)), s.end(given)})
		}
	}
	return grants
}

func (s *Source) appendOverride(overrides []Override, name string, planMax int64) []Override {
	if o, ok := s.Overrides[name]; ok {
		return append(overrides, Override{name, Amount(o.Amount), Amount(planMax), s.end(o)})
	}
	return overrides
}

// brokenDown reports whether the caller sees every value of line i's label. One that has
// a value of its own sees that alone, since the others may be other people's.
func (s *Source) brokenDown(i int) bool {
	l, c := s.Limits[i], &s.Charges[i]
	return l.IsQuota() && l.Label != "" && c.Label == "" && l.Max == ledger.Unlimited && c.Max == ledger.Unlimited
}

// eachPeriod calls f for the periods of line i that the caller may see, and that end after the given time.
func (s *Source) eachPeriod(ctx context.Context, i int, after int64, f func(ledger.Period)) error {
	c := &s.Charges[i]
	query := ledger.Query{Limiter: s.Limiter, Account: s.Account, Name: c.Name, After: after, Through: math.MaxInt64, Now: s.Now}
	for p, err := range s.Periods(ctx, query) {
		if err != nil {
			return err
		}
		if p.Key == s.KeyOf(c) && (p.Label == c.Label || s.brokenDown(i)) {
			f(p)
		}
	}
	return nil
}

func (s *Source) breakdown(ctx context.Context, i int) (*Breakdown, error) {
	b := &Breakdown{Values: []Share{}}
	err := s.eachPeriod(ctx, i, s.Now, func(p ledger.Period) {
		if p.Used > 0 && p.Start <= s.Now {
			b.Values, b.Used = append(b.Values, Share{p.Label, Amount(p.Used)}), b.Used.plus(Amount(p.Used))
		}
	})
	slices.SortFunc(b.Values, func(x, y Share) int { return cmp.Or(cmp.Compare(y.Used, x.Used), cmp.Compare(x.Value, y.Value)) })
	b.More = max(0, len(b.Values)-breakdownValues)
	b.Values = b.Values[:len(b.Values)-b.More]
	return b, err
}

// chartedLine returns a daily quota that keeps its days, or -1. It prefers one that
// counts every request.
func (s *Source) chartedLine() int {
	partial := -1
	for i, l := range s.Lines() {
		if l.Kind != plan.Daily || s.Charges[i].Keep == 0 {
			continue
		}
		if l.Group == "" && l.Label == "" {
			return i
		}
		if partial < 0 {
			partial = i
		}
	}
	return partial
}

func (s *Source) history(ctx context.Context, i int) (*History, error) {
	quota := &s.Charges[i]
	days := s.keptDays(quota)
	history := &History{Limit: quota.Name, PerKey: quota.PerKey, Days: make([]Day, len(days))}
	for i, day := range days {
		history.Days[i].Date.Time = s.local(day.Start, 0)
	}
	return history, s.eachPeriod(ctx, i, days[0].Start, func(p ledger.Period) {
		// A period from before a change of zone goes to the day that it started in.
		if i := slices.IndexFunc(days, func(day calendar.Span) bool { return day.Contains(p.Start) }); i >= 0 {
			day := &history.Days[i]
			day.Used, day.Overage = day.Used.plus(Amount(p.Used)), day.Overage.plus(Amount(p.Overage))
		}
	})
}

// keptDays returns today and the recent days before it, oldest first. It leaves
// out those that the store has forgotten, which would pass for idle ones.
func (s *Source) keptDays(quota *ledger.Charge) (days []calendar.Span) {
	dayAt := func(t int64) calendar.Span { return s.Store.Calendar.At(t).Day }
	for day := dayAt(s.Now); len(days) < historyDays && s.Now < day.End+quota.Keep; day = dayAt(day.Start - 1) {
		days = append(days, day)
	}
	slices.Reverse(days)
	return days
}
