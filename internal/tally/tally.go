// Package tally holds what one request charges to one account and what the store
// says of that, and changes it afterwards.
package tally

import (
	"cmp"
	"iter"
	"time"

	"github.com/planlimit/planlimit/internal/count"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

// A Tally is a request to the store, with the limit that each charge comes from.
// A limit's own charge and those attached to it are a line, known by the index of
// the first.
type Tally struct {
	ledger.Request
	Limits []*plan.Limit

	Time      int64         // of the counts, in Unix nanoseconds
	StoreTime time.Duration // spent waiting for them

	changed  bool
	lease    *lease    // nil unless holds are being renewed
	template *Template // that the lines are from, unless they have changed since
	personal bool      // they have the overrides, anchor or anonymity of the last caller
}

// Start makes t a request of an account at the given time. It leaves its lines alone.
func (t *Tally) Start(account string, now int64) {
	t.Account, t.Key, t.Time, t.Now = account, ledger.Key{}, now, now/int64(time.Second)
	t.Anonymous, t.Degraded, t.changed = false, false, false
}

// ResetFor empties t for another request to the account of other.
func (t *Tally) ResetFor(other *Tally, now int64) {
	t.Start(other.Account, now)
	t.Limiter, t.Clock, t.Key, t.Anonymous = other.Limiter, other.Clock, other.Key, other.Anonymous
	t.Clear()
}

// Add appends a copy of c, and returns it.
func (t *Tally) Add(l *plan.Limit, c *ledger.Charge) *ledger.Charge {
	t.Charges, t.Counts = append(t.Charges, *c), append(t.Counts, ledger.Count{})
	t.Limits, t.template = append(t.Limits, l), nil
	return &t.Charges[len(t.Charges)-1]
}

// Uncount makes t's charges such as the store has counted nothing for.
func (t *Tally) Uncount() {
	t.template = nil
	for i := range t.Charges {
		c := &t.Charges[i]
		c.Amount, t.Counts[i] = 0, ledger.Count{Start: c.Start, End: c.End}
	}
}

// End returns the index after the last charge of line i.
func (t *Tally) End(i int) int {
	end := i + 1
	for end < len(t.Limits) && t.Limits[end] == t.Limits[i] {
		end++
	}
	return end
}

// Lines yields each line and its limit.
func (t *Tally) Lines() iter.Seq2[int, *plan.Limit] {
	return func(yield func(int, *plan.Limit) bool) {
		for i, l := range t.Limits {
			if (i == 0 || t.Limits[i-1] != l) && l != ticket && !yield(i, l) {
				return
			}
		}
	}
}

// Holds reports whether t has set anything aside.
func (t *Tally) Holds() bool {
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Kind == ledger.Hold && c.Amount > 0 {
			return true
		}
	}
	return false
}

// Attachments sums up the holds and grants of a line.
type Attachments struct {
	Want    int64 // what the request holds
	Held    int64 // by all requests
	Credit  int64 // what is left of the grants
	Grants  int   // how many there are
	Crowded bool  // the request was refused only because of holds
}

// Attachments returns those of line i.
func (t *Tally) Attachments(i int) (a Attachments) {
	for j := i + 1; j < len(t.Limits) && t.Limits[j] == t.Limits[i]; j++ {
		if c, n := &t.Charges[j], &t.Counts[j]; c.Kind == ledger.Hold {
			a.Want, a.Held, a.Crowded = c.Amount, n.Used, n.Refused
		} else {
			a.Credit, a.Grants = min(a.Credit+count.Room(c.Max, n), ledger.MaxCount), a.Grants+1
		}
	}
	return a
}

// A Balance is how much a limit allows, grants included, and how much of that is
// neither used nor held. Both may be [ledger.Unlimited].
type Balance struct{ Total, Left int64 }

var endless = Balance{ledger.Unlimited, ledger.Unlimited}

// Balances returns the balance of line i before overage, and that at which it refuses.
func (t *Tally) Balances(i int) (included, hard Balance) {
	c, n := &t.Charges[i], &t.Counts[i]
	if c.Max == ledger.Unlimited {
		return endless, endless
	}
	a := t.Attachments(i)
	included = includedBalance(c, n, a.Credit, a.Held)
	return included.atLeastZero(), hardBalance(c, n, included).atLeastZero()
}

// includedBalance and hardBalance are for a finite limit. Holds may take them below zero.
func includedBalance(c *ledger.Charge, n *ledger.Count, credit, held int64) Balance {
	return Balance{c.Max + n.Granted + credit, max(0, c.Max-n.Included()) + credit - held}
}

