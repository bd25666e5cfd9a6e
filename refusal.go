package planlimit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/planlimit/planlimit/internal/decide"
	"github.com/planlimit/planlimit/internal/header"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/tally"
)

// A Code says why a request is refused.
type Code string

// The codes of refusals, with their default statuses.
const (
	CodeRateLimited      Code = "RATE_LIMIT_EXCEEDED"        // 429: a rolling limit, holds on a quota, or the guard
	CodeConcurrencyLimit Code = "CONCURRENCY_LIMIT_EXCEEDED" // 429: a Concurrent limit
	CodeDailyLimit       Code = "DAILY_LIMIT_EXCEEDED"       // 429: a daily quota
	CodeQuotaExceeded    Code = "QUOTA_EXCEEDED"             // 403: a monthly quota, its overage cap, or prepaid credit
	CodeNotAllowed       Code = "NOT_ALLOWED_BY_PLAN"        // 403: an amount above a limit, or a limit of 0
	CodeMissingKey       Code = "MISSING_API_KEY"            // 401
	CodeInvalidKey       Code = "INVALID_API_KEY"            // 401
	CodeBatchTooLarge    Code = "BATCH_TOO_LARGE"            // 413: too many records, or too large a body
	CodeInvalidBatch     Code = "INVALID_BATCH"              // 400
	CodeInvalidRequest   Code = "INVALID_REQUEST"            // 400: an error from PerRequest
	CodeUnavailable      Code = "SERVICE_UNAVAILABLE"        // 503: the store failed, timed out or is full
	CodeInternal         Code = "INTERNAL_ERROR"             // 500: identifying failed, or gave a bad caller
)

// A Refusal is what a client is told. It holds no secret, and no cause of a 500 or 503.
//
// It is also an error, with which [Identify] and [PerRequest] can refuse a request in
// words of their own. They set Status (from 400 to 599, or else it is 403), Code,
// Message and perhaps RetryAfter. Codes become labels of metrics, so use few.
type Refusal struct {
	Status     int
	Code       Code
	Message    string
	RetryAfter int64 // seconds, as in the header; 0 if waiting cannot help
	RequestID  string
	Violated   []string // the names of the limits that refused
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("planlimit: %d %s: %s", r.Status, r.Code, r.Message)
}

func (r *Refusal) reason() *reason {
	status := r.Status
	if status < 400 || status > 599 {
		status = http.StatusForbidden
	}
	words := cmp.Or(http.StatusText(status), "Refused")
	return newReason(cmp.Or(r.Code, Code(strings.ToUpper(strings.ReplaceAll(words, " ", "_")))), status, cmp.Or(r.Message, words+"."))
}

// A reason is a refusal, but for what varies from one request to the next.
type reason struct {
	code     Code
	status   int
	message  string
	bodyHead string // the default body, up to the fields that vary
}

func newReason(code Code, status int, message string) *reason {
	quotedCode, _ := json.Marshal(code) // strings always encode
	quoted, _ := json.Marshal(message)
	head := fmt.Sprintf(`{"status":"error","code":%s,"message":%s,"http_status":%d`, quotedCode, quoted, status)
	return &reason{code, status, message, head}
}

var (
	limitReasons = [...]*reason{
		plan.Concurrent: newReason(CodeConcurrencyLimit, http.StatusTooManyRequests, "Too many requests at once. Please wait for one to finish."),
		plan.Rolling:    newReason(CodeRateLimited, http.StatusTooManyRequests, "Too many requests. Please slow down."),
		plan.Daily:      newReason(CodeDailyLimit, http.StatusTooManyRequests, "The daily quota is used up."),
		plan.Monthly:    newReason(CodeQuotaExceeded, http.StatusForbidden, "The monthly quota is used up."),
	}
	tooLittleLeft = [...]*reason{
		plan.Daily:   newReason(CodeDailyLimit, http.StatusTooManyRequests, "Too little of the daily quota is left for this request."),
		plan.Monthly: newReason(CodeQuotaExceeded, http.StatusForbidden, "Too little of the monthly quota is left for this request."),
	}
	crowdedOut    = newReason(CodeRateLimited, http.StatusTooManyRequests, "Requests that are still running have reserved what is left. Please try again.")
	outOfCredit   = newReason(CodeQuotaExceeded, http.StatusForbidden, "There is not enough credit left.")
	notAllowed    = newReason(CodeNotAllowed, http.StatusForbidden, "Your plan does not allow this request.")
	missingKey    = newReason(CodeMissingKey, http.StatusUnauthorized, "An API key is required.")
	invalidKey    = newReason(CodeInvalidKey, http.StatusUnauthorized, "The API key is not valid.")
	unavailable   = newReason(CodeUnavailable, http.StatusServiceUnavailable, "The service is unavailable. Please try again.")
	internalError = newReason(CodeInternal, http.StatusInternalServerError, "Something went wrong on our side.")
)

