package planlimit

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/planlimit/planlimit/internal/usagepage"
)

const (
	usageLimitName = "usage:minute" // no limit of a plan has a colon
	usageViews     = 60             // a minute
)

// UsageHandler returns a handler that shows callers their own usage. It answers
// GET and HEAD with JSON or, if the Accept header prefers HTML, with a page that
// needs no script or other asset.
//
// It identifies callers, refuses them and reports to observers as
// [Limiter.Handler] does, but it charges none of the plan's limits, so it still
// answers when they are used up. Instead each account has 60 calls a minute,
// under the name "usage:minute", and the limit headers describe that limit.
// It protects the store, so it holds even under [WithShadow].
//
// Mount it outside Handler, or pass over it with [WithSkip]. Beneath Handler a
// request must first pass the plan, so a caller whose quota is used up is
// refused, and the plan's rolling limits count the call. The quota that it took
// is given back where [FromContext] works, and otherwise stays spent.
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
// The figures of a limit are those of [Usage]. Its period is "day", "month" or
// "rolling"; a rolling limit has "window_seconds" in place of "starts_at", and a
// limit marked [Limit.On] has "group". Only overrides in force are listed, without
// "until" if they have no end. The history is the last 30 days, or as many as are
// kept, of a daily quota marked [Limit.Keep], oldest first and with zeros for idle
// days. It is null if the plan has no such quota or the caller is anonymous.
func (l *Limiter) UsageHandler() http.Handler {
	return &usageHandler{l, newLimit("", PerMinute(usageViews).Named(usageLimitName)), usagepage.New()}
}

type usageHandler struct {
	limiter *Limiter
	views   *limit
	page    *usagepage.Page
}

func (h *usageHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.page.Protect(w.Header())
	rec := h.limiter.receiptIn(r.Context())
	if rec != nil {
		rec.giveBack(r.Context(), isQuota)
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, http.StatusText(http.StatusMethodNotAllowed), http.StatusMethodNotAllowed)
		return
	}

	c := h.limiter.newCall()
	doc := h.answer(c, r)
	if c.served() && doc.Body == nil {
		c.writeRefusal(w, r) // a shadow would serve it, but there is nothing to show
	}
	if c.concludeOnce(w, r, rec) && doc.Body != nil {
		w.Header().Set("Content-Type", doc.ContentType)
		w.Header().Set("Content-Length", strconv.Itoa(len(doc.Body)))
		_, _ = w.Write(doc.Body) // it fails only if the client has gone
	}
}

// answer decides the request and renders its report. If it returns no document,
// c holds the reason.
func (h *usageHandler) answer(c *call, r *http.Request) (none usagepage.Document) {
	ctx := r.Context()
	caller, err := c.identify(r)
	if err != nil {
		c.failIdentify(ctx, err)
		return none
	}
	c.caller = caller
	if err := c.open(); err != nil {
		c.fail(err)
		return none
	}
	c.add(h.views, 1)
	if c.charge(ctx); c.reason != nil {
		return none
	}
	report, err := c.usageReport(ctx)
	if err != nil {
		c.failStore(ctx, err)
		return none
	}
	doc, err := h.page.Render(r, report)
	if err != nil {
		c.fail(fmt.Errorf("planlimit: showing usage: %w", err))
		return none
	}
	return doc
}

// concludeOnce is conclude for a request that may have a receipt already. Its
// decision is then replaced, so that observers still hear of one.
func (c *call) concludeOnce(w http.ResponseWriter, r *http.Request, rec *receipt) (served bool) {
	if rec == nil {
		return c.conclude(w, r)
	}
	defer c.release()
	rec.mu.Lock()
	defer rec.mu.Unlock()
	return rec.amend(w, r, c, false)
}
