package planlimit

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/header"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

// Headers is a set of header families, for [WithHeaders].
type Headers uint8

// The families of limit headers.
const (
	// XHeaders is X-RateLimit-Limit, -Remaining and -Reset for the tightest limit on
	// calls or cost, -Limit-Day, -Remaining-Day, -Limit-Month and -Remaining-Month for
	// finite quotas, -Remaining-Grants, and -Warning. Each meter has its own, such as
	// -Limit-Input-Tokens, and so has concurrency: -Limit-Concurrent.
	XHeaders Headers = 1 << iota

	// IETFHeaders is RateLimit and RateLimit-Policy, for each limit that can
	// refuse. Parameters go under both their draft 11 and draft 12 names.
	IETFHeaders
)

// HeaderNames returns the headers that CORS middleware must expose for a browser to
// read limits and refusals. Given plans, it adds those of their meters, concurrency
// limits and grants.
func HeaderNames(plans ...Plans) []string {
	more := map[string]bool{}
	for _, table := range plans {
		more[header.Grants] = true
		for _, p := range table {
			for _, limit := range p.Limits {
				if h := plan.Compile(limit.spec).Headers; h != nil && !limit.spec.Shared {
					more[h.Limit], more[h.Remaining], more[h.Reset], more[h.Grants] = true, true, true, true
				}
			}
		}
	}
	delete(more, "")
	return append(header.Names(), slices.Sorted(maps.Keys(more))...)
}

// respond sets the limit headers and, unless the request is served, writes its refusal.
func (l *Limiter) respond(w http.ResponseWriter, r *http.Request, res *result, s *header.Scratch) (served bool) {
	if l.setHeaders(w.Header(), res, s); res.reason == nil {
		return true
	}
	return l.refuse(w, r, new(l.answer(res)), s)
}

func (l *Limiter) setHeaders(h http.Header, res *result, s *header.Scratch) {
	if !res.counted || l.shadow {
		return
	}
	summary := &res.summary
	if res.blamed != nil && !res.blamed.Shared {
		_, hard := res.Balances(res.refused)
		summary.Tightest = tally.Pick{Line: res.refused, Balance: hard}
	}
	if l.headers&XHeaders != 0 {
		s.SetX(h, &res.Tally, summary)
	}
	if l.headers&IETFHeaders != 0 {
		s.SetIETF(h, &res.Tally)
	}
	if l.headers == 0 || summary.Tightest.Line < 0 && (summary.Month.Line < 0 || l.headers&XHeaders == 0) {
		header.MarkCounted(h, &res.Tally)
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

// An answer is what it takes to write a refusal.
type answer struct {
	outcome
	violated []string
}

func (l *Limiter) answer(res *result) answer {
	a := answer{outcome: res.outcome}
	if res.blamed != nil && l.format != nil {
		a.violated = res.violated()
	}
	return a
}

func (res *result) violated() (names []string) {
	if res.blamed != nil && res.blamed.Shared {
		return []string{res.blamed.Name}
	}
	for i, limit := range res.Lines() {
		if res.counted && res.Refused(i) {
			names = append(names, limit.Name)
		}
	}
	return names
}

// refuse logs a failure and, unless the request is served, writes its refusal.
func (l *Limiter) refuse(w http.ResponseWriter, r *http.Request, a *answer, s *header.Scratch) (served bool) {
	if a.reason == storeFailed || a.reason == internalError {
		l.log.Error(r.Context(), "planlimit: a request could not be decided", a.err)
	}
	if served = l.serves(&a.outcome); !served {
		l.writeRefusal(w, r, a, l.format, s)
	}
	return served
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

func (l *Limiter) writeRefusal(w http.ResponseWriter, r *http.Request, a *answer, format Format, s *header.Scratch) {
	h, refusal := w.Header(), a.refusal(l.refusalID(r.Context(), s))
	if refusal.RetryAfter > 0 {
		h[header.RetryAfter] = s.Value(s.Decimal(refusal.RetryAfter))
	}
	h[header.RequestID] = s.Value(refusal.RequestID)
	h["Cache-Control"] = s.Value("no-store")
	if a.reason == invalidKey {
		h["Www-Authenticate"] = s.Value(`Bearer realm="api", error="invalid_token"`)
	} else if refusal.Status == http.StatusUnauthorized {
		h["Www-Authenticate"] = s.Value(`Bearer realm="api"`)
	}
	if format != nil {
		format(w, r, refusal)
		return
	}

	s.Buffer = append(s.Buffer[:0], a.reason.bodyHead...)
	if refusal.RetryAfter > 0 {
		s.Buffer = strconv.AppendInt(append(s.Buffer, `,"retry_after":`...), refusal.RetryAfter, 10)
	}
	s.Buffer = append(append(append(s.Buffer, `,"request_id":"`...), refusal.RequestID...), `"}`...)
	h["Content-Type"] = s.Value("application/json")
	w.WriteHeader(refusal.Status)
	_, _ = w.Write(s.Buffer) // it fails only if the client has gone
}

// refusalID returns an id that needs no escaping in a header, JSON or HTML.
func (l *Limiter) refusalID(ctx context.Context, s *header.Scratch) string {
	if l.requestID != nil {
		if id := l.requestID(ctx); id != "" {
			const maxBytes = 128
			id = (&url.URL{Path: id[:min(len(id), maxBytes)]}).EscapedPath()
			return id[:min(len(id), maxBytes)]
		}
	}
	var random [8]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64())
	s.Buffer = hex.AppendEncode(append(s.Buffer[:0], "req_"...), random[:6])
	return s.Text(s.Buffer)
}

// Respond does for a decision from [Limiter.Decide] what the middleware does. It sets
// the limit headers and reports whether the request is served. If not, it has written
// the refusal.
func (d Decision) Respond(w http.ResponseWriter, r *http.Request) (served bool) {
	if d.admission == nil {
		return d.Allowed
	}
	return d.admission.get().respond(w, r, false)
}

// Describe is [Decision.Respond] for another protocol, such as gRPC. It returns the
// limit headers, with Retry-After, and the refusal, which is nil if the call is served.
func (d Decision) Describe() (http.Header, *Refusal) {
	h := http.Header{}
	if d.admission == nil {
		return h, nil
	}
	a := d.admission.get()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.limiter.setHeaders(h, &a.result, new(header.Scratch)); a.limiter.serves(&a.outcome) {
		maps.DeleteFunc(h, func(_ string, values []string) bool { return values == nil })
		return h, nil
	}
	refusal := (&answer{a.outcome, a.violated()}).refusal("")
	if refusal.RetryAfter > 0 {
		h.Set(header.RetryAfter, strconv.FormatInt(refusal.RetryAfter, 10))
	}
	return h, &refusal
}

// KeepHeaders returns a copy of proxy to mount beneath a limiter. Its responses have
// the limiter's headers, once. A bare proxy adds those of the upstream service to
// them, and after a 100 Continue or 103 Early Hints loses all that middleware has set.
func KeepHeaders(proxy *httputil.ReverseProxy) http.Handler {
	own, modify := *proxy, proxy.ModifyResponse
	own.ModifyResponse = func(resp *http.Response) error {
		if header.RemoveLimits(resp.Header); modify != nil {
			return modify(resp)
		}
		return nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		keeper := header.NewKeeper(w)
		own.ServeHTTP(keeper, r)
		keeper.Header() // in case an ErrorHandler has written nothing
	})
}
