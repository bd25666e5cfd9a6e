package planlimit

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

// A Decision is the outcome of one request.
type Decision struct {
	// Limiter is the name from [WithName], after "shadow:" for a shadow limiter.
	Limiter string

	// Allowed says whether the request is served. Code says why it is refused, or
	// in [WithShadow] mode why it would be, and is otherwise empty.
	Allowed bool
	Code    Code

	// Limit names the limit that refused or, for an admitted request, the one on
	// calls or cost that is nearest to refusing. It is empty if there is none.
	Limit string

	// RetryAfter is the wait until a refused request would fit, and zero if
	// waiting cannot help.
	RetryAfter time.Duration

	// Err is the cause of a refusal that no limit made. Canceled is set if that
	// cause is the end of the request's own context, which is not an outage.
	Err      error
	Canceled bool

	// Degraded is set if the store was down, and package failover decided.
	Degraded bool

	// Caller is zero unless it was identified and valid. Its Key is blank, but
	// [Caller.KeyDigest] and the limiter's methods still know it.
	Caller Caller

	Cost    int64 // what the request counts against quotas, if admitted
	Overage int64 // the part of Cost that is overage

	// Amounts and Overages are the same for each meter. What is only held is not in them.
	Amounts, Overages Amounts

	Warning  bool    // a quota has reached the warning threshold
	MaxBatch int     // the caller's batch size, overrides applied
	Usage    []Usage // of each of the account's limits that applied, this request included

	StoreTime time.Duration // spent waiting for the store; set for observers

	// Previous is set for observers when a request that they have heard of is settled
	// or cancelled. It is what they were told, which this decision replaces.
	Previous *Decision

	admission *lazyAdmission // what the methods act on
	innermost *exchange      // where Settle looks for shadow limiters
}

// Amounts are amounts by meter.
type Amounts map[string]int64

// Usage is where a caller stands against one limit.
type Usage struct {
	Limit  string        // the limit's name
	PerKey bool          // the figures are for the caller's key alone
	Window time.Duration // of a rolling limit, and otherwise zero
	Meter  string        // from [Limit.Of]
	Label  string        // for a limit marked [Limit.Per], the value that the figures are for

	// Max is the included amount, overrides applied, and MaxOverage how much
	// more is served. Either may be Unlimited.
	Max, MaxOverage int64

	Used       int64 // overage and grants included; of a [Concurrent] limit, the requests running
	Overage    int64
	Granted    int64 // the part of Used that grants paid for
	GrantsLeft int64 // of the grants in force
	Held       int64 // reserved by requests that have yet to settle
	Remaining  int64 // of Max and the grants, less what is held; Unlimited if Max is

	// Start and Reset bound a quota's open period. For a rolling limit Start is
	// zero, and Reset is when it next gives calls back.
	Start, Reset time.Time
}

// A result is what came of a request. Decisions and responses are made from it alone.
type result struct {
	tally.Tally              // the account's charges, and their counts
	shared      *tally.Tally // those of shared limits, if there are any
	ask         *plan.Ask
	plan        *plan.Plan
	admitted    int64 // when the charges were made, in Unix nanoseconds
	summary     tally.Summary
	outcome
}

// An outcome says why a request is refused. That of an admission is zero, but for counted.
type outcome struct {
	reason  *reason
	blamed  *plan.Limit   // the limit that refused, if one did
	refused int           // its line, unless it is shared
	err     error         // the cause, if that is not a limit
	wait    time.Duration // until the request would fit; 0 if waiting cannot help

	badCaller    bool // so the result has no plan or account
	counted      bool // the store has answered, so the counts and the summary hold
	unidentified bool // there is no caller, whom even a shadow needs
}

func (l *Limiter) newResult() (res result) {
	res.Limiter, res.Clock = l.name, l.clock
	return res
}

// reset readies res for another request. It writes no pointer that it need not, as
// each costs a barrier while the collector runs.
func (res *result) reset() {
	res.StoreTime, res.Degraded, res.counted, res.unidentified = 0, false, false, false
	if res.reason != nil || res.shared != nil {
		res.outcome, res.shared = outcome{}, nil
	}
}

// blame refuses a request that the store has not admitted.
func (res *result) blame(ctx context.Context, t *tally.Tally) {
	if line, wait := t.Blame(); line >= 0 {
		res.refuseBy(t, line, limitReason(t, line, wait), wait)
	} else {
		res.failStore(ctx, tally.Error(errors.New("it refused a request but none of its charges")))
	}
}

func (res *result) refuseBy(t *tally.Tally, line int, why *reason, wait time.Duration) {
	res.reason, res.blamed, res.refused, res.wait = why.about(t.Limits[line], t.Charges[line].Label), t.Limits[line], line, wait
}

