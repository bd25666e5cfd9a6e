package planlimit

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// A receipt records what one request has been charged, so that a route, the
// handler or a refund can change it in the period that admitted the request.
// Most receipts are never read, so one makes a Decision only when asked.
type receipt struct {
	limiter  *Limiter
	outer    *receipt // of a limiter mounted further out
	caller   Caller
	plan     *plan
	maxBatch int

	mu     sync.Mutex // held for a whole change, store calls and hooks included
	closed bool       // settled, refunded or refused

	// Writing these takes both locks and reading either, so that a hook can call
	// FromContext.
	shown     sync.Mutex
	groups    []string
	cost      int64
	holds     []hold
	tightest  *limit
	storeTime time.Duration
	instead   *Decision // the decision, where that is not the admission of the holds
}

// A hold is an amount that the store has counted, and where its limit then stood.
type hold struct {
	standing
	amount, ownOverage   int64
	expiry, overageFloor int64 // as in ledger.Charge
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
	d := chosen.decision()
	d.receipt, d.shadows = chosen, innermost
	return d, true
}

func (c *call) newReceipt(ctx context.Context) *receipt {
	rec := &receipt{limiter: c.Limiter, outer: innermostReceipt(ctx), plan: c.plan, storeTime: c.storeTime}
	if c.reason != nil {
		rec.closed, rec.instead = true, new(c.decision())
		return rec
	}
	c.copyCaller(&rec.caller)
	rec.maxBatch = c.maxBatch()
	rec.holds = make([]hold, 0, len(c.plan.limits))
	rec.record(c)
	return rec
}

// record adds the charges of an admitted call.
func (rec *receipt) record(c *call) {
	rec.shown.Lock()
	defer rec.shown.Unlock()
	rec.groups, rec.cost, rec.tightest = c.groups, c.cost, c.decisiveLimit()
	for i, l := range c.limits {
		charge, n := &c.req.Charges[i], &c.req.Counts[i]
		h := rec.holdIn(l, n.End)
		if h.amount == 0 {
			undo := charge.Undo(n)
			h.expiry, h.overageFloor = undo.Expiry, undo.OverageFloor
		}
		h.standing = c.standing(i)
		h.amount += charge.Amount
		h.ownOverage += n.NewOverage
	}
}

// recordAdjustment adds the charges of c, which have made the request cost cost.
// Unless c.counted, the store has yet to confirm them.
func (rec *receipt) recordAdjustment(c *call, cost int64) {
	rec.shown.Lock()
	defer rec.shown.Unlock()
	rec.cost = cost
	for i, l := range c.limits {
		charge := &c.req.Charges[i]
		h := rec.holdIn(l, charge.End)
		h.amount += charge.Amount
		h.ownOverage = max(0, h.ownOverage+min(0, charge.Amount))
		if n := &c.req.Counts[i]; c.counted && n.End == charge.End {
			h.standing = c.standing(i)
			h.ownOverage += n.NewOverage
		}
	}
}

// holdIn returns the hold on l in the period with that end, adding it if need
// be. A limit has two only if a period ends between a request's steps.
func (rec *receipt) holdIn(l *limit, end int64) *hold {
	for i := range rec.holds {
		if h := &rec.holds[i]; h.limit == l && h.end() == end {
			return h
		}
	}
	rec.holds = append(rec.holds, hold{})
	return &rec.holds[len(rec.holds)-1]
}

// held returns the amount that holds have of l, and the latest hold on it, if any.
func held(holds []hold, l *limit) (amount int64, latest *hold) {
	for i := range holds {
		if holds[i].limit == l {
			amount, latest = amount+holds[i].amount, &holds[i]
		}
	}
	return amount, latest
}

// addChange adds to c a charge that changes h by amount.
func (c *call) addChange(h *hold, amount int64) {
	charge := c.addCharge(h.limit, amount)
	charge.Max, charge.Start, charge.End = h.max, h.start, h.end()
	charge.Expiry, charge.OverageFloor = h.expiry, h.overageFloor
}

// decision returns the request's decision as it now stands.
func (rec *receipt) decision() Decision {
	rec.shown.Lock()
	defer rec.shown.Unlock()
	if rec.instead != nil {
		return *rec.instead
	}
	l := rec.limiter
	d := Decision{
		Limiter: l.name, Allowed: true, Caller: rec.caller, MaxBatch: rec.maxBatch, Cost: rec.cost,
		StoreTime: rec.storeTime, Usage: make([]Usage, 0, len(rec.holds)),
	}
	if rec.tightest != nil {
		d.Limit = rec.tightest.name
	}
	for _, limit := range rec.plan.limits {
		if _, h := held(rec.holds, limit); h != nil {
			d.Usage = d.Usage[:len(d.Usage)+1]
			h.describe(&d.Usage[len(d.Usage)-1], l.zone)
			d.Overage = max(d.Overage, h.ownOverage)
			d.Warning = d.Warning || isQuota(limit) && l.warns(h.max, h.used-h.overage)
		}
	}
	return d
}

// wouldRefuse reports whether a shadow limiter has already refused the request.
func (rec *receipt) wouldRefuse() bool {
	rec.shown.Lock()
	defer rec.shown.Unlock()
	return rec.instead != nil
}

// resume makes c another call for the request of rec.
func (c *call) resume(rec *receipt) {
	c.caller, c.plan = rec.caller, rec.plan
	c.start()
}

// amend answers c, a second step. Unless it has been recorded, it becomes the
// request's decision.
func (rec *receipt) amend(w http.ResponseWriter, r *http.Request, c *call, recorded bool) (served bool) {
	rec.shown.Lock()
	if rec.storeTime += c.storeTime; !recorded {
		rec.instead = new(c.decision())
		rec.instead.Cost, rec.instead.StoreTime = rec.cost, rec.storeTime
	}
	rec.shown.Unlock()
	switch {
	case c.shadow:
	case recorded: // c has every limit of the first step, so it overwrites the rest
		delete(w.Header(), headerWarning)
	default:
		removeLimitHeaders(w.Header())
	}
	return c.respond(w, r)
}
