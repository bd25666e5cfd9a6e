package planlimit

import (
	"context"
	"sync"
	"sync/atomic"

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
	charge  ledger.Charge // the adjustment that would give it back, but positive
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
			h.charge = charge.Undo(n)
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
