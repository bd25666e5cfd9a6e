package planlimit

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// A Code says why a request is refused.
type Code string

// The codes of refusals, with their default statuses.
const (
	CodeRateLimited   Code = "RATE_LIMIT_EXCEEDED"  // 429: a rolling limit, or the guard
	CodeDailyLimit    Code = "DAILY_LIMIT_EXCEEDED" // 429: a daily quota
	CodeQuotaExceeded Code = "QUOTA_EXCEEDED"       // 403: a monthly quota or its overage cap
	CodeNotAllowed    Code = "NOT_ALLOWED_BY_PLAN"  // 403: a cost above a limit, or a limit of 0
	CodeMissingKey    Code = "MISSING_API_KEY"      // 401
	CodeInvalidKey    Code = "INVALID_API_KEY"      // 401
	CodeBatchTooLarge Code = "BATCH_TOO_LARGE"      // 413
	CodeInvalidBatch  Code = "INVALID_BATCH"        // 400
	CodeUnavailable   Code = "SERVICE_UNAVAILABLE"  // 503: the store failed, timed out or is full
	CodeInternal      Code = "INTERNAL_ERROR"       // 500: identifying failed, or gave a bad caller
)

// A reason is what a client is told about a refusal.
type reason struct {
	code     Code
	status   int
	message  string
	bodyHead string // the default body, up to the fields that vary
}

func newReason(code Code, status int, message string) *reason {
	quoted, _ := json.Marshal(message) // a string always encodes
	head := fmt.Sprintf(`{"status":"error","code":%q,"message":%s,"http_status":%d`, code, quoted, status)
	return &reason{code, status, message, head}
}

var (
	limitReasons = [...]*reason{
		rolling: newReason(CodeRateLimited, http.StatusTooManyRequests, "Too many requests. Please slow down."),
		daily:   newReason(CodeDailyLimit, http.StatusTooManyRequests, "The daily quota is used up."),
		monthly: newReason(CodeQuotaExceeded, http.StatusForbidden, "The monthly quota is used up."),
	}
	notAllowed    = newReason(CodeNotAllowed, http.StatusForbidden, "Your plan does not allow this request.")
	missingKey    = newReason(CodeMissingKey, http.StatusUnauthorized, "An API key is required.")
	invalidKey    = newReason(CodeInvalidKey, http.StatusUnauthorized, "The API key is not valid.")
	storeFailed   = newReason(CodeUnavailable, http.StatusServiceUnavailable, "The service is unavailable. Please try again.")
	canceled      = new(*storeFailed) // the same answer, but no outage
	internalError = newReason(CodeInternal, http.StatusInternalServerError, "Something went wrong on our side.")
)

func batchTooLarge(message string) *reason {
	return newReason(CodeBatchTooLarge, http.StatusRequestEntityTooLarge, message)
}

func invalidBatch(message string) *reason {
	return newReason(CodeInvalidBatch, http.StatusBadRequest, message)
}
