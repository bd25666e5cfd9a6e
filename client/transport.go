package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// NewTransport returns a RoundTripper that sends requests through base, or
// [http.DefaultTransport] if base is nil. It is safe for concurrent use.
//
// After a 429 or 503 it waits as long as Retry-After says, or else 1 s doubling
// to 32 s, adds up to 500 ms of jitter and tries again. Nothing else is retried.
// The refusal is returned at once, with a nil error, when
//
//   - the attempts are used up;
//   - planlimit says that waiting cannot help, as when credit is used up;
//   - the wait would pass the context's deadline or the maximum wait;
//   - the request has a body and no GetBody to replay it with; or
//   - the request is not idempotent and may have run. Only a 429, or a 503 from
//     planlimit itself, shows that it did not.
//
// Keys, whether from [WithKeys] or in a request's own Authorization or
// *API-Key header, do not follow a redirect to another host or port, or from
// https to http.
func NewTransport(base http.RoundTripper, opts ...Option) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	t := &transport{
		base:        base,
		maxAttempts: defaultMaxAttempts,
		maxWait:     defaultMaxWait,
		keys:        map[origin]keySet{},
		rings:       map[origin]*ring{},
	}
	for i, opt := range opts {
		if opt == nil {
			panic(fmt.Sprintf("client: NewTransport: option %d is nil", i))
		}
		opt(t)
	}
	for o, set := range t.keys {
		t.rings[o] = set.newRing(t.paced != nil)
	}
	return t
}

type transport struct {
	base        http.RoundTripper
	maxAttempts int
	maxWait     time.Duration
	keys        map[origin]keySet
	rings       map[origin]*ring
	paced       *pacedSenders // nil without WithPacing
	warn        func(Warning) // nil without WithWarning
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	header, senders := t.route(req)

	s := senders.next()
	if err := s.await(ctx, t.latest(ctx)); err != nil {
		closeBody(req.Body)
		return nil, err
	}

	body, delays := req.Body, newBackOff()
	for attempt := 1; ; attempt++ {
		resp, err := t.send(req, header, body, s)
		if err != nil {
			return nil, err
		}
		if !mayBeRefusal(resp.StatusCode) || waitingCannotHelp(resp) {
			return resp, nil
		}

		wait, told := retryAfter(resp.Header)
		if !told {
			wait = delays.NextBackOff()
		}
		due := time.Now().Add(wait)
		bindsKey := aboutKey(resp.StatusCode, told) && !isCached(resp.Header)
		if bindsKey {
			s.pause(due)
		}
		if attempt == t.maxAttempts || !canRetry(req, resp) {
			return resp, nil
		}

		// A 429 binds only the key that got it; a 503 binds them all.
		refused := s
		if s = senders.next(); s != refused && bindsKey {
			due = s.freeAt()
		}
		switch err := t.awaitRetry(ctx, resp, s, due); {
		case errors.Is(err, ErrQueueTooLong):
			return resp, nil
		case err != nil:
			closeBody(resp.Body)
			return nil, err
		}

		if body, err = replay(req); err != nil {
			return resp, nil // The refusal says more than the failure to retry it.
		}
		closeBody(resp.Body)
	}
}

// CloseIdleConnections lets [http.Client.CloseIdleConnections] reach the base.
func (t *transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// route returns the headers that req may carry and the senders that may send it.
func (t *transport) route(req *http.Request) (http.Header, *ring) {
	header, dest := req.Header, originOf(req.URL)
	if first, strayed := traceRedirects(req); strayed {
		header = t.withoutKeysOf(first, header)
	} else if set, ok := t.keys[dest]; ok && !hasHeader(header, set.header) {
		return header, t.rings[dest]
	}
	if t.paced != nil {
		return header, t.paced.get(dest, t.keyDigest(header))
	}
	return header, newRing(newSender(false))
}

// send makes one attempt, on a copy of req, and learns from the answer.
func (t *transport) send(req *http.Request, header http.Header, body io.ReadCloser, s *sender) (*http.Response, error) {
	out := *req
	out.Header, out.Body = s.key.addTo(header), body

	sent := time.Now()
	resp, err := t.base.RoundTrip(&out)
	if err != nil {
		s.pacer.learn(nil) // Releases the requests that were waiting for this answer.
		return nil, err
	}
	resp.Request = req // The copy holds the key.

	if isCached(resp.Header) {
		s.pacer.learn(nil)
		return resp, nil
	}
	if resp.StatusCode < http.StatusBadRequest {
		s.admitted(sent)
	}
	if s.pacer != nil || t.warn != nil {
		limits := parseLimits(resp.Header, mayBeRefusal(resp.StatusCode))
		s.pacer.learn(limits.All)
		if w, ok := warningFor(limits); ok && t.warn != nil {
			w.Host, w.KeyIndex = req.URL.Host, s.key.index
			t.warn(w)
		}
	}
	return resp, nil
}

// awaitRetry waits until due, and then for a turn with s. The refusal stays
// readable, in case that turn proves too far off.
func (t *transport) awaitRetry(ctx context.Context, refusal *http.Response, s *sender, due time.Time) error {
	latest := t.latest(ctx)
	if due.After(latest) {
		return ErrQueueTooLong
	}
	peekBody(refusal) // Frees the connection for the length of the wait.
	if err := sleepUntil(ctx, jittered(due, latest)); err != nil {
		return err
	}
	return s.await(ctx, latest)
}

// latest returns the last moment at which a wait that starts now may end.
func (t *transport) latest(ctx context.Context) time.Time {
	latest := time.Now().Add(t.maxWait)
	if deadline, ok := ctx.Deadline(); ok && !deadline.After(latest) {
		return deadline.Add(-time.Nanosecond) // At the deadline itself it is too late to send.
	}
	return latest
}
