package storetest

import (
	"slices"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A model is one account by brute force: every admission, hold and period, with
// nothing packed or cached.
type model struct {
	merges     bool                    // calls in the same thousandth of a window, which a store need not
	admissions map[counter][]admission // of windows and holds
	periods    map[counter][]*period   // the last is open
	spent      map[string]int64        // by grant
}

type counter struct {
	kind        ledger.Kind
	name, label string
	key         ledger.Key
}

func counterOf(r *ledger.Request, c ledger.Charge) counter {
	return counter{c.Kind, c.Name, c.Label, r.KeyOf(&c)}
}

type admission struct {
	expiry time.Time
	amount int64
}

func newModel(merges bool) *model {
	return &model{merges, map[counter][]admission{}, map[counter][]*period{}, map[string]int64{}}
}

// live returns the admissions that count at now, oldest first, and their sum.
func (m *model) live(id counter, now time.Time) (live []admission, used int64) {
	live = slices.DeleteFunc(m.admissions[id], func(a admission) bool { return !a.expiry.After(now) || a.amount == 0 })
	slices.SortStableFunc(live, func(a, b admission) int { return a.expiry.Compare(b.expiry) })
	for _, a := range live {
		used += a.amount
	}
	m.admissions[id] = live
	return live, used
}

// expiryOf returns when c, charged at now, stops counting.
func expiryOf(c ledger.Charge, now time.Time) time.Time {
	if c.Kind == ledger.Hold {
		return now.Add(c.Window + time.Second - 1).Truncate(time.Second)
	}
	return now.Add(c.Window)
}

// admit adds an admission. From 100 on, those in the same thousandth of a window
// may take the newest one's time.
func (m *model) admit(id counter, c ledger.Charge, now time.Time) {
	live, used := m.live(id, now)
	expiry, grain := expiryOf(c, now), c.Window.Microseconds()/1000
	if m.merges && c.Kind == ledger.Window && used >= 100 && live[len(live)-1].expiry.UnixMicro()/grain == expiry.UnixMicro()/grain {
		for i, last := 0, live[len(live)-1].expiry; i < len(live); i++ {
			if live[i].expiry.Equal(last) {
				live[i].expiry = expiry
			}
		}
	}
	m.admissions[id] = append(live, admission{expiry, c.Amount})
}

// takeBack removes what a negative c names. expiry is the time that its Expiry stands for.
func (m *model) takeBack(id counter, c ledger.Charge, expiry, now time.Time) {
	live, _ := m.live(id, now)
	for i, owed := 0, -c.Amount; i < len(live) && (expiry.IsZero() || expiry.After(now)); i++ {
		if a := &live[i]; expiry.IsZero() || a.expiry.Equal(expiry) || c.Kind == ledger.Window && a.expiry.After(expiry) {
			taken := min(owed, a.amount)
			a.amount, owed = a.amount-taken, owed-taken
		}
	}
}

// read returns the count of c's counter. A window's wait is for want to fit.
func (m *model) read(r *ledger.Request, c ledger.Charge, want int64, now time.Time) (n ledger.Count) {
	switch id := counterOf(r, c); c.Kind {
	case ledger.Quota:
		return m.openFor(id, c, r.Now).count()
	case ledger.Grant:
		n.Used = m.spent[c.Label]
	default:
		live, used := m.live(id, now)
		n.Used = used
		for i := 0; i < len(live) && c.Kind == ledger.Window; i++ {
			n.Reset = live[i].expiry.Sub(now)
			if used -= live[i].amount; want == 0 || used+want <= c.Max {
				break
			}
		}
	}
	return n
}

// limitAt returns charge i and those attached to it, with their counts.
func limitAt(r *ledger.Request, counts []ledger.Count, i int) ([]ledger.Charge, []ledger.Count) {
	end := i + 1 + ledger.Attached(r.Charges[i:])
	return r.Charges[i:end], counts[i:end]
}

// check fills in the counts of a limit and what is attached, and reports whether it fits.
func (m *model) check(r *ledger.Request, charges []ledger.Charge, counts []ledger.Count, now time.Time) bool {
	const plenty = 1 << 40
	limit, want, held := charges[0], charges[0].Amount, int64(0)
	n := m.read(r, limit, 0, now)
	left := max(0, min(limit.Max, plenty)-n.Included()) + max(0, min(limit.MaxOverage, plenty)-n.Overage)
	for i, c := range charges[1:] {
		if counts[i+1] = m.read(r, c, 0, now); c.Kind == ledger.Hold {
			want, held = want+c.Amount, counts[i+1].Used
		} else {
			left += max(0, c.Max-counts[i+1].Used)
		}
	}
	switch counts[0] = n; {
	case want > left:
		counts[0] = m.read(r, limit, want, now)
		counts[0].Refused = true
	case want > 0 && want+held > left:
		counts[1].Refused = true
	default:
		return true
	}
	return false
}

func (m *model) charge(r *ledger.Request, now time.Time) (admitted bool, counts []ledger.Count) {
	admitted, counts = true, make([]ledger.Count, len(r.Charges))
	for i := 0; i < len(counts); i += 1 + ledger.Attached(r.Charges[i:]) {
		charges, counts := limitAt(r, counts, i)
		admitted = m.check(r, charges, counts, now) && admitted
	}
	for i, c := range r.Charges {
		switch id := counterOf(r, c); {
		case !admitted || c.Amount == 0:
		case c.Kind == ledger.Quota:
			charges, counts := limitAt(r, counts, i)
			m.add(m.open(id, c, r.Now), charges, counts)
		default:
			m.admit(id, c, now)
			counts[i] = m.read(r, c, 0, now)
		}
	}
	return admitted, counts
}

// adjust applies r. expiries are the times that its charges' Expiry stand for.
func (m *model) adjust(r *ledger.Request, expiries []time.Time, now time.Time) []ledger.Count {
	counts := make([]ledger.Count, len(r.Charges))
	for i, c := range r.Charges {
		if c.Required && m.read(r, c, 0, now).Used < -c.Amount {
			counts[i].Refused = true
			return counts
		}
	}
	for i, c := range r.Charges {
		switch id := counterOf(r, c); {
		case c.Kind == ledger.Quota:
			continue
		case c.Kind == ledger.Grant:
			m.spent[c.Label] = max(0, m.spent[c.Label]+c.Amount)
		case c.Amount > 0:
			m.admit(id, c, now)
		default:
			m.takeBack(id, c, expiries[i], now)
		}
		counts[i] = m.read(r, c, 0, now)
	}
	for i, c := range r.Charges {
		if c.Kind == ledger.Quota {
			charges, counts := limitAt(r, counts, i)
			m.adjustQuota(r, charges, counts)
		}
	}
	return counts
}
