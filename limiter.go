package planlimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/internal/body"
	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/header"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/sampled"
	"github.com/planlimit/planlimit/internal/tally"
)

// A Limiter decides requests by their callers' plans. It is safe for concurrent
// use and needs no Close.
type Limiter struct {
	config
	identify Identify
	backend  Store
	store    tally.Store     // the way to backend
	events   *events.Tracker // nil unless an observer wants them

	table      atomic.Pointer[plan.Table]
	plain      *route // of Handler
	hasRoutes  atomic.Bool
	workspaces sync.Pool

	log, staleLog *sampled.Logger // apart, so that stale data cannot crowd out an outage
	bodies        body.Budget

	setUp  sync.Mutex  // orders SetPlans and Route
	routes []*plan.Ask // which every plan table must serve
}

// New returns a limiter, or an error that says what to fix. It does not contact the
// store. identify may be nil for a limiter that serves no HTTP.
func New(store Store, plans Plans, identify Identify, opts ...Option) (*Limiter, error) {
	inProcess, isMemory := store.(*MemoryStore)
	if store == nil || isMemory && (inProcess == nil || inProcess.engine == nil) {
		return nil, errors.New("planlimit: the store is nil: pass NewMemoryStore() or a durable store")
	}
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	l := &Limiter{config: c, identify: identify, backend: store, log: sampled.New(c.logger), staleLog: sampled.New(c.logger)}
	l.store.Backend, l.store.Timeout, l.store.Timed = store, c.storeTimeout, c.observers != nil
	l.store.Clock.Replaced, l.store.Calendar.Zone, l.bodies.Max = c.clock, c.zone, c.bodyMemory
	l.plain = &route{ask: plan.Ask{Cost: 1}, templates: new(tally.Templates)}
	l.workspaces.New = func() any { return l.newWorkspace() }
	if isMemory {
		l.store.Memory = inProcess.engine
	}
	if c.wantsEvents {
		l.events = events.NewTracker(&l.store)
	}
	if err := l.SetPlans(plans); err != nil {
		return nil, err
	}
	return l, nil
}

// SetPlans replaces the plan table while serving. Usage carries over by the
// names of limits. After an error the old table stays.
func (l *Limiter) SetPlans(plans Plans) error {
	t, err := plans.compile()
	if err != nil {
		return err
	}
	l.setUp.Lock()
	defer l.setUp.Unlock()
	for _, ask := range l.routes {
		if err := t.CheckAsk(ask); err != nil {
			return err
		}
	}
	l.table.Store(t)
	return nil
}

// A workspace is the memory that a request borrows. It and its slices fill whole cache
// lines, since two that shared one would halve the speed of both cores.
type workspace struct {
	result  result
	scratch header.Scratch
	_       [40]byte
}

func (l *Limiter) newWorkspace() *workspace {
	ws := &workspace{result: l.newResult()}
	ws.result.Grow(8)
	return ws
}

func (ws *workspace) newResult() *result {
	ws.result.reset()
	return &ws.result
}

// Decide decides and charges one call without HTTP, for a queue worker or an RPC
// interceptor. It takes the options of a route, but for those that need a request.
//
// A refusal is not an error. An error means that the input was bad or the store
// failed, and that nothing was charged.
//
// What the call holds ([Reserve], [Concurrent]) lasts until it is settled or
// cancelled, or until ctx ends, when it is charged what it reserved.
func (l *Limiter) Decide(ctx context.Context, caller Caller, opts ...RouteOption) (Decision, error) {
	ws := l.workspaces.Get().(*workspace)
	res, rt := ws.newResult(), l.plain
	if len(opts) > 0 {
		rt = newRoute(&rt.ask, opts)
	}
	if rt.readsBody() {
		rt.err = errors.New("planlimit: CostFunc, PerRequest and Batch need an HTTP request: use Cost and Decision.MaxBatch")
	}
	l.decide(ctx, res, &caller, rt, nil)
	var d Decision
	z := new(lazyAdmission)
	if z.keep(l, res, &caller, nil) {
		d = z.admission.detach(ctx)
	} else {
		d = l.decision(res, &z.caller)
	}
	l.workspaces.Put(ws)
	if d.admission = z; d.Allowed {
		return d, nil
	}
	return d, d.Err
}

// decide charges the caller's limits with what the route asks for, and fills in res.
// open, unless nil, is told of the charges before the store is.
func (l *Limiter) decide(ctx context.Context, res *result, caller *Caller, rt *route, open *events.Open) {
	began, err := l.begin(ctx, res, caller)
	if res.ask != &rt.ask {
		res.ask = &rt.ask
	}
	if err == nil && rt.templates == nil {
		err = cmp.Or(rt.err, l.table.Load().CheckAsk(res.ask))
	}
	impossible := -1
	if err == nil {
		impossible, err = l.makeCharges(res, caller, rt.templates)
	}
	switch {
	case err != nil:
		res.fail(err)
	case impossible >= 0:
		l.refuseImpossible(ctx, res, impossible, began)
	default:
		if open != nil {
			l.events.Track(open, &res.Tally)
		}
		if l.charge(ctx, res, &res.Tally, began) && res.shared != nil {
			l.chargeShared(ctx, res, *caller)
		}
	}
}

