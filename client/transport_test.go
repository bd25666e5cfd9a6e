package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/client"
)

func TestWaitsAsTold(t *testing.T) {
	// Fake time starts at midnight on 1 January 2000.
	for name, tt := range map[string]struct {
		header string
		want   time.Duration
	}{
		"seconds":             {"Retry-After: 7", 7 * time.Second},
		"spaces":              {"Retry-After:   7 ", 7 * time.Second},
		"a fraction":          {"Retry-After: 2.5", 2500 * time.Millisecond},
		"zero":                {"Retry-After: 0", 0},
		"the maximum wait":    {"Retry-After: 60", time.Minute},
		"a date":              {"Retry-After: Sat, 01 Jan 2000 00:00:09 GMT", 9 * time.Second},
		"a date in the past":  {"Retry-After: Fri, 31 Dec 1999 00:00:00 GMT", 0},
		"a date, clocks wild": {"Retry-After: Mon, 01 Jan 2024 00:00:04 GMT\nDate: Mon, 01 Jan 2024 00:00:00 GMT", 4 * time.Second},
		"absent":              {"", time.Second},
		"negative":            {"Retry-After: -5", time.Second},
		"garbage":             {"Retry-After: soon", time.Second},
		"not a number":        {"Retry-After: NaN", time.Second},
	} {
		for _, status := range []int{429, 503} {
			run(t, name+"/"+http.StatusText(status), func(t *testing.T) {
				s := script(reply{status, tt.header, ""}, ok)
				require.Equal(t, 200, get(t, s.client(), api, ""))
				require.Len(t, s.calls, 2)
				requireWaited(t, tt.want, s.calls[1].at)
			})
		}
	}
}

func TestBacksOffUntilAttemptsRunOut(t *testing.T) {
	for name, tt := range map[string]struct {
		opts  []client.Option
		waits []time.Duration
	}{
		"by default":     {nil, []time.Duration{1, 2, 4, 8}},
		"up to 32 s":     {[]client.Option{client.WithMaxAttempts(8)}, []time.Duration{1, 2, 4, 8, 16, 32, 32}},
		"one attempt":    {[]client.Option{client.WithMaxAttempts(1)}, nil},
		"a maximum wait": {[]client.Option{client.WithMaxWait(3 * time.Second)}, []time.Duration{1, 2}},
	} {
		run(t, name, func(t *testing.T) {
			s := script(reply{429, "", "slow down"})
			got, err := do(s.client(tt.opts...), request(t.Context(), "GET", api, "", nil))
			require.NoError(t, err)
			require.Equal(t, reply{429, "", "slow down"}, got)
			require.Len(t, s.calls, len(tt.waits)+1)
			for i, wait := range tt.waits {
				requireWaited(t, wait*time.Second, s.calls[i+1].at-s.calls[i].at)
			}
			require.Equal(t, s.calls[len(tt.waits)].at, time.Since(s.start), "no wait follows the last attempt")
		})
	}
}

func TestJitterSpreadsRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lo, hi := time.Hour, time.Duration(0)
		for range 200 {
			s := script(reply{429, "Retry-After: 1", ""}, ok)
			get(t, s.client(), api, "")
			lo, hi = min(lo, s.calls[1].at), max(hi, s.calls[1].at)
		}
		require.Greater(t, hi-lo, jitter/2)
	})
}

func TestNeverWaitsInVain(t *testing.T) {
	for name, tt := range map[string]struct {
		retryAfter string
		timeout    time.Duration
		want       int
	}{
		"past the deadline":      {"3", 2 * time.Second, 429},
		"up to the deadline":     {"2", 2 * time.Second, 429},
		"no time for the jitter": {"2", 2*time.Second + time.Millisecond, 200},
		"past the maximum":       {"61", time.Hour, 429},
		"overflowing a Duration": {"9223372037", time.Hour, 429},
		"overflowing an int64":   {strings.Repeat("9", 40), time.Hour, 429},
		"the last date":          {"Fri, 31 Dec 9999 23:59:59 GMT", time.Hour, 429},
	} {
		run(t, name, func(t *testing.T) {
			s := script(reply{429, "Retry-After: " + tt.retryAfter, ""}, ok)
			c := s.client()
			c.Timeout = tt.timeout
			require.Equal(t, tt.want, get(t, c, api, ""))
			require.Equal(t, s.calls[len(s.calls)-1].at, time.Since(s.start))
			require.Less(t, time.Since(s.start), tt.timeout)
		})
	}
}

func TestCancellingEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := script(reply{429, "Retry-After: 30", ""})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err := do(s.client(), request(ctx, "GET", api, "", nil))
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, time.Second, time.Since(s.start))
	})
}

