package client_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/client"
)

var refusalCases = map[string]struct {
	reply reply
	want  error
}{
	"the envelope": {
		reply{429, "Retry-After: 2", `{"status":"error","code":"RATE_LIMIT_EXCEEDED","http_status":429,"retry_after":2,"request_id":"req_1"}`},
		&client.RateLimitError{StatusCode: 429, Code: "RATE_LIMIT_EXCEEDED", RetryAfter: 2 * time.Second, RequestID: "req_1"},
	},
	"Expand": {
		reply{429, "retry-after: 2\nx-request-id: req_1", `{"_tag":"TooManyRequests"}`},
		&client.RateLimitError{StatusCode: 429, Code: "TooManyRequests", RetryAfter: 2 * time.Second, RequestID: "req_1"},
	},
	"problem details, the wait only in the body": {
		reply{403, "", `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","status":403,"violated-policies":["month"],"retry_after":9}`},
		&client.RateLimitError{StatusCode: 403, RetryAfter: 9 * time.Second, Policies: []string{"month"}},
	},
	"waiting cannot help": {
		reply{403, "", `{"code":"NOT_ALLOWED_BY_PLAN"}`},
		&client.RateLimitError{StatusCode: 403, Code: "NOT_ALLOWED_BY_PLAN"},
	},
	"a used-up quota, on HEAD": {reply{403, "Retry-After: 9", ""}, &client.RateLimitError{StatusCode: 403, RetryAfter: 9 * time.Second}},
	"the store is down":        {reply{503, "", `{"code":"SERVICE_UNAVAILABLE"}`}, &client.RateLimitError{StatusCode: 503, Code: "SERVICE_UNAVAILABLE"}},
	"fields of the wrong type": {reply{429, "", `{"code":7,"retry_after":-1,"request_id":"req_1"}`}, &client.RateLimitError{StatusCode: 429, RequestID: "req_1"}},
	"text unfit for a log":     {reply{429, "", `{"code":"a\nb","request_id":"` + strings.Repeat("x", 300) + `"}`}, &client.RateLimitError{StatusCode: 429}},
	"a page":                   {reply{429, "", "<h1>Slow down</h1>"}, &client.RateLimitError{StatusCode: 429}},
	"a success":                {reply{200, "Retry-After: 1", `{"code":"QUOTA_EXCEEDED"}`}, nil},
	"a bad key":                {reply{401, "", `{"code":"INVALID_API_KEY"}`}, nil},
	"another 403":              {reply{403, "", `{"code":"FORBIDDEN"}`}, nil},
	"another 503":              {reply{503, "", "down"}, nil},
}

func TestCheckResponse(t *testing.T) {
	for name, tt := range refusalCases {
		t.Run(name, func(t *testing.T) {
			original := &trackedBody{Reader: strings.NewReader(tt.reply.body)}
			resp := &http.Response{StatusCode: tt.reply.status, Header: headers(tt.reply.header), Body: original}
			require.Equal(t, tt.want, client.CheckResponse(resp))

			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			require.Equal(t, tt.reply.body, string(body))
			require.Equal(t, tt.want, client.CheckResponse(resp), "a second look")
			resp.Body.Close()
			require.Equal(t, 1, original.closed)
		})
	}
}

func TestCheckResponseLeavesTheBodyAsItWas(t *testing.T) {
	t.Run("a long one", func(t *testing.T) {
		content := strings.Repeat("0123456789", 100_000)
		original := &trackedBody{Reader: strings.NewReader(content)}
		resp := &http.Response{StatusCode: http.StatusTooManyRequests, Body: original}
		require.Error(t, client.CheckResponse(resp))
		require.Equal(t, 16<<10, original.read)
		require.Zero(t, original.closed)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.Equal(t, content, string(body))
	})
	t.Run("a broken one", func(t *testing.T) {
		failure := errors.New("connection reset")
		resp := &http.Response{StatusCode: http.StatusTooManyRequests, Body: io.NopCloser(io.MultiReader(strings.NewReader("{"), iotest.ErrReader(failure)))}
		require.EqualError(t, client.CheckResponse(resp), "request refused: 429 Too Many Requests")
		body, err := io.ReadAll(resp.Body)
		require.ErrorIs(t, err, failure)
		require.Equal(t, "{", string(body))
	})
}
