package storetest

import (
	"slices"

	"github.com/planlimit/planlimit/ledger"
)

// A period counts each unit under what pays for it.
type period struct {
	start, end, max                    int64
	included, granted, overage, waived int64
	overageAt                          []int64 // the included amounts that overage was recorded under, since it last fell
}

func (p *period) count() ledger.Count {
	used := p.included + p.granted + p.overage + p.waived
	return ledger.Count{Start: p.start, End: p.end, Used: used, Overage: p.overage, Granted: p.granted}
}

// openFor returns the period that would take c.
func (m *model) openFor(id counter, c ledger.Charge, now int64) *period {
	all := m.periods[id]
	if len(all) == 0 {
		return &period{start: c.Start, end: c.End}
	}
	switch open := all[len(all)-1]; {
	case now >= open.end && c.End > open.end:
		return &period{start: max(c.Start, open.end), end: c.End}
	case now < open.end && now < c.End && open.start < c.Anchor && c.Anchor <= now:
		return &period{start: now, end: c.End}
	default:
		return open
	}
}

// open is openFor, and keeps the period.
func (m *model) open(id counter, c ledger.Charge, now int64) *period {
	all, p := m.periods[id], m.openFor(id, c, now)
	if !slices.Contains(all, p) {
		if len(all) > 0 {
			all[len(all)-1].end = min(all[len(all)-1].end, p.start)
		}
		m.periods[id] = append(all, p)
	}
	return p
}

// add counts a quota's charge one unit at a time.
func (m *model) add(p *period, charges []ledger.Charge, counts []ledger.Count) {
	c, before := charges[0], p.overage
	for range c.Amount {
		switch grant := slices.IndexFunc(charges, func(g ledger.Charge) bool { return g.Kind == ledger.Grant && m.spent[g.Label] < g.Max }); {
		case p.included+p.waived < c.Max:
			p.included++
		case grant > 0:
			p.granted++
			m.spent[charges[grant].Label]++
			counts[grant].Used++
			counts[grant].Drawn++
		case p.overage < c.MaxOverage:
			p.overage++
		case c.MaxOverage > 0:
			p.waived++
		default:
			p.included++
		}
	}
	p.max, counts[0] = c.Max, p.count()
	if counts[0].NewOverage = p.overage - before; p.overage > before {
		counts[0].FirstOverage = len(p.overageAt) == 0 || c.Max > slices.Max(p.overageAt)
		p.overageAt = append(p.overageAt, c.Max)
	}
}

// takeBack takes a negative charge off one unit at a time.
func (p *period) takeBack(charges []ledger.Charge) {
	c, before := charges[0], p.overage
	for _, g := range charges {
		if g.Kind == ledger.Grant {
			c.Amount, p.granted = c.Amount-g.Amount, max(0, p.granted+g.Amount)
		}
	}
	for range -c.Amount {
		switch {
		case p.waived > 0 && before >= c.MaxOverage:
			p.waived--
		case p.overage > c.OverageFloor:
			p.overage--
		case p.included > 0:
			p.included--
		case p.waived > 0:
			p.waived--
		case p.overage > 0:
			p.overage--
		}
	}
	if p.overage < before {
		p.overageAt = nil
	}
}

// named returns the period that an adjustment is for, if there is or is to be one.
func (m *model) named(r *ledger.Request, c ledger.Charge) *period {
	id := counterOf(r, c)
	all := m.periods[id]
	for _, is := range []func(i int, p *period) bool{
		func(i int, p *period) bool { return p.end == c.End && (i < len(all)-1 || p.start <= c.Start) },
		func(i int, p *period) bool { return p.start == c.Start && i < len(all)-1 && adjoin(all[i:]) },
		func(_ int, p *period) bool { return p.end == c.End },
	} {
		for i, p := range slices.Backward(all) {
			if is(i, p) {
				return p
			}
		}
	}
	switch {
	case c.Amount <= 0:
		return nil
	case len(all) > 0 && c.End <= all[len(all)-1].start:
		m.periods[id] = slices.Insert(all, 0, &period{start: c.Start, end: c.End})
		return m.periods[id][0]
	}
	return m.open(id, c, r.Now)
}

// adjoin reports whether periods are few, and each ends where the next starts.
func adjoin(periods []*period) bool {
	for i, next := range periods[1:] {
		if periods[i].end != next.start {
			return false
		}
	}
	return len(periods) <= 9
}

func (m *model) adjustQuota(r *ledger.Request, charges []ledger.Charge, counts []ledger.Count) {
	switch c, p := charges[0], m.named(r, charges[0]); {
	case p == nil:
		counts[0] = ledger.Count{Start: c.Start, End: c.End}
	case c.Amount > 0:
		m.add(p, charges, counts)
	default:
		p.takeBack(charges)
		counts[0] = p.count()
	}
}
