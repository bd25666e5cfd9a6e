package planlimit

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/planlimit/planlimit/internal/memory"
	"github.com/planlimit/planlimit/internal/sampled"
	"github.com/planlimit/planlimit/ledger"
)

// A Limiter decides requests by their callers' plans. It is safe for concurrent
// use and needs no Close.
type Limiter struct {
	config
	store    Store
	memory   *memory.Store // the store, if it is in process and so needs no timeout
	identify Identify
	clock    clock
	calendar calendar
	log      *sampled.Logger

	table      atomic.Pointer[table]
	hasRoutes  atomic.Bool
	workspaces sync.Pool

	setUp       sync.Mutex      // orders SetPlans and Route
	routeGroups map[string]bool // the groups that routes name
}

// New returns a limiter, or an error that says what to mend. It does not
// contact the store.
func New(store Store, plans Plans, identify Identify, opts ...Option) (*Limiter, error) {
	inProcess, isMemory := store.(*MemoryStore)
	if store == nil || isMemory && (inProcess == nil || inProcess.engine == nil) {
		return nil, errors.New("planlimit: the store is nil: pass NewMemoryStore() or a durable store")
	}
	if identify == nil {
		return nil, errors.New("planlimit: the identify function is nil: pass APIKey(lookup), ByAddress or your own")
	}
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	l := &Limiter{config: c, store: store, identify: identify, log: sampled.New(c.logger), routeGroups: map[string]bool{}}
	l.calendar.zone = c.zone
	if isMemory {
		l.memory = inProcess.engine
	}
	if c.replacedClock != nil {
		l.clock.replaced = c.replacedClock
	}
	l.workspaces.New = func() any {
		return &workspace{room: new(room), req: ledger.Request{Limiter: l.name, Clock: l.clock.replaced}}
	}
	if err := l.SetPlans(plans); err != nil {
		return nil, err
	}
	return l, nil
}

// SetPlans replaces the plan table while serving. Usage carries over by the
// names of limits. After an error the old table stays.
func (l *Limiter) SetPlans(plans Plans) error {
	t, err := newTable(plans)
	if err != nil {
		return err
	}
	l.setUp.Lock()
	defer l.setUp.Unlock()
	for group := range l.routeGroups {
		if err := t.checkGroup(group); err != nil {
			return err
		}
	}
	l.table.Store(t)
	return nil
}

// Decide decides and charges one call without HTTP, for a queue worker or an RPC
// interceptor. It takes the options [Group] and [Cost].
//
// A refusal is not an error. An error means that the input was bad or the store
// failed, and that nothing was charged.
func (l *Limiter) Decide(ctx context.Context, caller Caller, opts ...RouteOption) (Decision, error) {
	c := l.newCall()
	defer c.release()
	c.caller = caller
	if rt, err := l.routeWithoutHTTP(opts); err != nil {
		c.fail(err)
	} else {
		c.decide(ctx, rt.groups, rt.cost)
	}
	d := c.decision()
	if d.Allowed {
		d.receipt = c.newReceipt(ctx)
	}
	l.observe(ctx, &d)
	if d.Allowed {
		return d, nil
	}
	return d, c.err
}
