package planlimit

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/planlimit/planlimit/internal/body"
	"github.com/planlimit/planlimit/internal/decide"
	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/header"
	"github.com/planlimit/planlimit/internal/mount"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/sampled"
	"github.com/planlimit/planlimit/internal/tally"
)

// A Limiter decides requests by their callers' plans. It is safe for concurrent
// use and needs no Close.
type Limiter struct {
	config
	identify Identify
	store    Store
	engine   decide.Engine // the way to the store

	table      atomic.Pointer[plan.Table]
	plain      *route      // of Handler
	changeable atomic.Bool // something beneath it may change a request's charges
	workspaces sync.Pool

	staleLog *sampled.Logger // not the engine's, so that stale data cannot crowd out an outage
	bodies   body.Budget
	mounts   mount.Mounts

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
	l := &Limiter{config: c, identify: identify, store: store, staleLog: sampled.New(c.logger)}
	l.plain = &route{ask: plan.Ask{Cost: 1}, templates: new(tally.Templates)}
	l.changeable.Store(c.inContext)
	l.bodies.Max = c.bodyMemory

	e := &l.engine
	e.Name, e.WarnPercent, e.Log = c.name, c.warnPercent, sampled.New(c.logger)
	e.Backend, e.Timeout, e.Timed, e.Clock.Replaced, e.Calendar.Zone = store, c.storeTimeout, c.observers != nil, c.clock, c.zone
	if isMemory {
		e.Memory = inProcess.engine
	}
	if c.wantsEvents {
		e.Events = events.NewTracker(&e.Store)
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

// Decide decides and charges one call without HTTP, for a queue worker or an RPC
// interceptor. It takes the options of a route, but for those that need a request.
//
// A refusal is not an error. An error means that the input was bad or the store
// failed, and that nothing was charged.
//
// What the call holds ([Reserve], [Concurrent]) lasts until it is settled or
// cancelled, or until ctx ends, when it is charged what it reserved.
func (l *Limiter) Decide(ctx context.Context, caller Caller, opts ...RouteOption) (d Decision, err error) {
	ws, rt := l.borrow(), l.plain
	if len(opts) > 0 {
		rt = newRoute(&rt.ask, opts)
	}
	if rt.readsBody() {
		rt.err = errors.New("planlimit: CostFunc, PerRequest and Batch need an HTTP request: use Cost and Decision.MaxBatch")
	}
	l.decide(ctx, &ws.Result, &caller, rt)

	// There is no handler to wait for, so observers hear of the call at once.
	a := new(admission)
	a.init(l, ws, &caller)
	l.decision(&d, &ws.Result, &caller)
	l.report(ctx, &d)
	d.admission = a
	holds := ws.Holds()
	a.rest()
	if holds {
		a.endWith(ctx)
	}
	if d.Allowed {
		return d, nil
	}
	return d, d.Err
}

// A workspace is the memory that a request borrows.
type workspace struct {
	decide.Result
	scratch header.Scratch
}

func (l *Limiter) borrow() *workspace {
	ws, ok := l.workspaces.Get().(*workspace)
	if !ok {
		ws = new(workspace)
		l.engine.Init(&ws.Result)
		ws.Grow(8) // which fills whole cache lines, as two cores that shared one would go half as fast
	}
	ws.Reset()
	return ws
}

// decide charges the caller's limits with what the route asks for, and fills in res.
func (l *Limiter) decide(ctx context.Context, res *decide.Result, caller *Caller, rt *route) {
	began, err := l.begin(ctx, res, caller)
	if res.Ask != &rt.ask {
		res.Ask = &rt.ask
	}
	if err == nil && rt.templates == nil {
		err = cmp.Or(rt.err, l.table.Load().CheckAsk(res.Ask))
	}
	impossible := -1
	if err == nil {
		impossible, err = l.makeCharges(res, caller, rt.templates)
	}
	switch {
	case err != nil:
		res.Fail(err)
	case impossible >= 0:
		res.RefuseImpossible(ctx, impossible, began)
	default:
		res.Charge(ctx, began)
		if res.Crossed() {
			l.note(res, caller)
		}
	}
}

// begin checks the caller, and gives res its plan, account and time. It returns that
// time on the monotonic clock.
func (l *Limiter) begin(ctx context.Context, res *decide.Result, caller *Caller) (began int64, err error) {
	table := l.table.Load()
	now, began := l.engine.Clock.Read()
	p, err := caller.planIn(table)
	if err == nil && len(caller.Overrides)+len(caller.Grants) > 0 {
		caller.inspect(table, p, now, func(problem error, h harm) {
			switch h {
			case fatal:
				p, err = nil, problem
			case stale:
				l.staleLog.Warn(ctx, "planlimit: part of a caller is ignored", problem)
			}
		})
	}
	res.Start(p, caller.Account, caller.BillingAnchor, now)
	res.Anonymous = caller.Anonymous
	return began, err
}

// makeCharges gives res a line for each limit of its plan that applies. It returns the
// first that no wait could make fit, or -1.
func (l *Limiter) makeCharges(res *decide.Result, caller *Caller, templates *tally.Templates) (impossible int, err error) {
	if calendar := &l.engine.Calendar; templates == nil {
		res.Clear()
		res.AddLines(res.Plan.Limits, res.Ask, calendar.Today(res.Now))
	} else if template := templates.Get(res.Plan, res.Ask, calendar, res.Now); res.Load(template, caller.isPlain()) {
		if template.PerKey {
			res.Key = caller.keyDigest()
		}
		return -1, nil
	}
	if err := l.personalize(&res.Tally, res.Ask, caller); err != nil {
		return -1, err
	}
	if res.Ask.HoldFor > 0 {
		res.AddTicket(res.Ask.HoldFor)
	}
	if res.Plan.Shared != nil {
		res.AddShared()
		err = l.personalize(&res.Shared, res.Ask, caller)
	}
	return res.Impossible(caller.hasGrants), err
}

// personalize applies the caller's key, overrides, anchor, labels and grants to t's lines.
func (l *Limiter) personalize(t *tally.Tally, ask *plan.Ask, caller *Caller) error {
	for i := 0; i < len(t.Charges); i = t.End(i) {
		c, limit := &t.Charges[i], t.Limits[i]
		if limit.PerKey && t.Key == (digest{}) {
			t.Key = caller.keyDigest()
		}
		c.Max, c.Keep = limit.Max, limit.Charge.Keep // t may have been another caller's
		if o := caller.override(limit.Name, t.Time); o != nil && !limit.Shared {
			c.Max = o.Max
		}
		if limit.Kind == plan.Monthly {
			l.engine.SetMonth(c, caller.BillingAnchor, t.Now)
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
