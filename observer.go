package planlimit

import (
	"context"

	"github.com/planlimit/planlimit/internal/decide"
	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/tally"
)

// An Observer is told what a limiter does. Either function may be nil. A request
// waits for them, so they should hand slow work to another goroutine.
type Observer struct {
	// Decision is called once for each request. Where [FromContext] works, that is
	// after the handler, so that it includes routes, settling and refunds. If the
	// amounts change later, as when a decision from [Limiter.Decide] is settled, it is
	// called again, with [Decision.Previous] set.
	Decision func(context.Context, Decision)

	// Event is called when what is billed takes a quota across a threshold: once for
	// each account, limit, amount and period, across replicas too. It waits for the
	// handler, so a request that is refunded, or settled below the threshold, sends none.
	//
	// Decide has no handler to wait for, so its events come at once, and again when they
	// are true if it is then settled below. To keep an estimate from sending any,
	// [Reserve] it.
	Event func(context.Context, Event)
}

// An Event tells that a quota has crossed a threshold.
type Event struct {
	Kind    EventKind
	Limiter string // as in Decision
	Caller  Caller // without its key, as in Decision
	Usage   Usage  // of the quota, as it now stands
}

// An EventKind names a threshold.
type EventKind string

// The thresholds of a quota.
const (
	EventWarning      EventKind = "warning"        // the percentage of [WithWarningAt] is reached
	EventUsedUp       EventKind = "used_up"        // the included amount is reached
	EventOverage      EventKind = "overage"        // the first overage is recorded
	EventGrantsLow    EventKind = "grants_low"     // a fifth of the grants in force is left
	EventGrantsUsedUp EventKind = "grants_used_up" // nothing of them is left
)

// note has the events sent of the thresholds that res has crossed, once they are certain.
func (l *Limiter) note(res *decide.Result, caller *Caller) {
	known := caller.keyless(res.Key)
	res.Note(func(ctx context.Context, kind events.Kind, quota *tally.Tally) {
		e := Event{Kind: EventKind(kind), Limiter: l.name, Caller: known}
		l.describe(&e.Usage, quota, 0)
		for _, o := range l.observers {
			if o.Event != nil {
				o.Event(ctx, e)
			}
		}
	})
}

// observe reports a request that nothing can change any more.
func (l *Limiter) observe(ctx context.Context, res *decide.Result, caller *Caller) {
	var d Decision
	res.Close()
	l.decision(&d, res, caller)
	l.report(ctx, &d)
}

// report tells observers of a request that has ended, and of the events that are now due.
func (l *Limiter) report(ctx context.Context, d *Decision) {
	if l.engine.Events != nil {
		l.engine.Events.Check(ctx, d.Caller.Account)
	}
	for _, o := range l.observers {
		if o.Decision != nil {
			o.Decision(ctx, *d)
		}
	}
}
