package tally

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

// Grace is how long after its end a period still takes the changes of its requests.
const Grace = time.Hour

// IsFinal reports whether the period with that end is past its [Grace].
func IsFinal(end, now int64) bool { return now >= end+int64(Grace/time.Second) }

// A Reach says which limits a change applies to. Holds are always released.
type Reach uint8

// The reaches of a change.
const (
	Amounts    Reach = iota // every limit on cost or a meter; the call itself still counts
	Quotas                  // rolling limits keep all that they have counted
	Everything              // as if the request had never been made
)

// A Change makes a request count as Ask.
type Change struct {
	Ask   *plan.Ask
	Reach Reach

	Admitted int64     // the Unix second of the request
	Anchor   time.Time // its caller's billing anchor
	Holds    bool      // it has any, of its account's limits or of shared ones

	// Unless nil, these are given the adjustment before it is sent, and once the store
	// has confirmed it.
	Sending, Applied func(*Tally)
}

// An adjustment is a tally whose charges each change one of another.
type adjustment struct {
	Tally
	from []int
	open map[int]calendar.Span // by line, once [Store.findMonths] has read them
}

func (s *Store) newAdjustment(t *Tally) *adjustment {
	adj, ok := s.adjustments.Get().(*adjustment)
	if !ok {
		adj = new(adjustment)
	}
	now, _ := s.Clock.Read()
	adj.ResetFor(t, now)
	adj.from, adj.open = adj.from[:0], nil
	return adj
}

// add adds a charge that changes charge i of t by amount.
func (adj *adjustment) add(t *Tally, i int, amount int64) *ledger.Charge {
	c, n := adj.Add(t.Limits[i], &t.Charges[i]), &t.Counts[i]
	c.Amount, c.Start, c.End, c.Expiry = amount, n.Start, n.End, n.Expiry
	adj.from = append(adj.from, i)
	return c
}

// Change applies ch to the store in one step, and then to t. After an error no count
// has changed. An adjustment that the store goes on trying counts as made.
func (s *Store) Change(ctx context.Context, t *Tally, ch *Change) error {
	adj := s.newAdjustment(t)
	defer s.adjustments.Put(adj)
	if IsFinal(ch.Admitted, adj.Now) || !ch.Anchor.IsZero() && t.hasUnreadMonth() {
		if err := s.findMonths(ctx, t, adj, ch.Anchor); err != nil {
			return err
		}
	}
	if !t.changed {
		for i := range t.Charges {
			t.Charges[i].OverageFloor = t.Charges[i].Undo(&t.Counts[i]).OverageFloor
		}
		t.changed, t.template = true, nil
	}
	return t.release(adj, func() error {
		for i := range t.Lines() {
			if err := s.addChange(adj, t, i, ch); err != nil {
				return err
			}
		}
		if ch.Sending != nil {
			ch.Sending(&adj.Tally)
		}
		err := s.Adjust(ctx, &adj.Tally)
		confirmed := err == nil
		switch {
		case !confirmed && !errors.Is(err, ledger.ErrPending):
			return err
		case confirmed && slices.ContainsFunc(adj.Counts, func(n ledger.Count) bool { return n.Refused }):
			return errSpent
		case confirmed && ch.Applied != nil:
			ch.Applied(&adj.Tally)
		}
		t.absorb(adj, confirmed)
		return nil
	})
}

// amount returns what l, which has counted had, is to count.
func (ch *Change) amount(l *plan.Limit, had int64) int64 {
	switch {
	case l.Kind == plan.Concurrent, ch.Reach == Quotas && !l.IsQuota():
		return had
	case ch.Reach == Everything:
		return 0
	}
	n, _, _ := ch.Ask.Of(l)
	return n
}

// addChange adds what it takes for line i to count as ch says.
func (s *Store) addChange(adj *adjustment, t *Tally, i int, ch *Change) error {
	l, n := t.Limits[i], &t.Counts[i]
	change := ch.amount(l, t.Charges[i].Amount) - t.Charges[i].Amount
	switch final := l.IsQuota() && IsFinal(n.End, adj.Now); {
	case change == 0:
		return nil
	case !final && change < 0 && n.NewOverage > 0 && t.Charges[i].OverageFloor > 0:
		// The floor guards earlier overage, which may have been refunded since. It must
		// not keep the request's own on the bill.
		own := min(-change, n.NewOverage)
		adj.add(t, i, -own).OverageFloor = 0
		adj.add(t, i, change+own)
	case !final:
		adj.add(t, i, change)
	case ch.Holds && change > 0:
		// Work that was held for hours or days is billed where it can still be.
		c, period := adj.add(t, i, change), s.Calendar.Today(adj.Now).Day
		if l.Kind == plan.Monthly {
			period = adj.open[i]
		}
		c.Start, c.End, c.OverageFloor = period.Start, period.End, 0
	case ch.Holds, l.Kind == plan.Daily && slices.ContainsFunc(t.Limits, func(l *plan.Limit) bool { return l.Kind == plan.Monthly }):
		return nil // a final statement stays as it is, and need not stop the rest
	default:
		return fmt.Errorf("planlimit: the request's period ended at %s, so its statement is final",
			time.Unix(n.End, 0).UTC().Format(time.RFC3339))
	}

	// What is given back comes off the request's overage first, and then off its
	// grants, from the last that it drew on.
	first, owed := len(adj.Charges), max(0, -change-n.NewOverage)
	for j := i + 1; j < t.End(i); j++ {
		if t.Charges[j].Kind == ledger.Grant {
			adj.add(t, j, 0)
		}
	}
	for j := len(adj.Charges) - 1; j >= first; j-- {
		returned := min(owed, t.Counts[adj.from[j]].Drawn)
		adj.Charges[j].Amount, owed = -returned, owed-returned
	}
	return nil
}

// absorb takes in an adjustment, and its counts if the store has confirmed it.
func (t *Tally) absorb(adj *adjustment, confirmed bool) {
	for j, i := range adj.from {
		c, n, change := &t.Charges[i], &t.Counts[i], &adj.Charges[j]
		if change.End != n.End { // it has moved on from a final period
			c.Amount, c.OverageFloor, *n = 0, 0, ledger.Count{Start: change.Start, End: change.End}
			for grant := i + 1; grant < t.End(i); grant++ {
				t.Counts[grant].Drawn = 0
			}
		}
		after := *n
		if after.NewOverage, after.Drawn = 0, 0; confirmed {
			after = adj.Counts[j]
		}
		if confirmed && c.Amount == 0 { // only now has it anything to give back
			c.OverageFloor = change.Undo(&after).OverageFloor
		}
		after.NewOverage += max(0, n.NewOverage+min(0, change.Amount))
		if c.Kind == ledger.Grant {
			after.Drawn += n.Drawn + change.Amount
		} else {
			c.Amount += change.Amount
		}
		if n.Expiry != 0 {
			after.Expiry = n.Expiry
		}
		if confirmed && after.Reset > 0 {
			after.Reset += time.Duration(adj.Time - t.Time)
		}
		*n = after
	}
	t.Degraded = t.Degraded || adj.Degraded
}
