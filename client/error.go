package client

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"
)

const (
	codeQuotaExceeded = "QUOTA_EXCEEDED"
	codeNotAllowed    = "NOT_ALLOWED_BY_PLAN"
	codeUnavailable   = "SERVICE_UNAVAILABLE"

	tagTooManyRequests = "TooManyRequests"
)

// A RateLimitError describes a refusal. It leaves out the server's message,
// which might quote the key; that is still in the response's body.
type RateLimitError struct {
	StatusCode int           // 429, 403 or 503
	Code       string        // such as "RATE_LIMIT_EXCEEDED", or Expand's tag; may be empty
	RetryAfter time.Duration // the wait that the server asked for, or 0
	RequestID  string        // for the API's support desk; may be empty
	Policies   []string      // the limits that refused, which only problem details name
}

func (e *RateLimitError) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "request refused: %d %s", e.StatusCode, cmp.Or(e.Code, http.StatusText(e.StatusCode)))
	if e.RetryAfter > 0 {
		fmt.Fprintf(&b, ", retry after %v", e.RetryAfter)
	}
	if e.RequestID != "" {
		fmt.Fprintf(&b, " (request %s)", e.RequestID)
	}
	return b.String()
}

// CheckResponse returns a [*RateLimitError] if resp is a refusal: a 429, or a 403
// or 503 that has Retry-After or a limiter's body. For any other response, a
// failed one included, it returns nil.
//
// It reads at most 16 KiB, and only for those statuses. The whole body can still
// be read afterwards, and the caller must still close it.
func CheckResponse(resp *http.Response) error {
	if !mayBeRefusal(resp.StatusCode) {
		return nil
	}
	body := parseBody(peekBody(resp))
	wait, told := retryAfter(resp.Header)
	if !told {
		wait = body.retryAfter
	}
	if resp.StatusCode != http.StatusTooManyRequests && !told && !body.isFromLimiter() {
		return nil
	}
	return &RateLimitError{
		StatusCode: resp.StatusCode,
		Code:       body.code,
		RetryAfter: wait,
		RequestID:  cmp.Or(body.requestID, label(headerValue(resp.Header, "X-Request-Id"))),
		Policies:   body.policies,
	}
}

func (b refusalBody) isFromLimiter() bool {
	return b.overQuota || b.code == codeQuotaExceeded || b.code == codeNotAllowed || b.code == codeUnavailable
}
