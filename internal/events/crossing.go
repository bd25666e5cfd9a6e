// Package events works out when to tell that a quota has crossed a threshold.
//
// A charge that crosses one may yet be refunded or settled lower, so the crossing is
// only noted. Whenever a request of that account ends, the quota is read again, less
// what this process's open requests have charged. If it is still across, the event is
// claimed in the store, and whoever wins the claim sends it.
package events

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/internal/text"
	"github.com/planlimit/planlimit/ledger"
)

// A Kind is a threshold.
type Kind string

// The thresholds of a quota.
const (
	Warning      Kind = "warning"
	UsedUp       Kind = "used_up"
	Overage      Kind = "overage"
	GrantsLow    Kind = "grants_low"
	GrantsUsedUp Kind = "grants_used_up"
)

// A Sender sends an event. It is given the quota as line 0 of a tally.
type Sender func(context.Context, Kind, *tally.Tally)

// A Crossing is a threshold that a charge has reached.
type Crossing struct {
	Kind Kind
	Send Sender

	at   int64       // the level of the threshold
	of   int64       // the amount that it is a threshold of
	paid int64       // what lay beyond the level before the charge
	line tally.Tally // reads the quota
	sent atomic.Bool
}

// level returns how far line i has come towards thresholds of a kind, and how much
// of that its charge has added.
func level(t *tally.Tally, i int, kind Kind) (level, added int64) {
	c, n := &t.Charges[i], &t.Counts[i]
	var spent, drawn int64
	for j := i + 1; j <= i+ledger.Attached(t.Charges[i:]); j++ {
		if g := &t.Charges[j]; g.Kind == ledger.Grant {
			spent, drawn = spent+min(t.Counts[j].Used, g.Max), drawn+t.Counts[j].Drawn
		}
	}
	switch kind {
	case Overage:
		return n.Overage, n.NewOverage
	case GrantsLow, GrantsUsedUp:
		return spent, drawn
	}
	return n.Included(), c.Amount - n.NewOverage - drawn
}

// beyond returns the part of a quota's usage that comes only once x's level is at its top.
func (x *Crossing) beyond(n *ledger.Count) int64 {
	switch x.Kind {
	case Overage:
		return 0
	case GrantsLow, GrantsUsedUp:
		return n.Overage
	}
	return n.Overage + n.Granted
}

// margin returns how much could be given back with x still crossed. It is negative if x
// is not crossed.
func (x *Crossing) margin(line *tally.Tally) int64 {
	level, _ := level(line, 0, x.Kind)
	if level < x.at {
		return -1
	}
	return level - x.at + max(0, x.beyond(&line.Counts[0])-x.paid)
}

// Sent returns the crossings of t, which another process has applied and reported.
func Sent(t *tally.Tally, warnPercent int64) []*Crossing {
	for i := range t.Counts {
		n := &t.Counts[i]
		n.FirstOverage = n.NewOverage > 0 && n.NewOverage == n.Overage
	}
	crossings := Crossings(t, warnPercent)
	for _, x := range crossings {
		x.sent.Store(true)
	}
	return crossings
}

// Crossings returns the thresholds that t, which has just been applied, has reached.
func Crossings(t *tally.Tally, warnPercent int64) (found []*Crossing) {
	for i := range t.Charges {
		c, n := &t.Charges[i], &t.Counts[i]
		warnAt := (min(c.Max, ledger.MaxCount)*warnPercent + 99) / 100
		if c.Kind != ledger.Quota || c.Amount <= 0 || c.Max == ledger.Unlimited || n.Used < warnAt {
			continue
		}
		note := func(kind Kind, at, of int64) {
			if level, added := level(t, i, kind); level-added < at && at <= level {
				found = append(found, newCrossing(t, i, kind, at, of))
			}
		}
		note(Warning, warnAt, c.Max)
		note(UsedUp, c.Max, c.Max)
		if all, live := grantTotals(t, i); all > 0 {
			// Where spent grants dwarf the others, it is a fifth of those others.
			low := all / 5
			if live <= low {
				low = live / 5
			}
			note(GrantsLow, all-low, all)
			note(GrantsUsedUp, all, all)
		}
		if n.FirstOverage {
			note(Overage, n.Overage-n.NewOverage+1, c.Max)
		}
	}
	return found
}

// grantTotals returns the amount of line i's grants, and of those that had anything
// left before its charge.
func grantTotals(t *tally.Tally, i int) (all, live int64) {
	for j := i + 1; j <= i+ledger.Attached(t.Charges[i:]); j++ {
		if g, n := &t.Charges[j], &t.Counts[j]; g.Kind == ledger.Grant {
			if all += g.Max; n.Used-n.Drawn < g.Max {
				live += g.Max
			}
		}
	}
	return all, live
}

func newCrossing(t *tally.Tally, i int, kind Kind, at, of int64) *Crossing {
	x := &Crossing{Kind: kind, at: at, of: of}
	_, drawn := level(t, i, GrantsUsedUp)
	x.paid = x.beyond(&t.Counts[i]) - x.beyond(&ledger.Count{Overage: t.Counts[i].NewOverage, Granted: drawn})
	x.line.ResetFor(t, t.Time)
	for j := i; j <= i+ledger.Attached(t.Charges[i:]); j++ {
		c := x.line.Add(t.Limits[j], &t.Charges[j])
		c.Amount, c.Start, c.End = 0, t.Counts[j].Start, t.Counts[j].End
	}
	return x
}

// deadline returns the Unix second from which x is no news: a whole period after its own.
func (x *Crossing) deadline() int64 {
	quota := &x.line.Charges[0]
	return quota.End + max(quota.End-quota.Start, 24*60*60)
}

var claimLimit = plan.Compile(plan.Spec{Kind: plan.Rolling, Name: "event:", Max: 1, PerKey: true})

// claim returns the charge that only one sender of x can make: to a rolling limit of
// one, under a key that stands for the event, until after its deadline.
func (x *Crossing) claim(now int64) *tally.Tally {
	quota, t := &x.line.Charges[0], new(tally.Tally)
	t.ResetFor(&x.line, now)
	t.Key = text.Digest(fmt.Sprintf("%s %q %x %s %d %d", quota.Name, quota.Label, x.line.KeyOf(quota), x.Kind, x.of, quota.Start))
	c := t.Add(claimLimit, &claimLimit.Charge)
	c.Amount, c.Window = 1, time.Duration(max(x.deadline()-t.Now, 0))*time.Second+2*tally.Grace
	return t
}
