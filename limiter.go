package planlimit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit/internal/body"
	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/sampled"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/ledger"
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
	l.workspaces.New = func() any { return new(workspace) }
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

// Decide decides and charges one call without HTTP, for a queue worker or an RPC
// interceptor. It takes the options of a route, but for those that need a request.
//
// A refusal is not an error. An error means that the input was bad or the store
// failed, and that nothing was charged.
//
// What the call holds ([Reserve], [Concurrent]) lasts until it is settled or
// cancelled, or until ctx ends, when it is charged what it reserved.
func (l *Limiter) Decide(ctx context.Context, caller Caller, opts ...RouteOption) (Decision, error) {
	rt, err := &plainRoute, error(nil)
	if len(opts) > 0 {
		if rt = newRoute(&plainRoute.ask, opts); rt.variesByRequest() || rt.records != nil {
			err = errors.New("planlimit: CostFunc, PerRequest and Batch need an HTTP request: use Cost and Decision.MaxBatch")
		}
	}
	a := new(admission)
	a.init(l, &caller)
	a.decide(ctx, &rt.ask, err)
	d := a.detach(ctx)
	if d.Allowed {
		return d, nil
	}
	return d, d.Err
}

// decide charges the caller's limits with what res asks for, and fills in the rest
// of res. open, unless nil, is told of the charges before the store is.
func (l *Limiter) decide(ctx context.Context, res *result, caller *Caller, open *events.Open) {
	began, err := l.begin(ctx, res, caller)
	if err != nil {
		res.fail(err)
		return
	}
	impossible, err := l.addCharges(&res.Tally, res.plan.Limits, res.ask, caller)
	if err == nil && res.plan.Shared != nil {
		res.shared = new(tally.Tally)
		res.shared.Reset(sharedPrefix+l.name, sharedAccount, l.clock, res.Time)
		_, err = l.addCharges(res.shared, res.plan.Shared, res.ask, &Caller{Labels: caller.Labels})
	}
	switch {
	case err != nil:
		res.fail(err)
	case impossible >= 0:
		l.refuseImpossible(ctx, res, impossible, began)
	default:
		if res.ask.HoldFor > 0 {
			res.AddTicket(res.ask.HoldFor)
		}
		if open != nil {
			l.events.Track(open, &res.Tally)
		}
		if l.charge(ctx, res, &res.Tally, began) && res.shared != nil {
			l.chargeShared(ctx, res)
		}
	}
}

// begin checks the caller and what it asks for, and gives res its plan, account and
// time. It returns that time on the monotonic clock.
func (l *Limiter) begin(ctx context.Context, res *result, caller *Caller) (began int64, err error) {
	table := l.table.Load()
	now, began := l.store.Clock.Read()
	p, err := caller.planIn(table)
	if err == nil && len(caller.Overrides)+len(caller.Grants) > 0 {
		caller.inspect(table, now, func(problem error, h harm) {
			if h == fatal {
				err = problem
			} else if h == stale {
				l.staleLog.Warn(ctx, "planlimit: part of a caller is ignored", problem)
			}
		})
	}
	if err != nil {
		return 0, err
	}
	res.Reset(l.name, caller.Account, l.clock, now)
	res.plan, res.admitted, res.Anonymous = p, res.Now, caller.Anonymous
	if res.ask != &plainRoute.ask {
		err = table.CheckAsk(res.ask)
	}
	return began, err
}

// addCharges adds to t a line for each of the limits that applies, as it stands for
// the caller at t's time. It returns the first that no wait could make fit, or -1.
func (l *Limiter) addCharges(t *tally.Tally, limits []*plan.Limit, ask *plan.Ask, caller *Caller) (impossible int, err error) {
	impossible = -1
	for _, limit := range limits {
		amount, held, applies := ask.Of(limit)
		if !applies {
			continue
		}
		line, c := len(t.Charges), t.Add(limit, &limit.Charge)
		if o := caller.override(limit.Name, t.Time); o != nil {
			c.Max = o.Max
		}
		if c.Amount = amount; limit.IsQuota() {
			l.store.SetPeriod(c, limit, &caller.BillingAnchor, t.Now)
		}
		if caller.Anonymous {
			c.Keep = 0
		}
		if limit.PerKey && t.Key == (ledger.Key{}) {
			t.Key = caller.keyDigest()
		}
		if impossible < 0 && tally.Exceeds(c, max(amount, 1)) && !caller.hasGrants(limit) {
			impossible = line
		}
		if limit.Label != "" {
			if c.Label, err = caller.label(limit.Label, ask); err != nil {
				return -1, err
			}
		}
		if limit.Headers != nil {
			addHold(t, limit, c, held, ask.HoldFor)
		}
		if len(caller.Grants) > 0 && limit.IsQuota() {
			caller.addGrants(t, limit)
		}
	}
	return impossible, nil
}

// addHold completes c, the last charge of t, for a limit that holds count against.
func addHold(t *tally.Tally, limit *plan.Limit, c *ledger.Charge, held bool, ttl time.Duration) {
	if ttl == 0 {
		ttl = tally.HoldTTL
	}
	switch amount := c.Amount; {
	case limit.Kind == plan.Concurrent:
		c.Window = ttl
	case held:
		c.Amount = 0
		t.AddHold(limit, c.Label, amount, ttl)
	default:
		t.AddHold(limit, c.Label, 0, ttl) // to see those of other requests
	}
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
	for i := range res.Charges {
		res.Charges[i].Amount = 0
	}
	if l.charge(ctx, res, &res.Tally, began) {
		res.Counts[line].Refused = true
		res.refuseBy(&res.Tally, line, notAllowed, 0)
	}
}

// Shared limits count under an account of their own. No limiter's name has a colon.
const sharedPrefix, sharedAccount = "shared:", "*"

// chargeShared takes from the shared limits for a request that its own have admitted,
// and gives those back if it does not get in.
func (l *Limiter) chargeShared(ctx context.Context, res *result) {
	_, began := l.store.Clock.Read()
	admitted := l.charge(ctx, res, res.shared, began)
	res.StoreTime, res.Degraded = res.StoreTime+res.shared.StoreTime, res.Degraded || res.shared.Degraded
	if !admitted {
		res.shared = nil
		if err := l.change(ctx, res, &tally.Change{Ask: res.ask, Reach: tally.Everything}); err != nil {
			res.failStore(context.WithoutCancel(ctx), fmt.Errorf("giving back the charge of account %q: %w", res.Account, err))
		}
	}
}

// change applies ch to an admitted result. Settling, cancelling, refunding and giving
// a refused request back all come this way.
func (l *Limiter) change(ctx context.Context, res *result, ch *tally.Change) error {
	ch.Admitted, ch.Anchor = res.admitted, res.caller.BillingAnchor
	if err := l.store.Change(ctx, &res.Tally, ch); err != nil {
		return err
	}
	res.ask = ch.Ask
	res.Summarize(&res.summary, l.warnPercent)
	if ch.Applied = nil; res.shared != nil && l.store.Change(ctx, res.shared, ch) != nil {
		res.shared.Abandon() // nothing is billed on it, and its holds lapse
	}
	return nil
}
