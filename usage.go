package planlimit

import (
	"context"
	"fmt"
	"slices"

	"github.com/planlimit/planlimit/ledger"
)

// Usage returns where the caller stands against each limit of its plan, those
// of groups included, without spending anything.
func (l *Limiter) Usage(ctx context.Context, caller Caller) ([]Usage, error) {
	c := l.newCall()
	defer c.release()
	c.caller = caller
	if err := c.open(); err != nil {
		return nil, err
	}
	if err := c.read(ctx, c.plan.limits...); err != nil {
		return nil, err
	}
	return c.usage(), nil
}

func (c *call) read(ctx context.Context, limits ...*limit) error {
	for _, l := range limits {
		c.add(l, 0)
	}
	if _, err := c.send(ctx); err != nil {
		return storeError(err)
	}
	return nil
}

// Credit takes amount off what the caller has used of the named limit in its
// open period or window, overage first and never below zero. For a per-key limit
// that is the usage of the caller's key. To grant more than the plan includes,
// use an [Override].
//
// After an error that is [ledger.ErrPending] the store goes on trying, so do not
// repeat the credit. After any other, no count has changed.
func (l *Limiter) Credit(ctx context.Context, caller Caller, limit string, amount int64) error {
	if !validCount(amount) {
		return fmt.Errorf("planlimit: the credit is %d: use from 0 to 2^53", amount)
	}
	c := l.newCall()
	defer c.release()
	c.caller = caller
	if err := c.open(); err != nil {
		return err
	}
	i := slices.IndexFunc(c.plan.limits, named(limit))
	if i < 0 {
		return fmt.Errorf("planlimit: plan %q has no limit %.64q", c.plan.name, limit)
	}
	// The open period is the stored one, which a changed anchor does not move.
	if err := c.read(ctx, c.plan.limits[i]); err != nil {
		return err
	}
	charge, n := &c.req.Charges[0], &c.req.Counts[0]
	charge.Amount, charge.Start, charge.End = -amount, n.Start, n.End
	return c.adjust(ctx)
}

func named(name string) func(*limit) bool {
	return func(l *limit) bool { return l.name == name }
}

// Reset is a [Limiter.Credit] of everything that the caller has used of the
// named limit, overage included.
func (l *Limiter) Reset(ctx context.Context, caller Caller, limit string) error {
	return l.Credit(ctx, caller, limit, ledger.MaxCount)
}
