package planlimit

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/usagepage"
	"github.com/planlimit/planlimit/ledger"
)

const usageDays = 30 // in the chart

// usageReport reads where c's caller stands. It makes a call of its own, so that
// the plan's limits stay out of c's decision.
func (c *call) usageReport(ctx context.Context) (*usagepage.Report, error) {
	began := time.Now()
	defer func() { c.storeTime += time.Since(began) }()

	reading := c.newCall()
	defer reading.release()
	reading.caller, reading.plan = c.caller, c.plan
	reading.start()
	if err := reading.read(ctx, c.plan.limits...); err != nil {
		return nil, err
	}
	history, err := reading.reportHistory(ctx)
	if err != nil {
		return nil, err
	}
	return &usagepage.Report{
		Account: c.caller.Account, Plan: c.plan.name, AsOf: time.Unix(0, reading.now).In(c.zone),
		MaxBatch: usagepage.Amount(reading.maxBatch()),
		Limits:   reading.reportLimits(), Overrides: reading.reportOverrides(), History: history,
	}, nil
}

func (c *call) reportLimits() []usagepage.Limit {
	periods := [...]usagepage.Period{rolling: usagepage.Rolling, daily: usagepage.Daily, monthly: usagepage.Monthly}
	limits := make([]usagepage.Limit, len(c.limits))
	for i, u := range c.usage() {
		l := c.limits[i]
		limits[i] = usagepage.Limit{
			Name: u.Limit, Period: periods[l.kind], Window: usagepage.Window(u.Window), Group: l.group, PerKey: u.PerKey,
			Max: usagepage.Amount(u.Max), MaxOverage: usagepage.Amount(u.MaxOverage),
			Used: usagepage.Amount(u.Used), Overage: usagepage.Amount(u.Overage), Remaining: usagepage.Amount(u.Remaining),
			Warning: isQuota(l) && c.warns(u.Max, u.Used-u.Overage), StartsAt: u.Start, ResetsAt: u.Reset,
		}
	}
	return limits
}

func (c *call) reportOverrides() []usagepage.Override {
	overrides := []usagepage.Override{} // never null in JSON
	report := func(name string, planMax int64) {
		o := c.caller.override(name, c.now)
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
	for _, l := range c.limits {
		report(l.name, l.max)
	}
	report(batchName, int64(c.plan.maxBatch))
	return overrides
}

// reportHistory returns the recent days of a daily quota that keeps them, or nil.
func (c *call) reportHistory(ctx context.Context) (*usagepage.History, error) {
	quota := c.chartedQuota()
	if quota == nil {
		return nil, nil
	}
	days := c.keptDays(quota)
	history := &usagepage.History{Limit: quota.Name, PerKey: quota.PerKey, Days: make([]usagepage.Day, len(days))}
	for i, day := range days {
		history.Days[i].Date.Time = time.Unix(day.start, 0).In(c.zone)
	}

	ctx, cancel := context.WithTimeout(ctx, c.storeTimeout)
	defer cancel()
	query := StatementQuery{Account: c.caller.Account, Limit: quota.Name, EndsAfter: time.Unix(days[0].start, 0)}
	for s, err := range c.Statements(ctx, query) {
		if err != nil {
			return nil, err
		}
		// A period from before a change of zone goes to the day that it started in.
		i := slices.IndexFunc(days, func(day span) bool { return day.holds(s.Start.Unix()) })
		if i >= 0 && s.KeyDigest == c.req.KeyOf(quota) {
			history.Days[i].Used += usagepage.Amount(s.Used)
			history.Days[i].Overage += usagepage.Amount(s.Overage)
		}
	}
	return history, nil
}

// chartedQuota returns the charge of a daily quota that keeps its days, or nil.
// It prefers one that counts every route.
func (c *call) chartedQuota() (ofGroup *ledger.Charge) {
	for i, l := range c.limits {
		if charge := &c.req.Charges[i]; l.kind == daily && charge.Keep > 0 {
			if l.group == "" {
				return charge
			}
			ofGroup = cmp.Or(ofGroup, charge)
		}
	}
	return ofGroup
}

// keptDays returns today and the recent days before it, oldest first. It leaves
// out those that the store has forgotten, which would pass for idle ones.
func (c *call) keptDays(quota *ledger.Charge) (days []span) {
	now := c.req.Now
	for day := c.calendar.dayAt(now); len(days) < usageDays && now < day.end+quota.Keep; day = c.calendar.dayAt(day.start - 1) {
		days = append(days, day)
	}
	slices.Reverse(days)
	return days
}
