package planlimit

import (
	"context"
	"fmt"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/ledger"
)

// Usage returns where the caller stands against each limit of its plan, those of groups
// and meters included, without spending anything. For a limit marked [Limit.Per] that
// is the value in [Caller.Labels]. Shared limits are left out.
func (l *Limiter) Usage(ctx context.Context, caller Caller) ([]Usage, error) {
	ws := l.workspaces.Get().(*workspace)
	defer l.workspaces.Put(ws)
	res := ws.newResult()
	if err := l.read(ctx, res, &caller, allLimits); err != nil {
		return nil, err
	}
	usage := make([]Usage, 0, len(res.plan.Limits))
	for i := range res.Lines() {
		usage = usage[:len(usage)+1]
		l.describe(&usage[len(usage)-1], &res.Tally, i)
	}
	return usage, nil
}

func allLimits(p *plan.Plan) ([]*plan.Limit, error) { return p.Limits, nil }

// read gives res the counts of some limits of the caller's plan.
func (l *Limiter) read(ctx context.Context, res *result, caller *Caller, pick func(*plan.Plan) ([]*plan.Limit, error)) error {
	began, err := l.begin(ctx, res, caller)
	if err != nil {
		return err
	}
	limits, err := pick(res.plan)
	if err != nil {
		return err
	}
	today := l.store.Calendar.Today(res.Now)
	res.Clear()
	res.AddLines(limits, &res.plan.Everything, today)
	if err := l.personalize(&res.Tally, &res.plan.Everything, caller, today); err != nil {
		return err
	}
	res.Uncount()
	_, err = l.store.Charge(ctx, &res.Tally, began)
	return err
}

// correct applies the charges that edit makes, in turn and in one step, to the open period
// or the window of the named limit. edit is given a charge of nothing, and its count.
func (l *Limiter) correct(ctx context.Context, caller *Caller, name string, edit func(ledger.Charge, ledger.Count) ([]ledger.Charge, error)) error {
	ws := l.workspaces.Get().(*workspace)
	defer l.workspaces.Put(ws)
	res := ws.newResult()
	err := l.read(ctx, res, caller, func(p *plan.Plan) ([]*plan.Limit, error) {
		switch limit := p.Limit(name); {
		case limit == nil:
			return nil, fmt.Errorf("planlimit: plan %q has no limit %.64q", p.Name, name)
		case limit.Kind == plan.Concurrent:
			return nil, fmt.Errorf("planlimit: %q counts running requests, which end by themselves", name)
		default:
			return []*plan.Limit{limit}, nil
		}
	})
	if err != nil {
		return err
	}
	// The open period is the stored one, which a changed anchor need not have moved.
	limit, c, n := res.Limits[0], res.Charges[0], res.Counts[0]
	c.Start, c.End = n.Start, n.End
	charges, err := edit(c, n)
	if err != nil {
		return err
	}
	res.Clear()
	res.Degraded = false
	for i := range charges {
		res.Add(limit, &charges[i])
	}
	return l.store.Adjust(ctx, &res.Tally)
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
	return l.correct(ctx, &caller, limit, func(c ledger.Charge, _ ledger.Count) ([]ledger.Charge, error) {
		return []ledger.Charge{credit(c, amount)}, nil
	})
}

// credit returns the charge that takes amount off c's counter. It has no cap on overage,
// so that it comes off the bill and not off what a cap has waived.
func credit(c ledger.Charge, amount int64) ledger.Charge {
	if c.Amount = -amount; c.Kind == ledger.Quota {
		c.MaxOverage = Unlimited
	}
	return c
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
	return l.correct(ctx, &caller, limit, func(c ledger.Charge, n ledger.Count) ([]ledger.Charge, error) {
		switch c.Amount = used - n.Granted; {
		case c.Kind != ledger.Quota:
			return nil, fmt.Errorf("planlimit: %q is a rolling limit, and SetUsage needs a quota", limit)
		case c.Amount < 0:
			return nil, fmt.Errorf("planlimit: grants have paid for %d of %q, so its usage cannot be %d", n.Granted, limit, used)
		}
		return []ledger.Charge{credit(c, ledger.MaxCount), c}, nil
	})
}

// Erase removes all that this limiter has stored of an account, closed periods and spent
// grants too, and leaves its name nowhere. Revoke its keys first: a request that comes or
// settles afterwards stores it afresh. It is safe to repeat.
func (l *Limiter) Erase(ctx context.Context, account string) error {
	if err := checkAccount(account); err != nil {
		return err
	}
	return tally.Error(l.backend.Erase(ctx, l.name, account))
}
