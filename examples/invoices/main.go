// Invoices turns last month's usage into invoice lines, with a price for each
// call of overage.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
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

func startOfMonth(t time.Time) time.Time {
	year, month, _ := t.UTC().Date()
	return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
}

// seededLimiter returns a limiter that served some traffic last month, and whose
// clock now stands at now. A real job opens the service's own store instead.
func seededLimiter(ctx context.Context, now time.Time) (*planlimit.Limiter, error) {
	clock := startOfMonth(now).AddDate(0, -1, 4)
	noRequests := func(*http.Request) (planlimit.Caller, error) { return planlimit.Caller{}, planlimit.ErrMissingKey }
	lim, err := planlimit.New(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), noRequests,
		planlimit.WithClock(func() time.Time { return clock }))
	if err != nil {
		return nil, err
	}
	for _, traffic := range []struct {
		caller planlimit.Caller
		calls  int64
	}{
		{planlimit.Caller{Account: "acme", Plan: "growth"}, 112_345},
		{planlimit.Caller{Account: "globex", Plan: "growth", BillingAnchor: time.Date(2025, time.March, 15, 0, 0, 0, 0, time.UTC)}, 250_000},
		{planlimit.Caller{Account: "initech", Plan: "growth"}, 40_000},
	} {
		if _, err := lim.Decide(ctx, traffic.caller, planlimit.Cost(traffic.calls)); err != nil {
			return nil, err
		}
	}
	clock = now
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
		fmt.Fprintf(out, "%-8s %s to %s  %7d calls  %7d over  $%d.%02d\n",
			l.Account, l.Start.Format(time.DateOnly), l.End.Format(time.DateOnly), l.Used, l.Overage, l.cents/100, l.cents%100)
	}
	return nil
}

func main() {
	if err := run(context.Background(), os.Stdout, time.Now()); err != nil {
		log.Fatal(err)
	}
}
