package planlimit_test

import (
	"cmp"
	"slices"
	"time"

	"github.com/planlimit/planlimit"
)

// This file is the billing rules by brute force: it keeps every unit that a request
// has used, with what paid for it. model_billing_test.go holds a limiter to it.

// A rule is a limit, as the books see it.
type rule struct {
	name, per, meter, group string // per is "minute", "day", "month" or "concurrent"
	perKey, labelled        bool
	shared, countsCalls     bool
	max, maxOverage         int64
}

func (r *rule) isQuota() bool { return r.per == "day" || r.per == "month" }

func (r *rule) limit() planlimit.Limit {
	l := map[string]func(int64) planlimit.Limit{
		"minute": planlimit.PerMinute, "day": planlimit.PerDay, "month": planlimit.PerMonth, "concurrent": planlimit.Concurrent,
	}[r.per](r.max).Named(r.name).Of(r.meter).On(r.group)
	if r.isQuota() {
		l = l.WithOverageCap(r.maxOverage).Keep(1000 * 24 * time.Hour)
	} else if !r.countsCalls {
		l = l.CountCost()
	}
	if r.perKey {
		l = l.PerKey()
	}
	if r.labelled {
		l = l.Per("project")
	}
	if r.shared {
		l = l.Shared()
	}
	return l
}

// A wish is what a request asks for. The meter "" is the plain cost.
type wish struct {
	amounts  amounts
	reserved map[string]bool
	group    string
	label    string
	holdFor  time.Duration
}

type counterID struct{ account, name, key, label string }

// A counter has periods, or entries that expire, and holds.
type counter struct {
	periods        []*period // the last is open
	entries, holds []*entry
}

type entry struct {
	n      int64
	expiry time.Time
}

func live(entries []*entry, now time.Time) (sum int64) {
	for _, e := range entries {
		if e.expiry.After(now) {
			sum += e.n
		}
	}
	return sum
}

// A period counts units by what pays for them. Waived ones are past the cap on overage.
type period struct {
	start, end                         time.Time
	included, granted, overage, waived int64
}

func (p *period) used() int64 { return p.included + p.granted + p.overage + p.waived }

func (p *period) isFinal(now time.Time) bool { return !now.Before(p.end.Add(planlimit.StatementGrace)) }

// A unit is one of what a request has used of a quota.
type unit struct {
	period *period
	grant  string // that paid for it
	floor  int64  // the overage that giving it back leaves alone
}

// A line is what a request has to do with one limit.
type line struct {
	*rule
	id      counterID
	counter *counter
	period  *period   // that admitted it, which is stored only once it is used
	anchor  time.Time // of a month, once its subscription has begun
	grants  []planlimit.Grant
	floor   int64 // the overage from before the request, unless that was all overage
	amount  int64
	units   []unit
	entry   *entry
	hold    *entry
}

type books struct {
	now      func() time.Time
	counters map[counterID]*counter
	spent    map[[2]string]int64 // by account and grant
}

// calendarPeriod returns the day or the month that holds now. Anchors are before the 29th.
func calendarPeriod(per string, anchor, now time.Time) *period {
	if day := now.Truncate(24 * time.Hour); per == "day" {
		return &period{start: day, end: day.AddDate(0, 0, 1)}
	}
	start := time.Date(now.Year(), now.Month(), anchor.Day(), anchor.Hour(), anchor.Minute(), anchor.Second(), 0, time.UTC)
	if start.After(now) {
		start = start.AddDate(0, -1, 0)
	}
	return &period{start: start, end: start.AddDate(0, 1, 0)}
}

// open returns the period that takes a charge now, and stores nothing.
func (c *counter) open(per string, anchor, now time.Time) *period {
	p := calendarPeriod(per, anchor, now)
	if len(c.periods) == 0 {
		return p
	}
	switch last := c.periods[len(c.periods)-1]; {
	case !now.Before(last.end):
		if last.end.After(p.start) {
			p.start = last.end
		}
	case per == "month" && anchor.After(last.start) && !anchor.After(now):
		p.start = now
	default:
		return last
	}
	return p
}

