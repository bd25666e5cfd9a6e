package planlimit

import (
	"context"
	"errors"
	"net/http"

	"github.com/planlimit/planlimit/internal/body"
	"github.com/planlimit/planlimit/internal/header"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/status"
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
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l.skip != nil && l.skip(r) {
			next.ServeHTTP(w, r)
		} else {
			l.serve(w, r, next, &plainRoute)
		}
	})
}

// Route returns middleware for routes with a group, a cost, meters or a batch of
// their own, as in r.With(lim.Route(planlimit.Cost(5))). Call it while setting up; it
// panics on a negative amount, or on a group or meter that no plan names.
//
// On its own a route makes the request's one decision, in one trip to the store.
// Beneath this limiter's [Limiter.Handler], or another of its routes, it gives the
// first charge back and decides again with the options of both, so the request still
// counts once, in three trips. Handler has by then asked for a cost of 1, so a free
// route that must pass a used-up quota goes outside it.
func (l *Limiter) Route(opts ...RouteOption) func(http.Handler) http.Handler {
	l.mustServeHTTP()
	rt := newRoute(&plainRoute.ask, opts)
	l.setUp.Lock()
	defer l.setUp.Unlock()
	if err := l.table.Load().CheckAsk(&rt.ask); err != nil {
		panic(err)
	}
	l.routes = append(l.routes, &rt.ask)
	l.hasRoutes.Store(true)

	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if a := l.admissionIn(r.Context()); a == nil {
				l.serve(w, r, next, rt)
			} else {
				a.enter(w, r, next, newRoute(a.asked(), rt.opts))
			}
		})
	}
}

// serve makes a request's first decision, and passes it to next if it is served.
func (l *Limiter) serve(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route) {
	ctx := r.Context()
	caller, err := l.identify(r)
	outer := innermostAdmission(ctx)
	if err == nil && l.mayChange(&caller, outer) {
		l.serveChangeable(w, r, next, rt, &caller, outer)
		return
	}

	// Nothing can change this request's charges, so it leaves no trace and allocates nothing.
	ws := l.workspaces.Get().(*workspace)
	res := ws.newResult(&rt.ask)
	if err != nil {
		res.failIdentify(ctx, err, l.shadow)
	} else {
		l.decide(ctx, res, &caller, nil)
	}
	if l.observers != nil {
		res.setCaller(&caller)
		if res.reason == nil {
			l.noteCrossings(&res.Tally, &res.caller)
		}
		l.report(ctx, new(l.decision(res)))
	}
	served := l.respond(w, r, res, &ws.scratch)
	l.workspaces.Put(ws)
	if served {
		next.ServeHTTP(w, r)
	}
}

// mayChange reports whether anything can change a request's charges once it is
// admitted. A handler that settles a shadow further out means to settle this too.
func (l *Limiter) mayChange(caller *Caller, outer *admission) bool {
	if l.inContext || l.hasRoutes.Load() || outer != nil && outer.limiter.shadow {
		return true
	}
	p := l.table.Load().Plan(caller.Plan)
	return p != nil && p.Concurrent
}

// An exchange is all that a request with an admission needs, in one allocation. It
// is that request's context.
type exchange struct {
	context.Context
	admission
	request http.Request
	watcher status.Watcher
}

type admissionKey struct{}

func (x *exchange) Value(key any) any {
	if key == (admissionKey{}) {
		return &x.admission
	}
	return x.Context.Value(key)
}

func innermostAdmission(ctx context.Context) *admission {
	a, _ := ctx.Value(admissionKey{}).(*admission)
	return a
}

// admissionIn returns l's admission of the request with that context, or nil.
func (l *Limiter) admissionIn(ctx context.Context) *admission {
	a := innermostAdmission(ctx)
	for a != nil && a.limiter != l {
		a = a.outer
	}
	return a
}

// serveChangeable serves a request with an admission in its context, and ends that
// however the handler does.
func (l *Limiter) serveChangeable(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route, caller *Caller, outer *admission) {
	ctx := r.Context()
	x := &exchange{Context: ctx}
	x.init(l, caller)
	x.outer, x.billedElsewhere = outer, l.shadow && header.Counted(w.Header())
	x.request = *r.WithContext(x)
	if l.refund != nil {
		x.watcher.ResponseWriter = w
		w = x.watcher.Writer()
	}

	sent := http.StatusInternalServerError // unless next returns
	defer func() { x.end(ctx, sent) }()
	x.enter(w, &x.request, next, rt)
	if l.refund != nil {
		sent = x.watcher.Status(ctx)
	}
}

// enter decides a request for a route, and passes it to next if it is served.
func (a *admission) enter(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route) {
	var buffer *body.Buffer
	var err error
	if rt.records != nil || rt.variesByRequest() && r.Body != nil && r.Body != http.NoBody {
		buffer = a.limiter.bodies.New(r, a.caller.Account, rt.maxBody)
		defer buffer.Free()
		r = new(*r)
	}
	if rt.variesByRequest() {
		rt, err = rt.forRequest(r, buffer)
	}

	again := a.decide(r.Context(), &rt.ask, err)
	if rt.records != nil {
		if buffer == nil { // PerRequest has made it a batch
			buffer = a.limiter.bodies.New(r, a.caller.Account, rt.maxBody)
		}
		a.checkBatch(r, rt, buffer)
	}
	if buffer != nil && r.Body != nil {
		buffer.HandOver()
		r.Body = buffer
	}
	if a.respond(w, r, again) {
		next.ServeHTTP(w, r)
	}
}

// checkBatch reads the body of an admitted request, and refuses a bad batch.
func (a *admission) checkBatch(r *http.Request, rt *route, buffer *body.Buffer) {
	if maxBatch, admitted := a.batchSize(); admitted {
		if refusal := rt.inspect(r, buffer, maxBatch); refusal != nil {
			a.revoke(r.Context(), refusal)
		}
	}
}

// respond is [Limiter.respond] for a, whose request may have had headers already.
func (a *admission) respond(w http.ResponseWriter, r *http.Request, again bool) (served bool) {
	l := a.limiter
	if again && !l.shadow {
		header.RemoveLimits(w.Header())
	}
	ws := l.workspaces.Get().(*workspace)
	defer l.workspaces.Put(ws)
	a.mu.Lock()
	l.setHeaders(w.Header(), &a.result, &ws.scratch)
	answer := l.answer(&a.result)
	a.mu.Unlock()
	return answer.reason == nil || l.refuse(w, r, &answer, &ws.scratch)
}

// A workspace is the memory that a request borrows.
type workspace struct {
	result  result
	scratch header.Scratch
}

func (ws *workspace) newResult(ask *plan.Ask) *result {
	ws.result.reset(ask)
	return &ws.result
}
