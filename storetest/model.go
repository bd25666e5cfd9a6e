package storetest

import (
	"slices"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A model is one account by brute force: every admission and every period, with
// nothing merged, packed or cached.
type model struct {
	admissions map[counter][]admission
	periods    map[counter][]*period // the last is open
}

type counter struct {
	name string
	key  ledger.Key
}

type admission struct {
	expiry time.Time
	amount int64
}

type period struct {
	start, end, used, overage, peak int64
	overageAt                       []int64 // the included amounts that overage was recorded under
}

func newModel() *model {
	return &model{admissions: map[counter][]admission{}, periods: map[counter][]*period{}}
}

// live returns the admissions that count at now, and their sum.
func (m *model) live(id counter, now time.Time) (live []admission, used int64) {
	m.admissions[id] = slices.DeleteFunc(m.admissions[id], func(a admission) bool { return !a.expiry.After(now) || a.amount == 0 })
	for _, a := range m.admissions[id] {
		used += a.amount
	}
	return m.admissions[id], used
}

// admit adds an admission. From 100 on, those in the same thousandth of the
// window take the newest one's time, as planlimit's stores have it.
func (m *model) admit(id counter, c ledger.Charge, now time.Time) {
	live, used := m.live(id, now)
	expiry, grain := now.Add(c.Window), c.Window.Microseconds()/1000
	if used >= 100 && live[len(live)-1].expiry.UnixMicro()/grain == expiry.UnixMicro()/grain {
		for i, last := 0, live[len(live)-1].expiry; i < len(live); i++ {
			if live[i].expiry.Equal(last) {
				live[i].expiry = expiry
			}
		}
	}
	m.admissions[id] = append(live, admission{expiry, c.Amount})
}

func (m *model) rollingCount(id counter, c ledger.Charge, now time.Time, check bool) (n ledger.Count) {
	live, used := m.live(id, now)
	n.Used, n.Refused = used, check && c.Amount > 0 && used+c.Amount > c.Max
	for _, a := range live {
		n.Reset = a.expiry.Sub(now)
		if used -= a.amount; !n.Refused || used+c.Amount <= c.Max {
			break
		}
	}
	return n
}

// openFor returns the period that takes c, and whether it is new.
func (m *model) openFor(id counter, c ledger.Charge, now int64) (*period, bool) {
	all := m.periods[id]
	if len(all) == 0 {
		return &period{start: c.Start, end: c.End}, true
	}
	open := all[len(all)-1]
	if now < open.end || c.End <= open.end {
		return open, false
	}
	return &period{start: max(c.Start, open.end), end: c.End}, true
}

func (p *period) count() ledger.Count {
	return ledger.Count{Start: p.start, End: p.end, Used: p.used, Overage: p.overage, Peak: p.peak}
}

// add counts c one unit at a time.
func (p *period) add(c ledger.Charge) ledger.Count {
	before := *p
	for range c.Amount {
		if p.used-p.overage >= c.Max && c.MaxOverage > 0 {
			p.overage++
		}
		p.used++
	}
	for range -c.Amount {
		if p.used = max(0, p.used-1); p.overage > min(c.OverageFloor, p.used) {
			p.overage--
		}
	}
	n := p.count()
	if n.NewOverage = max(0, p.overage-before.overage); n.NewOverage > 0 {
		n.FirstOverage = len(p.overageAt) == 0 || c.Max > slices.Max(p.overageAt)
		p.overageAt = append(p.overageAt, c.Max)
	}
	p.peak = max(p.peak, p.used-p.overage)
	return n
}

func (m *model) charge(r *ledger.Request, now time.Time) (admitted bool, counts []ledger.Count) {
	admitted, counts = true, make([]ledger.Count, len(r.Charges))
	for i, c := range r.Charges {
		if id := (counter{c.Name, r.KeyOf(&c)}); c.Rolling() {
			counts[i] = m.rollingCount(id, c, now, true)
		} else {
			p, _ := m.openFor(id, c, r.Now)
			excess := c.Amount - max(0, c.Max-(p.used-p.overage))
			counts[i] = p.count()
			counts[i].Refused = excess > 0 && p.overage+excess > c.MaxOverage
		}
		admitted = admitted && !counts[i].Refused
	}
	for i, c := range r.Charges {
		if admitted && c.Amount > 0 {
			counts[i] = m.add(counter{c.Name, r.KeyOf(&c)}, c, r.Now, now)
		}
	}
	return admitted, counts
}

func (m *model) add(id counter, c ledger.Charge, second int64, now time.Time) ledger.Count {
	if c.Rolling() {
		m.admit(id, c, now)
		return m.rollingCount(id, c, now, false)
	}
	p, isNew := m.openFor(id, c, second)
	if isNew {
		m.periods[id] = append(m.periods[id], p)
	}
	return p.add(c)
}

// adjust applies one charge. expiry is the time that its Expiry stands for.
func (m *model) adjust(r *ledger.Request, c ledger.Charge, expiry, now time.Time) ledger.Count {
	id := counter{c.Name, r.KeyOf(&c)}
	if c.Rolling() && c.Amount <= 0 {
		live, _ := m.live(id, now)
		for i, owed := 0, -c.Amount; i < len(live) && (expiry.IsZero() || expiry.After(now)); i++ {
			if taken := min(owed, live[i].amount); !live[i].expiry.Before(expiry) {
				live[i].amount, owed = live[i].amount-taken, owed-taken
			}
		}
		return m.rollingCount(id, c, now, false)
	}
	all := m.periods[id]
	switch i := slices.IndexFunc(all, func(p *period) bool { return p.end == c.End }); {
	case i >= 0:
		return all[i].add(c)
	case c.Amount <= 0:
		return ledger.Count{Start: c.Start, End: c.End}
	case len(all) > 0 && c.End <= all[len(all)-1].start:
		m.periods[id] = slices.Insert(all, 0, &period{start: c.Start, end: c.End})
		return m.periods[id][0].add(c)
	}
	return m.add(id, c, r.Now, now)
}
