package planlimit

import (
	"time"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

// Unlimited is the amount of a limit that counts but never refuses.
const Unlimited = ledger.Unlimited

// Plans is a plan table, by the names that [Caller.Plan] uses. It goes through
// encoding/json both ways; see [ParsePlans].
type Plans map[string]Plan

// A Plan is what an account has bought. A request is charged to all of its
// limits or to none.
type Plan struct {
	Limits []Limit `json:"limits"`

	// MaxBatch is the most records in one request to a [Batch] route. Zero means
	// 10,000.
	MaxBatch int `json:"max_batch,omitzero"`
}

// DefaultPlans returns a new copy of this table, with days kept for 100 days:
//
//	plan        a second,  a day    a month            a batch  bulk calls a
//	            per key                                         second, per key
//	free        20         500      1,000              100      1
//	growth      100        counted  100,000 + overage  1,000    10
//	enterprise  1,000      counted  counted            10,000   100
//
// The last column applies to routes of the group "bulk".
func DefaultPlans() Plans {
	tier := func(second, day int64, month Limit, batch int, bulk int64) Plan {
		return Plan{MaxBatch: batch, Limits: []Limit{
			PerSecond(second).PerKey(),
			PerDay(day).Keep(100 * plan.Day),
			month,
			PerSecond(bulk).PerKey().On("bulk"),
		}}
	}
	return Plans{
		"free":       tier(20, 500, PerMonth(1_000), 100, 1),
		"growth":     tier(100, Unlimited, PerMonth(100_000).WithOverage(), 1_000, 10),
		"enterprise": tier(1_000, Unlimited, PerMonth(Unlimited), 10_000, 100),
	}
}

// ParsePlans reads a plan table from JSON, and checks it as [New] does:
//
//	{"growth": {"max_batch": 1000, "limits": [
//	  {"max": 100, "per": "second", "per_key": true},
//	  {"max": "unlimited", "per": "day", "keep": "35d"},
//	  {"max": 100000, "per": "month", "overage": true}]}}
//
// "per" may also be "minute", "hour", "concurrent" or a window such as "15m", and
// "overage" a cap. The other fields are name, group, meter, label, shared, count_cost,
// unit and decimals. An error names the plan, the limit and the field.
func ParsePlans(data []byte) (Plans, error) {
	var plans Plans
	if err := plans.UnmarshalJSON(data); err != nil {
		return nil, err
	}
	if _, err := plans.compile(); err != nil {
		return nil, err
	}
	return plans, nil
}

// UnmarshalJSON is [ParsePlans] without the check that the plans make sense together.
// It replaces the whole table.
func (ps *Plans) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	sources, err := plan.ParseSources(data)
	if err != nil {
		return err
	}
	*ps = Plans{}
	for name, source := range sources {
		p := Plan{MaxBatch: source.MaxBatch}
		for _, spec := range source.Limits {
			p.Limits = append(p.Limits, Limit{spec})
		}
		(*ps)[name] = p
	}
	return nil
}

func (ps Plans) compile() (*plan.Table, error) {
	sources := map[string]plan.Source{}
	for name, p := range ps {
		source := plan.Source{MaxBatch: p.MaxBatch}
		for _, l := range p.Limits {
			source.Limits = append(source.Limits, l.spec)
		}
		sources[name] = source
	}
	return plan.NewTable(sources)
}

// A Limit is a rolling limit, a calendar quota or a concurrency limit. Its methods
// return a changed copy.
//
// Usage belongs to the account and the limit's name, not to the plan or the amount, so
// it carries over when either changes. Unless [Limit.Named], a limit is called by its
// group, label, meter and period, joined by dashes: "month", "15m", "bulk-second",
// "project-tokens-day", "concurrent".
type Limit struct{ spec plan.Spec }

// MarshalJSON writes l as [ParsePlans] reads it.
func (l Limit) MarshalJSON() ([]byte, error) { return l.spec.MarshalJSON() }

// UnmarshalJSON is the inverse of [Limit.MarshalJSON].
func (l *Limit) UnmarshalJSON(data []byte) error { return l.spec.UnmarshalJSON(data) }

