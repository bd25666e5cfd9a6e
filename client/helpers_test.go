package client_test

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/planlimit/planlimit/client"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	api    = "https://api.example.com"
	jitter = 500 * time.Millisecond
)

// run is t.Run in fake time.
func run(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// A server is a base transport that calls a handler in process, so that fake
// time covers both sides and no URL in these tests is ever dialled.
type server struct {
	handler http.Handler
	latency func() time.Duration // each way; nil for none
	start   time.Time

	mu    sync.Mutex
	calls []call
}

type call struct {
	at     time.Duration
	url    string
	header http.Header
	body   string
	status int
}

func serve(h http.Handler) *server { return &server{handler: h, start: time.Now()} }

func (s *server) client(opts ...client.Option) *http.Client {
	return &http.Client{Transport: client.NewTransport(s, opts...)}
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
		r.Body.Close()
	}
	s.travel()
	at, w := time.Since(s.start), httptest.NewRecorder()
	w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	s.handler.ServeHTTP(w, r.Clone(r.Context()))
	s.mu.Lock()
	s.calls = append(s.calls, call{at, r.URL.String(), r.Header.Clone(), string(body), w.Code})
	s.mu.Unlock()
	s.travel()

	resp := w.Result()
	resp.Request = r
	return resp, nil
}

func (s *server) travel() {
	if s.latency != nil {
		time.Sleep(s.latency())
	}
}

// sent returns each call's value of a request header.
func (s *server) sent(name string) (values []string) {
	for _, c := range s.calls {
		values = append(values, c.header.Get(name))
	}
	return values
}

func (s *server) refused() (n int) {
	for _, c := range s.calls {
		if c.status != http.StatusOK {
			n++
		}
	}
	return n
}

// A reply is a canned response, with its headers as "Name: value" lines.
type reply struct {
	status       int
	header, body string
}

var ok = reply{status: http.StatusOK}

func (p reply) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	for name, values := range headers(p.header) {
		w.Header()[http.CanonicalHeaderKey(name)] = values
	}
	w.WriteHeader(cmp.Or(p.status, http.StatusOK))
	_, _ = io.WriteString(w, p.body)
}

// headers keeps the letter case of names and the spaces around values.
func headers(lines string) http.Header {
	h := http.Header{}
	for line := range strings.SplitSeq(lines, "\n") {
		if name, value, found := strings.Cut(line, ": "); found {
			h[name] = append(h[name], value)
		}
	}
	return h
}

// script gives the replies in order, and then the last one for good.
func script(replies ...reply) *server {
	var n atomic.Int64
	return serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		replies[min(int(n.Add(1)), len(replies))-1].ServeHTTP(w, r)
	}))
}

func request(ctx context.Context, method, url, header string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	req.Header = headers(header)
	return req
}

// do sends req, and returns the status and body of the answer.
func do(c *http.Client, req *http.Request) (reply, error) {
	resp, err := c.Do(req)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{status: resp.StatusCode, body: string(body)}, err
}

// get is safe to call from any goroutine.
func get(t *testing.T, c *http.Client, url, header string) int {
	t.Helper()
	got, err := do(c, request(t.Context(), http.MethodGet, url, header, nil))
	assert.NoError(t, err)
	return got.status
}

// flood has each of the workers send n requests that must succeed, and returns
// how long that took.
func flood(t *testing.T, c *http.Client, workers, n int) time.Duration {
	start := time.Now()
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for range n {
				assert.Equal(t, http.StatusOK, get(t, c, api, ""))
			}
		})
	}
	wg.Wait()
	return time.Since(start)
}

func requireWaited(t *testing.T, want, got time.Duration) {
	t.Helper()
	require.GreaterOrEqual(t, got, want)
	require.Less(t, got, want+jitter)
}

// A trackedBody counts what is done to it.
type trackedBody struct {
	io.Reader
	read, closed int
}

func (b *trackedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.read += n
	return n, err
}

func (b *trackedBody) Close() error {
	b.closed++
	return nil
}
