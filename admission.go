package planlimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

// An admission is a result that is kept, so that a route, the handler or a refund can
// change it. Observers are called only while it is unlocked, since they may call
// FromContext.
type admission struct {
	limiter *Limiter
	caller  Caller // without its key

	mu sync.Mutex
	result
	used     *plan.Ask // what it was last to be settled at, if the store failed
	settled  bool      // or cancelled, or refunded
	reported bool      // to observers, as its handler or Decide has returned

	open      *events.Open       // nil unless events wait for it
	crossings []*events.Crossing // that it has noted
	stop      func() bool        // keeps the end of Decide's context from settling it
}

// newAdmission keeps a copy of res.
func (l *Limiter) newAdmission(res *result, caller *Caller, open *events.Open) *admission {
	a := &admission{limiter: l, caller: *caller, result: *res, open: open}
	a.Own()
	a.keyless(&a.caller)
	a.begin()
	return a
}

// begin follows up the store's answer.
func (a *admission) begin() {
	if a.reason == nil {
		a.note(&a.Tally)
	}
	if a.holds() {
		if a.limiter.store.Renew(&a.Tally); a.shared != nil {
			a.limiter.store.Renew(a.shared)
		}
	}
}

// A lazyAdmission is an admission that may not have been made yet. Most are never looked
// at again, and their charges can be made anew, so it keeps only their counts. That saves
// a billed request a third of its time.
type lazyAdmission struct {
	limiter   *Limiter
	once      sync.Once
	admission *admission

	caller   Caller
	plan     *plan.Plan
	ask      *plan.Ask
	admitted int64
	counts   tally.Brief
}

// keep makes z stand for res. It reports whether that took a whole admission, as it does
// for holds, observers and whatever else is out of the ordinary.
func (z *lazyAdmission) keep(l *Limiter, res *result, caller *Caller, open *events.Open) (made bool) {
	z.limiter = l
	if l.observers != nil || res.reason != nil || res.shared != nil || caller.Labels != nil || !z.counts.Save(&res.Tally) {
		z.admission = l.newAdmission(res, caller, open)
		return true
	}
	z.caller, z.plan, z.ask, z.admitted = *caller, res.plan, res.ask, res.admitted
	res.keyless(&z.caller)
	return false
}

func (z *lazyAdmission) get() *admission {
	z.once.Do(func() {
		if z.admission != nil {
			return
		}
		a := &admission{limiter: z.limiter, caller: z.caller, result: z.limiter.newResult()}
		a.Start(z.caller.Account, z.admitted)
		a.plan, a.ask, a.admitted, a.Anonymous, a.counted = z.plan, z.ask, z.admitted, z.caller.Anonymous, true
		_, _ = z.limiter.makeCharges(&a.result, &a.caller, nil) // as it did before
		z.counts.Restore(&a.Tally)
		a.Summarize(&a.summary, z.limiter.warnPercent)
		z.admission = a
	})
	return z.admission
}

// update runs f with a locked. Its error is that of a change which nobody will repeat,
// so that is logged, and what a holds is left to lapse.
func (a *admission) update(ctx context.Context, f func() error) {
	if err := a.locked(f); err != nil {
		a.abandon(ctx, err)
	}
}

