package planlimit

import (
	"context"
	"errors"
	"net/http"
)

// Middleware is [New] and [Limiter.Handler] in one line. Like [http.Handle], it
// panics on bad configuration.
func Middleware(store Store, plans Plans, identify Identify, opts ...Option) func(http.Handler) http.Handler {
	l, err := New(store, plans, identify, opts...)
	if err != nil {
		panic(err)
	}
	return l.Handler
}

// Handler decides each request, sets the limit headers, and then calls next or
// writes a refusal. Every pass through it charges, so mount it once. No method
// or header gets a request past it, so CORS middleware goes outside.
func (l *Limiter) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l.skip != nil && l.skip(r) {
			next.ServeHTTP(w, r)
		} else {
			l.serve(w, r, next, &plainRoute)
		}
	})
}

// serve makes a request's first decision, and lets it on to next if it is served.
func (l *Limiter) serve(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route) {
	c := l.newCall()
	var err error
	if c.caller, err = l.identify(r); err != nil {
		c.failIdentify(r.Context(), err)
	} else {
		c.decide(r.Context(), rt.groups, rt.costOf(r))
	}
	if (l.receipts || l.hasRoutes.Load()) && c.served() {
		c.serveWithReceipt(w, r, next)
	} else if c.conclude(w, r) {
		next.ServeHTTP(w, r)
	}
}

// failIdentify refuses a call for which the identify function gave err.
func (c *call) failIdentify(ctx context.Context, err error) {
	c.unidentified = true
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) && !c.shadow {
		c.hangUp(ctx)
	} else {
		c.fail(err)
	}
}

// conclude reports the decision and answers it, and releases c.
func (c *call) conclude(w http.ResponseWriter, r *http.Request) (served bool) {
	if c.observers != nil {
		c.report(r.Context())
	}
	served = c.respond(w, r)
	c.release()
	return served
}

// serveWithReceipt calls next with a receipt in the context, through which the
// request's charges can still change. It releases c.
func (c *call) serveWithReceipt(w http.ResponseWriter, r *http.Request, next http.Handler) {
	ctx, l := r.Context(), c.Limiter
	rec := c.newReceipt(ctx)
	c.respond(w, r)
	c.release()

	if l.observers != nil {
		defer func() { l.observe(ctx, new(rec.decision())) }()
	}
	r = r.WithContext(context.WithValue(ctx, receiptKey{}, rec))
	if l.refund != nil {
		rec.serveRefunding(w, r, next)
	} else {
		next.ServeHTTP(w, r)
	}
}