// PerSecond is [PerWindow] of one second.
func PerSecond(n int64) Limit { return PerWindow(n, time.Second) }

// PerMinute is [PerWindow] of one minute.
func PerMinute(n int64) Limit { return PerWindow(n, time.Minute) }

// PerHour is [PerWindow] of one hour.
func PerHour(n int64) Limit { return PerWindow(n, time.Hour) }

// PerWindow is an exact rolling limit: no interval shorter than window ever
// holds more than n admitted calls. A call stops counting one window after it
// was made or, in a busy window, up to a thousandth of the window later.
func PerWindow(n int64, window time.Duration) Limit {
	return Limit{plan.Spec{Kind: plan.Rolling, Max: n, Window: window}}
}

// PerDay is a quota for each calendar day. Closed days are not kept unless
// [Limit.Keep] asks for it.
func PerDay(n int64) Limit { return Limit{plan.Spec{Kind: plan.Daily, Max: n, CountsCost: true}} }

// PerMonth is a quota for each calendar month, or for each month from
// [Caller.BillingAnchor]. Closed months are kept for 400 days.
func PerMonth(n int64) Limit {
	return Limit{plan.Spec{Kind: plan.Monthly, Max: n, CountsCost: true, Keep: plan.KeepMonth}}
}

// Concurrent limits how many requests run at once. A request has its slot until it is
// settled or ends, however it ends. The slots of a process that dies are free within
// 30 seconds.
func Concurrent(n int64) Limit { return Limit{plan.Spec{Kind: plan.Concurrent, Max: n}} }

// Of makes the limit count a meter, such as "input_tokens", instead of calls or cost.
// Requests name meters with [Use] and [Reserve].
func (l Limit) Of(meter string) Limit {
	l.spec.Meter, l.spec.CountsCost = meter, l.spec.CountsCost || meter != ""
	return l
}

// Unit says how the usage page writes the limit's amounts, and those of all limits on
// its meter. With Unit("USD", 6), 50,000,000 reads as 50.00 USD.
func (l Limit) Unit(name string, decimals int) Limit {
	l.spec.Unit, l.spec.Decimals = name, decimals
	return l
}

// Per counts each value of a label separately, such as each "project". Values come from
// [Caller.Labels] and [Label], and a request without one counts under the empty value.
// With an amount of [Unlimited] it is a breakdown for statements.
func (l Limit) Per(label string) Limit {
	l.spec.Label = label
	return l
}

// Shared makes a rolling or concurrency limit count all accounts together, to protect
// a back end. Only requests that their own limits admit take from it, in a second trip
// to the store. Its refusal costs the account nothing, and its figures are in no header.
// If another limit has the same default name, this one gets "shared-" in front.
func (l Limit) Shared() Limit {
	l.spec.Shared = true
	return l
}

// PerKey counts each [Caller.Key] of an account separately.
func (l Limit) PerKey() Limit {
	l.spec.PerKey = true
	return l
}

// On applies the limit only to routes of the [Group] with that name.
func (l Limit) On(group string) Limit {
	l.spec.Group = group
	return l
}

// Named sets the name that usage is stored under, and that overrides and
// statements use: up to 64 letters, digits, dots, dashes and underscores.
func (l Limit) Named(name string) Limit {
	l.spec.Name = name
	return l
}

// WithOverage serves requests past a quota and records them as overage. On a
// quota of 0 that is pay as you go.
func (l Limit) WithOverage() Limit { return l.WithOverageCap(Unlimited) }

// WithOverageCap is like [Limit.WithOverage], but refuses once a period's
// overage would exceed n. Not even settling takes it past n.
func (l Limit) WithOverageCap(n int64) Limit {
	l.spec.MaxOverage = n
	return l
}

// CountCost makes a rolling limit count each request's [Cost], as quotas do,
// instead of calls.
func (l Limit) CountCost() Limit {
	l.spec.CountsCost = true
	return l
}

// Keep sets how long a quota's closed periods stay in [Limiter.Statements].
func (l Limit) Keep(d time.Duration) Limit {
	l.spec.Keep = d
	return l
}