func (a *admission) locked(f func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return f()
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

func (a *admission) abandon(ctx context.Context, err error) {
	a.mu.Lock()
	if a.Abandon(); a.shared != nil {
		a.shared.Abandon()
	}
	a.mu.Unlock()
	if !errors.Is(err, ErrSettled) {
		a.limiter.log.Error(ctx, "planlimit: a refund failed, or the charge of a hold", fmt.Errorf("account %q: %w", a.caller.Account, err))
	}
}

func (a *admission) asked() *plan.Ask {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ask
}

func (a *admission) batchSize() (maxBatch int, admitted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.reason != nil {
		return 0, false
	}
	return a.maxBatch(&a.caller), true
}

// decideAgain gives the request's charges back and decides it anew for a route. It
// reports whether there was any call for that.
func (a *admission) decideAgain(ctx context.Context, rt *route, ended *atomic.Bool) (decided bool) {
	a.update(ctx, func() error {
		if decided = a.reason == nil && (rt.err != nil || !rt.ask.Equal(a.ask)); !decided {
			return nil
		}
		if ended.Load() { // a timeout has answered, and the handler runs on
			a.reason, a.err, a.counted = canceled, context.Canceled, false
			return nil
		}
		if err := a.change(ctx, a.ask.Zero(), tally.Everything); err != nil {
			a.failStore(ctx, err)
			return err
		}
		a.shared, a.used, a.counted, a.settled = nil, nil, false, false
		a.limiter.decide(lockedContext{ctx}, &a.result, &a.caller, rt, a.open)
		a.begin()
		return nil
	})
	return decided
}

// change is [Limiter.change] for a locked admission.
func (a *admission) change(ctx context.Context, ask *plan.Ask, reach tally.Reach) error {
	l, ch := a.limiter, tally.Change{Ask: ask, Reach: reach, Anchor: a.caller.BillingAnchor}
	if l.events != nil {
		ch.Applied = a.note
	}
	if a.open != nil {
		ch.Sending = func(adjustment *tally.Tally) { l.events.Raise(a.open, adjustment) }
	}
	if err := l.change(lockedContext{ctx}, &a.result, &ch); err != nil {
		return err
	}
	if a.open != nil {
		l.events.Track(a.open, &a.Tally)
	}
	if a.stop != nil {
		a.stop()
	}
	return nil
}

func (a *admission) note(t *tally.Tally) {
	a.crossings = append(a.crossings, a.limiter.noteCrossings(t, &a.caller)...)
}

// giveBack takes the request off quotas, or off every limit.
func (a *admission) giveBack(ctx context.Context, reach tally.Reach) error {
	if a.reason != nil {
		return nil
	}
	a.settled = true
	return a.change(ctx, a.ask.Zero(), reach)
}

func (a *admission) refund(ctx context.Context) {
	a.update(ctx, func() error { return a.giveBack(ctx, tally.Quotas) })
}

// revoke refuses a request that has been admitted. Unless the fault is the client's,
// not even rolling limits keep the call.
func (a *admission) revoke(ctx context.Context, refusal *Refusal) {
	a.update(ctx, func() error {
		reach := tally.Quotas
		if refusal.RetryAfter > 0 {
			reach = tally.Everything
		}
		err := a.giveBack(ctx, reach)
		a.fail(refusal)
		return err
	})
}

// chargeReserved settles a request that has ended without saying what it used. It may
// still say so later.
func (a *admission) chargeReserved(ctx context.Context) error {
	if !a.holds() {
		return nil
	}
	return a.change(ctx, cmp.Or(a.used, a.ask).Used(), tally.Amounts)
}

// end finishes an HTTP request.
func (a *admission) end(ctx context.Context, refund bool) {
	if refund {
		a.refund(ctx)
	} else {
		a.update(ctx, func() error { return a.chargeReserved(ctx) })
	}
	if a.limiter.observers != nil {
		a.report(ctx)
	}
}

// report tells observers of a request that has ended, and returns its decision.
func (a *admission) report(ctx context.Context) Decision {
	a.mu.Lock()
	a.open.Close()
	a.open, a.reported = nil, true
	d := a.limiter.decision(&a.result, &a.caller)
	a.mu.Unlock()
	a.limiter.report(ctx, &d)
	return d
}

// detach returns the decision of Decide. There is no handler to wait for, so observers
// hear of it at once, and again if it changes.
func (a *admission) detach(ctx context.Context) Decision {
	d := a.report(ctx)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.holds() {
		a.stop = context.AfterFunc(ctx, func() {
			if err := a.revise(ctx, func() error { return a.chargeReserved(ctx) }); err != nil {
				a.abandon(ctx, err)
			}
		})
	}
	return d
}

// revise runs f with a locked. If that changes what observers have heard, it tells them.
func (a *admission) revise(ctx context.Context, f func() error) error {
	l := a.limiter
	var before, after *Decision
	var crossings []*events.Crossing
	err := a.locked(func() error {
		if !a.reported || l.observers == nil {
			return f()
		}
		before = new(l.decision(&a.result, &a.caller))
		err := f()
		after, crossings = new(l.decision(&a.result, &a.caller)), a.crossings
		return err
	})
	if err == nil && after != nil && (after.Cost != before.Cost || !maps.Equal(after.Amounts, before.Amounts)) {
		if l.events != nil {
			l.events.Retract(ctx, crossings)
		}
		after.Previous, after.StoreTime = before, 0
		l.report(ctx, after)
	}
	return err
}