// find returns the stored period that p has come to be, or else p.
func (c *counter) find(p *period) *period {
	for _, stored := range slices.Backward(c.periods) {
		if stored == p || !slices.Contains(c.periods, p) && (stored.start.Equal(p.start) || stored.end.Equal(p.end)) {
			return stored
		}
	}
	return p
}

// store returns the stored period that takes a charge for p. Where p starts a
// subscription, the month before it ends now, so that no invoice run has passed it.
func (c *counter) store(p *period, anchor, now time.Time) *period {
	if slices.Contains(c.periods, p) {
		return p
	}
	at := len(c.periods)
	if at > 0 {
		switch last := c.periods[at-1]; {
		case !p.end.After(last.start):
			at = 0
		case !now.Before(last.end) && p.end.After(last.end):
			p.start = slices.MaxFunc([]time.Time{p.start, last.end}, time.Time.Compare)
		case anchor.After(last.start) && !anchor.After(now) && now.Before(last.end) && now.Before(p.end):
			p.start, last.end = now, now
		default:
			return last
		}
	}
	c.periods = slices.Insert(c.periods, at, p)
	return p
}

// lines returns a line for each rule of the request's groups, whatever its meter.
func (b *books) lines(rules []*rule, caller *planlimit.Caller, w *wish) (lines []*line) {
	now := b.now()
	for _, r := range rules {
		if r.group != "" && r.group != w.group {
			continue
		}
		l := &line{rule: r, id: counterID{name: r.name}}
		if !r.shared {
			l.id.account = caller.Account
		}
		if r.perKey {
			l.id.key = caller.Key
		}
		if r.labelled {
			l.id.label = cmp.Or(w.label, caller.Labels["project"])
		}
		l.counter = cmp.Or(b.counters[l.id], new(counter))
		if b.counters[l.id] = l.counter; r.isQuota() {
			l.period = l.counter.open(r.per, caller.BillingAnchor, now)
		}
		if r.per == "month" && !caller.BillingAnchor.After(now) {
			l.anchor = caller.BillingAnchor
		}
		for _, g := range caller.Grants {
			if g.Limit == r.name && !now.Before(g.From) && (g.Until.IsZero() || now.Before(g.Until)) {
				l.grants = append(l.grants, g)
			}
		}
		never := now.AddDate(100, 0, 0)
		slices.SortStableFunc(l.grants, func(a, b planlimit.Grant) int { return cmp.Or(a.Until, never).Compare(cmp.Or(b.Until, never)) })
		lines = append(lines, l)
	}
	return lines
}

func (b *books) credit(l *line) (left int64) {
	for _, g := range l.grants {
		left += max(0, g.Amount-b.spent[[2]string{l.id.account, g.ID}])
	}
	return left
}

// wants returns what w asks of the line, and whether that is only held.
func (l *line) wants(w *wish) (n int64, held bool) {
	if l.countsCalls {
		return 1, l.per == "concurrent"
	}
	return w.amounts[l.meter], w.reserved[l.meter]
}

// refusal returns the code with which the line refuses w, if it does.
func (b *books) refusal(l *line, caller *planlimit.Caller, w *wish) planlimit.Code {
	want, _ := l.wants(w)
	left, held := l.max-live(l.counter.entries, b.now()), live(l.counter.holds, b.now())
	if p := l.period; p != nil {
		left = max(0, l.max-p.included-p.waived) + b.credit(l) + max(0, min(l.maxOverage, 1e9)-p.overage)
	}
	_, named := w.amounts[l.meter]
	prepaid := slices.ContainsFunc(caller.Grants, func(g planlimit.Grant) bool { return g.Limit == l.name })
	switch {
	case named && !l.shared && !prepaid && max(want, 1)-l.max > l.maxOverage:
		return planlimit.CodeNotAllowed
	case want == 0 || want <= left-held:
		return ""
	case l.per == "concurrent":
		return planlimit.CodeConcurrencyLimit
	case want <= left || l.per == "minute":
		return planlimit.CodeRateLimited
	case l.per == "day":
		return planlimit.CodeDailyLimit
	}
	return planlimit.CodeQuotaExceeded
}

