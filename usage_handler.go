package planlimit

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/planlimit/planlimit/internal/decide"
	"github.com/planlimit/planlimit/internal/header"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
	"github.com/planlimit/planlimit/internal/usagepage"
)

const (
	usageLimitName = "usage:minute" // no limit of a plan has a colon
	usageViews     = 60             // a minute
)

// UsageHandler returns a handler that shows callers their own usage. It answers
// GET and HEAD with JSON or, if the Accept header prefers HTML, with a page that
// needs no script or other asset. A browser also gets a page in place of the JSON
// of a refusal.
//
// It identifies callers, refuses them and reports to observers as
// [Limiter.Handler] does, but it charges none of the plan's limits, so it still
// answers when they are used up. Each account has 60 calls to it a minute,
// under the name "usage:minute", and the limit headers describe that limit.
// It protects the store, so it holds even under [WithShadow].
//
// Mount it outside Handler, or pass over it with [WithSkip]. Beneath Handler a
// request must first pass the plan, so a caller whose quota is used up is
// refused, and the plan's rolling limits count the call. The quota that it took
// is given back, for which UsageHandler implies [WithDecisionInContext].
//
// In the JSON, null stands for [Unlimited] and times are in the limiter's zone:
//
//	{
//	  "account": "acme", "plan": "growth", "as_of": "2026-03-10T12:00:00Z", "max_batch": 1000,
//	  "limits": [
//	    {"name": "month", "period": "month", "per_key": false, "max": 150000, "max_overage": null,
//	     "used": 151200, "overage": 1200, "remaining": 0, "warning": true,
//	     "starts_at": "2026-03-01T00:00:00Z", "resets_at": "2026-04-01T00:00:00Z"}
//	  ],
//	  "overrides": [{"limit": "month", "max": 150000, "plan_max": 100000, "until": "2026-04-01T00:00:00Z"}],
//	  "history": {"limit": "day", "per_key": false, "days": [{"date": "2026-03-10", "used": 4100, "overage": 0}]}
//	}
//
// The figures of a limit are those of [Usage]. Its period is "day", "month", "rolling"
// or "concurrent". A rolling limit has "window_seconds" in place of "starts_at", and a
// concurrency limit has no times. These fields are left out where they are empty:
//
//	"group": "large", "meter": "usd_micros", "granted": 300000, "grants_left": 500000, "held": 20000,
//	"unit": {"name": "USD", "decimals": 6}, "label": {"name": "project", "value": "lab"},
//	"breakdown": {"used": 900, "values": [{"value": "lab", "used": 700}, {"value": "web", "used": 200}], "more": 0}
//
// A quota that is Unlimited and marked [Limit.Per] has a breakdown, of the 20 values that
// used most, unless [Caller.Labels] gives the caller a value of its own. "grants", beside
// "limits", lists any that are in force, in the order of spending and without their ids:
//
//	{"limit": "month", "amount": 5000, "used": 1200, "remaining": 3800, "until": "2026-04-01T00:00:00Z"}
//
// Only overrides in force are listed. They and grants have no "until" if they have no
// end. The history is the last 30 days, or as many as are kept, of a daily quota marked
// [Limit.Keep], oldest first and with zeros for idle days. It is null if the plan has no
// such quota or the caller is anonymous.
func (l *Limiter) UsageHandler() http.Handler {
	l.mustServeHTTP()
	l.changeable.Store(true)
	return &usageHandler{l, plan.Compile(PerMinute(usageViews).Named(usageLimitName).spec), usagepage.New()}
}

type usageHandler struct {
	limiter *Limiter
	views   *plan.Limit
	page    *usagepage.Page
}

func (h *usageHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l, ctx := h.limiter, r.Context()
	h.page.Protect(w.Header())
	outer := l.exchangeIn(ctx)
	if outer != nil {
		outer.update(ctx, func(ctx context.Context, res *decide.Result) { res.GiveBack(ctx, tally.Quotas) })
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, http.StatusText(http.StatusMethodNotAllowed), http.StatusMethodNotAllowed)
		return
	}

	ws := l.borrow()
	defer l.workspaces.Put(ws)
	res := &ws.Result
	var doc usagepage.Document
	caller, err := l.identify(r)
	if err != nil {
		l.failIdentify(ctx, res, err)
	} else if h.admit(ctx, res, &caller); res.Cause == decide.None {
		doc = h.render(r, res, &caller)
	}
	if outer == nil && l.observers != nil { // else they hear of that decision
		l.observe(ctx, res, &caller)
	} else if outer != nil && !l.shadow {
		header.RemoveLimits(w.Header())
	}
	l.setHeaders(w.Header(), res, &ws.scratch)
	if res.Cause != decide.None {
		a := l.answer(res)
		a.served = false // not even by a shadow, as there is nothing to show
		l.refuse(h.page.Readable(w, r, a.reason.message), r, &a, &ws.scratch)
		return
	}
	w.Header().Set("Content-Type", doc.ContentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(doc.Body)))
	_, _ = w.Write(doc.Body) // it fails only if the client has gone
}

// admit charges a view.
func (h *usageHandler) admit(ctx context.Context, res *decide.Result, caller *Caller) {
	began, err := h.limiter.begin(ctx, res, caller)
	if err != nil {
		res.Fail(err)
		return
	}
	res.Ask = &h.limiter.plain.ask
	res.Clear()
	res.Add(h.views, &h.views.Charge).Amount = 1
	res.Charge(ctx, began)
}

// render returns the caller's report, or else refuses the view.
func (h *usageHandler) render(r *http.Request, view *decide.Result, caller *Caller) (doc usagepage.Document) {
	began := time.Now()
	report, err := h.read(r.Context(), caller)
	if view.StoreTime += time.Since(began); err != nil {
		view.FailStore(r.Context(), err)
	} else if doc, err = h.page.Render(r, report); err != nil {
		view.Fail(fmt.Errorf("planlimit: showing usage: %w", err))
	}
	return doc
}

func (h *usageHandler) read(ctx context.Context, caller *Caller) (*usagepage.Report, error) {
	l := h.limiter
	ws := l.borrow()
	defer l.workspaces.Put(ws)
	if err := l.read(ctx, &ws.Result, caller, nil); err != nil {
		return nil, err
	}
	source := usagepage.Source{
		Tally: &ws.Tally, Plan: ws.Plan, MaxBatch: caller.maxBatch(&ws.Result), WarnPercent: l.warnPercent,
		Overrides: map[string]usagepage.Term{}, Store: &l.engine.Store, Periods: l.store.Periods,
	}
	for _, o := range caller.Overrides {
		if inForce(o.From, o.Until, ws.Time) {
			source.Overrides[o.Limit] = usagepage.Term{Limit: o.Limit, Amount: o.Max, From: o.From, Until: o.Until}
		}
	}
	for _, g := range caller.Grants {
		source.Grants = append(source.Grants, usagepage.Term{ID: g.ID, Limit: g.Limit, Amount: g.Amount, From: g.From, Until: g.Until})
	}
	return source.Read(ctx)
}
