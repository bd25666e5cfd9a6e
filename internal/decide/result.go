// Package decide has a store decide a request's charges, and changes them afterwards:
// settling, cancelling, refunding and renewing holds. It knows nothing of callers or HTTP.
package decide

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/figures"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/sampled"
	"github.com/planlimit/planlimit/internal/tally"
)

// An Engine is what the results of one limiter have in common.
type Engine struct {
	tally.Store
	Name        string
	WarnPercent int64
	Events      *events.Tracker // nil unless an observer wants them
	Log         *sampled.Logger
}

// A Result is what came of a request. Decisions and responses are made from it alone.
// It is not safe for concurrent use.
type Result struct {
	tally.Tally // the account's charges, and their counts
	Outcome
	Summary tally.Summary

	Plan   *plan.Plan // nil unless the caller is valid
	Ask    *plan.Ask
	Anchor time.Time // the caller's billing anchor

	engine   *Engine
	admitted int64       // when the charges were made, in Unix nanoseconds
	Shared   tally.Tally // the charges to shared limits
	later
	packer figures.Writer
}

// An Outcome says whether a request is refused, and why.
type Outcome struct {
	Cause   Cause
	Counted bool          // the store has answered, so the counts and the summary hold
	line    int           // that refused
	Wait    time.Duration // until the request would fit; 0 if waiting cannot help
	Err     error         // unless a limit refused
}

// A Cause is what refuses a request.
type Cause uint8

// The causes of refusals.
const (
	None         Cause = iota
	OwnLimit           // one of the account's
	SharedLimit        // one on all accounts
	Impossible         // a limit that would refuse as much at any time
	BadInput           // the caller, the route or the body
	Unidentified       // there is no caller
	StoreFailed
	Canceled // the request's own context has ended, which is no outage
)

// Shared limits count under an account of their own. No limiter's name has a colon.
const sharedPrefix, sharedAccount = "shared:", "*"

// Init readies a zero Result for requests.
func (e *Engine) Init(r *Result) {
	r.engine, r.Limiter, r.Shared.Limiter = e, e.Name, sharedPrefix+e.Name
	r.Clock, r.Shared.Clock = e.Clock.Replaced, e.Clock.Replaced
}

// Reset readies r for another request. r was never kept, or [Result.Pack] has taken it, so
// it has no holds and is not open. Reset writes no pointer that it need not, as each costs
// a barrier while the collector runs.
func (r *Result) Reset() {
	r.StoreTime, r.Counted, r.Degraded, r.settled = 0, false, false, false
	if r.Cause != None || r.Crossings != nil || len(r.Shared.Charges) > 0 {
		r.Outcome, r.later = Outcome{}, later{}
		r.Shared.Clear()
	}
}

// Start makes r a request of an account on a plan, at the given time. It leaves its lines alone.
func (r *Result) Start(p *plan.Plan, account string, anchor time.Time, now int64) {
	r.Tally.Start(account, now)
	if r.Anchor != anchor {
		r.Anchor = anchor
	}
	r.admitted = now
	if r.Plan != p {
		r.Plan = p
	}
}

// AddShared gives r a line for each shared limit that applies.
func (r *Result) AddShared() {
	r.Shared.Start(sharedAccount, r.admitted)
	r.Shared.StoreTime = 0
	r.Shared.AddLines(r.Plan.Shared, r.Ask, r.engine.Calendar.Today(r.Now))
}

// Charge has the store decide r's lines, which were made at the given monotonic time.
// Shared limits are asked only once the account's own have admitted the request. Holds
// are renewed until a change releases them.
func (r *Result) Charge(ctx context.Context, began int64) {
	if r.tracked {
		r.engine.Events.Track(&r.open, &r.Tally)
	}
	if !r.charge(ctx, &r.Tally, OwnLimit, began) {
		return
	}
	if r.engine.Events != nil {
		r.cross(&r.Tally) // even if a shared limit refuses, since others may pass it meanwhile
	}
	if len(r.Shared.Charges) > 0 {
		r.chargeShared(ctx)
	}
	r.holds = r.Cause == None && r.Ask.HoldFor == 0 && (r.Summary.More && r.Tally.Holds() || r.Shared.Holds())
	if r.holds {
		r.engine.Renew(&r.Tally)
		r.engine.Renew(&r.Shared)
	}
}