// charge counts an admitted request.
func (b *books) charge(l *line, w *wish) {
	const ttl = 25 * time.Second // as the books' clock does not drive renewals
	if n, held := l.wants(w); !held {
		b.set(l, n)
	} else if n > 0 {
		l.hold = &entry{n, b.now().Add(cmp.Or(w.holdFor, ttl))}
		l.counter.holds = append(l.counter.holds, l.hold)
	}
}

// set makes a line count n.
func (b *books) set(l *line, n int64) {
	switch change := n - l.amount; {
	case l.isQuota() && change > 0:
		if l.period = l.counter.store(l.period, l.anchor, b.now()); len(l.units) == 0 || l.units[len(l.units)-1].period != l.period {
			l.floor = l.period.overage
		}
		for range change {
			b.use(l)
		}
		if l.amount == 0 && l.period.overage-l.floor == n {
			l.floor = 0
		}
	case l.isQuota():
		for range min(-change, int64(len(l.units))) {
			b.giveBack(l)
		}
	case change > 0:
		e := &entry{change, b.now().Add(time.Minute)}
		l.entry, l.counter.entries = cmp.Or(l.entry, e), append(l.counter.entries, e)
	case change < 0:
		l.entry.n += change
	}
	l.amount = n
}

func (b *books) use(l *line) {
	p := l.period
	u := unit{period: p}
	grant := slices.IndexFunc(l.grants, func(g planlimit.Grant) bool { return b.spent[[2]string{l.id.account, g.ID}] < g.Amount })
	switch {
	case p.included+p.waived < l.max:
		p.included, u.floor = p.included+1, l.floor
	case grant >= 0:
		p.granted, u.grant = p.granted+1, l.grants[grant].ID
		b.spent[[2]string{l.id.account, u.grant}]++
	case p.overage < l.maxOverage:
		p.overage++
	case l.maxOverage > 0:
		p.waived++
	default:
		p.included, u.floor = p.included+1, l.floor
	}
	l.units = append(l.units, u)
}

// giveBack takes off the line's latest unit, unless its statement is final.
func (b *books) giveBack(l *line) {
	u := l.units[len(l.units)-1]
	l.units = l.units[:len(l.units)-1]
	switch p := u.period; {
	case p.isFinal(b.now()):
	case u.grant != "":
		p.granted--
		b.spent[[2]string{l.id.account, u.grant}]--
	case p.waived > 0 && p.overage >= l.maxOverage:
		p.waived--
	case p.overage > u.floor:
		p.overage--
	case p.included > 0:
		p.included--
	case p.waived > 0:
		p.waived--
	default:
		p.overage--
	}
}

// change releases the holds of a request, and has each of its lines count what amount
// returns. It reports false, and changes nothing, if that is too late.
func (b *books) change(lines []*line, caller *planlimit.Caller, isJob bool, amount func(*line) int64) bool {
	holds := isJob || slices.ContainsFunc(lines, func(l *line) bool { return l.hold != nil })
	late := func(l *line) bool {
		if l.isQuota() {
			l.period = l.counter.find(l.period)
		}
		return l.isQuota() && amount(l) != l.amount && l.period.isFinal(b.now())
	}
	if !holds && slices.ContainsFunc(lines, func(l *line) bool { return late(l) && l.per == "month" }) {
		return false
	}
	for _, l := range lines {
		if l.hold != nil {
			l.hold.n, l.hold = 0, nil
		}
		if late(l) {
			if !holds || amount(l) < l.amount {
				continue
			}
			l.period = l.counter.open(l.per, caller.BillingAnchor, b.now())
		}
		b.set(l, amount(l))
	}
	return true
}
