package planlimit_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

// echo answers with the request's body.
var echo = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })

// byModel gives a request the group and the estimate that its body names.
var byModel = planlimit.PerRequest(func(r *http.Request) (route, error) {
	var body struct {
		Model string
		Most  int64
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return nil, err
	}
	if body.Model == "retired" {
		return nil, fmt.Errorf("choosing: %w", &planlimit.Refusal{Status: http.StatusGone, Code: "MODEL_RETIRED", Message: "Choose another."})
	}
	return route{planlimit.Group(body.Model), planlimit.Label("model", body.Model), planlimit.Reserve("tokens", body.Most)}, r.Body.Close()
})

var byLength = planlimit.CostFunc(func(r *http.Request) int64 {
	n, _ := io.Copy(io.Discard, r.Body)
	return n
})

func TestPerRequest(t *testing.T) {
	tests := []struct {
		name, body string
		status     int
		code       planlimit.Code
		message    string
	}{
		{"served", `{"model": "large", "most": 70}` + strings.Repeat(" ", 900), 200, "", ""},
		{"over its group's limit", `{"model": "large", "most": 101}`, 403, planlimit.CodeNotAllowed, "tokens"},
		{"an error", `{"model": <`, 400, planlimit.CodeInvalidRequest, "invalid character '<'"},
		{"a refusal", `{"model": "retired"}`, 410, "MODEL_RETIRED", "Choose another."},
		{"an unknown group", `{"model": "huge"}`, 500, planlimit.CodeInternal, "our side"},
		{"a negative amount", `{"model": "large", "most": -1}`, 500, planlimit.CodeInternal, "our side"},
		{"over MaxBody", strings.Repeat(" ", 1000) + `{"model": "large"}`, 413, planlimit.CodeBatchTooLarge, "1000 bytes"},
	}
	for _, tt := range tests {
		for _, beneath := range []bool{false, true} {
			t.Run(fmt.Sprint(tt.name, ", beneath Handler: ", beneath), func(t *testing.T) {
				g := newRig(t, onePlan(planlimit.PerHour(9), planlimit.PerMonth(9), planlimit.PerMonth(100).Of("tokens").On("large").Per("model")))
				if g.handler = g.Route(byModel, planlimit.MaxBody(1000))(echo); beneath {
					g.handler = g.Handler(g.handler)
				}
				w := g.post(tt.body)
				if tt.status == http.StatusOK {
					assert.Equal(t, tt.body, w.Body.String())
					s := g.statements(planlimit.StatementQuery{Limit: "large-model-tokens-month"})[0]
					assert.Equal(t, "large 70", fmt.Sprint(s.Label, " ", s.Used))
					g.assertUsed("hour", 1, 0)
					return
				}
				assert.Contains(t, assertRefusal(t, w, tt.status, tt.code), tt.message)
				g.assertUsed("hour", 0, 0)
				g.assertUsed("month", 0, 0)
			})
		}
	}
}

func TestHandlerGetsAllOfABodyThatTheRouteHasRead(t *testing.T) {
	peek := planlimit.CostFunc(func(r *http.Request) int64 {
		n, _ := io.ReadFull(r.Body, make([]byte, 10))
		return int64(n)
	})
	body := "[" + strings.Repeat(`"abcdefghijklmnopqrstuvwxyz",`, 9000) + "0]"
	size, batch := int64(len(body)), planlimit.Batch(planlimit.JSONArray(""))
	tests := []struct {
		name         string
		outer, inner route
		cost         int64
	}{
		{"all", nil, route{byLength}, size},
		{"all, which is just MaxBody", nil, route{byLength, planlimit.MaxBody(size)}, size},
		{"some", nil, route{peek}, 10},
		{"none of one over MaxBody", nil, route{planlimit.CostFunc(func(*http.Request) int64 { return 2 }), planlimit.MaxBody(5)}, 2},
		{"some, and then as a batch", nil, route{peek, batch}, 10},
		{"in two routes", route{peek}, route{byLength}, size},
	}
	for _, tt := range tests {
		for _, length := range []int64{size, -1} {
			g := newRig(t, onePlan(planlimit.PerMonth(1e9)))
			g.handler = g.Route(tt.outer...)(g.Route(tt.inner...)(echo))
			r := httptest.NewRequest(http.MethodPost, "/", iotest.HalfReader(strings.NewReader(body)))
			r.ContentLength = length
			assert.True(t, g.send(r).Body.String() == body, "%s, with a length of %d", tt.name, length)
			g.assertUsed("month", tt.cost, 0)
		}
	}
}

func TestPerRequestMayChooseByTheCaller(t *testing.T) {
	g := newRig(t, onePlan(planlimit.PerMonth(9)))
	g.caller.Key = "sk_secret"
	h := g.Route(planlimit.PerRequest(func(r *http.Request) (route, error) {
		d, _ := planlimit.FromContext(r.Context())
		assert.Empty(t, d.Caller.Key)
		return route{planlimit.Cost(int64(len(d.Caller.Account)))}, nil
	}))(answerOK)
	for _, g.handler = range []http.Handler{h, g.Handler(h)} {
		g.get()
	}
	g.assertUsed("month", 8, 0)
}

