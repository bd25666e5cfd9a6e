package planlimit

import (
	"math"
	"slices"

	"github.com/planlimit/planlimit/ledger"
)

// A sheet says where the charges of a request come from.
type sheet struct {
	groups   []string
	cost     int64
	limits   []*limit // in the order of the charges
	hopeless int      // the first limit that would refuse the whole cost even with nothing used, or -1
}

func (c *call) clearCharges() {
	c.usual, c.sheet = nil, sheet{limits: c.room.limits[:0], hopeless: -1}
	c.req.Charges, c.req.Counts = c.room.charges[:0], c.req.Counts[:0]
}

// useLimits gives c a charge to each limit of its plan that applies.
func (c *call) useLimits(groups []string, cost int64) {
	c.clearCharges()
	c.groups, c.cost = groups, cost
	for _, l := range c.plan.limits {
		if l.appliesTo(groups) {
			c.add(l, l.amount(cost))
		}
	}
}

// add adds a charge to l, as it stands for this caller at this time.
func (c *call) add(l *limit, amount int64) {
	charge := c.addCharge(l, amount)
	if o := c.caller.override(l.name, c.now); o != nil {
		charge.Max = o.Max
	}
	if l.kind != rolling {
		period := c.calendar.period(l.kind, c.req.Now, &c.caller.BillingAnchor)
		charge.Start, charge.End = period.start, period.end
	}
	if c.hopeless < 0 && ceiling(charge) < max(amount, 1) {
		c.hopeless = len(c.limits) - 1
	}
}

func (c *call) addCharge(l *limit, amount int64) *ledger.Charge {
	r := &c.req
	if l.perKey && r.Key == (ledger.Key{}) {
		r.Key = c.caller.keyDigest()
	}
	c.limits = append(c.limits, l)
	r.Charges = append(r.Charges, l.charge)
	c.makeCounts()
	charge := &r.Charges[len(r.Charges)-1]
	if charge.Amount = amount; c.caller.Anonymous {
		charge.Keep = 0
	}
	return charge
}

func (c *call) makeCounts() {
	if r, n := &c.req, len(c.limits); n <= cap(r.Counts) {
		r.Counts = r.Counts[:n]
	} else {
		r.Counts = make([]ledger.Count, n, 2*n)
	}
}

// onlyRead makes c spend nothing, and still get the counts for its headers.
func (c *call) onlyRead() {
	c.usual, c.req.Charges = nil, append(c.room.charges[:0], c.req.Charges...)
	for i := range c.req.Charges {
		c.req.Charges[i].Amount = 0
	}
}

// usualCharges are those of every request that has no cost, group, override or
// anchor of its own. Calls share them until a period ends.
type usualCharges struct {
	span
	sheet
	charges []ledger.Charge
	perKey  bool
}

func (c *call) useUsualCharges() {
	cached := &c.plan.usual
	if c.caller.Anonymous {
		cached = &c.plan.usualAnonymous
	}
	u := cached.Load()
	if u == nil || !u.holds(c.req.Now) {
		c.useLimits(nil, 1)
		cached.Store(c.asUsual())
		return
	}
	if c.usual != u {
		c.usual, c.sheet, c.req.Charges = u, u.sheet, u.charges
		c.makeCounts()
	}
	if u.perKey {
		c.req.Key = c.caller.keyDigest()
	}
}

func (c *call) asUsual() *usualCharges {
	u := &usualCharges{span: span{math.MinInt64, math.MaxInt64}, sheet: c.sheet, charges: slices.Clone(c.req.Charges)}
	u.limits = slices.Clone(u.limits)
	for _, charge := range u.charges {
		if u.perKey = u.perKey || charge.PerKey; charge.Kind != ledger.Window {
			u.start, u.end = max(u.start, charge.Start), min(u.end, charge.End)
		}
	}
	return u
}
