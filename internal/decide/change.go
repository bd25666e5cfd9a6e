package decide

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

// later is what a result has only between its admission and its end.
type later struct {
	holds   bool      // it has some that end with it
	settled bool      // or cancelled, or refunded
	used    *plan.Ask // what it was last to be settled at, if the store failed
	tracked bool      // events wait for it, as open
	open    events.Open

	Crossings []*events.Crossing // the thresholds that it has reached
	noted     int                // how many of those the tracker has

	Stop func() bool // unless nil, is called when its holds have been released
}

// change makes an admitted request count as ask. Settling, cancelling, refunding and
// giving a refused request back all come this way. After an error no count has changed.
func (r *Result) change(ctx context.Context, ask *plan.Ask, reach tally.Reach) error {
	e := r.engine
	ch := tally.Change{Ask: ask, Reach: reach, Admitted: r.admitted / int64(time.Second), Anchor: r.Anchor, Holds: r.Tally.Holds() || r.Shared.Holds()}
	if e.Events != nil {
		ch.Applied = r.cross
	}
	if r.tracked {
		ch.Sending = func(adjustment *tally.Tally) { e.Events.Raise(&r.open, adjustment) }
	}
	if err := e.Change(ctx, &r.Tally, &ch); err != nil {
		return err
	}
	r.Ask, r.used, r.holds = ask, nil, false
	r.summarize()
	ch.Sending, ch.Applied = nil, nil
	if len(r.Shared.Charges) > 0 && r.Cause == None && e.Change(ctx, &r.Shared, &ch) != nil {
		// Nothing is billed on it. Its holds are tried again as the request ends, or lapse.
		r.Shared.Abandon()
		r.holds = ask.HoldFor == 0 && r.Shared.Holds()
	}
	if r.tracked {
		e.Events.Track(&r.open, &r.Tally)
	}
	if r.Stop != nil {
		r.Stop()
		r.Stop = nil
	}
	return nil
}

// Used returns a copy of what the request has asked for, or was last to be settled at,
// that uses what it reserves.
func (r *Result) Used() *plan.Ask { return cmp.Or(r.used, r.Ask).Used() }

// Settleable reports whether r is admitted, and not yet settled, cancelled or refunded.
func (r *Result) Settleable() bool { return r.Cause == None && !r.settled }

// Settle makes a settleable request count as ask, and releases its holds.
func (r *Result) Settle(ctx context.Context, ask *plan.Ask) error {
	r.used = ask
	err := r.change(ctx, ask, tally.Amounts)
	r.settled = err == nil
	return err
}

// ChargeReserved settles a request that has ended without saying what it used. It may
// still say so later.
func (r *Result) ChargeReserved(ctx context.Context) {
	if r.Holds() {
		r.abandonOn(ctx, r.change(ctx, r.Used(), tally.Amounts))
	}
}

// GiveBack takes an admitted request off quotas, or off every limit.
func (r *Result) GiveBack(ctx context.Context, reach tally.Reach) {
	if r.Cause == None {
		r.settled = true
		r.abandonOn(ctx, r.change(ctx, r.Ask.Zero(), reach))
	}
}

// Withdraw gives all of an admitted request back, so that it can be decided anew. If that
// fails, the request is refused.
func (r *Result) Withdraw(ctx context.Context) bool {
	if err := r.change(ctx, r.Ask.Zero(), tally.Everything); err != nil {
		r.abandonOn(ctx, err)
		r.FailStore(ctx, err)
		return false
	}
	r.Shared.Clear()
	r.Counted, r.settled = false, false
	return true
}

// abandonOn logs the error of a change that nobody will repeat, and leaves r's holds to lapse.
func (r *Result) abandonOn(ctx context.Context, err error) {
	if err == nil {
		return
	}
	r.Abandon()
	r.Shared.Abandon()
	if !errors.Is(err, tally.ErrSettled) {
		r.engine.Log.Error(ctx, "planlimit: a refund failed, or the charge of a hold", fmt.Errorf("account %q: %w", r.Account, err))
	}
}

// Extend gives r a line that has counted nothing for each limit that applies to ask, and
// did not to the request. personalize makes such lines the caller's own.
func (r *Result) Extend(ask *plan.Ask, personalize func(*tally.Tally) error) error {
	extend := func(t *tally.Tally, limits []*plan.Limit) error {
		limits = slices.DeleteFunc(slices.Clone(limits), func(l *plan.Limit) bool { return l.Meter == "" || slices.Contains(t.Limits, l) })
		var more tally.Tally
		more.ResetFor(t, r.admitted)
		more.AddLines(limits, ask, r.engine.Calendar.At(more.Now))
		err := personalize(&more)
		if more.Uncount(); err == nil {
			t.Append(&more)
		}
		return err
	}
	return cmp.Or(extend(&r.Tally, r.Plan.Limits), extend(&r.Shared, r.Plan.Shared))
}
