package planlimit

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/planlimit/planlimit/internal/body"
	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/header"
	"github.com/planlimit/planlimit/internal/status"
	"github.com/planlimit/planlimit/internal/tally"
)

// Middleware is [New] and [Limiter.Handler] in one line. Like [http.Handle], it
// panics on bad configuration.
func Middleware(store Store, plans Plans, identify Identify, opts ...Option) func(http.Handler) http.Handler {
	l, err := New(store, plans, identify, opts...)
	if err != nil {
		panic(err)
	}
	l.mustServeHTTP()
	return l.Handler
}

func (l *Limiter) mustServeHTTP() {
	if l.identify == nil {
		panic(errors.New("planlimit: the identify function is nil: to serve HTTP, pass APIKey(lookup), ByAddress or your own"))
	}
}

// Handler decides each request, sets the limit headers, and then calls next or
// writes a refusal. Every pass through it charges, so mount it once. No method
// or header gets a request past it, so CORS middleware goes outside.
func (l *Limiter) Handler(next http.Handler) http.Handler {
	l.mustServeHTTP()
	if !l.shadow && !l.inContext {
		billsWithoutContext.Store(true)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l.skip != nil && l.skip(r) {
			next.ServeHTTP(w, r)
		} else {
			l.serve(w, r, next, l.plain)
		}
	})
}

// Route returns middleware for routes with a group, a cost, meters or a batch of
// their own, as in r.With(lim.Route(planlimit.Cost(5))). Call it while setting up; it
// panics on a negative amount, or on a group, meter or label that no plan names.
//
// On its own a route makes the request's one decision, in one trip to the store.
// Beneath this limiter's [Limiter.Handler], or another of its routes, it gives the
// first charge back and decides again with the options of both, so the request still
// counts once, in three trips. Handler has by then asked for a cost of 1, so a free
// route that must pass a used-up quota goes outside it.
func (l *Limiter) Route(opts ...RouteOption) func(http.Handler) http.Handler {
	l.mustServeHTTP()
	rt := newRoute(&l.plain.ask, opts)
	rt.templates = new(tally.Templates)
	l.setUp.Lock()
	defer l.setUp.Unlock()
	if err := l.table.Load().CheckAsk(&rt.ask); err != nil {
		panic(err)
	}
	if !slices.ContainsFunc(l.routes, rt.ask.Equal) {
		l.routes = append(l.routes, &rt.ask)
	}
	l.hasRoutes.Store(true)

	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if x := l.exchangeIn(r.Context()); x == nil {
				l.serve(w, r, next, rt)
			} else {
				x.serveAgain(w, r, next, rt)
			}
		})
	}
}

// serve makes a request's first decision, and passes it to next if it is served.
func (l *Limiter) serve(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route) {
	ctx := r.Context()
	caller, err := l.identify(r)
	var buffer *body.Buffer
	if err == nil && rt.readsBody() {
		r, buffer = l.bodies.New(r, caller.Account, rt.maxBody)
		defer buffer.Free()
		rt = rt.forRequest(r, buffer, &caller)
	}

	// A handler that settles a shadow further out means to settle this limiter too.
	outer := innermostExchange(ctx)
	changeable := l.inContext || l.hasRoutes.Load() || outer != nil && outer.limiter.shadow
	var open *events.Open
	if changeable && l.events != nil {
		open = new(events.Open)
	}
	ws := l.workspaces.Get().(*workspace)
	res := ws.newResult()
	if err != nil {
		res.failIdentify(ctx, err, l.shadow)
	} else {
		l.decide(ctx, res, &caller, rt, open)
	}

	if l.serves(&res.outcome) && (changeable || res.holds()) {
		x := &exchange{Context: ctx, outer: outer, billedElsewhere: l.shadow && mayBeBilled(w)}
		if x.request = *r.WithContext(x); x.keep(l, res, &caller, open) {
			x.needsEnd.Store(true)
		}
		l.respond(w, r, res, &ws.scratch)
		l.workspaces.Put(ws)
		x.serve(w, next, rt, buffer)
		return
	}

	// Nothing can change this request's charges, so it leaves no trace and allocates nothing.
	if l.observers != nil {
		open.Close()
		res.keyless(&caller)
		if res.reason == nil {
			l.noteCrossings(&res.Tally, &caller)
		}
		l.report(ctx, new(l.decision(res, &caller)))
	}
	served := l.respond(w, r, res, &ws.scratch)
	l.workspaces.Put(ws)
	if served {
		next.ServeHTTP(w, r)
	}
}

