package planlimit

import (
	"maps"
	"net/http"
	"net/http/httputil"
	"strconv"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/decide"
	"github.com/planlimit/planlimit/internal/header"
	"github.com/planlimit/planlimit/internal/plan"
)

// Headers is a set of header families, for [WithHeaders].
type Headers uint8

// The families of limit headers.
const (
	// XHeaders is X-RateLimit-Limit, -Remaining and -Reset for the tightest limit on
	// calls or cost, -Limit-Day, -Remaining-Day, -Limit-Month and -Remaining-Month for
	// finite quotas, -Remaining-Grants, and -Warning. Each meter has its own, such as
	// -Limit-Input-Tokens, and so has concurrency: -Limit-Concurrent.
	XHeaders Headers = Headers(header.X)

	// IETFHeaders is RateLimit and RateLimit-Policy, for each limit that can
	// refuse. Parameters go under both their draft 11 and draft 12 names.
	IETFHeaders Headers = Headers(header.IETF)
)

// HeaderNames returns the headers that CORS middleware must expose for a browser to
// read limits and refusals. Given plans, it adds those of their meters, concurrency
// limits and grants.
func HeaderNames(plans ...Plans) []string {
	var limits []*plan.Limit
	for _, table := range plans {
		for _, p := range table {
			for _, limit := range p.Limits {
				limits = append(limits, plan.Compile(limit.spec))
			}
		}
	}
	return header.Names(limits)
}

// respond sets the limit headers and, unless the request is served, writes its refusal.
func (l *Limiter) respond(w http.ResponseWriter, r *http.Request, ws *workspace) (served bool) {
	l.setHeaders(w.Header(), &ws.Result, &ws.scratch)
	return ws.Cause == decide.None || l.refuse(w, r, new(l.answer(&ws.Result)), &ws.scratch)
}

// respond is [Limiter.respond] for a kept result.
func (a *admission) respond(w http.ResponseWriter, r *http.Request) (served bool) {
	var answer answer
	h := w.Header()
	a.with(func(res *decide.Result) {
		a.limiter.setHeaders(h, res, &a.live.scratch)
		answer = a.limiter.answer(res)
	})
	if answer.reason == nil {
		return true
	}
	ws := a.limiter.borrow()
	defer a.limiter.workspaces.Put(ws)
	return a.limiter.refuse(w, r, &answer, &ws.scratch)
}

// respondAgain is respond for a request that has the headers of an earlier decision.
func (a *admission) respondAgain(w http.ResponseWriter, r *http.Request) (served bool) {
	if !a.limiter.shadow {
		header.RemoveLimits(w.Header())
	}
	return a.respond(w, r)
}

func (l *Limiter) setHeaders(h http.Header, res *decide.Result, s *header.Scratch) {
	if res.Counted && !l.shadow {
		s.Set(h, &res.Tally, &res.Summary, header.Families(l.headers))
	}
}

// An answer is what it takes to write a refusal. That of an admission is zero.
type answer struct {
	reason   *reason
	wait     time.Duration
	violated []string
	fault    error // unless nil, is logged
	served   bool  // all the same, by a shadow
}

func (l *Limiter) answer(res *decide.Result) (a answer) {
	if res.Cause == decide.None {
		return a
	}
	a.reason, a.wait = reasonOf(res)
	if a.served = l.serves(res); a.reason == internalError || res.Cause == decide.StoreFailed {
		a.fault = res.Err
	}
	if t, line := res.Blamed(); t != nil {
		if a.reason = a.reason.about(t.Limits[line], t.Charges[line].Label); l.format != nil {
			a.violated = res.Violated()
		}
	}
	return a
}

// JavaScript timers overflow soon after this many seconds and fire at once, so
// a 429, which clients retry by themselves, never asks for more.
const maxRetryAfter = 2_000_000

func (a *answer) refusal(id string) Refusal {
	why, retryAfter := a.reason, calendar.CeilSeconds(a.wait)
	if why.status == http.StatusTooManyRequests {
		retryAfter = min(retryAfter, maxRetryAfter)
	}
	return Refusal{Status: why.status, Code: why.code, Message: why.message, RetryAfter: retryAfter, RequestID: id, Violated: a.violated}
}

// refuse logs a fault and, unless the request is served, writes its refusal.
func (l *Limiter) refuse(w http.ResponseWriter, r *http.Request, a *answer, s *header.Scratch) (served bool) {
	if a.fault != nil {
		l.engine.Log.Error(r.Context(), "planlimit: a request could not be decided", a.fault)
	}
	if a.served {
		return true
	}
	var id string
	if l.requestID != nil {
		id = l.requestID(r.Context())
	}
	h, refusal := w.Header(), a.refusal(s.SafeID(id))
	if s.SetRefusal(h, refusal.RetryAfter, refusal.RequestID); a.reason == invalidKey {
		h["Www-Authenticate"] = s.Value(`Bearer realm="api", error="invalid_token"`)
	} else if refusal.Status == http.StatusUnauthorized {
		h["Www-Authenticate"] = s.Value(`Bearer realm="api"`)
	}
	if l.format != nil {
		l.format(w, r, refusal)
		return false
	}

	s.Buffer = append(s.Buffer[:0], a.reason.bodyHead...)
	if refusal.RetryAfter > 0 {
		s.Buffer = strconv.AppendInt(append(s.Buffer, `,"retry_after":`...), refusal.RetryAfter, 10)
	}
	s.Buffer = append(append(append(s.Buffer, `,"request_id":"`...), refusal.RequestID...), `"}`...)
	h["Content-Type"] = s.Value("application/json")
	w.WriteHeader(refusal.Status)
	_, _ = w.Write(s.Buffer) // it fails only if the client has gone
	return false
}

// Respond does for a decision from [Limiter.Decide] what the middleware does. It sets
// the limit headers and reports whether the request is served. If not, it has written
// the refusal.
func (d Decision) Respond(w http.ResponseWriter, r *http.Request) (served bool) {
	if d.admission == nil {
		return d.Allowed
	}
	return d.admission.respond(w, r)
}

// Describe is [Decision.Respond] for another protocol, such as gRPC. It returns the
// limit headers, with Retry-After, and the refusal, which is nil if the call is served.
func (d Decision) Describe() (h http.Header, refusal *Refusal) {
	h, a := http.Header{}, d.admission
	if a == nil {
		return h, nil
	}
	a.with(func(res *decide.Result) {
		a.limiter.setHeaders(h, res, &a.live.scratch)
		if !a.limiter.serves(res) {
			refusal = new(new(a.limiter.answer(res)).refusal(""))
			refusal.Violated = res.Violated()
		}
	})
	if refusal != nil && refusal.RetryAfter > 0 {
		h.Set(header.RetryAfter, strconv.FormatInt(refusal.RetryAfter, 10))
	}
	maps.DeleteFunc(h, func(_ string, values []string) bool { return values == nil })
	return h, refusal
}

// KeepHeaders returns a copy of proxy to mount beneath a limiter. Its responses have
// the limiter's headers, once. A bare proxy adds those of the upstream service to
// them, and after a 100 Continue or 103 Early Hints loses all that middleware has set.
func KeepHeaders(proxy *httputil.ReverseProxy) http.Handler { return header.Keep(proxy) }
