package planlimit

import "context"

// An Observer is told what a limiter does. Either function may be nil. Both run
// on the request's goroutine, so they should hand slow work to another.
type Observer struct {
	// Decision is called once for each request. Where [FromContext] works, that
	// is after the handler, so that it includes routes, settling and refunds.
	Decision func(context.Context, Decision)

	// Event is called when a request takes a quota across a threshold: at most
	// once for each account, limit, amount and period, across replicas and
	// refunds too.
	Event func(context.Context, Event)
}

// An Event tells that a quota has crossed a threshold.
type Event struct {
	Kind    EventKind
	Limiter string // as in Decision
	Caller  Caller // without its key, as in Decision
	Usage   Usage  // of the quota, just after
}

// An EventKind names a threshold.
type EventKind string

// The thresholds of a quota.
const (
	EventWarning EventKind = "warning" // the percentage of [WithWarningAt] is reached
	EventUsedUp  EventKind = "used_up" // the included amount is reached
	EventOverage EventKind = "overage" // the first overage is recorded
)

func (l *Limiter) observe(ctx context.Context, d *Decision) {
	for _, o := range l.observers {
		if o.Decision != nil {
			o.Decision(ctx, *d)
		}
	}
}

func (c *call) report(ctx context.Context) { c.observe(ctx, new(c.decision())) }

// announce sends the events of charges that the store has just applied.
func (c *call) announce(ctx context.Context) {
	if c.observers != nil {
		c.emitCrossings(ctx)
	}
}

func (c *call) emitCrossings(ctx context.Context) {
	for i, l := range c.limits {
		included, n := c.req.Charges[i].Max, &c.req.Counts[i]
		if l.kind == rolling {
			continue
		}
		used := n.Used - n.Overage
		before := used - c.req.Charges[i].Amount + n.NewOverage
		if c.warns(included, used) && !c.warns(included, before) {
			c.emit(ctx, EventWarning, i)
		}
		if before < included && included <= used {
			c.emit(ctx, EventUsedUp, i)
		}
		if n.FirstOverage {
			c.emit(ctx, EventOverage, i)
		}
	}
}

func (c *call) emit(ctx context.Context, kind EventKind, i int) {
	e := Event{Kind: kind, Limiter: c.name}
	c.copyCaller(&e.Caller)
	s := c.standing(i)
	s.describe(&e.Usage, c.zone)
	for _, o := range c.observers {
		if o.Event != nil {
			o.Event(ctx, e)
		}
	}
}
