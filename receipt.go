package planlimit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/ledger"
)

// A receipt records what one request has been charged, so that a route, the
// handler or a refund can change it in the period that admitted the request.
type receipt struct {
	limiter *Limiter
	outer   *receipt // of a limiter mounted further out
	caller  Caller
	plan    *plan

	// decision is the latest, and nil outside HTTP. Reading it takes no lock, so
	// hooks that run under mu can call FromContext.
	decision atomic.Pointer[Decision]

	mu     sync.Mutex
	groups []string
	cost   int64
	holds  []hold
	closed bool // settled, refunded or refused
}

// A hold is an amount that the store has counted, and where.
type hold struct {
	limit   *limit
	charge  ledger.Charge
	overage int64
}

type receiptKey struct{}

func innermostReceipt(ctx context.Context) *receipt {
	rec, _ := ctx.Value(receiptKey{}).(*receipt)
	return rec
}

// receiptIn returns l's receipt for the request of ctx, or nil.
func (l *Limiter) receiptIn(ctx context.Context) *receipt {
	rec := innermostReceipt(ctx)
	for rec != nil && rec.limiter != l {
		rec = rec.outer
	}
	return rec
}

// FromContext returns the decision for the request that a handler is serving,
// and so its caller. It needs [WithDecisionInContext], [WithRefunds] or a
// [Limiter.Route]. Beneath several limiters it prefers the innermost one that
// is not a shadow.
func FromContext(ctx context.Context) (Decision, bool) {
	innermost := innermostReceipt(ctx)
	if innermost == nil {
		return Decision{}, false
	}
	chosen := innermost
	for rec := innermost; rec != nil && chosen.limiter.shadow; rec = rec.outer {
		chosen = rec
	}
	d := *chosen.decision.Load()
	d.receipt, d.shadows = chosen, innermost
	return d, true
}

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

func (c *call) newReceipt(ctx context.Context) *receipt {
	rec := &receipt{limiter: c.Limiter, outer: innermostReceipt(ctx), plan: c.plan, closed: c.reason != nil}
	if !rec.closed {
		rec.caller = c.callerWithoutKey()
		rec.holds = make([]hold, 0, len(c.limits))
		rec.record(c)
	}
	return rec
}

// record adds the charges of an admitted call.
func (rec *receipt) record(c *call) {
	rec.groups, rec.cost = c.groups, c.cost
	for i, l := range c.limits {
		charge, n := &c.req.Charges[i], &c.req.Counts[i]
		h := rec.holdIn(l, n.End)
		amount := h.charge.Amount + charge.Amount
		if h.charge.Amount == 0 {
			h.charge = *charge
			h.charge.Start, h.charge.End, h.charge.Expiry = n.Start, n.End, n.Expiry
		}
		h.charge.Amount = amount
		h.overage += n.NewOverage
	}
}

// holdIn returns the hold on l in the period with that end, adding it if need
// be. A limit has two only if a period ends between a request's steps.
func (rec *receipt) holdIn(l *limit, end int64) *hold {
	for i := range rec.holds {
		if h := &rec.holds[i]; h.limit == l && h.charge.End == end {
			return h
		}
	}
	rec.holds = append(rec.holds, hold{limit: l})
	return &rec.holds[len(rec.holds)-1]
}

func held(holds []hold, l *limit) (amount int64) {
	for i := range holds {
		if holds[i].limit == l {
			amount += holds[i].charge.Amount
		}
	}
	return amount
}

// publish makes d the latest decision, with the cost as it now stands.
func (rec *receipt) publish(d Decision) {
	d.Cost, d.Overage = rec.cost, 0
	for i := range rec.holds {
		d.Overage = max(d.Overage, rec.holds[i].overage)
	}
	rec.decision.Store(&d)
}

// newCall starts another call for the receipt's request.
func (rec *receipt) newCall() *call {
	c := rec.limiter.newCall()
	c.caller, c.plan = rec.caller, rec.plan
	c.start()
	return c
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
	c := rec.newCall()
	defer c.release()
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
	for i, l := range c.limits {
		charge := &c.req.Charges[i]
		h := rec.holdIn(l, charge.End)
		h.charge.Amount += charge.Amount
		if charge.Amount < 0 {
			h.overage = max(0, h.overage+charge.Amount)
		} else if c.counted {
			h.overage += c.req.Counts[i].NewOverage
		}
	}
	rec.cost = amount
	if show != nil && c.counted {
		show.takeCounts(c)
	}
	if d := rec.decision.Load(); d != nil {
		rec.publish(c.revise(*d))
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
		change := max(amount-held(rec.holds[:i], h.limit), 0) - h.charge.Amount
		superseded := slices.ContainsFunc(rec.holds[i+1:], func(later hold) bool { return later.limit == h.limit })
		switch {
		case change == 0, change > 0 && superseded:
		case !isQuota(h.limit) || !isFinal(h.charge.End, c.req.Now):
			c.addCharge(h.limit, &h.charge, change)
		case h.limit.kind == daily && slices.ContainsFunc(rec.holds, hold.isMonthly):
			// Work that outlasts its day is still billed right in its month.
		default:
			return fmt.Errorf("planlimit: the request's period ended at %s, so its statement is final",
				time.Unix(h.charge.End, 0).UTC().Format(time.RFC3339))
		}
	}
	return nil
}

func (h hold) isMonthly() bool { return h.limit.kind == monthly }

// revise returns d with the usage that c, an adjustment, has left.
func (c *call) revise(d Decision) Decision {
	if !c.counted {
		return d
	}
	d.Usage = slices.Clone(d.Usage) // handlers may hold the earlier one
	d.Warning = false
	for i := range d.Usage {
		u := &d.Usage[i]
		for j, l := range c.limits {
			if l.name == u.Limit && (!isQuota(l) || c.req.Counts[j].End == u.Reset.Unix()) {
				c.readUsage(j, u)
			}
		}
		d.Warning = d.Warning || u.Window == 0 && c.warns(u.Max, u.Used-u.Overage)
	}
	return d
}

// takeCounts copies what an adjustment changed, for c's headers.
func (c *call) takeCounts(adjusted *call) {
	for i, l := range c.limits {
		for j, changed := range adjusted.limits {
			if n, after := &c.req.Counts[i], &adjusted.req.Counts[j]; l == changed && n.End == after.End {
				n.Used, n.Overage = after.Used, after.Overage
			}
		}
	}
}
