package planlimit

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

// FromContext returns the decision for the request that a handler is serving,
// and so its caller. It needs [WithDecisionInContext], [WithRefunds] or a
// [Limiter.Route]. Beneath several limiters it prefers the innermost one that
// is not a shadow.
func FromContext(ctx context.Context) (Decision, bool) {
	found := ctx.Value(exchangeKey{})
	if caller, undecided := found.(*Caller); undecided {
		return Decision{Caller: *caller}, true
	}
	innermost, _ := found.(*exchange)
	chosen := innermost
	for x := innermost; x != nil && chosen.limiter.shadow; x = x.outer {
		chosen = x
	}
	if chosen == nil {
		return Decision{}, false
	}
	a := chosen.get()
	a.mu.Lock()
	defer a.mu.Unlock()
	d := a.limiter.decision(&a.result, &a.caller)
	d.admission, d.innermost = &chosen.lazyAdmission, innermost
	return d, true
}

// Settle sets the true cost of an admitted request, once that is known. The difference
// goes to the period that admitted the request, and may carry usage past a limit, but
// never overage past its cap. In the same step what the request has reserved is
// charged, and its [Concurrent] slots are freed. Shadow limiters around the handler
// follow suit.
//
// One of Settle, [Decision.SettleAll] and [Decision.Cancel] works, once, on a decision
// from [FromContext], [Limiter.Decide] or [Limiter.Resume]. The end of ctx does not stop
// it, and after an error no count has changed. If the store failed, a request with holds
// tries the same amounts again as it ends.
//
// From [StatementGrace] after its end a period stays as it is. A request with holds is
// then billed in the open period. For any other request that is an error, unless only
// its day is final and its month is not.
func (d Decision) Settle(ctx context.Context, cost int64) error {
	if err := plan.CheckCost(cost); err != nil {
		return err
	}
	return d.settle(ctx, func(a *admission) (*plan.Ask, error) {
		ask := a.ask.Used()
		ask.Cost = cost
		return ask, nil
	})
}

// SettleAll is [Decision.Settle] for meters. Those that it leaves out, and the plain
// cost, stay as they were asked for, or as in an earlier try that the store failed.
// So a deferred SettleAll(ctx, nil) ends a call as the return of a handler does.
func (d Decision) SettleAll(ctx context.Context, amounts Amounts) error {
	return d.settle(ctx, func(a *admission) (*plan.Ask, error) {
		ask, table := cmp.Or(a.used, a.ask).Used(), a.limiter.table.Load()
		for meter, n := range amounts {
			// The request's own meters were known when it was admitted.
			if ask.Amount(meter) == nil || !plan.ValidCount(n) {
				if err := table.CheckAmount(meter, n); err != nil && (!a.limiter.shadow || !plan.ValidCount(n)) {
					return nil, err
				}
			}
			ask.SetAmount(plan.Amount{Meter: meter, N: n})
		}
		if len(ask.Amounts) > len(a.ask.Amounts) {
			return ask, a.extend(&a.result, ask)
		}
		return ask, nil
	})
}

// Cancel is [Decision.Settle] for work that was not done: the cost and every meter are
// settled at zero. Limits on calls keep the call.
func (d Decision) Cancel(ctx context.Context) error {
	return d.settle(ctx, func(a *admission) (*plan.Ask, error) { return a.ask.Zero(), nil })
}

// settle makes d's request, and its shadows, count as what final returns.
func (d Decision) settle(ctx context.Context, final func(*admission) (*plan.Ask, error)) error {
	if d.admission == nil || !d.Allowed {
		return errNotAdmitted
	}
	shadow := d.admission.limiter.shadow
	if err := d.admission.get().settle(ctx, final); err != nil && !shadow {
		return err
	}
	billedElsewhere := false
	for x := d.innermost; x != nil; x = x.outer {
		if billedElsewhere = billedElsewhere || x.billedElsewhere; x.limiter.shadow && &x.lazyAdmission != d.admission {
			_ = x.get().settle(ctx, final) // a shadow never fails a request
		}
	}
	if shadow && billedElsewhere {
		return errors.New("planlimit: only a shadow was settled: give WithDecisionInContext to the limiter that bills the request")
	}
	return nil
}

// ErrSettled is the error of settling, cancelling or resuming what has already been
// settled, cancelled or refunded.
var ErrSettled = tally.ErrSettled

var errNotAdmitted = errors.New("planlimit: only an admitted decision from FromContext, Decide or Resume can be settled")

func (a *admission) settle(ctx context.Context, final func(*admission) (*plan.Ask, error)) error {
	return a.revise(ctx, func() error {
		if a.settled || a.reason != nil {
			return ErrSettled
		}
		ask, err := final(a)
		if err == nil {
			a.used, err = ask, a.change(ctx, ask, tally.Amounts)
		}
		a.settled = err == nil
		return err
	})
}

// extend gives res, which is a's or a copy, a line that has counted nothing for each
// limit that applies to ask, and did not to the request.
func (a *admission) extend(res *result, ask *plan.Ask) error {
	extend := func(t *tally.Tally, limits []*plan.Limit, caller *Caller) error {
		var more tally.Tally
		more.ResetFor(t, a.admitted)
		today := a.limiter.store.Calendar.At(more.Now)
		more.AddLines(slices.DeleteFunc(slices.Clone(limits), func(l *plan.Limit) bool { return l.Meter == "" || slices.Contains(t.Limits, l) }), ask, today)
		err := a.limiter.personalize(&more, ask, caller, today)
		if more.Uncount(); err == nil {
			t.Key = more.Key
			t.Append(&more)
		}
		return err
	}
	err := extend(&res.Tally, a.plan.Limits, &a.caller)
	if err == nil && res.shared != nil {
		err = extend(res.shared, a.plan.Shared, &Caller{Labels: a.caller.Labels})
	}
	return err
}
