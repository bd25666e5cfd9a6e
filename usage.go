package planlimit

import (
	"context"
	"fmt"

	"github.com/planlimit/planlimit/internal/decide"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/ledger"
)

// Usage returns where the caller stands against each limit of its plan, those of groups
// and meters included, without spending anything. For a limit marked [Limit.Per] that
// is the value in [Caller.Labels]. Shared limits are left out.
func (l *Limiter) Usage(ctx context.Context, caller Caller) ([]Usage, error) {
	ws := l.borrow()
	defer l.workspaces.Put(ws)
	if err := l.read(ctx, &ws.Result, &caller, nil); err != nil {
		return nil, err
	}
	usage := make([]Usage, 0, len(ws.Plan.Limits))
	for i := range ws.Lines() {
		usage = append(usage, Usage{})
		l.describe(&usage[len(usage)-1], &ws.Tally, i)
	}
	return usage, nil
}

// read gives res the counts of the caller's limits, or only of one that is to be corrected.
func (l *Limiter) read(ctx context.Context, res *decide.Result, caller *Caller, only *string) error {
	began, err := l.begin(ctx, res, caller)
	if err != nil {
		return err
	}
	p, limits := res.Plan, res.Plan.Limits
	if only != nil {
		switch limit := p.Limit(*only); {
		case limit == nil:
			return fmt.Errorf("planlimit: plan %q has no limit %.64q", p.Name, *only)
		case limit.Kind == plan.Concurrent:
			return fmt.Errorf("planlimit: %q counts running requests, which end by themselves", *only)
		default:
			limits = []*plan.Limit{limit}
		}
	}
	res.Clear()
	res.AddLines(limits, &p.Everything, l.engine.Calendar.Today(res.Now))
	if err := l.personalize(&res.Tally, &p.Everything, caller); err != nil {
		return err
	}
	res.Uncount()
	_, err = l.engine.Charge(ctx, &res.Tally, began)
	return err
}

// correct reads one limit, and has apply change it by n.
func (l *Limiter) correct(ctx context.Context, caller *Caller, limit string, n int64, apply func(context.Context, *tally.Tally, int64) error) error {
	ws := l.borrow()
	defer l.workspaces.Put(ws)
	if err := l.read(ctx, &ws.Result, caller, &limit); err != nil {
		return err
	}
	return apply(ctx, &ws.Tally, n)
}

// Credit takes amount off what the caller has used of the named limit in its open
// period or window, overage first and never below zero. For a per-key limit that is the
// usage of the caller's key. What grants have paid for stays. To give more than the plan
// includes, use a [Grant].
//
// After an error that is [ledger.ErrPending] the store goes on trying, so do not
// repeat the credit. After any other, no count has changed.
func (l *Limiter) Credit(ctx context.Context, caller Caller, limit string, amount int64) error {
	if !plan.ValidCount(amount) {
		return fmt.Errorf("planlimit: the credit is %d: use from 0 to 2^53", amount)
	}
	return l.correct(ctx, &caller, limit, amount, l.engine.Credit)
}

// Reset is a [Limiter.Credit] of everything that the caller has used of the
// named limit, overage included.
func (l *Limiter) Reset(ctx context.Context, caller Caller, limit string) error {
	return l.Credit(ctx, caller, limit, ledger.MaxCount)
}

// SetUsage sets what the caller has used of the named quota in its open period, for
// moving from another limiter and for tests. What exceeds the included amount is
// overage, if the plan has that. It spends no grant, sends no event, and is safe to repeat.
func (l *Limiter) SetUsage(ctx context.Context, caller Caller, limit string, used int64) error {
	if !plan.ValidCount(used) {
		return fmt.Errorf("planlimit: the usage is %d: use from 0 to 2^53", used)
	}
	return l.correct(ctx, &caller, limit, used, l.engine.SetUsage)
}

// Erase removes all that this limiter has stored of an account, closed periods and spent
// grants too, and leaves its name nowhere. Revoke its keys first: a request that comes or
// settles afterwards stores it afresh. It is safe to repeat.
func (l *Limiter) Erase(ctx context.Context, account string) error {
	if err := plan.CheckAccount(account); err != nil {
		return err
	}
	return tally.Error(l.store.Erase(ctx, l.name, account))
}
