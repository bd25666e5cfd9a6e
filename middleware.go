package planlimit

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/planlimit/planlimit/internal/body"
	"github.com/planlimit/planlimit/internal/decide"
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
// writes a refusal. No method or header gets a request past it, so CORS middleware
// goes outside. Beneath another mount of this limiter, it passes on a request
// whose account has been charged for the same response.
func (l *Limiter) Handler(next http.Handler) http.Handler {
	l.mustServeHTTP()
	l.mounts.AddHandler()
	if !l.shadow && !l.inContext && !billsWithoutContext.Load() {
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
	l.mounts.AddRoute()
	l.changeable.Store(true)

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
	ctx, given := r.Context(), r
	caller, err := l.identify(r)
	if err == nil && l.mounts.MayNest() {
		if h := w.Header(); l.mounts.Enter(h, caller.Account) {
			defer l.mounts.Leave(h, caller.Account)
		} else if rt == l.plain { // it asks for nothing that was not decided further out
			next.ServeHTTP(w, r)
			return
		}
	}
	var buffer *body.Buffer
	if err == nil && rt.readsBody() {
		r, buffer = l.bodies.New(r, caller.Account, rt.maxBody)
		defer buffer.Free()
		rt = rt.forRequest(r, buffer, &caller)
	}

	ws, changeable := l.borrow(), l.changeable.Load()
	if !changeable { // a handler that settles a shadow further out means to settle this limiter too
		outer := innermostExchange(ctx)
		changeable = outer != nil && outer.limiter.shadow
	}
	res := &ws.Result
	if changeable {
		res.Open()
	}
	if err != nil {
		l.failIdentify(ctx, res, err)
	} else {
		l.decide(ctx, res, &caller, rt)
	}

	if l.serves(res) && (changeable || res.Holds()) {
		x := &exchange{Context: ctx}
		x.request, x.running, x.billedElsewhere = *r.WithContext(x), true, l.shadow && mayBeBilled(w)
		l.respond(w, r, ws)
		x.init(l, ws, &caller)
		x.serve(w, next, rt, buffer)
		if x.request.Pattern != given.Pattern {
			given.Pattern = x.request.Pattern // as a ServeMux beneath would have set it, for middleware further out
		}
		return
	}

	// Nothing can change this request's charges, so it leaves no trace and allocates nothing.
	if l.observers != nil {
		l.observe(ctx, res, &caller)
	}
	served := l.respond(w, r, ws)
	l.workspaces.Put(ws)
	if served {
		next.ServeHTTP(w, r)
	}
}

// failIdentify refuses a request for which the identify function gave err.
func (l *Limiter) failIdentify(ctx context.Context, res *decide.Result, err error) {
	res.Plan = nil
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) && !l.shadow {
		res.FailStore(ctx, err)
	} else {
		res.Cause, res.Err = decide.Unidentified, err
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
	admission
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

// outer returns the exchange of a limiter that is mounted further out, or nil.
func (x *exchange) outer() *exchange { return innermostExchange(x.Context) }

// exchangeIn returns l's exchange for the request with that context, or nil.
func (l *Limiter) exchangeIn(ctx context.Context) *exchange {
	x := innermostExchange(ctx)
	for x != nil && x.limiter != l {
		x = x.outer()
	}
	return x
}

// serve calls next, and ends the request however next ends.
func (x *exchange) serve(w http.ResponseWriter, next http.Handler, rt *route, buffer *body.Buffer) {
	refunds := x.limiter.refund
	if refunds != nil {
		x.watcher.ResponseWriter = w
		w = x.watcher.Writer()
	}
	sent := http.StatusInternalServerError // unless next returns
	defer func() {
		// Hanging up makes many handlers fail, so it must not earn a refund.
		x.end(refunds != nil && refunds(sent) && !errors.Is(x.Err(), context.Canceled))
	}()
	x.pass(w, &x.request, next, rt, buffer)
	if refunds != nil {
		sent = x.watcher.Status(x.Context)
	}
}

// end refunds the request or charges what it still holds, and tells observers.
func (x *exchange) end(refund bool) {
	l := x.limiter
	if !refund && l.observers == nil && x.endWithoutHolds() {
		return
	}
	var d Decision
	x.update(x.Context, func(ctx context.Context, res *decide.Result) {
		x.running = false
		if refund {
			res.GiveBack(ctx, tally.Quotas)
		} else {
			res.ChargeReserved(ctx)
		}
		res.Close()
		if l.observers != nil {
			x.decision(&d, res)
		}
	})
	l.report(x.Context, &d)
}

// endWithoutHolds ends a request that no observer waits for, unless it has holds to charge.
func (x *exchange) endWithoutHolds() (ended bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if ended = !x.live.Holds(); ended {
		x.running = false
		x.rest()
	}
	return ended
}

// serveAgain gives an admitted request's charges back, and decides it anew with the
// options of both routes.
func (x *exchange) serveAgain(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route) {
	l := x.limiter
	var caller Caller
	x.with(func(res *decide.Result) {
		if caller = x.caller(res); res.Ask != &l.plain.ask {
			rt = newRoute(res.Ask, rt.opts)
		}
	})
	var buffer *body.Buffer
	if rt.readsBody() {
		r, buffer = l.bodies.New(r, caller.Account, rt.maxBody)
		defer buffer.Free()
		rt = rt.forRequest(r, buffer, &caller)
	}
	var differs, late bool
	x.update(r.Context(), func(ctx context.Context, res *decide.Result) {
		differs, late = res.Cause == decide.None && (rt.err != nil || !rt.ask.Equal(res.Ask)), !x.running
		if differs && !late && res.Withdraw(ctx) {
			l.decide(ctx, res, &caller, rt)
			res.Key = caller.digest
		}
	})
	switch {
	case differs && late && !l.shadow: // a timeout has answered, and the handler runs on
		l.refuse(w, r, &answer{reason: unavailable}, new(header.Scratch))
	case !differs || x.respondAgain(w, r):
		x.pass(w, r, next, rt, buffer)
	}
}

// pass gives an admitted request to next, unless it is a batch that is no good.
func (x *exchange) pass(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route, buffer *body.Buffer) {
	if rt.records == nil || x.admitsBatch(w, r, rt, buffer) {
		buffer.HandOver(r)
		next.ServeHTTP(w, r)
	}
}

// admitsBatch counts the records of an admitted request, and refuses it if need be. Unless
// the fault is the client's, not even rolling limits then keep the call.
func (x *exchange) admitsBatch(w http.ResponseWriter, r *http.Request, rt *route, buffer *body.Buffer) bool {
	maxBatch := -1 // for a request that only a shadow has let through
	x.with(func(res *decide.Result) {
		if res.Cause == decide.None {
			maxBatch = new(x.caller(res)).maxBatch(res)
		}
	})
	if maxBatch < 0 {
		return true
	}
	refusal, reach := rt.inspect(r, buffer, maxBatch), tally.Quotas
	if refusal == nil {
		return true
	}
	if refusal.RetryAfter > 0 {
		reach = tally.Everything
	}
	x.update(r.Context(), func(ctx context.Context, res *decide.Result) {
		res.GiveBack(ctx, reach)
		res.Fail(refusal)
	})
	return x.respondAgain(w, r)
}
