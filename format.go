package planlimit

import (
	"encoding/json"
	"net/http"
	"strconv"
)

// A Format writes the status and body of a refusal. The limit headers,
// Retry-After, X-Request-Id, Cache-Control and WWW-Authenticate are already set.
type Format func(http.ResponseWriter, *http.Request, Refusal)

// A Refusal is what a [Format] may tell the client. It holds no secret and no
// cause of a 500 or 503.
type Refusal struct {
	Status     int
	Code       Code
	Message    string
	RetryAfter int64 // seconds, as in the header; 0 if waiting cannot help
	RequestID  string
	Violated   []string // the names of the limits that refused
}

// byLimit reports whether a limit, or the guard, made the refusal.
func (r *Refusal) byLimit() bool {
	return r.Status == http.StatusTooManyRequests || r.Status == http.StatusForbidden
}

// ExpandFormat is the [Format] of the Expand API, which its SDK decodes. Every
// limit, the monthly one too, gives a 429 with {"_tag":"TooManyRequests"}.
func ExpandFormat(w http.ResponseWriter, _ *http.Request, r Refusal) {
	var body struct {
		Tag     string `json:"_tag"`
		Reason  string `json:"reason,omitempty"`
		Message string `json:"message,omitempty"`
	}
	switch {
	case r.byLimit():
		r.Status, body.Tag = http.StatusTooManyRequests, "TooManyRequests"
		if r.RetryAfter > maxRetryAfter {
			w.Header().Set(headerRetryAfter, strconv.Itoa(maxRetryAfter))
		}
	case r.Status == http.StatusUnauthorized:
		body.Tag, body.Reason = "AuthFailed", "InvalidApiKey"
	case r.Code == CodeBatchTooLarge:
		body.Tag = "PayloadTooLarge"
	case r.Code == CodeInvalidBatch:
		body.Tag, body.Message = "BadRequest", r.Message
	case r.Code == CodeUnavailable:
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
