package planlimit

import (
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// Unlimited is the amount of a limit that counts but never refuses.
const Unlimited = ledger.Unlimited

// Plans is a plan table, by the names that [Caller.Plan] uses.
type Plans map[string]Plan

// A Plan is what an account has bought. A request is charged to all of its
// limits or to none.
type Plan struct {
	Limits []Limit

	// MaxBatch is the most records in one request to a [Batch] route. Zero means
	// 10,000.
	MaxBatch int
}

// DefaultPlans returns a new copy of this table, with days kept for 35 days:
//
//	plan        a second,  a day    a month            a batch  bulk calls a
//	            per key                                         second, per key
//	free        20         500      1,000              100      1
//	growth      100        counted  100,000 + overage  1,000    10
//	enterprise  1,000      counted  counted            10,000   100
//
// The last column applies to routes of the group "bulk".
func DefaultPlans() Plans {
	plan := func(second, day int64, month Limit, batch int, bulk int64) Plan {
		return Plan{MaxBatch: batch, Limits: []Limit{
			PerSecond(second).PerKey(),
			PerDay(day).Keep(35 * oneDay),
			month,
			PerSecond(bulk).PerKey().On("bulk"),
		}}
	}
	return Plans{
		"free":       plan(20, 500, PerMonth(1_000), 100, 1),
		"growth":     plan(100, Unlimited, PerMonth(100_000).WithOverage(), 1_000, 10),
		"enterprise": plan(1_000, Unlimited, PerMonth(Unlimited), 10_000, 100),
	}
}

// A Limit is a rolling limit or a calendar quota. Its methods return a changed
// copy.
//
// Usage belongs to the account and the limit's name, not to the plan or the
// amount, so it carries over when either changes. Unless [Limit.Named], a limit
// is called "second", "minute", "hour", "day" or "month", or after its window
// ("15m"), with its group in front ("bulk-second").
type Limit struct {
	kind       limitKind
	name       string
	group      string
	max        int64
	maxOverage int64
	window     time.Duration
	keep       time.Duration
	perKey     bool
	countsCost bool
}

type limitKind uint8

const (
	rolling limitKind = iota + 1
	daily
	monthly
)

const oneDay = 24 * time.Hour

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
	return Limit{kind: rolling, max: n, window: window}
}

// PerDay is a quota for each calendar day. Closed days are not kept unless
// [Limit.Keep] asks for it.
func PerDay(n int64) Limit { return Limit{kind: daily, max: n, countsCost: true} }

// PerMonth is a quota for each calendar month, or for each month from
// [Caller.BillingAnchor]. Closed months are kept for 400 days.
func PerMonth(n int64) Limit {
	return Limit{kind: monthly, max: n, countsCost: true, keep: 400 * oneDay}
}

// PerKey counts each [Caller.Key] of an account separately.
func (l Limit) PerKey() Limit {
	l.perKey = true
	return l
}

// On applies the limit only to routes of the [Group] with that name.
func (l Limit) On(group string) Limit {
	l.group = group
	return l
}

// Named sets the name that usage is stored under, and that overrides and
// statements use: up to 64 letters, digits, dots, dashes and underscores.
func (l Limit) Named(name string) Limit {
	l.name = name
	return l
}

// WithOverage serves requests past a quota and records them as overage. On a
// quota of 0 that is pay as you go.
func (l Limit) WithOverage() Limit { return l.WithOverageCap(Unlimited) }

// WithOverageCap is like [Limit.WithOverage], but refuses once a period's
// overage would exceed n.
func (l Limit) WithOverageCap(n int64) Limit {
	l.maxOverage = n
	return l
}

// CountCost makes a rolling limit count each request's [Cost], as quotas do,
// instead of calls.
func (l Limit) CountCost() Limit {
	l.countsCost = true
	return l
}

// Keep sets how long a quota's closed periods stay in [Limiter.Statements].
func (l Limit) Keep(d time.Duration) Limit {
	l.keep = d
	return l
}
