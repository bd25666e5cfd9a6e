package planlimit

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/usagepage"
	"github.com/planlimit/planlimit/ledger"
)

const usageDays = 30 // in the chart

// A reading is where a caller stands.
type reading struct {
	*Limiter
	*result
	caller *Caller
}

// usageReport reads where the caller stands.
func (l *Limiter) usageReport(ctx context.Context, caller *Caller) (*usagepage.Report, error) {
	res, err := l.read(ctx, caller, func(p *plan.Plan) ([]*plan.Limit, error) { return p.Limits, nil })
	if err != nil {
		return nil, err
	}
	c := &reading{l, res, caller}
	history, err := c.reportHistory(ctx)
	if err != nil {
		return nil, err
	}
	return &usagepage.Report{
		Account: caller.Account, Plan: res.plan.Name, AsOf: time.Unix(0, res.Time).In(l.zone),
		MaxBatch: usagepage.Amount(res.maxBatch(caller)),
		Limits:   c.reportLimits(), Overrides: c.reportOverrides(), History: history,
	}, nil
}

func (c *reading) reportLimits() (limits []usagepage.Limit) {
	periods := [...]usagepage.Period{plan.Concurrent: usagepage.Rolling, plan.Rolling: usagepage.Rolling, plan.Daily: usagepage.Daily, plan.Monthly: usagepage.Monthly}
	for i, l := range c.Lines() {
		var u Usage
		c.describe(&u, &c.Tally, i)
		included, _ := c.Balances(i)
		limits = append(limits, usagepage.Limit{
			Name: u.Limit, Period: periods[l.Kind], Window: usagepage.Window(u.Window), Group: l.Group, PerKey: u.PerKey,
			Max: usagepage.Amount(u.Max), MaxOverage: usagepage.Amount(u.MaxOverage),
			Used: usagepage.Amount(u.Used), Overage: usagepage.Amount(u.Overage), Remaining: usagepage.Amount(u.Remaining),
			Warning: l.IsQuota() && c.Warns(i, included, c.warnPercent), StartsAt: u.Start, ResetsAt: u.Reset,
		})
	}
	return limits
}

func (c *reading) reportOverrides() []usagepage.Override {
	overrides := []usagepage.Override{} // never null in JSON
	report := func(name string, planMax int64) {
		o := c.caller.override(name, c.Time)
		if o == nil {
			return
		}
		shown := usagepage.Override{Limit: name, Max: usagepage.Amount(o.Max), PlanMax: usagepage.Amount(planMax)}
		// RFC 3339 stops at the year 9999, and a later end is as good as none.
		if until := o.Until.In(c.zone); until.Year() <= 9999 {
			shown.Until = until
		}
		overrides = append(overrides, shown)
	}
	for _, l := range c.Lines() {
		report(l.Name, l.Max)
	}
	report(plan.BatchName, int64(c.plan.MaxBatch))
	return overrides
}

// reportHistory returns the recent days of a daily quota that keeps them, or nil.
func (c *reading) reportHistory(ctx context.Context) (*usagepage.History, error) {
	quota := c.chartedQuota()
	if quota == nil {
		return nil, nil
	}
	days := c.keptDays(quota)
	history := &usagepage.History{Limit: quota.Name, PerKey: quota.PerKey, Days: make([]usagepage.Day, len(days))}
	for i, day := range days {
		history.Days[i].Date.Time = time.Unix(day.Start, 0).In(c.zone)
	}

	ctx, cancel := c.store.WithTimeout(ctx)
	defer cancel()
	query := StatementQuery{Account: c.caller.Account, Limit: quota.Name, EndsAfter: time.Unix(days[0].Start, 0)}
	for s, err := range c.Statements(ctx, query) {
		if err != nil {
			return nil, err
		}
		// A period from before a change of zone goes to the day that it started in.
		i := slices.IndexFunc(days, func(day calendar.Span) bool { return day.Contains(s.Start.Unix()) })
		if i >= 0 && s.KeyDigest == c.KeyOf(quota) {
			history.Days[i].Used += usagepage.Amount(s.Used)
			history.Days[i].Overage += usagepage.Amount(s.Overage)
		}
	}
	return history, nil
}

// chartedQuota returns the charge of a daily quota that keeps its days, or nil.
// It prefers one that counts every route.
func (c *reading) chartedQuota() (ofGroup *ledger.Charge) {
	for i, l := range c.Lines() {
		if charge := &c.Charges[i]; l.Kind == plan.Daily && charge.Keep > 0 {
			if l.Group == "" {
				return charge
			}
			ofGroup = cmp.Or(ofGroup, charge)
		}
	}
	return ofGroup
}

// keptDays returns today and the recent days before it, oldest first. It leaves
// out those that the store has forgotten, which would pass for idle ones.
func (c *reading) keptDays(quota *ledger.Charge) (days []calendar.Span) {
	now := c.Now
	for day := c.store.Calendar.At(now).Day; len(days) < usageDays && now < day.End+quota.Keep; day = c.store.Calendar.At(day.Start - 1).Day {
		days = append(days, day)
	}
	slices.Reverse(days)
	return days
}
