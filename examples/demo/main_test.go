package main

import (
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
)

type writerFunc func(string)

func (f writerFunc) Write(b []byte) (int, error) { f(string(b)); return len(b), nil }

// withDemo runs the demo for as long as visit takes.
func withDemo(t *testing.T, args []string, visit func(url string, printed <-chan string)) {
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
		visit(regexp.MustCompile(`http://[\d.]+:\d+`).FindString(text), printed)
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
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return sendWith(t, jar, method, url, key)
}

func sendWith(t *testing.T, jar http.CookieJar, method, url, key string) reply {
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader("[1,2,3]"))
	require.NoError(t, err)
	r.Header.Set("X-API-Key", key)
	r.Header.Set("Accept", "text/html")
	response, err := (&http.Client{Jar: jar}).Do(r)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return reply{response.StatusCode, response.Header, string(body)}
}

func TestTour(t *testing.T) {
	withDemo(t, nil, func(url string, _ <-chan string) {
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
				withDemo(t, args, func(url string, _ <-chan string) {
					assert.Equal(t, want, send(t, "GET", url+"/v1/hello", "free-key").header.Get("X-RateLimit-Remaining-Month"))
				})
			}
		})
	}
}

func TestSigningIn(t *testing.T) {
	withDemo(t, nil, func(url string, _ <-chan string) {
		jar, err := cookiejar.New(nil)
		require.NoError(t, err)
		browse := func(path string) reply { return sendWith(t, jar, "GET", url+path, "") }

		links := regexp.MustCompile(`href="(/sign-in[^"]+)">([^<]+)`).FindAllStringSubmatch(browse("/").body, -1)
		require.Len(t, links, len(customers))
		for _, link := range links {
			account := "<bdi>" + link[2] + "</bdi>"
			assert.Contains(t, browse(link[1]).body, account)

			mistyped := browse(link[1] + "x")
			assert.Equal(t, http.StatusForbidden, mistyped.status)
			assert.Contains(t, mistyped.body, "No customer has that key")
			assert.Contains(t, browse("/usage").body, account, "the session stays")
		}
	})
}

// used returns what an account has used of a quota, by the first day of each period.
func used(t *testing.T, store planlimit.Store, now time.Time, account, limit string) map[string]int64 {
	lim, err := planlimit.New(store, planlimit.DefaultPlans(), nil, planlimit.WithName(limiterName), planlimit.WithClock(func() time.Time { return now }))
	require.NoError(t, err)
	periods := map[string]int64{}
	for s, err := range lim.Statements(t.Context(), planlimit.StatementQuery{Account: account, Limit: limit}) {
		require.NoError(t, err)
		periods[s.Start.Format(time.DateOnly)] = s.Used
	}
	return periods
}

func TestSeededOnce(t *testing.T) {
	store, closeStore, err := openStore(t.Context(), "", filepath.Join(t.TempDir(), "demo.db"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, closeStore()) }()
	first, restart := time.Date(2028, 1, 30, 12, 0, 0, 0, time.UTC), time.Date(2028, 2, 2, 12, 0, 0, 0, time.UTC)
	require.NoError(t, seed(t.Context(), store, first))
	before := used(t, store, restart, "acme", "day")
	require.Len(t, before, 14)

	require.NoError(t, seed(t.Context(), store, restart))
	assert.Equal(t, before, used(t, store, restart, "acme", "day"))
	assert.Equal(t, map[string]int64{"2028-01-01": 995}, used(t, store, restart, "hobby-shop", "month"))
}

func TestFreeHasFiveCallsLeftOnAnyDay(t *testing.T) {
	for day := 1; day <= 31; day++ {
		store, now := planlimit.NewMemoryStore(), time.Date(2028, 1, day, 12, 0, 0, 0, time.UTC)
		require.NoError(t, seed(t.Context(), store, now))
		var sum int64
		for _, n := range used(t, store, now, "hobby-shop", "day") {
			sum += n
		}
		assert.EqualValues(t, 995, sum, "the days add up to the month on day %d", day)

		lim, err := planlimit.New(store, planlimit.DefaultPlans(), nil, planlimit.WithName(limiterName), planlimit.WithClock(func() time.Time { return now }))
		require.NoError(t, err)
		for _, want := range []planlimit.Code{"", "", "", "", "", planlimit.CodeQuotaExceeded} {
			d, err := lim.Decide(t.Context(), onDay(now, customers["free-key"]))
			require.NoError(t, err)
			assert.Equal(t, want, d.Code, "on day %d", day)
		}
	}
}

func TestErrorsNameTheFile(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "no-such-folder", "file")
	for _, flag := range []string{"-sqlite", "-plans"} {
		assert.ErrorContains(t, run(t.Context(), []string{flag, missing}, io.Discard), missing, flag)
	}
}

func TestSamplePlansAreTheDefaults(t *testing.T) {
	data, err := os.ReadFile("plans.json")
	require.NoError(t, err)
	plans, err := planlimit.ParsePlans(data)
	require.NoError(t, err)
	assert.Equal(t, planlimit.DefaultPlans(), plans)
}

func TestPlansAreReloaded(t *testing.T) {
	sample, err := os.ReadFile("plans.json")
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "plans.json")
	edit := func(old, with string) {
		require.NoError(t, os.WriteFile(file, []byte(strings.ReplaceAll(string(sample), old, with)), 0o600))
	}
	self, err := os.FindProcess(os.Getpid())
	require.NoError(t, err)

	edit("100000", "200000")
	withDemo(t, []string{"-plans", file}, func(url string, printed <-chan string) {
		month := func() string {
			return send(t, "GET", url+"/v1/hello", "growth-key").header.Get("X-RateLimit-Limit-Month")
		}
		assert.Equal(t, "200000", month())
		for _, step := range []struct{ old, with, says, month string }{
			{"100000", "300000", "Serving the new plans", "300000"},
			{`"overage"`, `"overgae"`, "overgae", "300000"},
			{"]}", "]", "The old plans stay: " + file, "300000"},
			{`"free"`, `"gratis"`, `there is no plan "free"`, "300000"},
			{`"bulk"`, `"batches"`, `the group "bulk"`, "300000"},
			{"100000", "400000", "Serving the new plans", "400000"},
		} {
			edit(step.old, step.with)
			require.NoError(t, self.Signal(syscall.SIGHUP))
			assert.Contains(t, <-printed, step.says)
			assert.Equal(t, step.month, month())
		}
	})
}