func TestBodiesAreBoundedInAllAndForEachAccount(t *testing.T) {
	const size = 1 << 20
	body := "[" + strings.Repeat(" ", size-2) + "]"
	for name, opt := range map[string]planlimit.RouteOption{"Batch": planlimit.Batch(planlimit.JSONArray("")), "CostFunc": byLength} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newRig(t, onePlan(planlimit.PerHour(99), planlimit.PerMonth(1e9)), planlimit.WithBodyMemory(8*size))
				g.handler = g.Route(opt)(answerOK)
				var uploads []*io.PipeWriter
				stall := func(account string) {
					g.caller.Account = account
					reader, writer := io.Pipe()
					r := httptest.NewRequest(http.MethodPost, "/", reader)
					r.ContentLength, uploads = size, append(uploads, writer)
					go g.send(r)
					_, _ = io.WriteString(writer, body[:size-1])
					synctest.Wait()
				}
				refusedAtNoCost := func(status int, code planlimit.Code) {
					before := [2]int64{g.usage("hour").Used, g.usage("month").Used}
					w := g.post(body)
					assertRefusal(t, w, status, code)
					assert.Equal(t, "1", w.Header().Get("Retry-After"))
					assert.Equal(t, before, [2]int64{g.usage("hour").Used, g.usage("month").Used})
				}
				for _, account := range []string{"a", "b", "c", "d"} {
					stall(account)
					stall(account)
					refusedAtNoCost(429, planlimit.CodeRateLimited)
				}
				g.caller.Account = "e"
				refusedAtNoCost(503, planlimit.CodeUnavailable)
				for _, upload := range uploads {
					upload.CloseWithError(io.ErrUnexpectedEOF)
				}
				synctest.Wait()
				g.caller.Account = "a"
				assert.Equal(t, http.StatusOK, g.post(body).Code)
			})
		})
	}
}

func TestBodyMemoryIsGivenBack(t *testing.T) {
	batch := planlimit.Batch(planlimit.JSONArray(""))
	late := planlimit.PerRequest(func(*http.Request) (route, error) { return route{batch}, nil })
	panics := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("oh") })
	tests := []struct {
		name    string
		opt     planlimit.RouteOption
		body    string
		handler http.Handler
	}{
		{"read", batch, "[1]", echo},
		{"unread", batch, "[1]", answerOK},
		{"refused", batch, "[1", echo},
		{"after a panic", batch, "[1]", panics},
		{"a batch by PerRequest", late, "[1]", echo},
		{"the same without a body", late, "", echo},
	}
	for _, tt := range tests {
		g := newRig(t, onePlan(planlimit.PerMonth(9)), planlimit.WithBodyMemory(1))
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(tt.body))
		if tt.body == "" {
			r.Body = http.NoBody
		}
		func() {
			defer func() { _ = recover() }()
			g.Route(tt.opt)(tt.handler).ServeHTTP(httptest.NewRecorder(), r)
		}()
		g.handler = g.Route(batch)(echo)
		assert.Equal(t, http.StatusOK, g.post("[1]").Code, "%s: a body that is alone may be of any size", tt.name)
	}
}

func TestHugeBatchIsNotCountedToItsEnd(t *testing.T) {
	g := newRig(t, planlimit.Plans{"pro": {MaxBatch: 100, Limits: limits{planlimit.PerMonth(9)}}})
	g.handler = g.Route(planlimit.Batch(planlimit.JSONArray("records")))(answerOK)
	w := g.post(`{"records":[` + strings.Repeat("0,", 100_000) + "never read")
	assert.Regexp(t, `over \d+ records.*allows 100\b`, assertRefusal(t, w, 413, planlimit.CodeBatchTooLarge))
}

func TestBatchInAnotherEncodingIsToldSo(t *testing.T) {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(zipper, "[1]")
	require.NoError(t, zipper.Close())
	tests := []struct{ body, header, want string }{
		{zipped.String(), "", "gzip"},
		{zipped.String(), "gzip", "gzip"},
		{"\x0b\x01\x80[1]\x03", "br", `"br"`},
		{"\xff\xfe[\x001\x00]\x00", "", "UTF-16"},
		{"\xfe\xff\x00[\x001\x00]", "", "UTF-16"},
		{"[\x001\x00]\x00", "", "UTF-16"},
	}
	g := newRig(t, onePlan(planlimit.PerMonth(9)))
	g.handler = g.Route(planlimit.Batch(planlimit.JSONArray("")))(answerOK)
	for _, tt := range tests {
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(tt.body))
		r.Header.Set("Content-Encoding", tt.header)
		assert.Contains(t, assertRefusal(t, g.send(r), 400, planlimit.CodeInvalidBatch), tt.want)
	}
	g.assertUsed("month", 0, 0)
}

func TestAnonymousCallersCannotFillTheMemoryStore(t *testing.T) {
	g := newRigOn(t, planlimit.NewMemoryStore(planlimit.WithMaxAccounts(100)), onePlan(planlimit.PerMonth(9)))
	arrive := func(n int, anonymous bool) tally {
		statuses := tally{}
		for i := range n {
			g.caller.Account, g.caller.Anonymous = fmt.Sprint(anonymous, i), anonymous
			statuses[g.get().Code]++
		}
		return statuses
	}
	assert.Equal(t, tally{200: 75, 503: 125}, arrive(200, true))
	assert.Equal(t, tally{200: 25}, arrive(25, false))
}
