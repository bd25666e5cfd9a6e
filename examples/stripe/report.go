// Package stripe reports overage to a Stripe billing meter. It is a file to copy.
//
// # Why nothing is billed twice
//
// Each report is a period's whole figure, never an increase, and every report of one
// period has the same timestamp: the first full hour in it. Of the events with timestamps
// in one hour, a pre-aggregated meter counts only the one that it received last. So a
// rerun, a lost reply or a second replica replaces the figure, a refund lowers it, and
// the reporter keeps no state that a crash could lose.
//
// Events have no identifiers of ours. Stripe promises to remember those for only 24
// hours, and one made from the figure would block its going from 5 to 8 and back to 5.
//
// # Setting up
//
// Create the meter with the formula "sum" and the event_time_window "hour". Keep the
// limiter in UTC, and give each caller its subscription's billing_cycle_anchor as
// BillingAnchor, so that both have the same periods.
//
// Stripe finalises an invoice an hour after its period by default, which is just when a
// statement becomes Final. So figures go out all along, and [Reporter.Run] at 5 minutes
// has the last calls of a period there with 55 minutes to spare. Only a request that is
// settled or refunded in the last minutes of that hour can miss the invoice. Set Stripe's
// grace period to two hours or more, and those count too.
//
// Cancelling a subscription or resetting its anchor can make an invoice at once, so call
// [Reporter.ReportAccount] first.
//
// # How this is tested
//
// Not against Stripe, but against a loopback server that keeps the rules in Stripe's docs.
// Try it in a sandbox before you bill with it.
package stripe

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/stripe/stripe-go/v85"
	"golang.org/x/sync/errgroup"

	"github.com/planlimit/planlimit"
)

const (
	// maxGrace is the longest that Stripe can keep an invoice as a draft.
	maxGrace = 72 * time.Hour
	// maxAge is how old a timestamp Stripe takes. It exceeds a month and maxGrace.
	maxAge = 35 * 24 * time.Hour

	customersAtOnce = 16
)

// A Reporter sends the overage of one monthly quota to one meter. Any number may run at once.
type Reporter struct {
	Limiter *planlimit.Limiter
	Limit   string // the quota's name, such as "month"

	Client  *stripe.Client
	MeterID string

	// Customer returns an account's Stripe customer, or "" if it has none. No two accounts
	// may have the same. It is called from several goroutines.
	Customer func(ctx context.Context, account string) (string, error)

	Now func() time.Time // for tests; nil means time.Now
}

// Run reports now and then at each interval, until ctx ends. It logs what fails, which
// the next report makes up for.
func (r *Reporter) Run(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if err := r.Report(ctx); err != nil && ctx.Err() == nil {
			slog.ErrorContext(ctx, "reporting usage to Stripe", "error", err)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// Report sends the figure of every period whose invoice may still be open. One account's
// failure does not stop the others, and the first is returned.
func (r *Reporter) Report(ctx context.Context) error { return r.ReportAccount(ctx, "") }

// ReportAccount is [Reporter.Report] for one account.
func (r *Reporter) ReportAccount(ctx context.Context, account string) error {
	meter, err := r.meter(ctx)
	if err != nil {
		return err
	}
	accounts, err := r.figures(ctx, account)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(customersAtOnce)
	for account, figures := range accounts {
		group.Go(func() error {
			if err := r.send(ctx, meter, account, figures); err != nil {
				return fmt.Errorf("account %q: %w", account, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// meter returns the meter, unless it is of a kind that would add each report to the last.
func (r *Reporter) meter(ctx context.Context) (*stripe.BillingMeter, error) {
	m, err := r.Client.V1BillingMeters.Retrieve(ctx, r.MeterID, nil)
	if err != nil {
		return nil, fmt.Errorf("reading meter %q: %w", r.MeterID, err)
	}
	if m.DefaultAggregation.Formula != stripe.BillingMeterDefaultAggregationFormulaSum || m.EventTimeWindow != stripe.BillingMeterEventTimeWindowHour {
		return nil, fmt.Errorf(`meter %q has the formula %q and the event_time_window %q: create one with "sum" and "hour"`,
			r.MeterID, m.DefaultAggregation.Formula, m.EventTimeWindow)
	}
	return m, nil
}

// A figure is the overage of an account's periods that have one timestamp. There are
// several for a quota per key or label, or if a period did not last to a full hour.
type figure struct {
	overage int64
	due     bool // its invoice may still be open
}

// figures returns figures by account and timestamp. It gives all or none, since a part
// of a figure would replace the whole.
func (r *Reporter) figures(ctx context.Context, account string) (map[string]map[int64]figure, error) {
	now := time.Now()
	if r.Now != nil {
		now = r.Now()
	}
	if r.Limit == "" {
		return nil, errors.New(`the reporter has no Limit: name one quota, such as "month"`)
	}
	accounts := map[string]map[int64]figure{}
	for s, err := range r.Limiter.Statements(ctx, planlimit.StatementQuery{Account: account, Limit: r.Limit, EndsAfter: now.Add(-maxAge)}) {
		if err != nil {
			return nil, err
		}
		// A new subscription closes a month only at the account's next request. The start is
		// the one time in that month which is sure to be on the old subscription's invoice.
		at := s.Start.Add(time.Hour - time.Second).Truncate(time.Hour)
		if at.After(now) {
			continue // Stripe takes no timestamp from the future.
		}
		if accounts[s.Account] == nil {
			accounts[s.Account] = map[int64]figure{}
		}
		f := accounts[s.Account][at.Unix()]
		accounts[s.Account][at.Unix()] = figure{f.overage + s.Overage, f.due || now.Sub(s.End) < maxGrace}
	}
	return accounts, nil
}

// send sends a figure of zero too, as it may replace one from before a refund.
func (r *Reporter) send(ctx context.Context, meter *stripe.BillingMeter, account string, figures map[int64]figure) error {
	customer, err := r.Customer(ctx, account)
	if err != nil || customer == "" {
		return err
	}
	for timestamp, f := range figures {
		if !f.due {
			continue
		}
		_, failure := r.Client.V1BillingMeterEvents.Create(ctx, &stripe.BillingMeterEventCreateParams{
			EventName: &meter.EventName,
			Timestamp: &timestamp,
			Payload: map[string]string{
				meter.CustomerMapping.EventPayloadKey: customer,
				meter.ValueSettings.EventPayloadKey:   strconv.FormatInt(f.overage, 10),
			},
		})
		err = errors.Join(err, failure)
	}
	return err
}
