package planlimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/planlimit/planlimit"
)

func TestFormats(t *testing.T) {
	const (
		tooMany       = `{"_tag":"TooManyRequests"}`
		quotaExceeded = `"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Quota exceeded"`
	)
	useUp := func(cost int64) func(*rig, *hookedStore) {
		return func(g *rig, _ *hookedStore) { g.spend(cost) }
	}
	tests := []struct {
		name             string
		arrange          func(*rig, *hookedStore)
		body             string
		expandStatus     int
		expand           string
		expandRetryAfter string
		problemStatus    int
		problem          string // without status and request_id
	}{
		{
			name: "a rolling limit", arrange: useUp(1),
			expandStatus: 429, expand: tooMany, expandRetryAfter: "1",
			problemStatus: 429, problem: quotaExceeded + `,"detail":"Too many requests. Please slow down.",
				"code":"RATE_LIMIT_EXCEEDED","violated-policies":["second"],"retry_after":1`,
		},
		{
			name: "the month too", arrange: useUp(5),
			expandStatus: 429, expand: tooMany, expandRetryAfter: "2000000",
			problemStatus: 403, problem: quotaExceeded + `,"detail":"The monthly quota is used up.",
				"code":"QUOTA_EXCEEDED","violated-policies":["second","month"],"retry_after":2678400`,
		},
		{
			name: "a bad key", arrange: func(g *rig, _ *hookedStore) { g.caller.Key = strings.Repeat("k", 4097) },
			expandStatus: 401, expand: `{"_tag":"AuthFailed","reason":"InvalidApiKey"}`,
			problemStatus: 401, problem: `"type":"about:blank","title":"Unauthorized","detail":"The API key is not valid.","code":"INVALID_API_KEY"`,
		},
		{
			name: "too many records", body: "[1,2]",
			expandStatus: 413, expand: `{"_tag":"PayloadTooLarge"}`,
			problemStatus: 413, problem: `"type":"about:blank","title":"Request Entity Too Large",
				"detail":"The batch has 2 records, and your plan allows 1.","code":"BATCH_TOO_LARGE"`,
		},
		{
			name: "no array", body: "1",
			expandStatus: 400, expand: `{"_tag":"BadRequest","message":"The records could not be counted: the body must be an array."}`,
			problemStatus: 400, problem: `"type":"about:blank","title":"Bad Request",
				"detail":"The records could not be counted: the body must be an array.","code":"INVALID_BATCH"`,
		},
		{
			name: "an outage", arrange: func(_ *rig, s *hookedStore) { s.onCharge = failWith(errOutage) },
			expandStatus: 503, expand: `{"_tag":"ServiceUnavailable"}`, expandRetryAfter: "1",
			problemStatus: 503, problem: `"type":"about:blank","title":"Service Unavailable",
				"detail":"The service is unavailable. Please try again.","code":"SERVICE_UNAVAILABLE","retry_after":1`,
		},
		{
			name: "an unknown plan", arrange: func(g *rig, _ *hookedStore) { g.caller.Plan = "gold" },
			expandStatus: 500, expand: `{"_tag":"InternalError"}`,
			problemStatus: 500, problem: `"type":"about:blank","title":"Internal Server Error",
				"detail":"Something went wrong on our side.","code":"INTERNAL_ERROR"`,
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			refuse := func(format planlimit.Format) *httptest.ResponseRecorder {
				store := newHookedStore()
				plans := planlimit.Plans{"pro": {MaxBatch: 1, Limits: limits{planlimit.PerSecond(1), planlimit.PerMonth(5)}}}
				g := newRigOn(t, store, plans, planlimit.WithFormat(format))
				g.clock.set(utc("2028-01-01 00:00:00"))
				g.handler = g.Route(planlimit.Batch(planlimit.JSONArray("")))(answerOK)
				if tt.arrange != nil {
					tt.arrange(g, store)
				}
				return g.post(tt.body)
			}

			w := refuse(planlimit.ExpandFormat)
			assert.Equal(t, tt.expandStatus, w.Code)
			assert.Equal(t, tt.expand, w.Body.String())
			assert.Equal(t, tt.expandRetryAfter, w.Header().Get("Retry-After"))
			assert.Equal(t, "application/json", w.Header().Get("Content-Type"))

			w = refuse(planlimit.ProblemFormat)
			assert.Equal(t, tt.problemStatus, w.Code)
			assert.JSONEq(t, fmt.Sprintf(`{%s,"status":%d,"request_id":%q}`, tt.problem, w.Code, w.Header().Get("X-Request-Id")), w.Body.String())
			assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
		})
	}
}

func TestOwnFormat(t *testing.T) {
	var got planlimit.Refusal
	g := newRig(t, onePlan(planlimit.PerDay(1)), planlimit.WithFormat(func(w http.ResponseWriter, _ *http.Request, r planlimit.Refusal) {
		got = r
		w.WriteHeader(http.StatusPaymentRequired)
	}))
	g.get()
	w := g.get()
	assert.Equal(t, http.StatusPaymentRequired, w.Code)
	assert.Equal(t, "43200", w.Header().Get("Retry-After"))
	assert.Equal(t, planlimit.Refusal{
		Status: 429, Code: planlimit.CodeDailyLimit, Message: "The daily quota is used up.",
		RetryAfter: 43200, RequestID: w.Header().Get("X-Request-Id"), Violated: []string{"day"},
	}, got)
}