func TestWhatIsRetried(t *testing.T) {
	const (
		id       = "X-Request-Id: req_1"
		envelope = `{"status":"error","code":"SERVICE_UNAVAILABLE","http_status":503,"request_id":"req_1"}`
		problem  = `{"type":"about:blank","status":503,"code":"SERVICE_UNAVAILABLE","request_id":"req_1"}`
	)
	for name, tt := range map[string]struct {
		method, header string
		first          reply
		retried        bool
	}{
		"403":                          {"GET", "", reply{403, "Retry-After: 1", ""}, false},
		"500":                          {"GET", "", reply{500, "Retry-After: 1", ""}, false},
		"POST, 429":                    {"POST", "", reply{status: 429}, true},
		"PUT, 503":                     {"PUT", "", reply{status: 503}, true},
		"DELETE, 503":                  {"DELETE", "", reply{status: 503}, true},
		"PATCH, 503":                   {"PATCH", "", reply{status: 503}, false},
		"POST, a proxy's 503":          {"POST", "", reply{503, "Retry-After: 1\n" + id, "<h1>down</h1>"}, false},
		"POST with an idempotency key": {"POST", "Idempotency-Key: 7", reply{status: 503}, true},
		"POST, the limiter's envelope": {"POST", "", reply{503, id, envelope}, true},
		"POST, the limiter's problem":  {"POST", "", reply{503, id, problem}, true},
		"POST, only the code":          {"POST", "", reply{503, id, `{"code":"SERVICE_UNAVAILABLE"}`}, false},
		"POST, another request's id":   {"POST", "", reply{503, "X-Request-Id: req_2", envelope}, false},
		"POST, after being admitted":   {"POST", "", reply{503, id + "\nX-RateLimit-Limit: 9", envelope}, false},
	} {
		run(t, name, func(t *testing.T) {
			s := script(tt.first, ok)
			got, err := do(s.client(), request(t.Context(), tt.method, api, tt.header, strings.NewReader("payload")))
			require.NoError(t, err)
			if tt.retried {
				require.Equal(t, ok, got)
				require.Equal(t, "payload", s.calls[1].body)
			} else {
				require.Equal(t, reply{tt.first.status, "", tt.first.body}, got)
				require.Len(t, s.calls, 1)
			}
		})
	}
}

func TestBodyThatCannotBeReplayed(t *testing.T) {
	for name, getBody := range map[string]func() (io.ReadCloser, error){
		"no GetBody":    nil,
		"GetBody fails": func() (io.ReadCloser, error) { return nil, errors.New("file is gone") },
	} {
		run(t, name, func(t *testing.T) {
			s := script(reply{429, "", "slow down"}, ok)
			body := &trackedBody{Reader: strings.NewReader("payload")}
			req := request(t.Context(), "PUT", api, "", body)
			req.GetBody = getBody
			got, err := do(s.client(), req)
			require.NoError(t, err)
			require.Equal(t, reply{429, "", "slow down"}, got)
			require.Equal(t, 1, body.closed)
		})
	}
}

func TestRoundTripperContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var bodies []*trackedBody
		track := func(content string) *trackedBody {
			bodies = append(bodies, &trackedBody{Reader: strings.NewReader(content)})
			return bodies[len(bodies)-1]
		}
		sizes := []int{10, 1 << 20, 10}
		rt := client.NewTransport(roundTripFunc(func(r *http.Request) (*http.Response, error) {
			r.Body.Close()
			size := sizes[0]
			sizes = sizes[1:]
			return &http.Response{StatusCode: http.StatusTooManyRequests, Body: track(strings.Repeat("x", size)), Request: r}, nil
		}), client.WithMaxAttempts(3), client.WithKeys(api, "X-API-Key", "secret"))

		first := track("payload")
		req := request(t.Context(), "POST", api, "Accept: text/plain", first)
		req.GetBody = func() (io.ReadCloser, error) { return track("payload"), nil }
		resp, err := rt.RoundTrip(req)
		require.NoError(t, err)
		resp.Body.Close()

		require.Same(t, req, resp.Request, "the response must not lead to the key")
		require.Same(t, first, req.Body)
		require.Equal(t, headers("Accept: text/plain"), req.Header)
		require.Len(t, bodies, 6)
		for _, b := range bodies {
			require.Equal(t, 1, b.closed)
			require.LessOrEqual(t, b.read, 16<<10)
		}
	})
}

func TestNetworkErrorsAreNotRetried(t *testing.T) {
	calls, failure := 0, errors.New("connection reset")
	c := &http.Client{Transport: client.NewTransport(roundTripFunc(func(*http.Request) (*http.Response, error) {
		calls++
		return nil, failure
	}))}
	_, err := do(c, request(t.Context(), "GET", api, "", nil))
	require.ErrorIs(t, err, failure)
	require.Equal(t, 1, calls)
}

type idleCloser struct {
	http.RoundTripper
	closed bool
}

func (c *idleCloser) CloseIdleConnections() { c.closed = true }

func TestCloseIdleConnectionsReachesTheBase(t *testing.T) {
	base := &idleCloser{}
	(&http.Client{Transport: client.NewTransport(base)}).CloseIdleConnections()
	require.True(t, base.closed)
}

func TestBadOptions(t *testing.T) {
	keys := client.WithKeys(api, "X-API-Key", "secret")
	for _, tt := range []struct {
		want string
		f    func()
	}{
		{"at least 1 attempt", func() { client.WithMaxAttempts(0) }},
		{"must be positive", func() { client.WithMaxWait(0) }},
		{"function is nil", func() { client.WithWarning(nil) }},
		{"option 1 is nil", func() { client.NewTransport(nil, keys, nil) }},
		{"twice for one origin", func() { client.NewTransport(nil, keys, keys) }},
		{"scheme and host alone", func() { client.WithKeys("secret", "X-API-Key", "k") }},
		{"scheme and host alone", func() { client.WithKeys(api+"/v1", "X-API-Key", "k") }},
		{"a header's name", func() { client.WithKeys(api, "X-API-Key: secret", "k") }},
		{"no keys", func() { client.WithKeys(api, "X-API-Key") }},
		{"key 0 is empty", func() { client.WithKeys(api, "X-API-Key", "") }},
		{"key 1 is empty, or has", func() { client.WithKeys(api, "X-API-Key", "k", "secret\n") }},
		{"keys 0 and 2 are the same", func() { client.WithKeys(api, "X-API-Key", "secret", "k", "secret") }},
	} {
		t.Run(tt.want, func(t *testing.T) {
			defer func() {
				message, _ := recover().(string)
				require.Contains(t, message, tt.want)
				require.NotContains(t, message, "secret")
			}()
			tt.f()
		})
	}
}
