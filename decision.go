package planlimit

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/planlimit/planlimit/internal/decide"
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

	admission *admission // what the methods act on
	innermost *exchange  // where Settle looks for shadow limiters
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

// FromContext returns the decision for the request that a handler is serving,
// and so its caller. It needs [WithDecisionInContext], or something that implies it,
// such as a [Limiter.Route]. Beneath several limiters it prefers the innermost one
// that is not a shadow.
func FromContext(ctx context.Context) (d Decision, ok bool) {
	found := ctx.Value(exchangeKey{})
	if caller, undecided := found.(*Caller); undecided {
		return Decision{Caller: *caller}, true
	}
	innermost, _ := found.(*exchange)
	chosen := innermost
	for x := innermost; x != nil && chosen.limiter.shadow; x = x.outer() {
		chosen = x
	}
	if chosen == nil {
		return Decision{}, false
	}
	chosen.with(func(res *decide.Result) { chosen.decision(&d, res) })
	d.admission, d.innermost = &chosen.admission, innermost
	return d, true
}

// serves reports whether a request goes on to its handler.
func (l *Limiter) serves(res *decide.Result) bool {
	return res.Cause == decide.None || l.shadow && res.Cause != decide.Unidentified
}

// decision fills in d, which is zero, from res.
func (l *Limiter) decision(d *Decision, res *decide.Result, caller *Caller) {
	d.Limiter, d.Allowed, d.StoreTime, d.Degraded = l.name, l.serves(res), res.StoreTime, res.Degraded
	if res.Cause != decide.None {
		why, wait := reasonOf(res)
		d.Code, d.RetryAfter, d.Err, d.Canceled = why.code, wait, res.Err, res.Cause == decide.Canceled
	}
	if res.Plan != nil {
		d.Caller, d.MaxBatch = caller.keyless(res.Key), caller.maxBatch(res)
	}
	if !res.Counted {
		return
	}
	if t, line := res.Blamed(); t != nil {
		d.Limit = t.Limits[line].Name
	} else if line := res.Summary.Tightest.Line; line >= 0 {
		d.Limit = res.Limits[line].Name
	}
	d.Cost, d.Warning = res.Ask.Cost, res.Summary.Warning
	for _, amount := range res.Ask.Amounts {
		if !amount.Reserved {
			d.Amounts = d.Amounts.raise(amount.Meter, amount.N)
		}
	}
	d.Usage = make([]Usage, 0, min(len(res.Plan.Limits), len(res.Charges)))
	for i, limit := range res.Lines() {
		if _, _, applies := res.Ask.Of(limit); !applies {
			continue
		}
		d.Usage = append(d.Usage, Usage{})
		l.describe(&d.Usage[len(d.Usage)-1], &res.Tally, i)
		if overage := res.Counts[i].NewOverage; limit.Meter == "" {
			d.Overage = max(d.Overage, overage)
		} else {
			d.Overages = d.Overages.raise(limit.Meter, overage)
		}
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

func (c *Caller) maxBatch(res *decide.Result) int {
	if o := c.override(plan.BatchName, res.Time); o != nil {
		return int(min(o.Max, math.MaxInt))
	}
	return res.Plan.MaxBatch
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

// An admission keeps a result after its request has been decided, so that a route, the
// handler or a refund can change it.
type admission struct {
	limiter *Limiter

	// The part of the caller that the result lacks.
	overrides []Override
	grants    []Grant
	labels    map[string]string

	billedElsewhere bool // by a limiter further out that left no exchange

	running bool // its handler has yet to return, so observers have not heard of it
	mu      sync.Mutex
	live    *workspace // nil while the result is packed
	packed  decide.Packed
}

// init gives a the result of a caller's request.
func (a *admission) init(l *Limiter, ws *workspace, caller *Caller) {
	a.limiter, a.live = l, ws
	a.overrides, a.grants, a.labels = caller.Overrides, caller.Grants, caller.Labels
	if ws.Key == (digest{}) && ws.Plan != nil {
		ws.Key = caller.keyDigest()
	}
}

// rest packs the result of a request that has ended, if it can, and gives its workspace back.
func (a *admission) rest() {
	if a.live.Pack(&a.packed) {
		a.limiter.workspaces.Put(a.live)
		a.live = nil
	}
}

// with calls f with a locked. Observers must wait until after that, as they may call FromContext.
func (a *admission) with(f func(*decide.Result)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.live == nil {
		a.live = a.limiter.borrow()
		a.live.Unpack(&a.packed)
	}
	f(&a.live.Result)
	if !a.running {
		a.rest()
	}
}

func (a *admission) caller(res *decide.Result) Caller {
	if res.Plan == nil {
		return Caller{}
	}
	return Caller{
		Account: res.Account, Plan: res.Plan.Name, BillingAnchor: res.Anchor, Anonymous: res.Anonymous, digest: res.Key,
		Overrides: a.overrides, Grants: a.grants, Labels: a.labels,
	}
}

func (a *admission) decision(d *Decision, res *decide.Result) {
	a.limiter.decision(d, res, new(a.caller(res)))
}
