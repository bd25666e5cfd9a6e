package planlimit

import (
	"math"
	"slices"

	"github.com/planlimit/planlimit/ledger"
)

// usualCharges are those of every request that has no cost, group, override or
// anchor of its own. Calls share them until a period ends.
type usualCharges struct {
	span
	limits  []*limit
	charges []ledger.Charge
	perKey  bool
}

func (c *call) addUsualLimits() {
	cached := &c.plan.usual
	if c.caller.Anonymous {
		cached = &c.plan.usualAnonymous
	}
	u := cached.Load()
	if u == nil || !u.holds(c.req.Now) {
		c.addLimits(nil, 1)
		cached.Store(c.asUsual())
		return
	}
	c.cost, c.limits, c.req.Charges = 1, u.limits, u.charges
	c.makeCounts()
	if u.perKey {
		c.req.Key = c.caller.keyDigest()
	}
}

func (c *call) asUsual() *usualCharges {
	u := &usualCharges{span{math.MinInt64, math.MaxInt64}, slices.Clone(c.limits), slices.Clone(c.req.Charges), false}
	for _, charge := range u.charges {
		if u.perKey = u.perKey || charge.PerKey; !charge.Rolling() {
			u.start, u.end = max(u.start, charge.Start), min(u.end, charge.End)
		}
	}
	return u
}
