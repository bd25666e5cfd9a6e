// Package otellimit reports what limiters do as OpenTelemetry metrics.
//
//	metric                      type                 attributes
//	planlimit.decisions         counter              limiter, plan, outcome, limit
//	planlimit.overage           counter              limiter, plan, meter
//	planlimit.overage.returned  counter              limiter, plan, meter
//	planlimit.events            counter              limiter, plan, limit, kind
//	planlimit.store.duration    histogram, seconds   limiter
//	planlimit.store.errors      counter              limiter
//	planlimit.degraded          counter              limiter
//
// The limiter is [planlimit.Decision.Limiter], or "default" if it has no name, so
// that of a shadow starts with "shadow:". The outcome is "allowed", "canceled" if
// the client hung up, or the refusal's [planlimit.Code] in lower case; for a
// shadow it is what would have happened. The limit is the one that refused, or
// else was nearest to refusing. A degraded decision is one that package failover
// made in process, while the store was down.
//
// Overage is in the meter's own unit, and that of the plain cost has no meter. A
// counter cannot fall, so what is taken back later has its own. Say Decide adds 90
// of overage, and is then settled 60 lower: overage is 90, and 60 of it is returned.
//
// No attribute holds an account, a key, a label or anything else that a client chooses.
// Should a plan table be so large that a metric has 1,000 series, further ones
// have "(other)" for their plan and limit, and from 1,500 for the rest too.
package otellimit

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/metric"

	"github.com/planlimit/planlimit"
)

const scope = "github.com/planlimit/planlimit/otellimit"

// New returns an observer for [planlimit.WithObserver] that records to provider.
// Call it once, and give the observer to every limiter. After the first decision
// of each kind, recording one takes no lock here and allocates nothing.
func New(provider metric.MeterProvider) (planlimit.Observer, error) {
	if provider == nil {
		return planlimit.Observer{}, errors.New("otellimit: the provider is nil: pass your own or otel.GetMeterProvider()")
	}
	var r recorder
	if err := r.register(provider.Meter(scope)); err != nil {
		return planlimit.Observer{}, fmt.Errorf("otellimit: %w", err)
	}
	return planlimit.Observer{Decision: r.decision, Event: r.event}, nil
}

// A recorder keeps its own counts and hands them over when they are collected,
// which spares each request the SDK's search for its series. Only a histogram
// cannot work that way.
type recorder struct {
	decisionCounts, overageCounts, eventCounts table

	decisions, overage, returned, events, storeErrors, degraded metric.Int64ObservableCounter
	storeDuration                                               metric.Float64Histogram
}

func (r *recorder) register(meter metric.Meter) error {
	var errs []error
	counter := func(name, unit, description string) metric.Int64ObservableCounter {
		c, err := meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	r.decisions = counter("planlimit.decisions", "{decision}", "Requests decided.")
	r.overage = counter("planlimit.overage", "{cost}", "Cost served beyond what quotas include.")
	r.returned = counter("planlimit.overage.returned", "{cost}", "Overage taken back after it was counted.")
	r.events = counter("planlimit.events", "{event}", "Thresholds of quotas crossed.")
	r.storeErrors = counter("planlimit.store.errors", "{error}", "Decisions that the store failed to make.")
	r.degraded = counter("planlimit.degraded", "{decision}", "Decisions made in process while the store was down.")

	var err error
	r.storeDuration, err = meter.Float64Histogram("planlimit.store.duration",
		metric.WithUnit("s"), metric.WithDescription("Time that a decision waited for the store."),
		metric.WithExplicitBucketBoundaries(1e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1))
	if err := errors.Join(append(errs, err)...); err != nil {
		return err
	}
	_, err = meter.RegisterCallback(r.collect, r.decisions, r.overage, r.returned, r.events, r.storeErrors, r.degraded)
	return err
}

func (r *recorder) decision(ctx context.Context, d planlimit.Decision) {
	if r.countOverage(&d); d.Previous != nil {
		return
	}
	outcome := string(d.Code)
	if d.Canceled {
		outcome = canceled
	}
	s := r.decisionCounts.find(newLabels(d.Limiter, d.Caller.Plan, d.Limit, outcome))
	s.count.Add(1)
	if d.Degraded {
		s.degraded.Add(1)
	}
	if d.StoreTime > 0 {
		r.storeDuration.Record(ctx, d.StoreTime.Seconds(), s.ofLimiter...)
	}
}

// countOverage counts what d has added to overage, or taken off it.
func (r *recorder) countOverage(d *planlimit.Decision) {
	var before planlimit.Amounts
	change := d.Overage
	if d.Previous != nil {
		before, change = d.Previous.Overages, change-d.Previous.Overage
	}
	count := func(meter string, change int64) {
		s := r.overageCounts.find(newLabels(d.Limiter, d.Caller.Plan, "", meter))
		s.count.Add(max(change, 0))
		s.returned.Add(max(-change, 0))
	}
	if change != 0 {
		count("", change)
	}
	for i := range d.Usage {
		if u := &d.Usage[i]; u.Meter != "" && u.MaxOverage > 0 {
			count(u.Meter, 0) // so that the series starts at zero
		}
	}
	for meter, n := range d.Overages {
		count(meter, n-before[meter])
	}
	for meter, n := range before {
		if d.Overages[meter] == 0 {
			count(meter, -n)
		}
	}
}

func (r *recorder) event(_ context.Context, e planlimit.Event) {
	r.eventCounts.find(newLabels(e.Limiter, e.Caller.Plan, e.Usage.Limit, string(e.Kind))).count.Add(1)
}

// collect reports overage and trouble with the store from a limiter's first decision on,
// even while they are zero: Prometheus sees no increase in a series' first sample.
func (r *recorder) collect(_ context.Context, o metric.Observer) error {
	overage, returned, storeErrors, degraded := sums{}, sums{}, sums{}, sums{}
	for l, s := range r.decisionCounts.all() {
		n, failed := s.count.Load(), int64(0)
		if l.what == string(planlimit.CodeUnavailable) {
			failed = n
		}
		o.ObserveInt64(r.decisions, n, l.with(outcomeKey.String(l.outcome())))
		storeErrors[labels{limiter: l.limiter}] += failed
		degraded[labels{limiter: l.limiter}] += s.degraded.Load()
		if l.plan != "" {
			plain := labels{limiter: l.limiter, plan: l.plan}
			overage[plain], returned[plain] = 0, 0
		}
	}
	for l, s := range r.overageCounts.all() {
		overage[l], returned[l] = s.count.Load(), s.returned.Load()
	}
	returned.observe(o, r.returned)
	overage.observe(o, r.overage)
	storeErrors.observe(o, r.storeErrors)
	degraded.observe(o, r.degraded)
	for l, s := range r.eventCounts.all() {
		o.ObserveInt64(r.events, s.count.Load(), l.with(kindKey.String(l.what)))
	}
	return nil
}

// sums are the values of a counter, whose labels may name a meter.
type sums map[labels]int64

func (s sums) observe(o metric.Observer, counter metric.Int64Observable) {
	for l, n := range s {
		if l.what == "" {
			o.ObserveInt64(counter, n, l.with())
		} else {
			o.ObserveInt64(counter, n, l.with(meterKey.String(l.what)))
		}
	}
}