func hardBalance(c *ledger.Charge, n *ledger.Count, included Balance) Balance {
	if c.MaxOverage == ledger.Unlimited {
		return Balance{ledger.Unlimited, ledger.Unlimited}
	}
	return Balance{included.Total + c.MaxOverage, included.Left + max(0, c.MaxOverage-n.Overage)}
}

func (b Balance) atLeastZero() Balance { return Balance{b.Total, max(0, b.Left)} }

// Warns reports whether quota i has used so many percent of what it includes. One
// that includes nothing is pay as you go, and never warns.
func (t *Tally) Warns(i int, included Balance, percent int64) bool {
	return included != endless && warns(&t.Counts[i], included.Total, percent)
}

func warns(n *ledger.Count, total, percent int64) bool {
	return (n.Used-n.Overage)*100 >= total*percent && total > 0
}

// Refused reports whether line i kept the request out.
func (t *Tally) Refused(i int) bool { return t.Counts[i].Refused || t.Attachments(i).Crowded }

// holdWait is the wait for a hold, which may be released at any time.
const holdWait = time.Second

// ResetAt returns when line i next gives something back or, if it refused, when the
// request would fit, in Unix nanoseconds.
func (t *Tally) ResetAt(i int) int64 {
	if t.Charges[i].Kind == ledger.Hold || t.Limits[i].Meter != "" && t.Counts[i+1].Refused {
		return t.Time + int64(holdWait)
	}
	return t.resetAt(i)
}

// resetAt is ResetAt apart from holds.
func (t *Tally) resetAt(i int) int64 {
	n := &t.Counts[i]
	if t.Charges[i].Kind == ledger.Window {
		return t.Time + int64(n.Reset)
	}
	return n.End * int64(time.Second)
}

// Blame returns the line that refused with the longest wait, and of equals the one
// with the longer period, or -1. The wait is zero if only more credit would help.
func (t *Tally) Blame() (worst int, wait time.Duration) {
	worst = -1
	for i, l := range t.Lines() {
		if !t.Refused(i) {
			continue
		}
		if a := t.Attachments(i); l.IsQuota() && exceeds(&t.Charges[i], t.Charges[i].Amount+a.Want-a.Credit) {
			return i, 0
		}
		if worst < 0 || cmp.Or(cmp.Compare(t.ResetAt(i), t.ResetAt(worst)), cmp.Compare(l.Kind, t.Limits[worst].Kind)) > 0 {
			worst, wait = i, max(1, time.Duration(t.ResetAt(i)-t.Time))
		}
	}
	return worst, wait
}

// A Summary picks out the lines that a response shows. Those of meters and of
// concurrency limits have headers of their own.
type Summary struct {
	// Tightest is nearest to refusing: it has the least left, then the latest reset.
	Tightest   Pick
	Day, Month Pick // of the finite quotas, those with the least left before overage
	Warning    bool
	More       bool // there are lines with headers of their own, or grants
}

// A Pick is a line, or -1 for none, and its balance.
type Pick struct {
	Line int
	Balance
}

// NoPick is the Pick of no line.
var NoPick = Pick{-1, endless}

// Summarize fills in s.
func (t *Tally) Summarize(s *Summary, warnPercent int64) {
	s.Tightest, s.Day, s.Month, s.Warning, s.More = NoPick, NoPick, NoPick, false, false
	charges := t.Charges
	counts, limits := t.Counts[:len(charges)], t.Limits[:len(charges)]
	var credit int64                         // holds are left out, as only meters have them
	for i := len(charges) - 1; i >= 0; i-- { // backwards, so that what is attached comes first
		c, n, l := &charges[i], &counts[i], limits[i]
		if c.Kind >= ledger.Hold {
			if s.More = true; c.Kind == ledger.Grant {
				credit = min(credit+count.Room(c.Max, n), ledger.MaxCount)
			}
			continue
		}
		included := includedBalance(c, n, credit, 0)
		if credit = 0; c.Max == ledger.Unlimited {
			continue
		}
		if c.Kind == ledger.Quota && warns(n, included.Total, warnPercent) {
			s.Warning = true
		}
		switch {
		case l.Headers != nil:
			continue
		case l.Kind == plan.Daily && included.Left <= s.Day.Left:
			s.Day = Pick{i, included}
		case l.Kind == plan.Monthly && included.Left <= s.Month.Left:
			s.Month = Pick{i, included}
		}
		if hard := hardBalance(c, n, included); hard.Left < s.Tightest.Left || hard.Left == s.Tightest.Left && hard != endless && t.resetAt(i) >= t.resetAt(s.Tightest.Line) {
			s.Tightest = Pick{i, hard}
		}
	}
}
