package planlimit

import (
	"context"
	"errors"
	"net/http"
	"slices"
)

// A RouteOption describes the requests of a [Limiter.Route].
type RouteOption func(*route)

type route struct {
	groups   []string
	priced   bool // by Cost or CostFunc
	cost     int64
	costFunc func(*http.Request) int64
	records  RecordCounter
	maxBody  int64
}

var plainRoute = route{cost: 1, maxBody: 16 << 20}

// Group applies the limits marked [Limit.On] that name, beside the plan's others.
func Group(name string) RouteOption {
	return func(rt *route) { rt.groups = append(rt.groups, name) }
}

// Cost sets what each request counts against quotas, which is otherwise 1. A
// cost of 0 passes a quota that is used up.
func Cost(n int64) RouteOption {
	return func(rt *route) { rt.priced, rt.cost, rt.costFunc = true, n, nil }
}

// CostFunc is like [Cost], but works it out for each request. A negative cost
// gives a 500. For a cost that only the handler knows, see [Decision.Settle].
func CostFunc(cost func(*http.Request) int64) RouteOption {
	if cost == nil {
		panic("planlimit: CostFunc: the function is nil")
	}
	return func(rt *route) { rt.priced, rt.costFunc = true, cost }
}

func (rt *route) costOf(r *http.Request) int64 {
	if rt.costFunc != nil {
		return rt.costFunc(r)
	}
	return rt.cost
}

func (t *table) newRoute(opts []RouteOption) (*route, error) {
	rt := plainRoute
	for _, opt := range opts {
		opt(&rt)
	}
	for _, group := range rt.groups {
		if err := t.checkGroup(group); err != nil {
			return nil, err
		}
	}
	return &rt, checkCost(rt.cost)
}

func (l *Limiter) routeWithoutHTTP(opts []RouteOption) (*route, error) {
	if len(opts) == 0 {
		return &plainRoute, nil
	}
	rt, err := l.table.Load().newRoute(opts)
	if err == nil && (rt.costFunc != nil || rt.records != nil) {
		err = errors.New("planlimit: CostFunc and Batch need an HTTP request: use Cost and Decision.MaxBatch")
	}
	return rt, err
}

// Route returns middleware for routes with a group, a cost or a batch of their
// own, as in r.With(lim.Route(planlimit.Cost(5))). Call it while setting up; it
// panics on a negative cost, or on a group that no plan names.
//
// On its own a route makes the request's one decision. Beneath this limiter's
// [Limiter.Handler], or another of its routes, it charges only the difference,
// so the request counts once; if the route refuses, all of it is given back.
// Handler has by then asked for a cost of 1, so for a free route to pass a quota
// that is used up, mount it outside Handler or use [WithSkip].
func (l *Limiter) Route(opts ...RouteOption) func(http.Handler) http.Handler {
	l.setUp.Lock()
	defer l.setUp.Unlock()
	rt, err := l.table.Load().newRoute(opts)
	if err != nil {
		panic(err)
	}
	for _, group := range rt.groups {
		l.routeGroups[group] = true
	}
	l.hasRoutes.Store(true)

	return func(next http.Handler) http.Handler {
		if rt.records != nil {
			next = l.checkBatch(next, rt)
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if rec := l.receiptIn(r.Context()); rec == nil {
				l.serve(w, r, next, rt)
			} else if rec.enter(w, r, rt) {
				next.ServeHTTP(w, r)
			}
		})
	}
}

// enter takes an admitted request into a route, and reports whether it goes on.
func (rec *receipt) enter(w http.ResponseWriter, r *http.Request, rt *route) (served bool) {
	cost := rt.costOf(r)
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if !rt.priced {
		cost = rec.cost
	}
	if rec.closed && rec.limiter.shadow || cost == rec.cost && len(rt.groups) == 0 {
		return true
	}
	groups := rt.groups
	if len(rec.groups) > 0 {
		groups = slices.Concat(rec.groups, groups)
	}
	c := rec.limiter.newCall()
	defer c.release()
	c.resume(rec)
	if rec.chargeRest(r.Context(), c, groups, cost); c.reason != nil {
		rec.giveBackLocked(r.Context(), anyLimit, c)
	}
	return rec.amend(w, r, c, c.reason == nil)
}

// chargeRest charges what the groups and the cost add to the receipt.
func (rec *receipt) chargeRest(ctx context.Context, c *call, groups []string, cost int64) {
	if err := checkCost(cost); err != nil {
		c.fail(err)
		return
	}
	if cost < rec.cost {
		if err := rec.reprice(ctx, cost, countsCost, nil); err != nil {
			c.reason, c.err, c.wait = storeFailed, err, storeFailedWait
			return
		}
	}
	c.useLimits(groups, cost)
	for i, l := range c.limits {
		// A request that has timed out and been refunded may hold more than its cost.
		already, _ := held(rec.holds, l)
		c.req.Charges[i].Amount = max(0, l.amount(cost)-already)
	}
	if c.charge(ctx); c.reason == nil {
		rec.record(c)
	}
}
