package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/sqlstore"
)

// A client calls the API at a URL.
type client struct {
	t   *testing.T
	url string
}

// serve starts the API on SQLite, with a clock that stands still.
func serve(t *testing.T, model backend) client {
	db, err := openDB(filepath.Join(t.TempDir(), "ai.db"))
	require.NoError(t, err)
	customers, err := newCustomers(t.Context(), db)
	require.NoError(t, err)
	store, err := sqlstore.NewSQLite(t.Context(), db)
	require.NoError(t, err)
	now := time.Now()
	api, err := newAPI(store, customers, model, planlimit.WithClock(func() time.Time { return now }), planlimit.WithStoreTimeout(10*time.Second))
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(api)
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // one model panics
	server.Start()
	t.Cleanup(func() {
		server.Close()
		assert.NoError(t, store.Close())
		assert.NoError(t, db.Close())
	})
	return client{t, server.URL}
}

// pausing is a model that writes n tokens at once, and the rest when resume is closed.
func pausing(n int64, resume <-chan struct{}) backend {
	return func(ctx context.Context, maxTokens int64) iter.Seq[string] {
		return func(yield func(string) bool) {
			for i := range maxTokens {
				if i == n {
					select {
					case <-resume:
					case <-ctx.Done():
						return
					}
				}
				if !yield("word") {
					return
				}
			}
		}
	}
}

var instant = pausing(-1, nil)

func (c client) send(method, path, key, body string) *http.Response {
	r, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	require.NoError(c.t, err)
	r.Header.Set("X-API-Key", key)
	response, err := http.DefaultClient.Do(r)
	require.NoError(c.t, err)
	return response
}

// A stream is an answer that has begun.
type stream struct {
	*bufio.Scanner
	io.Closer
	status int
}

func (c client) open(key, model, prompt string, maxTokens int) stream {
	response := c.send("POST", "/v1/generate", key, fmt.Sprintf(`{"model":%q,"prompt":%q,"max_tokens":%d}`, model, prompt, maxTokens)) //nolint:bodyclose // the stream does
	return stream{bufio.NewScanner(response.Body), response.Body, response.StatusCode}
}

// end reads the rest, and returns the status and the last line.
func (s stream) end() (last string) {
	defer s.Close()
	for s.Scan() {
		last = s.Text()
	}
	return fmt.Sprint(s.status, " ", last)
}

type report struct {
	Limits []struct{ Used, Held int64 }
	Grants []struct{ Amount, Remaining int64 }
}

// usage returns a customer's report, whose first limit is the budget.
func (c client) usage(key string) (r report) {
	response := c.send("GET", "/usage?key="+key, "", "")
	defer response.Body.Close()
	require.Equal(c.t, http.StatusOK, response.StatusCode)
	require.NoError(c.t, json.NewDecoder(response.Body).Decode(&r))
	return r
}

func TestLimitsOfEachModel(t *testing.T) {
	for _, test := range []struct {
		name, prompt      string
		maxTokens, served int
		refusal           string
	}{
		{"requests", "hi", 1, 5, "^429 .*RATE_LIMIT_EXCEEDED"},
		{"input tokens", "a b c d e f g h i j", 1, 2, "^429 .*input_tokens"},
		{"output tokens", "hi", 80, 1, "^429 .*output_tokens"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := serve(t, instant)
			for range test.served {
				assert.Regexp(t, "^200 .*billed", c.open("sk-acme", "large", test.prompt, test.maxTokens).end())
			}
			assert.Regexp(t, test.refusal, c.open("sk-acme", "large", test.prompt, test.maxTokens).end())
			assert.Regexp(t, "^200 ", c.open("sk-acme", "small", test.prompt, test.maxTokens).end(), "the other model has its own")
		})
	}
}

func TestParallelStreamsStayWithinTheBudget(t *testing.T) {
	resume := make(chan struct{})
	c := serve(t, pausing(1, resume))
	first, second := c.open("sk-globex", "small", "hi", 100), c.open("sk-globex", "small", "hi", 100)
	assert.Regexp(t, "^429 .*reserved", c.open("sk-globex", "small", "hi", 100).end())
	assert.Equal(t, "{0 2002000}", fmt.Sprint(c.usage("sk-globex").Limits[0]), "held, and not yet billed")

	close(resume)
	const bill = `200 {"billed":{"output_tokens":100,"usd_micros":1001000}}`
	assert.Equal(t, []string{bill, bill}, []string{first.end(), second.end()})
	assert.Regexp(t, "^403 .*QUOTA_EXCEEDED", c.open("sk-globex", "small", "hi", 100).end())
	assert.Equal(t, "{2002000 0}", fmt.Sprint(c.usage("sk-globex").Limits[0]))
}

func TestHangingUpBillsWhatWasStreamed(t *testing.T) {
	c := serve(t, pausing(7, nil))
	s := c.open("sk-globex", "small", "hi", 100)
	for range 7 {
		require.True(t, s.Scan())
	}
	require.NoError(t, s.Close())
	for i := 0; i < 50 && c.usage("sk-globex").Limits[0].Held > 0; i++ { // the usage handler allows 60 calls
		time.Sleep(time.Duration(i) * 10 * time.Millisecond)
	}
	assert.Equal(t, "{71000 0}", fmt.Sprint(c.usage("sk-globex").Limits[0]))
}

func TestAPanicBillsWhatWasStreamed(t *testing.T) {
	c := serve(t, func(context.Context, int64) iter.Seq[string] {
		return func(yield func(string) bool) { yield("word"); panic("out of memory") }
	})
	c.open("sk-globex", "small", "hi", 100).end()
	assert.Equal(t, "{11000 0}", fmt.Sprint(c.usage("sk-globex").Limits[0]))
}

