package decide

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

// Token returns what another process needs to settle r, or "" unless r is a job that is
// yet to be settled. personalize is as in [Result.Extend].
func (r *Result) Token(personalize func(*tally.Tally) error) string {
	if !r.Settleable() || r.Ask.HoldFor == 0 {
		return ""
	}
	// The job may settle any meter, in a process that knows nothing of the caller. Only a
	// bad label can fail here, and then the job settles the meters that it has named.
	all, everyMeter := Result{Tally: r.Clone(), Shared: r.Shared.Clone(), Plan: r.Plan, engine: r.engine, admitted: r.admitted}, *r.Ask
	everyMeter.Amounts = r.Plan.Everything.Amounts
	_ = all.Extend(&everyMeter, personalize)

	job := tally.Job{Plan: r.Plan.Name, Ask: *r.Ask, Tallies: []*tally.Tally{&all.Tally}, Admitted: r.admitted / int64(time.Second)}
	if len(all.Shared.Charges) > 0 {
		job.Tallies = append(job.Tallies, &all.Shared)
	}
	if !r.Anchor.IsZero() {
		job.Anchor = new(r.Anchor.Unix())
	}
	return job.Token()
}

// Resume makes r, which is zero, the job that a token stands for, if the store still has
// its ticket.
func (e *Engine) Resume(ctx context.Context, r *Result, token string) error {
	job, err := tally.ParseToken(token)
	if err != nil {
		return err
	}
	if name := job.Tallies[0].Limiter; name != e.Name {
		return fmt.Errorf("planlimit: the job's token is from the limiter %.64q, and this is %q", name, e.Name)
	}
	if r.Tally = *job.Tallies[0]; len(job.Tallies) > 1 {
		r.Shared = *job.Tallies[1]
		r.Shared.Account = sharedAccount
	}
	e.Init(r)
	if err := plan.CheckAccount(r.Account); err != nil {
		return err
	}
	if err := e.CheckTicket(ctx, &r.Tally); err != nil {
		return err
	}
	r.Plan = &plan.Plan{Name: job.Plan, Limits: slices.Compact(slices.Clone(r.Limits))}
	r.Ask, r.admitted, r.Counted = &job.Ask, job.Admitted*int64(time.Second), true
	if job.Anchor != nil {
		r.Anchor = time.Unix(*job.Anchor, 0).In(e.Calendar.Zone)
	}
	if e.Events != nil {
		r.Crossings = events.Sent(&r.Tally, e.WarnPercent)
		r.noted = len(r.Crossings)
	}
	r.summarize()
	return nil
}
