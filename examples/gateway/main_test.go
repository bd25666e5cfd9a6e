package main

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// upstream has limits of its own, and sends their headers whenever it can.
func upstream(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("X-RateLimit-Remaining", "4999")
	h.Set("X-RateLimit-Used", "1")
	h.Set("RateLimit", `"upstream";r=4999`)
	if r.URL.Query().Has("hints") {
		h.Set("Link", "</style.css>; rel=preload")
		w.WriteHeader(http.StatusEarlyHints)
	}
	switch r.URL.Path {
	case "/error":
		w.WriteHeader(http.StatusInternalServerError)
	case "/crash":
		panic(http.ErrAbortHandler)
	case "/whoami":
		_, _ = io.WriteString(w, strings.Join(r.Header["X-Account"], ",")+r.Header.Get("X-API-Key")+r.Header.Get("Authorization"))
	case "/upgrade":
		h.Set("Connection", "Upgrade")
		h.Set("Upgrade", "echo")
		w.WriteHeader(http.StatusSwitchingProtocols)
		if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, buffered)
		}
	default:
		body, _ := io.ReadAll(r.Body) // sends 100 Continue, if that is expected
		_, _ = w.Write(body)
	}
}

type gateway struct {
	*httptest.Server
	upstream *httptest.Server
	early    []http.Header // of the 1xx responses
}

func start(t *testing.T, limits ...planlimit.Limit) *gateway {
	g := &gateway{upstream: httptest.NewServer(http.HandlerFunc(upstream))}
	t.Cleanup(g.upstream.Close)
	h, err := newGateway(g.upstream.URL, planlimit.NewMemoryStore(), planlimit.Plans{"free": {Limits: limits}})
	require.NoError(t, err)
	g.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*") // as CORS middleware does
		h.ServeHTTP(w, r)
	}))
	t.Cleanup(g.Close)
	return g
}

type response struct {
	status int
	header http.Header
	body   io.ReadCloser
}

func (g *gateway) send(t *testing.T, path string, header http.Header) response {
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
		g.early = append(g.early, http.Header(h))
		return nil
	}})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, g.URL+path, strings.NewReader("hello"))
	require.NoError(t, err)
	if header != nil {
		req.Header = header.Clone()
	}
	req.Header.Set("X-API-Key", "demo-free")
	resp, err := g.Client().Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return response{resp.StatusCode, resp.Header, resp.Body}
}

var upgrade = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}

func TestTheLimitHeadersAreOursOnce(t *testing.T) {
	for name, tt := range map[string]struct {
		path     string
		header   http.Header
		status   int
		early    bool
		leftNext string // 98 if the call was billed
	}{
		"a plain response":     {"/", nil, 200, false, "98"},
		"100 Continue":         {"/", http.Header{"Expect": {"100-continue"}}, 200, true, "98"},
		"103 Early Hints":      {"/?hints", nil, 200, true, "98"},
		"an error":             {"/error", nil, 500, false, "99"},
		"an error after a 103": {"/error?hints", nil, 500, true, "99"},
		"a crash":              {"/crash", nil, 502, false, "99"},
		"a crash after a 103":  {"/crash?hints", nil, 502, true, "99"},
	} {
		t.Run(name, func(t *testing.T) {
			g := start(t, planlimit.PerMonth(100))
			got := g.send(t, tt.path, tt.header)
			_, err := io.Copy(io.Discard, got.body)
			require.NoError(t, err)
			assert.Equal(t, tt.status, got.status)
			assertOurs(t, got.header)

			assert.Equal(t, tt.early, len(g.early) > 0)
			for _, h := range g.early {
				assert.NotContains(t, h.Values("X-RateLimit-Remaining"), "4999", "in a 1xx")
			}
			assert.Equal(t, tt.leftNext, g.send(t, "/", nil).header.Get("X-RateLimit-Remaining"))
		})
	}
}

func assertOurs(t *testing.T, h http.Header) {
	t.Helper()
	assert.Equal(t, []string{"99"}, h.Values("X-RateLimit-Remaining"))
	assert.Equal(t, []string{"100"}, h.Values("X-RateLimit-Limit-Month"))
	assert.Empty(t, h.Values("X-RateLimit-Used"))
	assert.Empty(t, h.Values("RateLimit"))
	assert.Equal(t, []string{"*"}, h.Values("Access-Control-Allow-Origin"), "without which a browser hides them")
}

func TestAnUpgradeKeepsItsSlotUntilItCloses(t *testing.T) {
	for _, path := range []string{"/upgrade", "/upgrade?hints"} {
		t.Run(path, func(t *testing.T) {
			g := start(t, planlimit.PerMonth(100), planlimit.Concurrent(1))
			got := g.send(t, path, upgrade)
			require.Equal(t, http.StatusSwitchingProtocols, got.status)
			assertOurs(t, got.header)

			_, err := io.WriteString(got.body.(io.Writer), "ping\n")
			require.NoError(t, err)
			for lines := bufio.NewScanner(got.body); !strings.HasSuffix(lines.Text(), "ping"); {
				require.True(t, lines.Scan())
			}
			assert.Equal(t, http.StatusTooManyRequests, g.send(t, "/", nil).status)

			got.body.Close()
			for deadline := time.Now().Add(30 * time.Second); got.status != http.StatusOK && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
				got = g.send(t, "/", nil)
			}
			assert.Equal(t, http.StatusOK, got.status)
			assert.Equal(t, "98", got.header.Get("X-RateLimit-Remaining-Month"), "the upgrade is billed")
		})
	}
}

func TestARefusalNeverReachesTheUpstream(t *testing.T) {
	g := start(t, planlimit.PerMonth(1))
	assert.Equal(t, http.StatusOK, g.send(t, "/", nil).status)
	g.upstream.Close()
	assert.Equal(t, http.StatusForbidden, g.send(t, "/", nil).status)
}

func TestTheUpstreamLearnsTheAccountAndNotTheKey(t *testing.T) {
	got := start(t, planlimit.PerMonth(1)).send(t, "/whoami", http.Header{"X-Account": {"globex"}, "Authorization": {"Bearer demo-free"}})
	body, err := io.ReadAll(got.body)
	require.NoError(t, err)
	assert.Equal(t, "acme", string(body))
}

func TestABadUpstreamIsAnError(t *testing.T) {
	for _, bad := range []string{"", "localhost:9000", "http://"} {
		_, err := newGateway(bad, planlimit.NewMemoryStore(), planlimit.DefaultPlans())
		assert.ErrorContains(t, err, "-upstream", bad)
	}
}
