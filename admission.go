package planlimit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"

	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/ledger"
)

// An admission is a result that is kept, so that a route, the handler or a refund can
// change it. Observers and the log are called only while it is unlocked, since they
// may call FromContext.
type admission struct {
	limiter         *Limiter
	outer           *admission // of a limiter mounted further out
	billedElsewhere bool       // by a limiter further out that keeps no admission

	mu sync.Mutex
	result
	decided bool
	settled bool // or cancelled, or refunded
	ended   bool // its handler or Decide has returned, and observers have heard of it

	open      *events.Open
	crossings []*events.Crossing // that it has noted
	stop      func() bool        // keeps the end of Decide's context from settling it

	// A usual plan's charges fit here, which saves three allocations.
	charges [3]ledger.Charge
	counts  [3]ledger.Count
	limits  [3]*plan.Limit
}

func (a *admission) init(l *Limiter, caller *Caller) {
	a.limiter, a.Charges, a.Counts, a.Limits = l, a.charges[:0], a.counts[:0], a.limits[:0]
	if len(caller.Key) > maxKeyBytes {
		a.caller = *caller // to be refused
	} else {
		a.setCaller(caller)
	}
}

// update runs f with a locked. Its error is that of a change which nobody will repeat,
// so that is logged, and what a holds is left to lapse.
func (a *admission) update(ctx context.Context, f func() error) {
	a.mu.Lock()
	err := f()
	a.mu.Unlock()
	if err != nil {
		a.abandon(ctx, err)
	}
}

func (a *admission) abandon(ctx context.Context, err error) {
	a.mu.Lock()
	if a.Abandon(); a.shared != nil {
		a.shared.Abandon()
	}
	a.mu.Unlock()
	if !errors.Is(err, tally.ErrSpent) {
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
	return a.maxBatch(), true
}

// decide makes the request's decision, or refuses it for bad input. It reports whether
// there was an earlier one, which it has then given back.
func (a *admission) decide(ctx context.Context, ask *plan.Ask, bad error) (again bool) {
	a.update(ctx, func() error {
		l := a.limiter
		if again, a.decided = a.decided, true; again {
			switch {
			case a.reason != nil, bad == nil && ask.Equal(a.ask):
				return nil
			case a.ended: // a timeout has answered, and the handler runs on
				a.reason, a.err, a.counted = canceled, context.Canceled, false
				return nil
			}
			if err := a.change(ctx, &nothing, tally.Everything); err != nil {
				a.failStore(ctx, err)
				return err
			}
		}
		storeTime := a.StoreTime
		a.reset(ask)
		if a.StoreTime, a.settled = storeTime, false; bad != nil {
			a.fail(bad)
			return nil
		}
		if l.events != nil && a.open == nil {
			a.open = new(events.Open)
		}
		if l.decide(ctx, &a.result, &a.caller, a.open); a.reason != nil {
			return nil
		}
		if a.note(&a.Tally); ask.HoldFor == 0 {
			if l.store.Renew(&a.Tally); a.shared != nil {
				l.store.Renew(a.shared)
			}
		}
		return nil
	})
	return again
}

// nothing is what a request asks for once it has been given back.
var nothing plan.Ask

// change is [Limiter.change] for a locked admission.
func (a *admission) change(ctx context.Context, ask *plan.Ask, reach tally.Reach) error {
	l, ch := a.limiter, tally.Change{Ask: ask, Reach: reach}
	if l.events != nil {
		ch.Applied = func(adjustment *tally.Tally) { a.note(adjustment) }
	}
	if err := l.change(ctx, &a.result, &ch); err != nil {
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
	return a.change(ctx, a.ask.Used(), tally.Amounts)
}

// holds reports whether a has holds that end with it, as those of a job do not.
func (a *admission) holds() bool {
	return a.reason == nil && a.ask.HoldFor == 0 && (a.Holds() || a.shared != nil && a.shared.Holds())
}

// end finishes an HTTP request whose client got the given status.
func (a *admission) end(ctx context.Context, status int) {
	l := a.limiter
	a.mu.Lock()
	admitted := a.decided && a.reason == nil
	a.mu.Unlock()

	// Hanging up makes many handlers fail, so it must not earn a refund.
	refund := admitted && l.refund != nil && l.refund(status) && !errors.Is(ctx.Err(), context.Canceled)
	a.update(ctx, func() error {
		switch {
		case !a.decided: // a function of the route has panicked
			a.reset(&nothing)
			a.fail(&Refusal{Status: http.StatusInternalServerError, Code: CodeInternal})
			return nil
		case refund:
			return a.giveBack(ctx, tally.Quotas)
		}
		return a.chargeReserved(ctx)
	})
	a.finish(ctx, l.observers != nil)
}

// finish marks a as ended and, if wanted, reports and returns its decision.
func (a *admission) finish(ctx context.Context, wanted bool) (d Decision) {
	a.mu.Lock()
	if a.ended = true; a.open != nil {
		a.open.Close()
		a.open = nil
	}
	if wanted {
		d = a.limiter.decision(&a.result)
	}
	a.mu.Unlock()
	if a.limiter.observers != nil {
		a.limiter.report(ctx, &d)
	}
	return d
}

// detach returns the decision of Decide. There is no handler to wait for, so observers
// hear of it at once, and again if it changes.
func (a *admission) detach(ctx context.Context) Decision {
	d := a.finish(ctx, true)
	d.admission = a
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
	a.mu.Lock()
	if !a.ended || l.observers == nil {
		defer a.mu.Unlock()
		return f()
	}
	before := l.decision(&a.result)
	err := f()
	after, crossings := l.decision(&a.result), a.crossings
	a.mu.Unlock()

	if err == nil && (after.Cost != before.Cost || !maps.Equal(after.Amounts, before.Amounts)) {
		if l.events != nil {
			l.events.Retract(ctx, crossings)
		}
		after.Previous, after.StoreTime = &before, 0
		l.report(ctx, &after)
	}
	return err
}
