package planlimit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// Settle sets the true cost of an admitted request, once that is known (tokens,
// rows). The difference goes to the period that admitted the request, and may
// carry usage past a limit. Shadow limiters around the handler follow suit.
//
// It works once, on a decision from [FromContext] or [Limiter.Decide], and until
// [StatementGrace] after the month's end (the day's, on a plan without a month).
// A day whose statement is final stays as it is. After an error no count has
// changed.
func (d Decision) Settle(ctx context.Context, cost int64) error {
	if d.receipt == nil {
		return errors.New("planlimit: only an admitted decision from FromContext or Decide can be settled")
	}
	if err := checkCost(cost); err != nil {
		return err
	}
	if err := d.receipt.settle(ctx, cost); err != nil && !d.receipt.limiter.shadow {
		return err
	}
	for rec := d.shadows; rec != nil; rec = rec.outer {
		if rec != d.receipt && rec.limiter.shadow {
			_ = rec.settle(ctx, cost) // a shadow never fails a request
		}
	}
	return nil
}

func (rec *receipt) settle(ctx context.Context, cost int64) error {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.closed {
		return errors.New("planlimit: the request has already been settled or refunded")
	}
	err := rec.reprice(ctx, cost, countsCost, nil)
	rec.closed = err == nil
	return err
}

// giveBack returns what the request holds of the chosen limits.
func (rec *receipt) giveBack(ctx context.Context, chosen func(*limit) bool) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.giveBackLocked(ctx, chosen, nil)
}

func (rec *receipt) giveBackLocked(ctx context.Context, chosen func(*limit) bool, show *call) {
	rec.closed = true
	if err := rec.reprice(ctx, 0, chosen, show); err != nil {
		rec.limiter.log.Error(ctx, "planlimit: a refund failed", fmt.Errorf("account %q: %w", rec.caller.Account, err))
	}
}

func isQuota(l *limit) bool    { return l.kind != rolling }
func countsCost(l *limit) bool { return l.countsCost }
func anyLimit(*limit) bool     { return true }

// reprice adjusts the chosen limits until each holds amount. If show is not nil,
// its counts are brought up to date.
func (rec *receipt) reprice(ctx context.Context, amount int64, chosen func(*limit) bool, show *call) error {
	c := rec.limiter.newCall()
	defer c.release()
	c.resume(rec)
	if err := rec.addChanges(c, amount, chosen); err != nil {
		return err
	}
	if len(c.limits) > 0 {
		err := c.adjust(ctx)
		if err != nil && !errors.Is(err, ledger.ErrPending) {
			return err
		}
		c.counted = err == nil
	}
	rec.recordAdjustment(c, amount)
	if show != nil && c.counted {
		show.takeCounts(c)
	}
	return nil
}

// addChanges adds to c what it takes for each chosen limit to hold amount.
func (rec *receipt) addChanges(c *call, amount int64, chosen func(*limit) bool) error {
	for i := range rec.holds {
		h := &rec.holds[i]
		if !chosen(h.limit) {
			continue
		}
		// The latest hold of a limit takes an increase, and is the first to fall.
		earlier, _ := held(rec.holds[:i], h.limit)
		_, later := held(rec.holds[i+1:], h.limit)
		switch change := max(amount-earlier, 0) - h.amount; {
		case change == 0, change > 0 && later != nil:
		case !isQuota(h.limit) || !isFinal(h.end(), c.req.Now):
			c.addChange(h, change)
		case h.limit.kind == daily && slices.ContainsFunc(rec.holds, hold.isMonthly):
			// Work that outlasts its day is still billed right in its month.
		default:
			return fmt.Errorf("planlimit: the request's period ended at %s, so its statement is final",
				time.Unix(h.end(), 0).UTC().Format(time.RFC3339))
		}
	}
	return nil
}

func (h hold) isMonthly() bool { return h.limit.kind == monthly }

// takeCounts copies what an adjustment changed, for c's headers.
func (c *call) takeCounts(adjusted *call) {
	for i, l := range c.limits {
		for j, changed := range adjusted.limits {
			if n, after := &c.req.Counts[i], &adjusted.req.Counts[j]; l == changed && n.End == after.End {
				n.Used, n.Overage = after.Used, after.Overage
			}
		}
	}
	if c.counted {
		c.summarize() // the limit that refused stays decisive
	}
}
