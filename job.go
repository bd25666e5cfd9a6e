package planlimit

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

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
func (d Decision) Token() string {
	if d.admission == nil {
		return ""
	}
	a := d.admission.get()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.reason != nil || a.settled || a.ask.HoldFor == 0 {
		return ""
	}
	// The job may settle any meter, in a process that knows nothing of the caller. Only a
	// bad label can fail here, and then the job settles the meters that it has named.
	res := a.result
	if res.Own(); res.shared != nil {
		res.shared = new(*a.shared)
		res.shared.Own()
	}
	everyMeter := *a.ask
	everyMeter.Amounts = a.plan.Everything.Amounts
	_ = a.extend(&res, &everyMeter)
	job := tally.Job{Plan: a.plan.Name, Ask: *a.ask, Tallies: []*tally.Tally{&res.Tally}, Admitted: a.admitted / int64(time.Second)}
	if res.shared != nil {
		job.Tallies = append(job.Tallies, res.shared)
	}
	if anchor := a.caller.BillingAnchor; !anchor.IsZero() {
		job.Anchor = new(anchor.Unix())
	}
	return job.Token()
}

// Resume returns the decision that a token came from, for any replica to settle or
// cancel. However many resume it, only one can do so. It gives an error for a token
// that is damaged, spent or another limiter's.
//
// The decision's caller has only its account, plan, anchor and key digest, and its
// usage is as it was when the job was admitted.
func (l *Limiter) Resume(ctx context.Context, token string) (Decision, error) {
	job, err := tally.ParseToken(token)
	if err != nil {
		return Decision{}, err
	}
	a := &admission{limiter: l, reported: true}
	a.Tally, a.ask, a.admitted, a.counted = *job.Tallies[0], &job.Ask, job.Admitted*int64(time.Second), true
	if a.Clock = l.clock; len(job.Tallies) > 1 {
		a.shared = job.Tallies[1]
		a.shared.Limiter, a.shared.Account, a.shared.Clock = sharedPrefix+l.name, sharedAccount, l.clock
	}
	if a.Limiter != l.name {
		return Decision{}, fmt.Errorf("planlimit: the job's token is from the limiter %.64q, and this is %q", a.Limiter, l.name)
	}
	if err := checkAccount(a.Account); err != nil {
		return Decision{}, err
	}
	if err := l.store.CheckTicket(ctx, &a.Tally); err != nil {
		return Decision{}, err
	}
	a.plan = &plan.Plan{Name: job.Plan, Limits: slices.Compact(slices.Clone(a.Limits))}
	a.caller = Caller{Account: a.Account, Plan: job.Plan, Anonymous: a.Anonymous, digest: a.Key}
	if job.Anchor != nil {
		a.caller.BillingAnchor = time.Unix(*job.Anchor, 0).In(l.zone)
	}
	if l.events != nil {
		a.crossings = events.Sent(&a.Tally, l.warnPercent)
	}
	a.Summarize(&a.summary, l.warnPercent)
	d := l.decision(&a.result, &a.caller)
	d.admission = &lazyAdmission{limiter: l, admission: a}
	return d, nil
}