// begin checks the caller, and gives res its plan, account and time. It returns that
// time on the monotonic clock.
func (l *Limiter) begin(ctx context.Context, res *result, caller *Caller) (began int64, err error) {
	table := l.table.Load()
	now, began := l.store.Clock.Read()
	p, err := caller.planIn(table)
	if err == nil && len(caller.Overrides)+len(caller.Grants) > 0 {
		caller.inspect(table, p, now, func(problem error, h harm) {
			switch h {
			case fatal:
				err = problem
			case stale:
				l.staleLog.Warn(ctx, "planlimit: part of a caller is ignored", problem)
			}
		})
	}
	if res.badCaller = err != nil; err == nil {
		res.Start(caller.Account, now)
		if res.admitted, res.Anonymous = now, caller.Anonymous; res.plan != p {
			res.plan = p
		}
	}
	return began, err
}

// makeCharges gives res a line for each limit of its plan that applies. It returns the
// first that no wait could make fit, or -1.
func (l *Limiter) makeCharges(res *result, caller *Caller, templates *tally.Templates) (impossible int, err error) {
	today := l.store.Calendar.Today(res.Now)
	if templates == nil {
		res.Clear()
		res.AddLines(res.plan.Limits, res.ask, today)
	} else {
		template, plain := templates.Get(res.plan, res.ask, today), caller.isPlain()
		if ready := res.Load(template, plain); ready {
			if template.PerKey {
				res.Key = caller.keyDigest()
			}
			return -1, nil
		}
	}
	if err := l.personalize(&res.Tally, res.ask, caller, today); err != nil {
		return -1, err
	}
	if res.ask.HoldFor > 0 {
		res.AddTicket(res.ask.HoldFor)
	}
	if res.plan.Shared != nil {
		res.shared = new(tally.Tally)
		res.shared.Limiter, res.shared.Clock = sharedPrefix+l.name, l.clock
		res.shared.Start(sharedAccount, res.Time)
		res.shared.AddLines(res.plan.Shared, res.ask, today)
		err = l.personalize(res.shared, res.ask, &Caller{Labels: caller.Labels}, today)
	}
	return res.Impossible(caller.hasGrants), err
}

// personalize applies the caller's key, overrides, anchor, labels and grants to t's lines.
func (l *Limiter) personalize(t *tally.Tally, ask *plan.Ask, caller *Caller, today *calendar.Today) error {
	for i := 0; i < len(t.Charges); i = t.End(i) {
		c, limit := &t.Charges[i], t.Limits[i]
		if limit.PerKey && t.Key == (digest{}) {
			t.Key = caller.keyDigest()
		}
		c.Max, c.Keep = limit.Max, limit.Charge.Keep // t may have been another caller's
		if o := caller.override(limit.Name, t.Time); o != nil {
			c.Max = o.Max
		}
		if limit.Kind == plan.Monthly {
			l.store.SetMonth(c, caller.BillingAnchor, today, t.Now)
		}
		if caller.Anonymous {
			c.Keep = 0
		}
		if limit.Label != "" {
			value, err := caller.label(limit.Label, ask)
			if err != nil {
				return err
			}
			for j := i; j < t.End(i); j++ {
				t.Charges[j].Label = value
			}
		}
		if len(caller.Grants) > 0 && limit.IsQuota() {
			caller.attachGrants(t, i)
		}
	}
	return nil
}

// charge has the store decide t, which is one of res's tallies.
func (l *Limiter) charge(ctx context.Context, res *result, t *tally.Tally, began int64) (admitted bool) {
	admitted, err := l.store.Charge(ctx, t, began)
	if err != nil {
		res.failStore(ctx, err)
		return false
	}
	if t == &res.Tally {
		res.counted = true
		t.Summarize(&res.summary, l.warnPercent)
	}
	if !admitted {
		res.blame(ctx, t)
	}
	return admitted
}

// refuseImpossible refuses a request that asks for more than the line ever allows.
// It spends nothing, and still reads the counts for its headers.
func (l *Limiter) refuseImpossible(ctx context.Context, res *result, line int, began int64) {
	if res.Uncount(); l.charge(ctx, res, &res.Tally, began) {
		res.Counts[line].Refused = true
		res.refuseBy(&res.Tally, line, notAllowed, 0)
	}
}

// Shared limits count under an account of their own. No limiter's name has a colon.
const sharedPrefix, sharedAccount = "shared:", "*"

// chargeShared takes from the shared limits for a request that its own have admitted,
// and gives those back if it does not get in.
func (l *Limiter) chargeShared(ctx context.Context, res *result, caller Caller) {
	_, began := l.store.Clock.Read()
	admitted := l.charge(ctx, res, res.shared, began)
	res.StoreTime, res.Degraded = res.StoreTime+res.shared.StoreTime, res.Degraded || res.shared.Degraded
	if !admitted {
		res.keyless(&caller)
		l.noteCrossings(&res.Tally, &caller) // since others may have passed it meanwhile
		res.shared = nil
		if err := l.change(ctx, res, &tally.Change{Ask: res.ask, Reach: tally.Everything}); err != nil {
			res.failStore(context.WithoutCancel(ctx), fmt.Errorf("giving back the charge of account %q: %w", res.Account, err))
		}
	}
}

// change applies ch to an admitted result. Settling, cancelling, refunding and giving
// a refused request back all come this way.
func (l *Limiter) change(ctx context.Context, res *result, ch *tally.Change) error {
	ch.Admitted, ch.Holds = res.admitted/int64(time.Second), res.Holds() || res.shared != nil && res.shared.Holds()
	if err := l.store.Change(ctx, &res.Tally, ch); err != nil {
		return err
	}
	res.ask = ch.Ask
	res.Summarize(&res.summary, l.warnPercent)
	if ch.Sending, ch.Applied = nil, nil; res.shared != nil && l.store.Change(ctx, res.shared, ch) != nil {
		res.shared.Abandon() // nothing is billed on it, and its holds lapse
	}
	return nil
}