// fail refuses a request whose caller or input is no good.
func (res *result) fail(err error) {
	res.err, res.reason = err, internalError
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal != nil {
		res.reason, res.wait = refusal.reason(), time.Duration(min(max(refusal.RetryAfter, 0), math.MaxInt32))*time.Second
	} else if errors.Is(err, ErrMissingKey) {
		res.reason = missingKey
	} else if errors.Is(err, ErrInvalidKey) {
		res.reason = invalidKey
	}
}

// failIdentify refuses a request for which the identify function gave err.
func (res *result) failIdentify(ctx context.Context, err error, shadow bool) {
	if res.unidentified, res.badCaller = true, true; ctx.Err() != nil && errors.Is(err, ctx.Err()) && !shadow {
		res.failStore(ctx, err)
	} else {
		res.fail(err)
	}
}

// failStore refuses a request that the store did not decide. If its client has gone
// that is nobody's fault, but it needs an answer, since writing nothing sends a 200.
func (res *result) failStore(ctx context.Context, err error) {
	res.reason, res.err, res.wait, res.counted = storeFailed, err, time.Second, false
	if ctx.Err() != nil {
		res.reason, res.err = canceled, ctx.Err()
	}
}

// holds reports whether the request has holds that end with it, as those of a job do not.
func (res *result) holds() bool {
	return res.reason == nil && (res.summary.More && res.Holds() || res.shared != nil && res.shared.Holds()) && res.ask.HoldFor == 0
}

// serves reports whether a request goes on to its handler.
func (l *Limiter) serves(o *outcome) bool { return o.reason == nil || l.shadow && !o.unidentified }

// decision returns res as a Decision. The caller is from [result.keyless].
func (l *Limiter) decision(res *result, caller *Caller) (d Decision) {
	d.Limiter, d.Allowed, d.RetryAfter, d.StoreTime = l.name, l.serves(&res.outcome), res.wait, res.StoreTime
	d.Err, d.Canceled, d.Degraded = res.err, res.reason == canceled, res.Degraded
	if res.reason != nil {
		d.Code = res.reason.code
	}
	if !res.badCaller {
		d.Caller, d.MaxBatch = *caller, res.maxBatch(caller)
	}
	if !res.counted {
		return d
	}
	if res.blamed != nil {
		d.Limit = res.blamed.Name
	} else if line := res.summary.Tightest.Line; line >= 0 {
		d.Limit = res.Limits[line].Name
	}
	d.Cost, d.Warning = res.ask.Cost, res.summary.Warning
	for _, amount := range res.ask.Amounts {
		if !amount.Reserved {
			d.Amounts = d.Amounts.raise(amount.Meter, amount.N)
		}
	}
	d.Usage = make([]Usage, 0, len(res.plan.Limits))
	for i, limit := range res.Lines() {
		if _, _, applies := res.ask.Of(limit); !applies {
			continue
		}
		d.Usage = d.Usage[:len(d.Usage)+1]
		l.describe(&d.Usage[len(d.Usage)-1], &res.Tally, i)
		if overage := res.Counts[i].NewOverage; limit.Meter == "" {
			d.Overage = max(d.Overage, overage)
		} else {
			d.Overages = d.Overages.raise(limit.Meter, overage)
		}
	}
	return d
}

// keyless replaces the key of res's caller, a copy that is to be kept, with its digest.
func (res *result) keyless(caller *Caller) {
	switch {
	case res.badCaller:
		*caller = Caller{}
	case res.Key != digest{}:
		caller.Key, caller.digest = "", res.Key
	default:
		caller.Key, caller.digest = "", caller.keyDigest()
	}
}

// raise returns a with at least n of the meter. It stays nil while all are zero.
func (a Amounts) raise(meter string, n int64) Amounts {
	if n > a[meter] {
		if a == nil {
			a = Amounts{}
		}
		a[meter] = n
	}
	return a
}

func (res *result) maxBatch(caller *Caller) int {
	if o := caller.override(plan.BatchName, res.Time); o != nil {
		return int(min(o.Max, math.MaxInt))
	}
	return res.plan.MaxBatch
}

// describe fills in u from line i.
func (l *Limiter) describe(u *Usage, t *tally.Tally, i int) {
	limit, c, n, attached := t.Limits[i], &t.Charges[i], &t.Counts[i], t.Attachments(i)
	included, _ := t.Balances(i)
	u.Limit, u.PerKey, u.Window, u.Meter, u.Label = limit.Name, limit.PerKey, limit.Window, limit.Meter, c.Label
	u.Max, u.MaxOverage, u.Used, u.Overage, u.Granted = c.Max, c.MaxOverage, n.Used, n.Overage, n.Granted
	u.GrantsLeft, u.Held, u.Remaining = attached.Credit, attached.Held, included.Left
	switch {
	case limit.IsQuota():
		u.Start, u.Reset = time.Unix(n.Start, 0).In(l.zone), time.Unix(n.End, 0).In(l.zone)
	case limit.Kind == plan.Rolling:
		u.Reset = time.Unix(0, t.Time+int64(n.Reset)).In(l.zone)
	}
}
