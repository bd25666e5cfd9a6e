package client

import (
	"io"
	"net/http"
)

// mayBeRefusal reports whether a limiter refuses with this status.
func mayBeRefusal(status int) bool {
	return status == http.StatusTooManyRequests ||
		status == http.StatusServiceUnavailable ||
		status == http.StatusForbidden
}

// aboutKey reports whether other requests with the same key would be refused
// too. A 403 that time will cure is a used-up quota; any other may concern
// just one resource, as may a 503.
func aboutKey(status int, hasRetryAfter bool) bool {
	return status == http.StatusTooManyRequests || status == http.StatusForbidden && hasRetryAfter
}

// waitingCannotHelp reports whether a 429 is planlimit's for used-up credit, or for
// a request that the plan never allows. Those are 403s, except in the Expand format,
// where they differ from its other 429s only by the lack of Retry-After.
func waitingCannotHelp(resp *http.Response) bool {
	h := resp.Header
	return resp.StatusCode == http.StatusTooManyRequests && !hasHeader(h, "Retry-After") &&
		hasHeader(h, "X-Request-Id") && showsLimits(h) && parseBody(peekBody(resp)).code == tagTooManyRequests
}

// canRetry reports whether sending req again is possible, safe and of any use.
func canRetry(req *http.Request, resp *http.Response) bool {
	if hasBody(req) && req.GetBody == nil {
		return false
	}
	switch resp.StatusCode {
	case http.StatusTooManyRequests:
		return true
	case http.StatusServiceUnavailable:
		return isIdempotent(req) || stoppedByLimiter(resp)
	}
	return false
}

// isIdempotent follows RFC 9110, and net/http's use of Idempotency-Key.
func isIdempotent(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return hasHeader(req.Header, "Idempotency-Key") || hasHeader(req.Header, "X-Idempotency-Key")
}

// stoppedByLimiter reports whether a 503 is planlimit's own, sent in place of
// running the handler. Limit headers show that a request was admitted, so with
// them even the right envelope may have come from the handler.
func stoppedByLimiter(resp *http.Response) bool {
	if showsLimits(resp.Header) {
		return false
	}
	body := parseBody(peekBody(resp))
	return body.code == codeUnavailable && body.status == http.StatusServiceUnavailable &&
		body.requestID != "" && body.requestID == headerValue(resp.Header, "X-Request-Id")
}

func hasBody(req *http.Request) bool {
	return req.Body != nil && req.Body != http.NoBody
}

// replay returns the body for another attempt at req.
func replay(req *http.Request) (io.ReadCloser, error) {
	if !hasBody(req) {
		return req.Body, nil
	}
	return req.GetBody()
}
