package tally

import (
	"context"
	"fmt"

	"github.com/planlimit/planlimit/ledger"
)

// Credit takes amount off the window or quota of t, which has one line and has just been read.
func (s *Store) Credit(ctx context.Context, t *Tally, amount int64) error {
	return s.correct(ctx, t, credit(t.Charges[0], amount))
}

// SetUsage is like [Store.Credit], but sets what is used of a quota.
func (s *Store) SetUsage(ctx context.Context, t *Tally, used int64) error {
	c, granted := t.Charges[0], t.Counts[0].Granted
	switch c.Amount = used - granted; {
	case c.Kind == ledger.Window:
		return fmt.Errorf("planlimit: %q is a rolling limit, and SetUsage needs a quota", c.Name)
	case c.Amount < 0:
		return fmt.Errorf("planlimit: grants have paid for %d of %q, so its usage cannot be %d", granted, c.Name, used)
	}
	return s.correct(ctx, t, credit(c, ledger.MaxCount), c)
}

// credit returns the charge that takes amount off c's counter. It has no cap on overage,
// so that it comes off the bill and not off what a cap has waived.
func credit(c ledger.Charge, amount int64) ledger.Charge {
	if c.Amount = -amount; c.Kind == ledger.Quota {
		c.MaxOverage = ledger.Unlimited
	}
	return c
}

// correct applies charges, in turn and in one step, to the period that t has read. That is
// the stored one, which a changed anchor need not have moved.
func (s *Store) correct(ctx context.Context, t *Tally, charges ...ledger.Charge) error {
	limit, read := t.Limits[0], t.Counts[0]
	t.Clear()
	t.Degraded = false
	for _, c := range charges {
		c.Start, c.End = read.Start, read.End
		t.Add(limit, &c)
	}
	return s.Adjust(ctx, t)
}