func (r *Result) charge(ctx context.Context, t *tally.Tally, cause Cause, began int64) (admitted bool) {
	admitted, err := r.engine.Charge(ctx, t, began)
	if err != nil {
		r.FailStore(ctx, err)
		return false
	}
	r.Counted = true
	r.summarize()
	if admitted {
		return true
	}
	if line, wait := t.Blame(); line >= 0 {
		r.refuse(cause, line, wait)
	} else {
		r.FailStore(ctx, tally.Error(errors.New("it refused a request but none of its charges")))
	}
	return false
}

func (r *Result) summarize() { r.Summarize(&r.Summary, r.engine.WarnPercent) }

// refuse blames a line, which a response then shows as the tightest unless it is shared.
func (r *Result) refuse(cause Cause, line int, wait time.Duration) {
	r.Cause, r.line, r.Wait = cause, line, wait
	if cause != SharedLimit {
		_, hard := r.Balances(line)
		r.Summary.Tightest = tally.Pick{Line: line, Balance: hard}
	}
}

// chargeShared gives the account's charges back if a shared limit keeps the request out.
func (r *Result) chargeShared(ctx context.Context) {
	_, began := r.engine.Clock.Read()
	admitted := r.charge(ctx, &r.Shared, SharedLimit, began)
	r.StoreTime, r.Degraded = r.StoreTime+r.Shared.StoreTime, r.Degraded || r.Shared.Degraded
	if admitted {
		return
	}
	if err := r.change(ctx, r.Ask, tally.Everything); err != nil {
		r.FailStore(context.WithoutCancel(ctx), fmt.Errorf("giving back the charge of account %q: %w", r.Account, err))
	}
}

// RefuseImpossible refuses a request that asks for more than the line ever allows.
// It spends nothing, and still reads the counts for its headers.
func (r *Result) RefuseImpossible(ctx context.Context, line int, began int64) {
	r.Uncount()
	if r.charge(ctx, &r.Tally, OwnLimit, began) {
		r.Counts[line].Refused = true
		r.refuse(Impossible, line, 0)
	}
}

// Fail refuses a request whose input is no good.
func (r *Result) Fail(err error) { r.Cause, r.Err = BadInput, err }

// FailStore refuses a request that the store did not decide. If its client has gone
// that is nobody's fault, but it needs an answer, since writing nothing sends a 200.
func (r *Result) FailStore(ctx context.Context, err error) {
	r.Outcome = Outcome{Cause: StoreFailed, Err: err, Wait: time.Second}
	if ctx.Err() != nil {
		r.Cause, r.Err = Canceled, ctx.Err()
	}
}

// Blamed returns the line that refused, or nil if no limit did.
func (r *Result) Blamed() (t *tally.Tally, line int) {
	switch r.Cause {
	case OwnLimit, Impossible:
		return &r.Tally, r.line
	case SharedLimit:
		return &r.Shared, r.line
	}
	return nil, -1
}

// Violated returns the names of the limits that refused.
func (r *Result) Violated() (names []string) {
	if r.Cause == SharedLimit {
		return []string{r.Shared.Limits[r.line].Name}
	}
	for i, limit := range r.Lines() {
		if r.Counted && r.Refused(i) {
			names = append(names, limit.Name)
		}
	}
	return names
}

// Holds reports whether the request has holds that end with it, as those of a job do not.
func (r *Result) Holds() bool {
	return r.holds && r.Cause == None
}
