// Invoices turns last month's usage into invoice lines, with a price for each
// call of overage, and lists who is nearest to this month's quota.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/planlimit/planlimit"
)

// Money is in millionths of a dollar until a line is rounded to cents, so that a
// call can cost less than a cent and nothing is ever a float.
const (
	microsPerOverageCall = 1_500 // $0.0015
	microsPerCent        = 10_000
)

// A line bills the overage of one account in one period. The account and the
// period's end identify it, so they make a good idempotency key.
type line struct {
	planlimit.Statement
	cents int64
}

// invoiceLines bills the periods that ended in the last calendar month before
// now. Run every month, it bills each period once, whatever its billing anchor.
func invoiceLines(ctx context.Context, lim *planlimit.Limiter, now time.Time) ([]line, error) {
	thisMonth := startOfMonth(now)
	query := planlimit.StatementQuery{Limit: "month", EndsAfter: thisMonth.AddDate(0, -1, 0), EndsBy: thisMonth}

	var lines []line
	for s, err := range lim.Statements(ctx, query) {
		if err != nil {
			return nil, err
		}
		if !s.Final {
			return nil, fmt.Errorf("refunds may still arrive: run again from %s", s.End.Add(planlimit.StatementGrace).Format(time.RFC3339))
		}
		if s.Overage > 0 {
			lines = append(lines, line{s, (s.Overage*microsPerOverageCall + microsPerCent/2) / microsPerCent})
		}
	}
	slices.SortFunc(lines, func(a, b line) int { return cmp.Or(cmp.Compare(a.Account, b.Account), a.End.Compare(b.End)) })
	return lines, nil
}

// nearestToQuota returns the n open months that have used most of what they include.
func nearestToQuota(ctx context.Context, lim *planlimit.Limiter, now time.Time, n int) ([]planlimit.Statement, error) {
	var open []planlimit.Statement
	for s, err := range lim.Statements(ctx, planlimit.StatementQuery{Limit: "month", EndsAfter: now}) {
		if err != nil {
			return nil, err
		}
		if s.Included > 0 && s.Included != planlimit.Unlimited {
			open = append(open, s)
		}
	}
	slices.SortFunc(open, func(a, b planlimit.Statement) int {
		return cmp.Or(cmp.Compare(percentUsed(b), percentUsed(a)), cmp.Compare(a.Account, b.Account))
	})
	return open[:min(n, len(open))], nil
}

// percentUsed leaves out overage and what grants paid for, which are beside the quota.
func percentUsed(s planlimit.Statement) int64 {
	return 100 * (s.Used - s.Overage - s.Granted) / s.Included
}

func startOfMonth(t time.Time) time.Time {
	year, month, _ := t.UTC().Date()
	return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
}

// seededLimiter returns a limiter that served some traffic last month and this,
// and whose clock stands at now. A real job opens the service's own store instead.
func seededLimiter(ctx context.Context, now time.Time) (*planlimit.Limiter, error) {
	lastMonth := startOfMonth(now).AddDate(0, -1, 4)
	clock := lastMonth
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), nil,
		planlimit.WithClock(func() time.Time { return clock }))
	if err != nil {
		return nil, err
	}
	acme := planlimit.Caller{Account: "acme", Plan: "growth"}
	globex := planlimit.Caller{Account: "globex", Plan: "growth", BillingAnchor: time.Date(2025, time.March, 15, 0, 0, 0, 0, time.UTC)}
	hooli := planlimit.Caller{Account: "hooli", Plan: "growth", Grants: []planlimit.Grant{{ID: "apology", Limit: "month", Amount: 20_000}}}
	initech := planlimit.Caller{Account: "initech", Plan: "growth"}
	for _, traffic := range []struct {
		at     time.Time
		caller planlimit.Caller
		calls  int64
	}{
		{lastMonth, acme, 112_345}, {lastMonth, globex, 250_000}, {lastMonth, hooli, 125_000}, {lastMonth, initech, 40_000},
		{now, acme, 12_000}, {now, initech, 91_000}, {now, planlimit.Caller{Account: "umbrella", Plan: "free"}, 400},
	} {
		clock = traffic.at
		if _, err := lim.Decide(ctx, traffic.caller, planlimit.Cost(traffic.calls)); err != nil {
			return nil, err
		}
	}
	return lim, nil
}

func run(ctx context.Context, out io.Writer, now time.Time) error {
	lim, err := seededLimiter(ctx, now)
	if err != nil {
		return err
	}
	lines, err := invoiceLines(ctx, lim, now)
	if err != nil {
		return err
	}
	for _, l := range lines {
		fmt.Fprintf(out, "%-8s %s to %s  %7d calls  %7d granted  %7d over  $%d.%02d\n",
			l.Account, l.Start.Format(time.DateOnly), l.End.Format(time.DateOnly), l.Used, l.Granted, l.Overage, l.cents/100, l.cents%100)
	}

	nearest, err := nearestToQuota(ctx, lim, now, 10)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "\nNearest to this month's quota:")
	for _, s := range nearest {
		fmt.Fprintf(out, "%-8s %3d%% of %d\n", s.Account, percentUsed(s), s.Included)
	}
	return nil
}

func main() {
	if err := run(context.Background(), os.Stdout, time.Now()); err != nil {
		log.Fatal(err)
	}
}