// reasonOf returns why res is refused, and the wait until it would not be.
func reasonOf(res *decide.Result) (*reason, time.Duration) {
	switch t, line := res.Blamed(); {
	case res.Cause == decide.Impossible:
		return notAllowed, 0
	case t != nil:
		return limitReason(t, line, res.Wait), res.Wait
	case res.Cause == decide.StoreFailed, res.Cause == decide.Canceled:
		return unavailable, res.Wait
	}
	switch refusal, _ := errors.AsType[*Refusal](res.Err); {
	case refusal != nil:
		return refusal.reason(), time.Duration(min(max(refusal.RetryAfter, 0), math.MaxInt32)) * time.Second
	case errors.Is(res.Err, ErrMissingKey):
		return missingKey, 0
	case errors.Is(res.Err, ErrInvalidKey):
		return invalidKey, 0
	}
	return internalError, 0
}

// limitReason returns why a line has refused.
func limitReason(t *tally.Tally, line int, wait time.Duration) *reason {
	l := t.Limits[line]
	switch _, hard := t.Balances(line); {
	case wait == 0:
		return outOfCredit
	case !t.Counts[line].Refused:
		return crowdedOut
	case l.IsQuota() && hard.Left > 0:
		return tooLittleLeft[l.Kind]
	}
	return limitReasons[l.Kind]
}

// about returns r with a sentence on a limit's meter and scope, unless it is a plain one.
func (r *reason) about(l *plan.Limit, label string) *reason {
	if l.Headers == nil && l.Label == "" && l.Group == "" && !l.Shared {
		return r
	}
	what, scope := cmp.Or(l.Meter, "requests"), "your account"
	if l.Group != "" {
		what += " (" + l.Group + ")"
	}
	if l.Shared {
		scope = "all accounts together"
	} else if l.PerKey {
		scope = "this key"
	}
	if l.Label != "" {
		scope = fmt.Sprintf("the %s %q of %s", l.Label, label, scope)
	}
	return newReason(r.code, r.status, fmt.Sprintf("%s The limit is on %s, for %s.", r.message, what, scope))
}

// A Format writes the status and body of a refusal. The limit headers,
// Retry-After, X-Request-Id, Cache-Control and WWW-Authenticate are already set.
type Format func(http.ResponseWriter, *http.Request, Refusal)

// ExpandFormat is the [Format] of the Expand API, which its SDK decodes. Every
// limit, the monthly one too, gives a 429 with {"_tag":"TooManyRequests"}.
func ExpandFormat(w http.ResponseWriter, _ *http.Request, r Refusal) {
	var body struct {
		Tag     string `json:"_tag"`
		Reason  string `json:"reason,omitempty"`
		Message string `json:"message,omitempty"`
	}
	switch {
	case r.Status == http.StatusTooManyRequests, r.Code == CodeQuotaExceeded, r.Code == CodeNotAllowed:
		r.Status, body.Tag = http.StatusTooManyRequests, "TooManyRequests"
		if r.RetryAfter > maxRetryAfter {
			w.Header().Set(header.RetryAfter, strconv.Itoa(maxRetryAfter))
		}
	case r.Status == http.StatusUnauthorized:
		body.Tag, body.Reason = "AuthFailed", "InvalidApiKey"
	case r.Code == CodeBatchTooLarge:
		body.Tag = "PayloadTooLarge"
	case r.Status < http.StatusInternalServerError:
		body.Tag, body.Message = strings.ReplaceAll(http.StatusText(r.Status), " ", ""), r.Message
	case r.Status == http.StatusServiceUnavailable:
		body.Tag = "ServiceUnavailable"
	default:
		body.Tag = "InternalError"
	}
	writeJSON(w, r.Status, "application/json", body)
}

// ProblemFormat is the [Format] of problem details (RFC 9457). A refusal by a
// limit has the quota-exceeded type and lists its violated-policies.
func ProblemFormat(w http.ResponseWriter, _ *http.Request, r Refusal) {
	body := struct {
		Type       string   `json:"type"`
		Title      string   `json:"title"`
		Status     int      `json:"status"`
		Detail     string   `json:"detail"`
		Code       Code     `json:"code"`
		Violated   []string `json:"violated-policies,omitempty"`
		RetryAfter int64    `json:"retry_after,omitempty"`
		RequestID  string   `json:"request_id"`
	}{"about:blank", http.StatusText(r.Status), r.Status, r.Message, r.Code, r.Violated, r.RetryAfter, r.RequestID}
	if len(r.Violated) > 0 {
		body.Type, body.Title = "https://iana.org/assignments/http-problem-types#quota-exceeded", "Quota exceeded"
	}
	writeJSON(w, r.Status, "application/problem+json", body)
}

// writeJSON writes a body of strings, numbers and times, which always encodes.
func writeJSON[Body any](w http.ResponseWriter, status int, contentType string, body Body) {
	encoded, _ := json.Marshal(body)
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(encoded) // it fails only if the client has gone
}