// billsWithoutContext is set once this process has a Handler that leaves no exchange.
var billsWithoutContext atomic.Bool

// mayBeBilled reports whether such a Handler may have counted the request that w answers.
// Only its headers tell, and http.TimeoutHandler hides them.
func mayBeBilled(w http.ResponseWriter) bool {
	return billsWithoutContext.Load() && (header.Counted(w.Header()) || status.UnderTimeout(w))
}

// An exchange is an admitted request whose charges can still change. It is that
// request's context, and holds its copy, so that it takes one allocation.
type exchange struct {
	context.Context
	request http.Request
	watcher status.Watcher

	lazyAdmission
	outer           *exchange // of a limiter mounted further out
	billedElsewhere bool      // by a limiter further out that has no exchange
	ended           atomic.Bool
	needsEnd        atomic.Bool // it may have holds or observers
}

// exchangeKey finds an *exchange or, in a PerRequest function, a *Caller.
type exchangeKey struct{}

func (x *exchange) Value(key any) any {
	if key == (exchangeKey{}) {
		return x
	}
	return x.Context.Value(key)
}

func innermostExchange(ctx context.Context) *exchange {
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	return x
}

// exchangeIn returns l's exchange for the request with that context, or nil.
func (l *Limiter) exchangeIn(ctx context.Context) *exchange {
	x := innermostExchange(ctx)
	for x != nil && x.limiter != l {
		x = x.outer
	}
	return x
}

// serve calls next, and ends the admission however next ends.
func (x *exchange) serve(w http.ResponseWriter, next http.Handler, rt *route, buffer *body.Buffer) {
	l, ctx := x.limiter, x.Context
	if l.refund != nil {
		x.watcher.ResponseWriter = w
		w = x.watcher.Writer()
	}
	sent := http.StatusInternalServerError // unless next returns
	defer func() {
		x.ended.Store(true)
		// Hanging up makes many handlers fail, so it must not earn a refund.
		refund := l.refund != nil && l.refund(sent) && !errors.Is(ctx.Err(), context.Canceled)
		if refund || x.needsEnd.Load() {
			x.get().end(ctx, refund)
		}
	}()
	x.pass(w, &x.request, next, rt, buffer)
	if l.refund != nil {
		sent = x.watcher.Status(ctx)
	}
}

// serveAgain decides an admitted request anew for a route, with the options of both.
func (x *exchange) serveAgain(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route) {
	x.needsEnd.Store(true)
	a := x.get()
	if asked := a.asked(); asked != &x.limiter.plain.ask {
		rt = newRoute(asked, rt.opts)
	}
	var buffer *body.Buffer
	if rt.readsBody() {
		r, buffer = x.limiter.bodies.New(r, a.caller.Account, rt.maxBody)
		defer buffer.Free()
		rt = rt.forRequest(r, buffer, &a.caller)
	}
	if !a.decideAgain(r.Context(), rt, &x.ended) || a.respond(w, r, true) {
		x.pass(w, r, next, rt, buffer)
	}
}

// pass gives an admitted request to next, unless it is a batch that is no good.
func (x *exchange) pass(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route, buffer *body.Buffer) {
	if rt.records != nil {
		a := x.get()
		if maxBatch, admitted := a.batchSize(); admitted {
			if refusal := rt.inspect(r, buffer, maxBatch); refusal != nil {
				if a.revoke(r.Context(), refusal); !a.respond(w, r, true) {
					return
				}
			}
		}
	}
	buffer.HandOver(r)
	next.ServeHTTP(w, r)
}
