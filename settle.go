package planlimit

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/planlimit/planlimit/internal/decide"
	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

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
	return d.settle(ctx, func(_ *admission, res *decide.Result) (*plan.Ask, error) {
		ask := res.Ask.Used()
		ask.Cost = cost
		return ask, nil
	})
}

// SettleAll is [Decision.Settle] for meters. Those that it leaves out, and the plain
// cost, stay as they were asked for, or as in an earlier try that the store failed.
// So a deferred SettleAll(ctx, nil) ends a call as the return of a handler does.
func (d Decision) SettleAll(ctx context.Context, amounts Amounts) error {
	return d.settle(ctx, func(a *admission, res *decide.Result) (*plan.Ask, error) {
		ask, table := res.Used(), a.limiter.table.Load()
		for meter, n := range amounts {
			// The request's own meters were known when it was admitted.
			if ask.Amount(meter) == nil || !plan.ValidCount(n) {
				if err := table.CheckAmount(meter, n); err != nil && (!a.limiter.shadow || !plan.ValidCount(n)) {
					return nil, err
				}
			}
			ask.SetAmount(plan.Amount{Meter: meter, N: n})
		}
		if len(ask.Amounts) > len(res.Ask.Amounts) {
			return ask, res.Extend(ask, a.personalizer(res))
		}
		return ask, nil
	})
}

// Cancel is [Decision.Settle] for work that was not done: the cost and every meter are
// settled at zero. Limits on calls keep the call.
func (d Decision) Cancel(ctx context.Context) error {
	return d.settle(ctx, func(_ *admission, res *decide.Result) (*plan.Ask, error) { return res.Ask.Zero(), nil })
}

// ErrSettled is the error of settling, cancelling or resuming what has already been
// settled, cancelled or refunded.
var ErrSettled = tally.ErrSettled

// HoldFor makes a request a job, which outlives it and even the process. Its holds
// last for d, whatever becomes of the request, and then lapse unbilled. Keep
// [Decision.Token] with the job, to settle or cancel it through [Limiter.Resume].
// That works until a day after d, so a job that runs late is still billed.
func HoldFor(d time.Duration) RouteOption {
	return func(rt *route) {
		if rt.ask.HoldFor = d; d == 0 {
			rt.ask.HoldFor = -1 // which is refused, where zero would be no job
		}
	}
}

// Token returns what [Limiter.Resume] needs to settle a job. It is text of about 300
// bytes for each limit, and safe in a URL. It names the account and has no key or other
// secret, but whoever has it can settle the job, so it is not for the customer.
//
// It is empty unless the decision admitted a request with [HoldFor], and that is not
// settled yet.
func (d Decision) Token() (token string) {
	if a := d.admission; a != nil {
		a.with(func(res *decide.Result) { token = res.Token(a.personalizer(res)) })
	}
	return token
}

// Resume returns the decision that a token came from, for any replica to settle or
// cancel. However many resume it, only one can do so. It gives an error for a token
// that is damaged, spent or another limiter's.
//
// The decision's caller has only its account, plan, anchor and key digest, and its
// usage is as it was when the job was admitted.
func (l *Limiter) Resume(ctx context.Context, token string) (d Decision, err error) {
	a := &admission{limiter: l, live: new(workspace)}
	if err := l.engine.Resume(ctx, &a.live.Result, token); err != nil {
		return Decision{}, err
	}
	a.decision(&d, &a.live.Result)
	d.admission = a
	return d, nil
}

// settle makes d's request, and its shadows, count as what final returns.
func (d Decision) settle(ctx context.Context, final func(*admission, *decide.Result) (*plan.Ask, error)) error {
	if d.admission == nil || !d.Allowed {
		return errors.New("planlimit: only an admitted decision from FromContext, Decide or Resume can be settled")
	}
	settle := func(a *admission) (err error) {
		a.update(ctx, func(ctx context.Context, res *decide.Result) {
			var ask *plan.Ask
			if !res.Settleable() {
				err = ErrSettled
			} else if ask, err = final(a, res); err == nil {
				err = res.Settle(ctx, ask)
			}
		})
		return err
	}
	shadow, billedElsewhere := d.admission.limiter.shadow, false
	if err := settle(d.admission); err != nil && !shadow {
		return err
	}
	for x := d.innermost; x != nil; x = x.outer() {
		if billedElsewhere = billedElsewhere || x.billedElsewhere; x.limiter.shadow && &x.admission != d.admission {
			_ = settle(&x.admission) // a shadow never fails a request
		}
	}
	if shadow && billedElsewhere {
		return errors.New("planlimit: only a shadow was settled: give WithDecisionInContext to the limiter that bills the request")
	}
	return nil
}

// personalizer returns what makes further lines of res its caller's own.
func (a *admission) personalizer(res *decide.Result) func(*tally.Tally) error {
	return func(t *tally.Tally) error { return a.limiter.personalize(t, res.Ask, new(a.caller(res))) }
}

// update is [admission.with] for an f that goes to the store. Settling, refunding and a
// route beneath Handler all come this way. If observers have heard of the request, and
// its amounts change, it tells them again.
func (a *admission) update(ctx context.Context, f func(context.Context, *decide.Result)) {
	l := a.limiter
	var before, after *Decision
	var crossings []*events.Crossing
	a.with(func(res *decide.Result) {
		if !a.running && l.observers != nil {
			before, after = new(Decision), new(Decision)
			a.decision(before, res)
		}
		f(lockedContext{ctx}, res)
		if res.Crossed() {
			l.note(res, new(a.caller(res)))
		}
		if after != nil {
			crossings = res.Crossings
			a.decision(after, res)
		}
	})
	if after != nil && (after.Cost != before.Cost || !maps.Equal(after.Amounts, before.Amounts)) {
		if crossings != nil {
			l.engine.Events.Retract(ctx, crossings)
		}
		after.Previous, after.StoreTime = before, 0
		l.report(ctx, after)
	}
}

// A lockedContext is for the store and the log while an admission is locked. FromContext
// finds nothing in it, where it would otherwise wait for ever.
type lockedContext struct{ context.Context }

func (c lockedContext) Value(key any) any {
	if key == (exchangeKey{}) {
		return nil
	}
	return c.Context.Value(key)
}

// endWith makes the end of ctx stand for the end of a call that has holds.
func (a *admission) endWith(ctx context.Context) {
	a.with(func(res *decide.Result) {
		res.Stop = context.AfterFunc(ctx, func() {
			a.update(ctx, func(ctx context.Context, res *decide.Result) { res.ChargeReserved(ctx) })
		})
	})
}