func TestOneProjectHasALowerBudget(t *testing.T) {
	c := serve(t, instant)
	assert.Regexp(t, "^200 ", c.open("sk-acme-lab", "small", "hi", 20).end())
	assert.Regexp(t, "^403 .*project", c.open("sk-acme-lab", "small", "hi", 20).end())
	assert.Regexp(t, "^200 ", c.open("sk-acme", "small", "hi", 100).end())
	assert.EqualValues(t, 1_202_000, c.usage("sk-acme").Limits[0].Used, "both come out of the organisation's")
}

func TestRequestsAtOnce(t *testing.T) {
	resume := make(chan struct{})
	c := serve(t, pausing(1, resume))
	open := func(key string) stream { return c.open(key, "small", "hi", 2) }

	running := []stream{open("sk-acme"), open("sk-acme"), open("sk-acme-lab")}
	assert.Regexp(t, "^429 .*CONCURRENCY_LIMIT_EXCEEDED.*your account", open("sk-acme").end())
	running = append(running, open("sk-umbrella"), open("sk-umbrella"))
	assert.Regexp(t, "^429 .*CONCURRENCY_LIMIT_EXCEEDED.*all accounts", open("sk-globex").end())
	assert.Equal(t, "{0 0}", fmt.Sprint(c.usage("sk-globex").Limits[0]), "a refusal costs nothing")

	close(resume)
	for _, s := range running {
		assert.Regexp(t, "^200 .*billed", s.end())
	}
	assert.Regexp(t, "^200 ", open("sk-acme").end())
}

func (c client) topUp(account string) int {
	response := c.send("POST", "/top-up/"+account, "", "")
	defer response.Body.Close()
	return response.StatusCode
}

func TestCredit(t *testing.T) {
	c := serve(t, instant)
	assert.Regexp(t, "^200 ", c.open("sk-initech", "small", "hi", 40).end())
	assert.Equal(t, "[{300000 0} {500000 399000}]", fmt.Sprint(c.usage("sk-initech").Grants), "the promotion goes first")
	assert.Regexp(t, "^403 .*credit", c.open("sk-initech", "small", "hi", 40).end())

	assert.Equal(t, http.StatusNotFound, c.topUp("acme"))
	assert.Equal(t, http.StatusOK, c.topUp("initech"))
	assert.Regexp(t, "^200 ", c.open("sk-initech", "small", "hi", 40).end())
	assert.Equal(t, "[{300000 0} {1500000 998000}]", fmt.Sprint(c.usage("sk-initech").Grants))
}

func TestThePromotionExpires(t *testing.T) {
	db, err := openDB(filepath.Join(t.TempDir(), "ai.db"))
	require.NoError(t, err)
	defer db.Close()
	customers, err := newCustomers(t.Context(), db)
	require.NoError(t, err)
	for days, want := range map[int]string{6: "[{300000 300000} {500000 500000}]", 8: "[{500000 500000}]"} {
		api, err := newAPI(planlimit.NewMemoryStore(), customers, instant, planlimit.WithClock(func() time.Time { return time.Now().AddDate(0, 0, days) }))
		require.NoError(t, err)
		server := httptest.NewServer(api)
		assert.Equal(t, want, fmt.Sprint(client{t, server.URL}.usage("sk-initech").Grants))
		server.Close()
	}
}

func TestBadRequestsCostNothing(t *testing.T) {
	c := serve(t, instant)
	assert.Regexp(t, "^400 .*no model", c.open("sk-acme", "huge", "hi", 1).end())
	assert.Regexp(t, "^400 .*max_tokens", c.open("sk-acme", "small", "hi", -1).end())
	assert.Regexp(t, "^401 ", c.open("sk-nobody", "small", "hi", 1).end())
	for _, limit := range c.usage("sk-acme").Limits {
		assert.Zero(t, limit)
	}
}

type writerFunc func(string)

func (f writerFunc) Write(b []byte) (int, error) { f(string(b)); return len(b), nil }

func TestCreditSurvivesARestart(t *testing.T) {
	for name, flags := range map[string]func(*testing.T) []string{
		"SQLite": func(*testing.T) []string { return nil },
		"Redis":  func(t *testing.T) []string { return []string{"-redis", testserver.Redis(t).Addr} },
	} {
		t.Run(name, func(t *testing.T) {
			args := append(flags(t), "-addr", "127.0.0.1:0", "-sqlite", filepath.Join(t.TempDir(), "ai.db"))
			for _, want := range []string{"[{300000 279000} {1500000 1500000}]", "[{300000 258000} {2500000 2500000}]"} {
				ctx, stop := context.WithCancel(t.Context())
				printed, ended := make(chan string, 1), make(chan error, 1)
				go func() { ended <- run(ctx, args, writerFunc(func(s string) { printed <- s })) }()
				select {
				case err := <-ended:
					require.FailNow(t, "it did not start", err)
				case text := <-printed:
					c := client{t, regexp.MustCompile(`http://[\d.]+:\d+`).FindString(text)}
					assert.Regexp(t, "^200 ", c.open("sk-initech", "small", "hi", 2).end())
					assert.Equal(t, http.StatusOK, c.topUp("initech"))
					assert.Equal(t, want, fmt.Sprint(c.usage("sk-initech").Grants))
				}
				stop()
				require.NoError(t, <-ended)
			}
		})
	}
}
