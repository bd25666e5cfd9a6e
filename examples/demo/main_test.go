package main

import (
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/testserver"
)

type writerFunc func(string)

func (f writerFunc) Write(b []byte) (int, error) { f(string(b)); return len(b), nil }

// withDemo runs the demo for as long as visit takes.
func withDemo(t *testing.T, args []string, visit func(url string)) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, ended := make(chan string, 1), make(chan error, 1)
	go func() {
		ended <- run(ctx, append(args, "-addr", "127.0.0.1:0"), writerFunc(func(s string) { printed <- s }))
	}()
	select {
	case err := <-ended:
		require.FailNow(t, "the demo did not start", err)
	case text := <-printed:
		visit(regexp.MustCompile(`http://[\d.]+:\d+`).FindString(text))
	}
	stop()
	require.NoError(t, <-ended)
}

type reply struct {
	status int
	header http.Header
	body   string
}

func send(t *testing.T, method, url, key string) reply {
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader("[1,2,3]"))
	require.NoError(t, err)
	r.Header.Set("X-API-Key", key)
	r.Header.Set("Accept", "text/html")
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	response, err := (&http.Client{Jar: jar}).Do(r)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return reply{response.StatusCode, response.Header, string(body)}
}

func TestTour(t *testing.T) {
	withDemo(t, nil, func(url string) {
		assert.Equal(t, "5000", send(t, "GET", url+"/v1/hello", "enterprise-key").header.Get("X-RateLimit-Limit"))

		status := http.StatusOK
		for i := 0; i < 1000 && status == http.StatusOK; i++ {
			status = send(t, "POST", url+"/v1/bulk", "growth-key").status
		}
		assert.Equal(t, http.StatusTooManyRequests, status)

		for range 5 {
			assert.Equal(t, "true", send(t, "GET", url+"/v1/hello", "free-key").header.Get("X-RateLimit-Warning"))
		}
		assert.Equal(t, http.StatusForbidden, send(t, "GET", url+"/v1/hello", "free-key").status)

		page := send(t, "GET", url+"/sign-in?key=growth-key", "")
		assert.Contains(t, page.header.Get("Content-Type"), "text/html")
		assert.Contains(t, page.body, "acme")
	})
}

func TestCountsSurviveARestart(t *testing.T) {
	for flag, value := range map[string]func(*testing.T) string{
		"-sqlite": func(t *testing.T) string { return filepath.Join(t.TempDir(), "demo.db") },
		"-redis":  func(t *testing.T) string { return testserver.Redis(t).Addr },
	} {
		t.Run(flag, func(t *testing.T) {
			args := []string{flag, value(t)}
			for _, want := range []string{"4", "3"} {
				withDemo(t, args, func(url string) {
					assert.Equal(t, want, send(t, "GET", url+"/v1/hello", "free-key").header.Get("X-RateLimit-Remaining-Month"))
				})
			}
		})
	}
}
